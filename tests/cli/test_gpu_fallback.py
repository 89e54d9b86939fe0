"""A build for GPUs, where the GPU cannot be had. The backend's module is a stand-in."""

import json
import subprocess
import sys
from pathlib import Path

import llama_cpp
import pytest

from app.kernels.build import default_compiler
from app.llama import devices
from app.llama.runtime import StopFlag
from app.protocol.events import Device
from app.protocol.settings import Placement
from app.worker import notices
from app.worker.loader import Loader
from tests.support.running import draftscope, draftscope_json, generate

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or bool(devices.gpu_backends()), reason="it needs a CPU build on Linux"
)
# In a CPU build the real backends are linked in, so this variant need only say that it can run.
VARIANT = "int ggml_backend_score() { return 1; } void *ggml_backend_init() { return nullptr; }"
NO_DEVICE = "void *ggml_backend_init() { return nullptr; }"
CRASHING = "void *ggml_backend_init() { __builtin_trap(); }"


def compiled(path, source, *options):
    command = [*default_compiler(), "-shared", "-fPIC", "-xc++", "-", "-o", path, *options]
    subprocess.run(command, input=f'extern "C" {{ {source} }}', text=True, check=True)


@pytest.fixture
def release(tmp_path):
    """Gives the environment of an engine whose Vulkan module has this source."""
    (folder := tmp_path / "lib").mkdir()
    for library in Path(llama_cpp.__file__).with_name("lib").iterdir():
        if library.stem not in ("libggml-cpu", "libggml-rpc"):  # they would count as modules
            (folder / library.name).symlink_to(library)
    found = {"LD_LIBRARY_PATH": str(library.parent), "LLAMA_CPP_LIB_PATH": str(folder)}
    compiled(folder / "libggml-cpu-x64.so", VARIANT)

    def with_module(source, *, has_loader=True):
        compiled(loader := tmp_path / "libabsent-loader.so", "")
        linked = () if has_loader else ("-Wl,--no-as-needed", f"-L{tmp_path}", "-labsent-loader")
        compiled(folder / "libggml-vulkan.so", source, *linked)
        loader.unlink()
        return found

    return with_module


@pytest.mark.parametrize(
    ("source", "has_loader", "choice", "reason"),
    [
        (NO_DEVICE, False, "", "Vulkan could not be loaded (libabsent-loader.so: cannot open"),
        (NO_DEVICE, True, "", "Vulkan found no GPU. Install or update the GPU's driver"),
        (CRASHING, True, "", "The GPU's Vulkan driver crashed as it started."),
        (CRASHING, True, "Off", "DRAFTSCOPE_GPU is 'off'"),
    ],
    ids=["no loader", "no device", "a crash", "switched off"],
)
def test_the_cpu_takes_over_and_says_why(
    release, pair, tmp_path, source, has_loader, choice, reason
):
    environment = release(source, has_loader=has_loader) | {"DRAFTSCOPE_GPU": choice}
    found = draftscope_json("doctor", **environment)
    assert found["summary"].startswith("Vulkan build with no GPU to use")
    assert reason in found["advice"]
    job = "--target", pair[0], "--prompt", "Hi", "--max-tokens", 5, "--gpu-layers", -1
    said = draftscope("generate", *job, "--log", tmp_path / "log.json", **environment).stderr
    [run] = json.loads((tmp_path / "log.json").read_bytes())["runs"]
    assert (len(run["tokens"]), run["engine"]["build"]["kernels"] != "stock") == (5, True)
    assert f"the CPU runs the target. {reason}" in said


@pytest.mark.parametrize(
    ("makers", "layers", "is_told"),
    [(["AMD"], None, True), (["AMD"], 0, False), (["Intel"], None, False), ([], None, False)],
)
def test_only_those_who_have_a_card_are_told_above_each_reply(
    load, runtime, pair, monkeypatch, makers, layers, is_told
):
    monkeypatch.setattr(runtime, "gpu_problem", "No driver.")
    monkeypatch.setattr(notices, "gpu_makers", lambda: makers)
    run = generate(load(pair[0], gpu_layers=layers), max_tokens=1)
    assert any("No driver." in notice for notice in run.started.notices) == is_told


@pytest.mark.parametrize(
    ("name", "description", "is_used"),
    [
        ("Vulkan0", "Intel(R) UHD Graphics 620 (KBL GT2)", False),
        ("Vulkan0", "AMD Radeon 610M", False),
        ("Vulkan0", "AMD Radeon Graphics (RADV RAPHAEL_MENDOCINO)", False),
        ("Vulkan0", "AMD Radeon 780M Graphics", True),
        ("Vulkan0", "AMD Radeon(TM) 8060S Graphics", True),
        ("Vulkan0", "Intel(R) Arc(TM) 140V GPU (16GB)", True),
        ("CUDA0", "Orin", True),
    ],
)
def test_a_small_integrated_gpu_waits_to_be_asked(runtime, monkeypatch, name, description, is_used):
    described = Device(name, description, "integrated", 10**9, 10**9)
    monkeypatch.setattr(devices, "local_devices", lambda: [devices.DeviceHandle(0, "integrated")])
    monkeypatch.setattr(devices.DeviceHandle, "describe", lambda _: described)

    def gpus_for(**placement):
        return len(Loader(runtime, StopFlag(), Placement(**placement), print)._gpus)

    assert (gpus_for(), gpus_for(gpu_layers=-1)) == (is_used, 1)
    for choice, count in ((name, 1), ("Vulkan7", 0), ("off", 0)):
        monkeypatch.setenv("DRAFTSCOPE_GPU", choice)
        assert gpus_for() == count
