"""Compiles the kernels into one library that holds every instruction set of this architecture.

`python -m app.kernels.build` needs only Python's standard library, and GCC or Clang. On
Windows that is MinGW-w64's GCC, whose C++ ABI llama.cpp must share.
"""

import hashlib
import os
import platform
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

FOLDER = Path(__file__).parent
ON_WINDOWS = sys.platform == "win32"
LIBRARY = FOLDER / f"libdraftscope-kernels.{'dll' if ON_WINDOWS else 'so'}"
FAILURE = FOLDER / "build-failure.txt"  # why there is no library, for the app to pass on
AVX2 = ("-mavx2", "-mfma", "-mf16c")
AVX512 = ("-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mavx512vnni")
INSTRUCTION_SETS: dict[str, dict[str, tuple[str, ...]]] = {
    "x86_64": {"avx2": AVX2, "avxvnni": (*AVX2, "-mavxvnni"), "avx512vnni": (*AVX2, *AVX512)},
    "aarch64": {
        "dotprod": ("-march=armv8.2-a+dotprod",),
        "i8mm": ("-march=armv8.2-a+dotprod+i8mm",),
    },
}
# A fused multiply-add that the compiler chose in one loop and not in another would change bits.
FLAGS = ("-std=c++17", "-O3", "-ffp-contract=off", "-fPIC", "-fvisibility=hidden", "-pthread")
WARNINGS = ("-Wall", "-Wextra", "-Werror")
# GCC cannot align Windows's stack for the AVX registers that it spills (its bug 54412).
MINGW = ("-static", "-Wa,-muse-unaligned-vector-move")


class BuildError(Exception):
    pass


def source_digest() -> str | None:
    """None where the source is not shipped, as in a bundle."""
    sources = sorted([*FOLDER.glob("*.h"), *FOLDER.glob("*.cpp")])
    contents = b"".join(path.read_bytes() for path in sources)
    return hashlib.sha256(contents).hexdigest()[:16] if sources else None


def instruction_sets() -> Mapping[str, Sequence[str]]:
    """This architecture's, from the least, with their flags."""
    machine = platform.machine().replace("arm64", "aarch64").replace("AMD64", "x86_64")
    return INSTRUCTION_SETS.get(machine, {})


def default_compiler() -> list[str]:
    return shlex.split(os.environ.get("CXX") or "c++", posix=not ON_WINDOWS)


def compile_kernels(
    main: Path,
    output: Path,
    compiler: Sequence[str],
    instruction_sets: Mapping[str, Sequence[str]],
    *options: str,
) -> None:
    """Links `main` with the kernels. `options` go to both the compiler and the linker."""
    # Baseline code links first, so that its copy of any inline function is the one that stays.
    units: list[tuple[object, ...]] = [
        (main, f'-DSOURCE_DIGEST="{source_digest()}"'),
        (FOLDER / "dispatch.cpp",),
        (FOLDER / "packed.cpp",),
        *(
            (FOLDER / "isa.cpp", f"-DISA={name}", f"-DKERNELS_{name}", *flags)
            for name, flags in instruction_sets.items()
        ),
    ]
    command = [*compiler, *FLAGS, *WARNINGS, f"-I{FOLDER}"]
    compiling = [option for option in options if option not in ("-shared", "-static")]
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = [Path(scratch, f"{index}.o") for index in range(len(units))]
        jobs = [
            [*command, *compiling, "-c", *unit, "-o", path]
            for unit, path in zip(units, objects, strict=True)
        ]
        list(pool.map(_run, reversed(jobs)))  # the longest first
        _run([*command, *options, *objects, "-o", output])


def _run(command: Sequence[object]) -> None:
    try:
        done = subprocess.run(list(map(str, command)), capture_output=True, errors="replace")
    except OSError as error:
        raise BuildError(f"the compiler {command[0]} did not start ({error.strerror})") from error
    if done.returncode:
        print(done.stderr, file=sys.stderr)
        lines = [line for line in done.stderr.splitlines() if "error" in line]
        cause = lines[0].rpartition("error: ")[2] if lines else f"exit code {done.returncode}"
        raise BuildError(f"{command[0]} failed: {cause}")


def is_current(library: Path = LIBRARY) -> bool:
    return library.exists() and (source_digest() or "").encode() in library.read_bytes()


def build(*, for_windows: bool = ON_WINDOWS) -> Path:
    """Returns the library, or else the file that says why there is none: the app runs without."""
    library = LIBRARY.with_suffix(".dll") if for_windows else LIBRARY
    if not is_current(library):
        print("Compiling Draftscope's kernels.", file=sys.stderr, flush=True)
        library.unlink(missing_ok=True)  # a running engine keeps the old file
        try:
            if not (sets := instruction_sets()):
                raise BuildError(f"there are none for {platform.system()} on {platform.machine()}")
            options = ("-shared", *MINGW) if for_windows else ("-shared",)
            compile_kernels(FOLDER / "plugin.cpp", library, default_compiler(), sets, *options)
        except BuildError as error:
            print(f"The kernels were not built: {error}. Stock ones will run.", file=sys.stderr)
            FAILURE.write_text(str(error), "utf-8")
            return FAILURE
    FAILURE.unlink(missing_ok=True)
    return library


if __name__ == "__main__":
    sys.exit(build() != LIBRARY)
