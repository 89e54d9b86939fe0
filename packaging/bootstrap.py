"""Sets Draftscope up in .venv, then runs it or its checks. Needs only Python's standard library.

    python3 packaging/bootstrap.py [ARGUMENTS]    runs `draftscope ARGUMENTS`
    python3 packaging/bootstrap.py test           runs ruff, mypy, import-linter and pytest

CMAKE_ARGS, such as -DGGML_CUDA=on, selects llama.cpp's GPU backend; changing it rebuilds.
"""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from system_packages import ensure_system_packages

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
OLDEST_PYTHON = (3, 11)
ENGINE = "llama-cpp-python"
CHECKS = [
    ["-m", "ruff", "check", "."],
    ["-m", "ruff", "format", "--check", "."],
    ["-m", "mypy"],
    ["-c", "from importlinter.cli import lint_imports_command as run; run()"],
]


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def pip_install(*arguments: str, cmake_arguments: str = "") -> None:
    # The vision library is not used, and is a fifth of the build.
    environment = dict(os.environ, CMAKE_ARGS=f"-DLLAVA_BUILD=OFF {cmake_arguments}")
    command = [str(PYTHON), "-m", "pip", "install", "--quiet", *arguments]
    if subprocess.run(command, cwd=ROOT, env=environment, stdout=sys.stderr).returncode:
        sys.exit("The installation failed; the cause is above. Mend it and run this again.")


def install(*, testing: bool, needs_window: bool) -> None:
    backend = os.environ.get("CMAKE_ARGS", "")
    project = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()
    stamp, backend_stamp = VENV / ("test.stamp" if testing else "run.stamp"), VENV / "backend.stamp"
    installed = stamp.exists() and stamp.read_text() == project
    rebuild = bool(backend) and not (
        backend_stamp.exists() and backend_stamp.read_text() == backend
    )
    ensure_system_packages(compiler=rebuild or not installed, window=needs_window)
    if not PYTHON.exists() and subprocess.run([sys.executable, "-m", "venv", VENV]).returncode:
        shutil.rmtree(VENV, ignore_errors=True)
        sys.exit(f"Could not make {VENV}; the cause is above.")
    if rebuild or not installed:
        say("Installing. The first time, this compiles llama.cpp, which takes 2 to 10 minutes.")
    if rebuild:
        pin = (ROOT / "pyproject.toml").read_text("utf-8").split(f'"{ENGINE}==')[1].split('"')[0]
        fresh = ("--force-reinstall", "--no-cache-dir", "--no-deps")
        pip_install(*fresh, f"{ENGINE}=={pin}", cmake_arguments=backend)
        backend_stamp.write_text(backend)
    if not installed:
        pip_install("--editable", ".[test]" if testing else ".", cmake_arguments=backend)
        stamp.write_text(project)


def main() -> int:
    if sys.version_info < OLDEST_PYTHON:
        sys.exit("Draftscope needs Python 3.11 or later. Install it, and run this with it.")
    arguments = sys.argv[1:]
    testing = arguments[:1] == ["test"]
    is_command = bool(arguments) and arguments[0].isalpha() and arguments[0] != "window"
    install(testing=testing, needs_window=testing or not is_command)
    if not testing:
        command = [str(PYTHON), str(ROOT / "main.py"), *arguments]
        if os.name != "nt":
            os.execv(PYTHON, command)  # so that signals reach the app itself
        return subprocess.run(command).returncode
    steps = [*CHECKS, ["-m", "pytest", *arguments[1:]]]
    return max(abs(subprocess.run([str(PYTHON), *step], cwd=ROOT).returncode) for step in steps)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
