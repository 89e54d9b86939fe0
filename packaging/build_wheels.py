"""Builds a release's two wheels in dist/, which together install without a compiler.

One is Draftscope with its kernels, and the other the pinned llama-cpp-python. On x86-64, both pick
their instruction set at run time.
"""

import argparse
import platform
import shutil
import sys
from pathlib import Path

from backends import cmake_arguments, require_toolkit
from engine import ALL_X86, OWN_PLATFORM, ROOT, EngineBuilder, pip
from steps import Board, StepError
from system_packages import mingw, missing_compiler

DIST = ROOT / "dist"
CROSS_COMPILER = "x86_64-w64-mingw32-g++-posix"
FOR_WINDOWS = ("-DCMAKE_SYSTEM_NAME=Windows", "-DCMAKE_SYSTEM_PROCESSOR=AMD64")


def build(work: Path, backend: str, *, for_windows: bool = False) -> list[Path]:
    require_toolkit(backend)
    crosses = for_windows and sys.platform != "win32"
    compiler = CROSS_COMPILER if crosses else mingw()
    if (for_windows or sys.platform == "win32") and not shutil.which(compiler):
        sys.exit("Windows's wheels need MinGW-w64 (Debian: g++-mingw-w64-x86-64-posix).")
    if problem := missing_compiler():
        sys.exit(problem)
    tag = "win_amd64" if crosses else OWN_PLATFORM
    is_x86 = crosses or platform.machine().lower() in ("x86_64", "amd64")
    options = [*(ALL_X86 if is_x86 else ["-DGGML_NATIVE=OFF"]), *FOR_WINDOWS * crosses]
    with Board() as board:
        builder = EngineBuilder(board, sys.executable, work)
        engine = builder.wheel([*options, *cmake_arguments(backend)], tag, compiler)
        shutil.rmtree(made := work / "made", ignore_errors=True)
        with board.step("Building Draftscope's wheel", 30) as step:
            command = pip(sys.executable, "wheel", "--no-deps", "--wheel-dir", made, ".")
            board.run(step, *command, **{"CXX": compiler} if compiler else {})
        [own] = made.glob("*.whl")
        if own.name.endswith("-any.whl"):
            sys.exit("The kernels were not built. `python -m app.kernels.build` says why.")
        if tag.startswith("linux"):
            _for_any_linux(board, work, [engine, own], made := made / "repaired")
        else:
            shutil.copy(engine, made)
    DIST.mkdir(exist_ok=True)
    return [Path(shutil.copy(wheel, DIST)) for wheel in sorted(made.glob("*.whl"))]


def _for_any_linux(board: Board, work: Path, wheels: list[Path], folder: Path) -> None:
    """auditwheel adds OpenMP's library, and names the oldest glibc that will do."""
    tools = work / "auditwheel"
    with board.step("Making the wheels self-contained", 15) as step:
        wanted = "--upgrade", "--target", tools, "auditwheel", "patchelf"
        board.run(step, *pip(sys.executable, "install", *wanted))
        found = {"PYTHONPATH": str(tools), "PATH": f"{tools / 'bin'}:/usr/bin:/bin"}
        board.run(
            step, sys.executable, "-m", "auditwheel", "repair", "-w", folder, *wheels, **found
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=("cpu", "cuda", "metal", "vulkan"), default="cpu")
    parser.add_argument("--windows", action="store_true", help="Cross-compile for Windows.")
    parser.add_argument("--work", type=Path, default=ROOT / "build", help="For intermediate files.")
    arguments = parser.parse_args()
    try:
        wheels = build(arguments.work.resolve(), arguments.backend, for_windows=arguments.windows)
    except StepError as error:
        sys.exit(str(error))
    print(*wheels, sep="\n")


if __name__ == "__main__":
    main()
