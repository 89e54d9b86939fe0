"""Runs Windows's wheels under Wine: the main job with the window, or else the tests that you name.

python3 packaging/build_wheels.py --windows
python -m tests.tools.wine FOLDER [PYTEST'S ARGUMENTS]

It needs Debian's wine and g++-mingw-w64-x86-64-posix, micromamba, and a display.
"""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from tests.support.running import ROOT

# Wine 8 has no ICU for a later Qt, and too little WMI for a later Python.
PYTHON, QT = "3.11", "PySide6-Essentials==6.8.*"
WINDOWS_ONLY = ("colorama", "tzdata")  # pip judges markers by the system that it runs on
# Every Rust extension imports this, which Wine 8 lacks.
RANDOM_BYTES = """
extern "C" unsigned char SystemFunction036(void *, unsigned long);
extern "C" __declspec(dllexport) int ProcessPrng(void *to, unsigned long long size) {
    return SystemFunction036(to, size);
}
"""


def run(*command, **more):
    subprocess.run(list(map(str, command)), check=True, **more)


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
        stand_in = "-shared", "-xc++", "-", "-o", python_folder / "bcryptprimitives.dll"
        run("x86_64-w64-mingw32-g++-posix", *stand_in, input=RANDOM_BYTES, text=True)
        stamp.touch()
    run(*pip, *target, "--upgrade", "--no-deps", *wheels)
    [kernels] = (site / "app/kernels").glob("*.dll")
    shutil.copy(kernels, ROOT / "app/kernels")  # the tests import the checkout


def main(folder, *tests):
    folder = Path(folder).resolve()
    os.environ |= {
        "WINEPREFIX": str(folder / "prefix"),
        "WINEDEBUG": "-all",
        "QT_QPA_PLATFORM": "windows",  # there, the offscreen one has no fonts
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
