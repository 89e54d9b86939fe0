"""Chooses llama.cpp's backend, and the CMake options that build it."""

import os
import shlex
import shutil
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from app.system.gpus import BACKENDS, gpu_makers

# A program that shows the toolkit is there, and how to get it.
TOOLKITS = {
    "cuda": ("nvcc", "Install NVIDIA's CUDA Toolkit, and put its bin folder on the PATH."),
    "metal": ("xcrun", "Metal needs macOS, with `xcode-select --install`."),
    "vulkan": (
        "glslc",
        "Install the Vulkan SDK (Debian: sudo apt-get install libvulkan-dev glslc spirv-headers).",
    ),
}
NEWEST_VULKAN_EXTENSION = b"VK_EXT_layer_settings"  # ggml-vulkan.cpp uses it unconditionally
OLD_VULKAN = (
    "A vulkan build needs Vulkan headers 1.3.272 or later, and {} is older. Install LunarG's "
    "Vulkan SDK or conda-forge's libvulkan-headers, and set VULKAN_SDK to its folder."
)


def default_backend() -> str:
    """An Intel GPU is left to the flag: most are integrated, and no quicker than the CPU."""
    for backend in (BACKENDS[maker] for maker in gpu_makers() if maker != "Intel"):
        problem = toolkit_problem(backend)
        if problem is None:
            return backend
        print(f"A GPU will go unused. {problem} Then use --backend {backend}.", file=sys.stderr)
    return "cpu"


def toolkit_problem(backend: str) -> str | None:
    """What would stop the build, which otherwise shows only after minutes of compiling."""
    if backend in TOOLKITS and not shutil.which(TOOLKITS[backend][0]):
        program, remedy = TOOLKITS[backend]
        return f"A {backend} build needs {program}, which was not found. {remedy}"
    header = Path(os.environ.get("VULKAN_SDK") or "/usr") / "include/vulkan/vulkan_core.h"
    if backend == "vulkan" and header.exists():
        return None if NEWEST_VULKAN_EXTENSION in header.read_bytes() else OLD_VULKAN.format(header)
    return None


def require_toolkit(backend: str) -> None:
    if problem := toolkit_problem(backend):
        sys.exit(problem)


def cmake_arguments(backend: str) -> list[str]:
    switches = [f"-DGGML_{name.upper()}={'ON' if name == backend else 'OFF'}" for name in TOOLKITS]
    return ["-DGGML_RPC=ON", *switches, *shlex.split(os.environ.get("CMAKE_ARGS", ""))]
