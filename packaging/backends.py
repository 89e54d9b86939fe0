"""Chooses llama.cpp's backend, and the CMake options that build it."""

import os
import shlex
import shutil
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from app.core.gpus import BACKENDS, gpu_makers

# A program that shows the toolkit is there, and how to get it.
TOOLKITS = {
    "cuda": ("nvcc", "Install NVIDIA's CUDA Toolkit, and put its bin folder on the PATH."),
    "metal": ("xcrun", "Metal needs macOS, with `xcode-select --install`."),
    "vulkan": (
        "glslc",
        "Install the Vulkan SDK (Debian: sudo apt-get install libvulkan-dev glslc spirv-headers).",
    ),
}


def default_backend() -> str:
    """An Intel GPU is left to the flag: most are integrated, and no quicker than the CPU."""
    wanted = [BACKENDS[maker] for maker in gpu_makers() if maker != "Intel"]
    return next((backend for backend in wanted if shutil.which(TOOLKITS[backend][0])), "cpu")


def require_toolkit(backend: str) -> None:
    if backend in TOOLKITS and not shutil.which(TOOLKITS[backend][0]):
        program, remedy = TOOLKITS[backend]
        sys.exit(f"A {backend} build needs {program}, which was not found. {remedy}")


def cmake_arguments(backend: str) -> list[str]:
    switches = [f"-DGGML_{name.upper()}={'ON' if name == backend else 'OFF'}" for name in TOOLKITS]
    unused = "-DLLAVA_BUILD=OFF"  # the vision library is a fifth of the build
    return [unused, "-DGGML_RPC=ON", *switches, *shlex.split(os.environ.get("CMAKE_ARGS", ""))]
