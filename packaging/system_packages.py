"""Finds what the system lacks for Draftscope, and installs it or names the line that does."""

from __future__ import annotations

import ctypes
import importlib.util
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

from compilers import missing_compiler

# What Qt's xcb and offscreen platforms load, and the Debian package of each.
QT_LIBRARIES = {
    "libEGL.so.1": "libegl1",
    "libGL.so.1": "libgl1",
    "libX11.so.6": "libx11-6",
    "libX11-xcb.so.1": "libx11-xcb1",
    "libdbus-1.so.3": "libdbus-1-3",
    "libfontconfig.so.1": "libfontconfig1",
    "libglib-2.0.so.0": "libglib2.0-0",
    "libxkbcommon.so.0": "libxkbcommon0",
    "libxkbcommon-x11.so.0": "libxkbcommon-x11-0",
    **{
        f"libxcb-{name[:-1]}.so.{name[-1]}": f"libxcb-{name}"
        for name in (
            *("cursor0", "icccm4", "image0", "keysyms1", "randr0", "render0", "render-util0"),
            *("shape0", "shm0", "sync1", "util1", "xfixes0", "xkb1"),
        )
    },
}
TEST_TOOLS = {  # by a program of each package
    "aarch64-linux-gnu-g++": "g++-aarch64-linux-gnu",
    "qemu-aarch64": "qemu-user",
    "clang++": "clang",
}
# For other package managers: the command that installs a compiler, and the one for Qt's libraries.
OTHER_SYSTEMS = {
    "dnf": (
        "sudo dnf install gcc-c++ make",
        "sudo dnf install mesa-libEGL mesa-libGL libxkbcommon-x11 fontconfig dbus-libs "
        "xcb-util-cursor xcb-util-wm xcb-util-keysyms dejavu-sans-fonts",
    ),
    "pacman": (
        "sudo pacman -S --needed base-devel",
        "sudo pacman -S --needed libglvnd libxkbcommon-x11 fontconfig dbus xcb-util-cursor "
        "xcb-util-wm xcb-util-keysyms ttf-dejavu",
    ),
}


def ensure_system_packages(*, compiler: bool, window: bool) -> None:
    """Only Linux has a package manager to count on."""
    if sys.platform != "linux":
        return
    lacks_compiler = compiler and bool(missing_compiler())
    for_window = _missing_for_window() if window else []
    packages = ["build-essential", *for_window] if lacks_compiler else list(for_window)
    if compiler and importlib.util.find_spec("ensurepip") is None:
        packages.append("python{}.{}-venv".format(*sys.version_info))
    if packages and shutil.which("apt-get"):
        _apt_install(packages)
    elif packages:
        generic = f"(your system's packages for: {' '.join(packages)})"
        known = (lines for tool, lines in OTHER_SYSTEMS.items() if shutil.which(tool))
        compiler_line, window_line = next(known, (generic, generic))
        lines = [compiler_line] if lacks_compiler else []
        if for_window and window_line not in lines:
            lines.append(window_line)
        needed = "\n  ".join(lines)
        sys.exit(f"Some system packages are missing. Run this, then try again:\n  {needed}")


def install_test_tools() -> None:
    """The tests on Arm and with Clang skip without them, so this never asks for a password."""
    missing = [package for program, package in TEST_TOOLS.items() if not shutil.which(program)]
    if missing and platform.machine() == "x86_64" and shutil.which("apt-get") and is_root():
        _apt_install(missing)


def is_root() -> bool:
    return os.geteuid() == 0


def _missing_for_window() -> list[str]:
    missing = []
    for library, package in QT_LIBRARIES.items():
        try:
            ctypes.CDLL(library)
        except OSError:
            missing.append(package)
    has_font = any(Path("/usr/share/fonts").rglob("*.[ot]tf"))
    return missing if has_font else [*missing, "fonts-dejavu-core"]


def _apt_install(packages: list[str]) -> None:
    """Uses sudo only where someone is there to answer it."""
    sudo = [] if is_root() else ["sudo"]
    steps = (["update", "-qq"], ["install", "-y", "-qq", "--no-install-recommends", *packages])
    line = " && ".join(" ".join([*sudo, "apt-get", *step]) for step in steps)
    if not sudo or (sys.stdin.isatty() and shutil.which("sudo")):
        print(f"Installing system packages: {line}", file=sys.stderr, flush=True)
        environment = dict(os.environ, DEBIAN_FRONTEND="noninteractive")
        results = [  # apt's errors and sudo's question are not on stdout
            subprocess.run([*sudo, "apt-get", *step], env=environment, stdout=subprocess.DEVNULL)
            for step in steps
        ]
        if results[-1].returncode == 0:
            return
    sys.exit(f"Some system packages are missing. Run this, then try again:\n  {line}")


if __name__ == "__main__":
    ensure_system_packages(compiler=True, window=True)
