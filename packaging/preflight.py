"""What about this Python or this folder would stop the set-up, minutes into it."""

import platform
import sys
from contextlib import suppress
from pathlib import Path

from compilers import output_of

MAX_PATH = 259  # on Windows, unless long paths are switched on
# Below the checkout, of the files in .venv: llama.cpp's source, its objects, and Qt's QML.
LONGEST_OWN_PATH = 180
FILE_SYSTEM_KEY = r"SYSTEM\CurrentControlSet\Control\FileSystem"


def setup_problem(root: Path) -> str | None:
    if sys.maxsize < 2**32:
        return "This is a 32-bit Python, which cannot hold a model. Install a 64-bit one."
    if sys.platform == "darwin" and output_of("sysctl", "-n", "sysctl.proc_translated") == "1":
        return (
            "This Python is built for Intel and runs under Rosetta, where llama.cpp is many times "
            "slower. Install one for Apple silicon (arm64), and run this with it."
        )
    room = MAX_PATH - LONGEST_OWN_PATH
    if platform.system() == "Windows" and len(str(root)) > room and not _allows_long_paths():
        return (
            f"This folder's path has {len(str(root))} characters, and beyond {room} some of the "
            "set-up's files exceed Windows's limit. Move it nearer the root, as in C:\\draftscope."
        )
    return None


def _allows_long_paths() -> bool:
    if sys.platform == "win32":
        import winreg

        with suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, FILE_SYSTEM_KEY) as key:
            return bool(winreg.QueryValueEx(key, "LongPathsEnabled")[0])
    return False
