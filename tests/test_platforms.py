"""The set-up on systems that are not to be had here: their mechanisms, with stand-in programs."""

import io
import os
import platform
import re
import shutil
import subprocess
import sys
import tarfile
from importlib.metadata import distributions

import pytest
from packaging.tags import mac_platforms, sys_tags

from app.system.gpus import makers_in
from tests.support.running import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stand-ins are shell scripts")


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Writes a shell script into a folder that is all of the PATH."""
    (folder := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(folder))
    for name in ("CUDA_HOME", "CUDA_PATH", "CUDAARCHS", "CUDAHOSTCXX", "CMAKE_ARGS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("CUDACXX", str(folder / "nvcc"))
    monkeypatch.setenv("VULKAN_SDK", str(tmp_path))

    def write(name, body=""):
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)

    return write


def test_the_source_is_fetched_without_unpacking_its_long_paths(script, tmp_path, monkeypatch):
    """A name of 300 characters is too long for Linux, as the real archive's are for Windows."""
    name, source = script("project").engine_name(), script("source")
    recipe = "vendor/llama.cpp/ggml/src/CMakeLists.txt"
    (index := tmp_path / "index").mkdir()
    with tarfile.open(index / f"{name}.tar.gz", "w:gz") as archive:
        for path in (f"vendor/llama.cpp/ui/{'x' * 300}", ".git/modules/HEAD", recipe):
            archive.addfile(tarfile.TarInfo(f"{name}/{path}"), io.BytesIO())
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(index))
    with script("steps").StepRunner() as runner:
        folder = source.fetch_source(runner, sys.executable, tmp_path / "work")
    files = {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}
    assert files == {recipe, source.WHOLE}
    assert sorted(path.name for path in folder.parent.iterdir()) == [name, f"{name}.tar.gz"]


def test_the_set_up_s_own_paths_are_no_longer_than_it_checks_for(script, llama_source):
    release, needed = llama_source.parents[1], script("source").NEEDED
    names = (path.relative_to(release.parent).as_posix() for path in release.rglob("*"))
    sources = [f"/.venv/work/{name}" for name in names if needed.match(name)]
    packages = [
        f"/.venv/Lib/site-packages/{file}"
        for found in distributions()
        for file in found.files or ()
    ]
    longest = max((path for path in (*sources, *packages) if not path.endswith(".pyc")), key=len)
    assert 120 < len(longest) <= script("preflight").LONGEST_OWN_PATH, longest


def test_a_python_or_a_folder_that_cannot_work_is_refused_first(script, program, monkeypatch):
    problem, deep = script("preflight").setup_problem, ROOT / ("folder" * 15)
    assert problem(deep) is None
    monkeypatch.setattr(platform, "system", lambda: "Windows")
    assert problem(r"C:\Users\Firstname.Lastname\OneDrive\Documents\GitHub\draftscope") is None
    assert "nearer the root" in problem(deep)
    monkeypatch.setattr(sys, "platform", "darwin")
    program("sysctl", "echo 1")
    assert "Rosetta" in problem(ROOT)
    monkeypatch.setattr(sys, "maxsize", 2**31 - 1)
    assert "64-bit" in problem(ROOT)


@pytest.mark.parametrize(
    ("system", "target", "machine"),
    [
        ("15.3.1", "", "arm64"),
        ("26.1", "", "arm64"),
        ("14.7", "14.5", "arm64"),
        ("26.0", "14", "arm64"),
        ("13.6", "", "x86_64"),
        ("10.15.7", "", "x86_64"),
    ],
)
def test_pip_takes_the_tag_of_a_wheel_that_a_mac_compiled(
    script, monkeypatch, system, target, machine
):
    own_platform = script("wheel_tag").own_platform
    assert own_platform() in {tag.platform for tag in sys_tags()}
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(platform, "mac_ver", lambda: (system, "", machine))
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setenv("MACOSX_DEPLOYMENT_TARGET", target)
    major, minor, *_ = map(int, system.split("."))
    assert own_platform() in set(mac_platforms((major, minor), machine))
    assert own_platform().endswith(machine)


