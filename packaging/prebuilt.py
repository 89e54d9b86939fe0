"""Looks for a prebuilt llama-cpp-python at our pin, and finds out which features it lacks.

python prebuilt.py FOLDER BACKEND prints what the libraries in that folder lack.
"""

import ctypes
import os
import re
import shutil
import sys
from pathlib import Path

from backends import GPU_BACKENDS, is_x86
from compilers import missing_compiler
from engine import has_mtmd
from project import ENGINE, engine_requirement, pip
from steps import StepError, StepRunner

from app.kernels.ggml import CPU_FUNCTIONS, Libraries  # project has put the checkout on the path

NO_RETRIES = ("--retries", "0", "--timeout", "5")


def upstream_index(source: Path, backend: str) -> str | None:
    """Upstream's wheel index for a backend, as the pinned release's description gives it.

    "cuda" finds none. That is intended, since upstream's CUDA wheels are built without AVX2.
    """
    description = (source / "PKG-INFO").read_text("utf-8")
    found = re.search(rf"--extra-index-url (\S+/whl/{backend})$", description, re.MULTILINE)
    return f"{found[1]}/{ENGINE}/" if found else None


def choose(runner: StepRunner, python: Path, folder: Path, page: str, backend: str) -> Path | None:
    """The wheel on `page`, a folder or an address, if it lacks nothing or there is no compiler."""
    shutil.rmtree(folder, ignore_errors=True)
    page = os.path.abspath(page) if os.path.isdir(page) else page
    wanted = "--no-index", "--find-links", page, "--only-binary", ":all:", "--no-deps", *NO_RETRIES
    try:
        with runner.step("Looking for a prebuilt llama.cpp", 5) as step:
            runner.run(
                step, *pip(python, "download", "--dest", folder, *wanted, engine_requirement())
            )
            [wheel] = folder.glob("*.whl")
            shutil.unpack_archive(wheel, folder, "zip")
            # In a process of its own, since a wheel built for another processor crashes.
            output = runner.run(step, python, __file__, folder / "llama_cpp/lib", backend)
    except (StepError, shutil.ReadError) as error:
        runner.say(error.last_line if isinstance(error, StepError) else str(error))
        runner.say("No prebuilt llama.cpp that runs here was found, so it must be compiled.")
        return None
    lacks, no_compiler = re.findall("^lacks (.*)$", output, re.MULTILINE), missing_compiler()
    if lacks:
        next_step = f"To have that, add --compile. {no_compiler}" if no_compiler else "Compiling."
        runner.say(f"The prebuilt llama.cpp lacks {' and '.join(lacks)}. {next_step}")
    return wheel if no_compiler or not lacks else None


def lacking(folder: Path, backend: str) -> list[str]:
    libraries = Libraries(folder)
    libraries.llama_backend_init()
    features = libraries.call("llama_print_system_info", ctypes.c_char_p).decode()
    has = {
        "RPC": libraries.call("llama_supports_rpc", ctypes.c_bool),
        "AVX2": "AVX2 = 1" in features or not is_x86(),
        "a place for Draftscope's kernels": all(hasattr(libraries, name) for name in CPU_FUNCTIONS),
        "the library for images": has_mtmd(folder),
        backend: backend not in GPU_BACKENDS or any(folder.glob(f"*ggml-{backend}.*")),
    }
    return [name for name, is_there in has.items() if not is_there]


if __name__ == "__main__":
    for feature in lacking(Path(sys.argv[1]), sys.argv[2]):
        print(f"lacks {feature}")
