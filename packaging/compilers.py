"""Finds a C++ compiler that can build llama.cpp, or says how to get one."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

OLDEST_MINGW = 11
MINGW_REMEDY = "winget install BrechtSanders.WinLibs.POSIX.UCRT"
# C++'s library, exceptions, and whichever library of threads this MinGW-w64 has, if any.
MINGW_RUNTIME = (
    "libstdc++-6.dll",
    "libgcc_s_seh-1.dll",
    "libwinpthread-1.dll",
    "libmcfgthread-1.dll",
    "libmcfgthread-2.dll",
)


def output_of(*command: str | Path) -> str:
    """Empty if the program is missing or fails."""
    try:
        done = subprocess.run(command, capture_output=True, errors="replace", check=True)
    except (OSError, subprocess.CalledProcessError):
        return ""
    return done.stdout.strip()


def mingw() -> str:
    """MinGW-w64's compiler on Windows, or "". Visual Studio's cannot build the kernels.

    Many PATHs have another g++: the old 32-bit MinGW's, Cygwin's, or Clang under that name.
    """
    if sys.platform != "win32" or output_of("g++", "-dumpmachine") != "x86_64-w64-mingw32":
        return ""
    major = re.match(r"\d+", output_of("g++", "-dumpversion"))
    return "g++" if major and int(major[0]) >= OLDEST_MINGW else ""


def mingw_runtime(compiler: str) -> list[Path]:
    """Its DLLs lie beside it on Windows, and a cross-compiler says where they are."""
    beside = Path(shutil.which(compiler) or compiler).parent
    found = []
    for name in MINGW_RUNTIME:
        places = beside / name, Path(output_of(compiler, f"-print-file-name={name}"))
        found += [path for path in places if path.is_absolute() and path.is_file()][:1]
    return found


def visual_studio() -> str:
    """The path of its compiler, or "". Visual Studio can be installed without one."""
    installer = Path(os.environ.get("PROGRAMFILES(X86)", "")) / "Microsoft Visual Studio/Installer"
    pattern = r"VC\Tools\MSVC\*\bin\Hostx64\x64\cl.exe"
    found = output_of(installer / "vswhere.exe", "-latest", "-products", "*", "-find", pattern)
    return found.rpartition("\n")[2]


def missing_compiler() -> str:
    """A message that says how to install a compiler, or "" if there is one."""
    if sys.platform == "darwin":  # its `c++` is a stub until the tools are installed
        is_there, remedy = bool(output_of("xcode-select", "-p")), "xcode-select --install"
    elif sys.platform == "win32":
        is_there = bool(mingw() or visual_studio())
        remedy = f"{MINGW_REMEDY}\nThen open a new terminal."
        if other := shutil.which("g++"):
            remedy += f" It must come on the PATH before {other}, which is too old or not 64-bit."
    else:
        is_there = any(map(shutil.which, (os.environ.get("CXX", "c++"), "g++", "clang++")))
        remedy = "sudo apt-get install build-essential"
    return "" if is_there else f"Compiling needs a compiler. Run this first:\n  {remedy}"
