"""Collects the licences of what a bundle holds: python licences.py FOLDER PYINSTALLER_TOC."""

import ast
import re
import shutil
import subprocess
import sys
import sysconfig
from importlib.metadata import distributions
from pathlib import Path

LICENCE_NAME = re.compile(r"licen[cs]e|copying|notice", re.IGNORECASE)
COMMON = Path("/usr/share/common-licenses")
NOTE = """Each folder holds the licence of one part of this bundle.

Qt and PySide6 are under the LGPL, version 3. They are separate libraries in the bundle, and you may
replace them. Their source is at https://code.qt.io.
llama.cpp, ggml and mtmd are under the MIT licence, copyright the ggml authors; its text is in the
llama_cpp_python folder. mtmd holds parts of stb_image, by Sean Barrett, and of miniaudio, by David
Reid, whose authors put them in the public domain.
llama.cpp's Vulkan backend, where it is present, was compiled with the Khronos Group's headers for
Vulkan (Apache 2.0 or MIT) and SPIR-V (MIT).
The licences of PDFium and of the libraries in it are in the pypdfium2 folder.
"""


def copy(source: Path, folder: Path, name: str = "") -> None:
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, folder / (name or source.name))


def python_packages(folder: Path) -> None:
    for package in distributions():
        own = folder / package.name
        own.mkdir(parents=True, exist_ok=True)
        (own / "METADATA").write_text(package.read_text("METADATA") or "", "utf-8")
        for file in package.files or ():
            # PDFium's are named after its parts, and only their folder says what they are.
            is_filed = file.parts[0].endswith(".dist-info") and file.parts[1] == "licenses"
            if (is_filed or LICENCE_NAME.search(file.name)) and file.suffix not in (".py", ".pyc"):
                copy(Path(str(file.locate())), own, "-".join(file.parts[1:]))
    for licence in (Path(sysconfig.get_path("stdlib")), Path(sys.base_prefix)):
        if (licence / "LICENSE.txt").exists():
            copy(licence / "LICENSE.txt", folder / "Python")


def debian_packages(folder: Path, contents: Path) -> None:
    """PyInstaller copies the system libraries that Qt needs."""
    [entries] = ast.literal_eval(contents.read_text("utf-8"))
    names = {
        f"*/{Path(source).name}" for _, source, _ in entries if re.match("(/usr)?/lib", source)
    }
    owners = subprocess.run(["dpkg-query", "--search", *names], capture_output=True, text=True)
    for package in set(re.findall(r"^[^:, ]+", owners.stdout, re.MULTILINE)):
        if (notice := Path("/usr/share/doc", package, "copyright")).exists():
            copy(notice, folder / package)
    shutil.copytree(COMMON, folder / COMMON.name, dirs_exist_ok=True)


def main(folder: Path, contents: Path) -> None:
    python_packages(folder)
    if shutil.which("dpkg-query"):
        debian_packages(folder, contents)
    (folder / "README.txt").write_text(NOTE, "utf-8")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
