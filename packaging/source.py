"""Fetches what a build of llama.cpp needs: the part of its source that we compile, and CMake."""

import re
import shutil
import tarfile
from pathlib import Path

from project import engine_name, pip
from steps import StepRunner

NEEDED = re.compile(  # of the archive; the rest is git's history, models, tests and other tools
    r"[^/]+/(llama_cpp/|PKG-INFO|LICENSE|vendor/llama\.cpp/"
    r"(CMakeLists|LICENSE|(cmake|ggml|include|licenses|scripts|src|tools/mtmd|vendor)/))"
)
WHOLE = "whole.stamp"  # in a folder whose step has ended
# Six of ggml's fourteen CPU variants: plain x86-64, AVX2, AVX-VNNI, AVX-512, with VNNI, with BF16.
X86_VARIANTS = ("x64", "haswell", "alderlake", "skylakex", "icelake", "zen4")


def download_command(python: Path | str, folder: Path) -> list[str | Path]:
    """Leaves the archive in `folder`. `python` must have pip."""
    folder.mkdir(parents=True, exist_ok=True)
    return [python, Path(__file__).with_name("download_source.py"), folder]


def fetch_source(runner: StepRunner, python: Path | str, work: Path) -> Path:
    folder, archive = work / engine_name(), work / f"{engine_name()}.tar.gz"
    if not (folder / WHOLE).exists():
        shutil.rmtree(folder, ignore_errors=True)
        with runner.step("Fetching llama.cpp's source", 8) as step:
            if not archive.exists():
                runner.run(step, *download_command(python, work))
            unpack(archive, work, NEEDED)
            _keep_variants(folder / "vendor/llama.cpp/ggml/src/CMakeLists.txt")
        (folder / WHOLE).touch()
    return folder


def fetch_tools(runner: StepRunner, python: Path | str, work: Path, *for_system: str) -> Path:
    """`for_system` are pip's options that name another system than this one."""
    folder = work / "tools"
    if not (folder / WHOLE).exists():
        with runner.step("Fetching CMake and Ninja", 8) as step:
            wanted = "--upgrade", "--no-compile", "--target", folder, "cmake", "ninja", "wheel"
            runner.run(step, *pip(python, "install", *for_system, *wanted))
        (folder / WHOLE).touch()
    return folder


def unpack(archive: Path, folder: Path, wanted: re.Pattern[str]) -> None:
    with tarfile.open(archive) as opened:
        opened.extraction_filter = getattr(tarfile, "data_filter", None)
        opened.extractall(folder, (member for member in opened if wanted.match(member.name)))


def _keep_variants(recipe: Path) -> None:
    """Cuts the other CPU variants from ggml's CMake file. Each takes half a minute to compile."""
    unwanted = rf"ggml_add_cpu_backend_variant\((?!{'|'.join(X86_VARIANTS)})\w+ +SSE42.*"
    recipe.write_text(re.sub(unwanted, "", recipe.read_text("utf-8")), "utf-8")
