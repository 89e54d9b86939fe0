"""Builds a release's two wheels in dist/, which together install without a compiler.

One is Draftscope with its kernels, and the other the pinned llama-cpp-python. On x86-64, both pick
their instruction set at run time. A GPU is used through Vulkan, or on a Mac through Metal.
"""

import argparse
import shutil
import sys
from pathlib import Path

import vulkan
from backends import ALL_X86, cmake_arguments, is_x86, require_toolkit
from compilers import mingw, missing_compiler
from engine import EngineBuilder
from project import ROOT, pip
from steps import StepError, StepRunner
from wheel_tag import own_platform

RELEASE_BACKEND = "metal" if sys.platform == "darwin" else "vulkan"
# The driver's own. One that came with us might not find it, and NVIDIA's may not be shipped.
DRIVER_LIBRARIES = ("libvulkan.so.*", "libcuda.so.*", "libcudart.so.*", "libcublas*.so.*")
DIST = ROOT / "dist"
CROSS_COMPILER = "x86_64-w64-mingw32-g++-posix"
FOR_WINDOWS = ("-DCMAKE_SYSTEM_NAME=Windows", "-DCMAKE_SYSTEM_PROCESSOR=AMD64")


def build(work: Path, backend: str, *, for_windows: bool = False) -> list[Path]:
    require_toolkit(backend)
    cross_compiles = for_windows and sys.platform != "win32"
    compiler = CROSS_COMPILER if cross_compiles else mingw()
    if (for_windows or sys.platform == "win32") and not shutil.which(compiler):
        sys.exit("Windows's wheels need MinGW-w64 (Debian: g++-mingw-w64-x86-64-posix).")
    if problem := missing_compiler():
        sys.exit(problem)
    tag = "win_amd64" if cross_compiles else own_platform()
    options = list(ALL_X86) if cross_compiles or is_x86() else ["-DGGML_NATIVE=OFF"]
    if backend in ("cuda", "vulkan"):
        options.append("-DGGML_BACKEND_DL=ON")
    if cross_compiles:
        options += FOR_WINDOWS
        options += vulkan.cross_options(work, compiler) if backend == "vulkan" else ()
    with StepRunner() as runner:
        builder = EngineBuilder(runner, sys.executable, work)
        engine = builder.wheel([*options, *cmake_arguments(backend)], tag, compiler)
        shutil.rmtree(made := work / "made", ignore_errors=True)
        with runner.step("Building Draftscope's wheel", 30) as step:
            command = pip(sys.executable, "wheel", "--no-deps", "--wheel-dir", made, ".")
            runner.run(step, *command, **{"CXX": compiler} if compiler else {})
        [own] = made.glob("*.whl")
        if own.name.endswith("-any.whl"):
            sys.exit("The kernels were not built. `python -m app.kernels.build` says why.")
        if tag.startswith("linux"):
            _for_any_linux(runner, work, [engine, own], made := made / "repaired")
        else:
            shutil.copy(engine, made)
    DIST.mkdir(exist_ok=True)
    return [Path(shutil.copy(wheel, DIST)) for wheel in sorted(made.glob("*.whl"))]


def _for_any_linux(runner: StepRunner, work: Path, wheels: list[Path], folder: Path) -> None:
    """auditwheel adds OpenMP's library, and tags them with the oldest glibc that they run on."""
    tools = work / "auditwheel"
    with runner.step("Making the wheels self-contained", 15) as step:
        wanted = "--upgrade", "--target", tools, "auditwheel", "patchelf"
        runner.run(step, *pip(sys.executable, "install", *wanted))
        environment = {"PYTHONPATH": str(tools), "PATH": f"{tools / 'bin'}:/usr/bin:/bin"}
        excluded = [f"--exclude={name}" for name in DRIVER_LIBRARIES]
        repair = ["-m", "auditwheel", "repair", *excluded, "-w", str(folder)]
        runner.run(step, sys.executable, *repair, *wheels, **environment)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=("cpu", "cuda", "metal", "vulkan"))
    parser.add_argument("--windows", action="store_true", help="Cross-compile for Windows.")
    parser.add_argument("--work", type=Path, default=ROOT / "build", help="For intermediate files.")
    arguments = parser.parse_args()
    backend = arguments.backend or RELEASE_BACKEND
    try:
        wheels = build(arguments.work.resolve(), backend, for_windows=arguments.windows)
    except StepError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("Stopped. Run this again to go on.")
    print(*wheels, sep="\n")


if __name__ == "__main__":
    main()
