"""Chooses llama.cpp's backend, and the CMake options that build it."""

import os
import platform
import shlex
import sys

import cuda
import project  # noqa: F401 (puts the checkout on the path)
import vulkan
from compilers import mingw

from app.system.gpus import gpu_makers

GPU_BACKENDS = ("cuda", "metal", "vulkan")
# With these every backend is a module that is loaded at run time, as are the CPU's variants.
ALL_X86 = ("-DGGML_NATIVE=OFF", "-DGGML_BACKEND_DL=ON", "-DGGML_CPU_ALL_VARIANTS=ON")
# Intel's are left to the flag: most are integrated, and no quicker than the CPU.
BACKENDS_BY_MAKER = {"NVIDIA": ("cuda", "vulkan"), "Apple": ("metal",), "AMD": ("vulkan",)}
WITHOUT_TOOLKIT = "A release uses it with no toolkit, and so do its wheels here, with --wheels."


def default_backend() -> str:
    """The first that a GPU of this machine can use, and whose toolkit is whole."""
    wanted = [backend for maker in gpu_makers() for backend in BACKENDS_BY_MAKER.get(maker, ())]
    problems = []
    for backend in wanted:
        if not (problem := toolkit_problem(backend)):
            return backend
        problems.append(problem)
    if problems:
        advice = f"{WITHOUT_TOOLKIT} {problems[0]} Then use --backend {wanted[0]}."
        print(f"A GPU will go unused. {advice}", file=sys.stderr)
    return "cpu"


def toolkit_problem(backend: str) -> str | None:
    """What would stop the build, which otherwise shows only after minutes of compiling."""
    if backend == "metal" and sys.platform != "darwin":
        return "A metal build needs macOS. Use --backend vulkan or cuda here."
    toolkits = {"cuda": cuda.problem, "vulkan": vulkan.problem}
    return toolkits[backend]() if backend in toolkits else None


def require_toolkit(backend: str) -> None:
    if problem := toolkit_problem(backend):
        sys.exit(problem)


def mingw_for(backend: str) -> str:
    """The MinGW-w64 to build with, or "". nvcc takes only Visual Studio's compiler."""
    return "" if backend == "cuda" else mingw()


def is_x86() -> bool:
    return platform.machine().lower() in ("x86_64", "amd64")


def cmake_arguments(backend: str) -> list[str]:
    chosen = [
        f"-DGGML_{name.upper()}={'ON' if name == backend else 'OFF'}" for name in GPU_BACKENDS
    ]
    if toolkit_options := {"cuda": cuda.options, "vulkan": vulkan.options}.get(backend):
        chosen += toolkit_options()
    # Windows's paths have backslashes, which are no escapes there.
    users = os.environ.get("CMAKE_ARGS", "")
    users = users.replace("\\", "/") if sys.platform == "win32" else users
    return ["-DGGML_RPC=ON", *chosen, *shlex.split(users)]


def own_build_arguments(backend: str) -> list[str]:
    """For this machine. A GPU's backend is a module, so that the CPU goes on without its driver."""
    as_module = backend in ("cuda", "vulkan") and is_x86()
    return [*(ALL_X86 if as_module else ()), *cmake_arguments(backend)]
