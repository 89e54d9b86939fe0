"""Runs Windows's wheels under Wine: the main job with the window, or else the tests that you name.

python3 packaging/build_wheels.py --windows
python -m tests.tools.wine FOLDER [PYTEST'S ARGUMENTS]

It needs Wine 10 (Debian 13's), micromamba and a display.
"""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from tests.support.running import ROOT

# The oldest that the project allows. Wine has no ICU for the newest Qt.
PYTHON, QT = "3.11", "PySide6-Essentials==6.8.*"
WINDOWS_ONLY = ("colorama", "tzdata")  # pip judges markers by the system that it runs on


def run(*command):
    subprocess.run(list(map(str, command)), check=True)


def install(python_folder):
    site = python_folder / "Lib/site-packages"
    target = "--target", site, "--platform", "win_amd64", "--python-version", PYTHON
    pip = sys.executable, "-m", "pip", "install", "-q", "--no-compile", "--only-binary", ":all:"
    wheels = sorted((ROOT / "dist").glob("*-win_amd64.whl"))
    if not (stamp := python_folder / "whole.stamp").exists():
        shutil.rmtree(python_folder, ignore_errors=True)
        place = "-p", python_folder, "--platform", "win-64", "-c", "conda-forge"
        run("micromamba", "create", "-qy", *place, f"python={PYTHON}")
        project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
        tests = set(project["optional-dependencies"]["test"]) - {"mypy", "ruff", "import-linter"}
        run(*pip, *target, *wheels, *tests, QT, *WINDOWS_ONLY)
        stamp.touch()
    run(*pip, *target, "--upgrade", "--no-deps", *wheels)
    [kernels] = (site / "app/kernels").glob("*.dll")
    shutil.copy(kernels, ROOT / "app/kernels")  # the tests import the checkout


def main(folder, *tests):
    folder = Path(folder).resolve()
    os.environ |= {
        "WINEPREFIX": str(folder / "prefix"),
        "WINEDEBUG": "-all",
        "WINEQT_QPA_PLATFORM": "windows",  # Wine drops the prefix; offscreen has no fonts there
        # No Mono, Gecko or debugger; and Microsoft's own C runtime, which NumPy needs.
        "WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe=;ucrtbase=n,b",
    }
    install(folder / "python")
    run("wine", "winecfg", "-v", "win10")
    python = "wine", folder / "python/python.exe"
    job = ["pytest", *tests] if tests else ["tests.smoke", python[1], "-m", "app"]
    # Wine gives Python no usable handle for a file or a terminal of the host's, but does for pipes.
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([*python, "-m", *job], cwd=ROOT, **pipes) as process:
        for line in process.stdout:
            print(line.decode(errors="replace").rstrip(), flush=True)
    sys.exit(process.returncode)


if __name__ == "__main__":
    main(*sys.argv[1:])