@pytest.mark.parametrize(
    ("machine", "version", "is_taken"),
    [
        ("x86_64-w64-mingw32", "15.2.0", True),
        ("x86_64-w64-mingw32", "8.1.0", False),
        ("mingw32", "6.3.0", False),
        ("x86_64-pc-cygwin", "13", False),
        ("x86_64-w64-windows-gnu", "20.1.0", False),
    ],
)
def test_windows_takes_only_a_gcc_that_can_build_it(
    script, program, monkeypatch, machine, version, is_taken
):
    compilers = script("compilers")
    program("g++", f'[ "$1" = -dumpmachine ] && echo {machine} || echo {version}')
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setattr(shutil, "which", lambda name: name)
    assert bool(compilers.mingw()) == is_taken
    assert ("too old or not 64-bit" in compilers.missing_compiler()) != is_taken


def test_only_the_runtime_that_a_mingw_has_is_packed(script, program, tmp_path):
    program("g++", 'echo "${1#*=}"')  # as for a file that it does not have
    for name in ("libstdc++-6.dll", "libmcfgthread-2.dll"):
        (tmp_path / "bin" / name).touch()
    found = script("compilers").mingw_runtime("g++")
    assert [path.name for path in found] == ["libstdc++-6.dll", "libmcfgthread-2.dll"]


def nvidia(program, driver=13, trial="exit 0"):
    program("nvcc", f'[ "$1" = --version ] && echo "release 13.0" && exit\n{trial}')
    program(
        "nvidia-smi", f'[ "$1" ] && printf "8.6\\n12.0\\n8.6" || echo "CUDA Version: {driver}.4"'
    )


def test_a_cuda_build_is_checked_for_all_that_it_needs(script, program, monkeypatch):
    cuda = script("cuda")
    assert "needs nvcc" in cuda.problem()
    nvidia(program)
    assert cuda.problem() is None
    assert "-DCMAKE_CUDA_ARCHITECTURES=120-real;86-real" in cuda.options()
    nvidia(program, driver=12)
    assert "the driver runs only CUDA 12" in cuda.problem()
    for said, remedy in {
        "trial.cu:2: fatal error: cublasLt.h: No such file": "lacks cuBLAS",
        "trial.cu:5: fatal error: nvml.h: No such file": "cuda-nvml-dev",
        "ld: cannot find -lcuda: No such file": "driver's stub",
        "nvcc fatal : Unsupported gpu architecture": "does not know the GPU",
        "error: unsupported GNU version!": "CUDAHOSTCXX",
    }.items():
        nvidia(program, trial=f'echo "In file x" >&2; echo "{said}" >&2; exit 1')
        assert remedy in cuda.problem()
    nvidia(program)
    program("nvidia-smi", "exit 9")
    assert "lists no GPU" in cuda.problem()
    monkeypatch.setenv("CUDAARCHS", "90")
    assert (cuda.problem(), cuda.architectures()) == (None, ["90"])


def test_the_cuda_trial_includes_a_header_of_each_package_that_ggml_does(script, llama_source):
    folder = llama_source / "ggml/src/ggml-cuda"
    text = "".join(
        path.read_text("utf-8") for path in (*folder.glob("*.cu*"), folder / "vendors/cuda.h")
    )
    included = set(re.findall(r"include <((?:cu|nv)[^>]*)>", text))
    # These come with cuda_runtime.h, and CCCL's with cub/version.cuh.
    others = {name for name in included if not re.match("cuda_|cuda/|cub/", name)}
    assert {"nvml.h"} <= others <= set(script("cuda").HEADERS)


