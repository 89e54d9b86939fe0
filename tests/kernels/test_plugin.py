"""The kernels' place in llama.cpp, and what happens where they have none."""

import ctypes
import json
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from app.kernels import build
from app.kernels.library import PINNED_RELEASE, Kernels, UnavailableError
from app.llama.devices import libraries
from tests.support import tiny
from tests.support.running import ROOT, draftscope, draftscope_json

pytestmark = pytest.mark.skipif(not build.instruction_sets(), reason="no kernels for this system")


@pytest.mark.posix
def test_our_declarations_match_the_pinned_headers(llama_source, tmp_path):
    assert version("llama-cpp-python") == PINNED_RELEASE
    folders = (
        build.FOLDER,
        *(llama_source / "ggml" / name for name in ("include", "src", "src/ggml-cpu")),
    )
    source, program = Path(__file__).with_name("abi.cpp"), tmp_path / "abi"
    options = "-std=c++17", "-O2", *(f"-I{folder}" for folder in folders)
    subprocess.run([*build.default_compiler(), *options, source, "-o", program], check=True)
    subprocess.run([program], check=True)


@pytest.mark.parametrize(
    ("release", "commit", "cause"),
    [
        ("0.3.39", b"f5e6915", "this is 0.3.39"),
        (PINNED_RELEASE, b"0123abc", "commit 0123abc"),
        (PINNED_RELEASE, b"f5e6915", "no place to plug them in"),
    ],
)
def test_any_other_llama_cpp_is_refused(release, commit, cause):
    with pytest.raises(UnavailableError, match=cause):
        Kernels().install(release, SimpleNamespace(ggml_commit=lambda: commit))


def test_a_packed_weight_that_a_stock_operation_reads_is_restored(runtime):
    def call(name, *arguments):
        function = ctypes.cast(
            getattr(libraries(), f"ggml_{name}"), ctypes.CFUNCTYPE(ctypes.c_void_p)
        )
        return ctypes.c_void_p(function(*arguments))

    class Parameters(ctypes.Structure):
        _fields_ = ("size", ctypes.c_size_t), ("at", ctypes.c_void_p), ("no_alloc", ctypes.c_bool)

    def memory(tensor, shape):
        start = ctypes.cast(call("get_data", tensor), ctypes.POINTER(ctypes.c_float))
        return np.ctypeslib.as_array(start, shape)

    def computed(node, shape):
        graph = call("new_graph", scratch)
        call("build_forward_expand", graph, node)
        call("graph_compute_with_ctx", scratch, graph, 2)
        return memory(node, shape)

    runtime.use_kernels("auto", 1)
    values, size = np.arange(37 * 16, dtype=np.float32).reshape(37, 16), ctypes.c_size_t
    held, scratch = (call("init", Parameters(2**22, None, empty)) for empty in (True, False))
    name = b"ggml_backend_dev_get_extra_bufts"
    list_types = call("backend_reg_get_proc_address", call("backend_cpu_reg"), name).value
    ours = ctypes.CFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.c_void_p)(list_types)(None)[0]
    weights = call("new_tensor_2d", held, 0, size(16), size(37))
    buffer = call("backend_alloc_ctx_tensors_from_buft", held, ctypes.c_void_p(ours))
    call("backend_tensor_set", weights, values.ctypes, size(0), size(values.nbytes))
    ones = call("new_tensor_1d", scratch, 0, size(16))
    memory(ones, (16,))[:] = 1
    for packed in (True, False):
        assert (computed(call("mul_mat", scratch, weights, ones), (37,)) == values.sum(1)).all()
        assert (memory(weights, values.shape) != values).any() == packed
        assert (computed(call("add", scratch, weights, ones), values.shape) == values + 1).all()
    for name, handle in (("backend_buffer_free", buffer), ("free", held), ("free", scratch)):
        call(name, handle)


def test_the_instruction_set_can_be_capped_and_a_wrong_name_is_explained():
    least = next(iter(build.instruction_sets()))
    assert draftscope_json("doctor", DRAFTSCOPE_ISA=least)["kernels"] == least
    diagnosis = draftscope_json("doctor", DRAFTSCOPE_ISA="mmx")
    assert diagnosis["kernels"] == "stock"
    assert f"'mmx'. Unset it, or give one of {least}" in diagnosis["kernels_problem"]


def test_each_choice_of_kernels_is_recorded_and_calibrated_apart(pair, home, tmp_path):
    names, log = [], tmp_path / "log.json"
    for choice in ("auto", "stock"):
        options = "--prompt", "Hi", "--max-tokens", 4, "--kernels", choice, "--log", log
        assert "kernels" not in draftscope("generate", "--target", pair[0], *options).stderr
        names.append(json.loads(log.read_bytes())["runs"][0]["engine"]["build"]["kernels"])
    assert names == [Kernels().name, "stock"]
    stored = [json.loads(path.read_bytes()) for path in home.glob("calibration/*.json")]
    assert {found["kernels"]: found["batch_invariant"] for found in stored} == {
        names[0]: True,
        "stock": False,
    }


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("no compiler", "not built: the compiler no-such-c++ did not start"),
        ("damaged", "did not load"),
        ("stale", "built from another source"),
    ],
)
def test_without_the_kernels_the_app_works_and_says_why(tmp_path, monkeypatch, fault, cause):
    copy = tmp_path / "copy"
    shutil.copytree(ROOT / "app", copy / "app", ignore=shutil.ignore_patterns("__pycache__"))
    if fault == "damaged":
        (copy / "app/kernels" / build.LIBRARY.name).write_text("no library")
    else:
        with (copy / "app/kernels/tile.h").open("a") as source:
            source.write("\n")
    if fault == "no compiler":
        monkeypatch.setenv("CXX", "no-such-c++")
        assert subprocess.run([sys.executable, "-m", "app.kernels.build"], cwd=copy).returncode
    model = tiny.scripted_model(tmp_path / "model.gguf", b":Hi")
    command = [sys.executable, "-m", "app", "generate", "--target", model, "--prompt", "Go"]
    done = subprocess.run(
        [*command, "--temperature", "0"], cwd=copy, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, "Hi")
    assert cause in " ".join(done.stderr.split())
    assert str(tmp_path) not in done.stderr
