"""The set-up's steps, and its choice of a prebuilt llama.cpp, against an index on loopback."""

import subprocess
import sys
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import llama_cpp
import pytest

from app.kernels.build import default_compiler
from app.kernels.ggml import Libraries
from app.kernels.library import PINNED_RELEASE
from tests.support.running import has_ended, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stand-ins are ELF libraries")
PLAIN_BUILD = """
void llama_backend_init() {}
bool llama_supports_rpc() { return false; }
const char *llama_print_system_info() { return "CPU : SSE3 = 1"; }
"""
FOR_ANOTHER_PROCESSOR = "void llama_backend_init() { __builtin_trap(); }"


@pytest.fixture
def index(tmp_path, monkeypatch):
    """Gives the address of a page that lists one wheel, of these libraries."""
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    (folder := tmp_path / "index").mkdir()
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def offer(libraries, release=PINNED_RELEASE):
        name = f"llama_cpp_python-{release}"
        with zipfile.ZipFile(folder / f"{name}-py3-none-any.whl", "w") as wheel:
            for library in libraries:
                wheel.write(library, f"llama_cpp/lib/{library.name}")
            metadata = f"Metadata-Version: 2.1\nName: llama_cpp_python\nVersion: {release}\n"
            wheel.writestr(f"{name}.dist-info/METADATA", metadata)
            wheel.writestr(f"{name}.dist-info/WHEEL", "Wheel-Version: 1.0\n")
        return f"http://127.0.0.1:{server.server_port}/"

    yield offer
    server.shutdown()
    server.server_close()


def library(path, source):
    command = [*default_compiler(), "-shared", "-fPIC", "-xc++", "-", "-o", path]
    subprocess.run(command, input=f'extern "C" {{ {source} }}', text=True, check=True)
    return path


def test_a_prebuilt_wheel_is_taken_only_where_it_costs_nothing_or_is_all_there_is(
    script, index, tmp_path, capsys, monkeypatch
):
    def chosen(page, backend="cpu"):
        with script("steps").StepRunner() as runner:
            found = script("prebuilt").choose(runner, sys.executable, tmp_path / "w", page, backend)
        return bool(found), capsys.readouterr().err

    ours = list(Path(llama_cpp.__file__).with_name("lib").iterdir())
    is_taken, said = chosen(index(ours, release="0.3.1"))
    assert (is_taken, "No prebuilt" in said) == (False, True)
    assert chosen(index(ours))[0]
    is_taken, said = chosen(index([path for path in ours if "mtmd" not in path.name]))
    assert (is_taken, "lacks the library for images. Compiling." in said) == (False, True)
    is_taken, said = chosen(index([library(tmp_path / "libllama.so", FOR_ANOTHER_PROCESSOR)]))
    assert (is_taken, "No prebuilt" in said) == (False, True)
    page = index([library(tmp_path / "libllama.so", PLAIN_BUILD)])
    is_taken, said = chosen(page, "vulkan")
    assert not is_taken
    assert all(thing in said for thing in ("RPC", "kernels", "images", "vulkan"))
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CXX", raising=False)
    is_taken, said = chosen(page)
    assert (is_taken, "lacks RPC" in said, "needs a compiler" in said) == (True, True, True)


def test_upstream_s_wheel_index_is_read_from_its_release(script, llama_source):
    page = partial(script("prebuilt").upstream_index, llama_source.parents[1])
    for backend in ("cpu", "metal", "vulkan"):
        assert page(backend).endswith(f"/whl/{backend}/llama-cpp-python/")
    assert page("cuda") is None


def test_a_cpu_build_has_no_gpu_backend(script):
    assert "-DGGML_METAL=OFF" in script("backends").cmake_arguments("cpu")


def test_a_step_shows_its_progress_and_leaves_nothing_running(script):
    steps = script("steps")
    work = "sleep 300 & echo [1/4] -- $!; wait"

    def run():
        with pytest.raises(steps.StepError):
            runner.run(step, "sh", "-c", work)

    with steps.StepRunner() as runner, runner.step("Working", 100) as step:
        with pytest.raises(steps.StepError, match="the cause\n\nWorking failed"):
            runner.run(step, "sh", "-c", "echo the cause; exit 1")
        (thread := threading.Thread(target=run)).start()
        wait_until(lambda: step.title.isdigit())
        assert "] 25%, about " in step.describe()
        assert 56 <= step.seconds_left < 100
    thread.join()
    wait_until(lambda: has_ended(int(step.title)))


@pytest.mark.parametrize(("cap", "wanted"), [("", 3), ("avx2", 2), ("avxvnni", 3)])
def test_a_portable_build_runs_the_best_variant_that_it_may(tmp_path, monkeypatch, cap, wanted):
    monkeypatch.setenv("DRAFTSCOPE_ISA", cap)
    registry = (
        "long sum; void ggml_backend_register(long it) { sum += it; } long all() { return sum; }"
    )
    library(tmp_path / "libllama.so", registry)
    for name, score in {
        "cpu-x64": 1,
        "cpu-haswell": 2,
        "cpu-icelake": 3,
        "cpu-alderlake": 0,
    }.items():
        source = f"int ggml_backend_score() {{ return {score}; }}"
        library(
            tmp_path / f"libggml-{name}.so",
            f"{source} long ggml_backend_init() {{ return {score}; }}",
        )
    library(tmp_path / "libggml-rpc.so", "long ggml_backend_init() { return 10; }")
    libraries = Libraries(tmp_path)
    assert (libraries.all(), libraries.ggml_backend_score()) == (10 + wanted, wanted)
