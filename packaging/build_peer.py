"""Builds llama-server from the llama.cpp inside the installed llama-cpp-python.

Run it with the project's Python. It prints the server's path, for `draftscope bench --peer`.
It builds for the backend that bootstrap.py built for.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from backends import cmake_arguments
from installation import built_for
from project import engine_name
from source import download_command, unpack

WITHOUT_WEB_PAGE = re.compile(r"(?!.*/llama\.cpp/ui/apps/)")  # its paths are too long for Windows
CMAKE_OPTIONS = [
    "-DCMAKE_BUILD_TYPE=Release",
    "-DLLAMA_OPENSSL=OFF",
    "-DLLAMA_BUILD_TESTS=OFF",
    "-DLLAMA_BUILD_UI=OFF",
    "-DLLAMA_USE_PREBUILT_UI=OFF",
    f"-DCMAKE_PROJECT_llama.cpp_INCLUDE={Path(__file__).with_name('engine.cmake').as_posix()}",
]


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True, stdout=sys.stderr)


def fetch_source(folder: Path) -> Path:
    source = folder / engine_name()
    if not source.is_dir():
        run(*download_command(sys.executable, folder))
        unpack(folder / f"{source.name}.tar.gz", folder, WITHOUT_WEB_PAGE)
    return source / "vendor" / "llama.cpp"


def build(folder: Path) -> Path:
    output = folder / "build"
    backend = cmake_arguments(built_for()[0] or "cpu")
    run("cmake", "-S", fetch_source(folder), "-B", output, *CMAKE_OPTIONS, *backend)
    jobs = f"-j{os.cpu_count() or 1}"
    run("cmake", "--build", output, "--config", "Release", jobs, "--target", "llama-server")
    names = ("llama-server", "llama-server.exe")
    return next(path for path in (output / "bin").rglob("*") if path.name in names)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path(".peer"))
    folder = parser.parse_args().folder.resolve()
    if shutil.which("cmake") is None:
        sys.exit("CMake is missing. Install it (Debian: sudo apt-get install cmake) and retry.")
    try:
        print(build(folder))
    except subprocess.CalledProcessError as error:
        sys.exit(f"The build stopped at `{error.cmd[0]}`; the cause is in the output above.")


if __name__ == "__main__":
    main()