def vulkan_sdk(program, folder, header="#define VK_EXT_layer_settings 1"):
    program("glslc")
    for name in ("vulkan/vulkan_core.h", "vulkan/vulkan.hpp", "spirv/unified1/spirv.hpp"):
        (path := folder / "include" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(header)
    (folder / "lib").mkdir(exist_ok=True)
    for name in ("libvulkan.so", "vulkan-1.lib"):
        (folder / "lib" / name).touch()


def test_a_vulkan_build_is_checked_for_all_that_it_needs(script, program, tmp_path):
    problem = script("vulkan").problem
    assert "needs glslc, Vulkan's headers" in problem()
    vulkan_sdk(program, tmp_path, "#define VK_HEADER_VERSION 239")
    assert "1.3.272 or later" in problem()
    vulkan_sdk(program, tmp_path)
    assert problem() is None
    program("glslc", "echo \"'#extension' : extension not supported\" >&2; exit 1")
    assert problem() is None
    program("glslc", "echo 'failed to optimize: Invalid capability operand: 5447' >&2; exit 1")
    assert "newer than its optimiser" in problem()
    shutil.rmtree(tmp_path / "include/spirv")
    assert "needs SPIR-V's headers, which" in problem()


def test_windows_with_nvidia_and_only_mingw_never_starts_a_cuda_build(
    script, program, tmp_path, monkeypatch, capsys
):
    backends, which = script("backends"), shutil.which

    def posix_which(*arguments, **options):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "platform", "linux")
            return which(*arguments, **options)

    nvidia(program)
    monkeypatch.setattr(backends, "gpu_makers", lambda: ["NVIDIA", "Intel"])
    assert backends.default_backend() == "cuda"
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setattr(shutil, "which", posix_which)
    monkeypatch.setenv("PROGRAMFILES(X86)", str(tmp_path / "bin"))
    program("Microsoft Visual Studio/Installer/vswhere.exe")  # installed, but with no compiler
    assert backends.default_backend() == "cpu"
    assert "needs Visual Studio's C++ compiler" in capsys.readouterr().err
    vulkan_sdk(program, tmp_path)
    assert backends.default_backend() == "vulkan"
    program("Microsoft Visual Studio/Installer/vswhere.exe", "echo cl.exe")
    assert backends.default_backend() == "cuda"


def test_windows_s_device_ids_name_their_makers():
    ids = "PCI\\VEN_1002&DEV_744C\\4&1\0ROOT\\BasicDisplay\\0\0PCI\\VEN_8086&DEV_A780\\3&1\0\0"
    assert makers_in(ids) == {"AMD", "Intel"}


def test_a_gpu_s_backend_is_a_module_so_that_it_may_fail_to_load(script, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "AMD64")
    arguments = script("backends").own_build_arguments
    assert "-DGGML_BACKEND_DL=ON" in arguments("vulkan")
    assert "-DGGML_BACKEND_DL=ON" not in arguments("cpu")


def test_the_workflows_use_no_retired_runner_and_pass_actionlint():
    text = "".join(path.read_text() for path in (ROOT / ".github/workflows").iterdir())
    runners = set(re.findall(r"\b(?:ubuntu|macos|windows)-\d[\d.]*", text))
    assert len(runners) >= 3
    assert not runners & {"ubuntu-22.04", "macos-13", "macos-14", "windows-2019"}
    if not shutil.which("actionlint"):
        pytest.skip("actionlint is not installed")
    subprocess.run(["actionlint"], cwd=ROOT, check=True)


def test_a_kit_that_is_missing_or_for_another_python_is_explained(script, tmp_path):
    offline = script("offline")
    command = [sys.executable, "-S", ROOT / "packaging/offline.py", "run", "--kit", tmp_path]

    def refusal():
        done = subprocess.run(command, capture_output=True, text=True, env={"PATH": os.defpath})
        assert done.returncode == 1
        return done.stderr

    assert "holds no kit" in refusal()
    (tmp_path / offline.ARCHIVE).touch()
    (tmp_path / offline.MADE_FOR).write_text("3.4")
    assert "is for Python 3.4. Pack it again with --python 3." in refusal()
