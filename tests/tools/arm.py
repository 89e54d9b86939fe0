"""Runs tests on 64-bit Arm under qemu, through a cross-compiled llama.cpp with our kernels.

python -m tests.tools.arm FOLDER [PYTEST'S ARGUMENTS]

It needs Debian's g++-aarch64-linux-gnu and qemu-user, and micromamba. qemu cannot start an Arm
program from within one, so only tests that load their models in their own process can run.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from app.kernels import build
from tests.support.running import ROOT

sys.path.insert(0, str(ROOT / "packaging"))

from engine import EngineBuilder
from project import requirements
from steps import StepRunner

PYTHON, PREFIX = "3.11", "aarch64-linux-gnu"
CROSS_OPTIONS = (
    *("-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_SYSTEM_PROCESSOR=aarch64", "-DGGML_NATIVE=OFF"),
    *(f"-DCMAKE_C_COMPILER={PREFIX}-gcc", f"-DCMAKE_CXX_COMPILER={PREFIX}-g++"),
    "-DGGML_CPU_ARM_ARCH=armv8.2-a+dotprod+fp16",  # as Apple's M1 has
    "-DGGML_OPENMP=OFF",  # which macOS lacks too
)
FOR_TESTS = ("pytest", "pytest-timeout", "hypothesis", "diskcache")  # the last for llama_cpp
LEFT_OUT = ("llama", "pyside")  # one is compiled here, and the window is not tested
USUAL_TESTS = (
    *("tests/kernels/test_models.py", "tests/kernels/test_journal.py"),
    *("-k", "not real"),
)


def run(*command):
    subprocess.run(list(map(str, command)), check=True)


def install(folder):
    site = folder / f"python/lib/python{PYTHON}/site-packages"
    if not site.exists():
        place = "-p", folder / "python", "--platform", "linux-aarch64", "-c", "conda-forge"
        run("micromamba", "create", "-qy", *place, f"python={PYTHON}", "libstdcxx")
        platforms = (f"--platform=manylinux_2_{minor}_aarch64" for minor in (17, 27, 28, 31, 34))
        target = "--target", site, "--python-version", PYTHON, "--only-binary=:all:", *platforms
        packages = [name for name in requirements()[""] if not name.lower().startswith(LEFT_OUT)]
        run(sys.executable, "-m", "pip", "install", "-q", *target, *packages, *FOR_TESTS)
    with StepRunner() as runner:
        builder = EngineBuilder(runner, sys.executable, folder / "work")
        shutil.copytree(builder.package(CROSS_OPTIONS, "linux_aarch64"), site, dirs_exist_ok=True)


def copy_checkout(folder):
    """The kernels' library has one name for both architectures."""
    for name in ("app", "tests", "resources"):
        ignored = shutil.ignore_patterns("*.so", "__pycache__")
        shutil.copytree(ROOT / name, folder / name, ignore=ignored, dirs_exist_ok=True)
    shutil.copy(ROOT / "pyproject.toml", folder)
    library = folder / build.LIBRARY.relative_to(ROOT)
    if not build.is_current(library):
        sets = build.INSTRUCTION_SETS["aarch64"]
        build.compile_kernels(
            build.FOLDER / "plugin.cpp", library, [f"{PREFIX}-g++"], sets, "-shared"
        )


def main(folder, *tests):
    folder = Path(folder).resolve()
    install(folder)
    copy_checkout(folder / "checkout")
    python = folder / f"python/bin/python{PYTHON}"
    command = ["qemu-aarch64", "-cpu", "max", "-L", f"/usr/{PREFIX}", python, "-E", "-m", "pytest"]
    # Python's own modules need a later C++ library than the cross-compiler's.
    libraries = f"LD_LIBRARY_PATH={folder / 'python/lib'}"
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "QEMU_SET_ENV": libraries}
    done = subprocess.run(
        [*command, *(tests or USUAL_TESTS)], cwd=folder / "checkout", env=environment
    )
    sys.exit(done.returncode)


if __name__ == "__main__":
    main(*sys.argv[1:])
