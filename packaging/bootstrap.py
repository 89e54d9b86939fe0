"""Sets Draftscope up in .venv, then runs it or its checks. Needs only Python's standard library.

    python3 packaging/bootstrap.py [ARGUMENTS]    runs `draftscope ARGUMENTS`
    python3 packaging/bootstrap.py test           runs ruff, mypy, import-linter and pytest

`--backend cpu|cuda|metal|vulkan`, given first, builds llama.cpp again for that device. Without it,
the first build is for a GPU where both one and its toolkit are found. CMAKE_ARGS adds options.
"""

import argparse
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from backends import cmake_arguments, default_backend, require_toolkit
from system_packages import ensure_system_packages, install_arm_tools

from app.kernels import build as kernels  # backends has put the checkout on the path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
BACKEND_STAMP = VENV / "backend.stamp"
OLDEST_PYTHON = (3, 11)
ENGINE = "llama-cpp-python"
IN_PARALLEL = ["--numprocesses=2", "--dist=loadfile"]
CHECKS = [
    ["-m", "ruff", "check", "."],
    ["-m", "ruff", "format", "--check", "."],
    ["-m", "mypy"],
    ["-c", "from importlinter.cli import lint_imports_command as run; run()"],
]


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def pip_install(*arguments: str, backend: str) -> None:
    environment = dict(os.environ, CMAKE_ARGS=" ".join(cmake_arguments(backend)))
    command = [str(PYTHON), "-m", "pip", "install", "--quiet", *arguments]
    if subprocess.run(command, cwd=ROOT, env=environment, stdout=sys.stderr).returncode:
        sys.exit("The installation failed; the cause is above. Mend it and run this again.")


def engine_requirement() -> str:
    pin = (ROOT / "pyproject.toml").read_text("utf-8").split(f'"{ENGINE}==')[1].split('"')[0]
    return f"{ENGINE}=={pin}"


def build_engine(backend: str) -> None:
    """Bypasses pip's cache, whose wheel may be for another backend or another processor."""
    require_toolkit(backend)
    say(f"Compiling llama.cpp for {backend}, once. This takes 2 to 10 minutes, or more for a GPU.")
    fresh = ("--force-reinstall", "--no-cache-dir", "--no-deps")
    pip_install(*fresh, engine_requirement(), backend=backend)
    BACKEND_STAMP.write_text(f"{backend} {engine_requirement()}")


def built_for() -> tuple[str, str]:
    """The backend and the release that llama.cpp was compiled for; empty before the first time."""
    stamp = BACKEND_STAMP.read_text() if BACKEND_STAMP.exists() else ""
    backend, _, requirement = stamp.partition(" ")
    return backend, requirement


def install(*, backend: str | None, testing: bool, needs_window: bool) -> None:
    project = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()
    stamp = VENV / ("test.stamp" if testing else "run.stamp")
    installed = stamp.exists() and stamp.read_text() == project
    backend = backend or built_for()[0] or ("cpu" if testing else default_backend())
    rebuild = built_for() != (backend, engine_requirement())
    ensure_system_packages(compiler=rebuild or not installed, window=needs_window)
    if not PYTHON.exists() and subprocess.run([sys.executable, "-m", "venv", VENV]).returncode:
        shutil.rmtree(VENV, ignore_errors=True)
        sys.exit(f"Could not make {VENV}; the cause is above.")
    if testing:
        install_arm_tools()
    if rebuild:
        build_engine(backend)
    kernels.build()
    if not installed:
        say("Installing the other packages.")
        pip_install("--editable", ".[test]" if testing else ".", backend=backend)
        stamp.write_text(project)


def main() -> int:
    if sys.version_info < OLDEST_PYTHON:
        sys.exit("Draftscope needs Python 3.11 or later. Install it, and run this with it.")
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--backend", choices=("cpu", "cuda", "metal", "vulkan"))
    own, arguments = parser.parse_known_args()
    testing = arguments[:1] == ["test"]
    is_command = (
        bool(arguments) and arguments[0].replace("rpc-", "").isalpha() and arguments[0] != "window"
    )
    install(backend=own.backend, testing=testing, needs_window=testing or not is_command)
    if not testing:
        command = [str(PYTHON), str(ROOT / "main.py"), *arguments]
        if os.name != "nt":
            os.execv(PYTHON, command)  # so that signals reach the app itself
        return subprocess.run(command).returncode
    steps = [*CHECKS, ["-m", "pytest", *IN_PARALLEL, *arguments[1:]]]
    return max(abs(subprocess.run([str(PYTHON), *step], cwd=ROOT).returncode) for step in steps)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
