"""Builds a wheel of llama-cpp-python that holds only the libraries that Draftscope loads.

Upstream's own build also compiles llama.cpp's `common`, optimises code that we never run, shows no
progress, forces Metal on a Mac, and starts afresh after an interruption.
"""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tomllib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from steps import Step, StepRunner

ROOT = Path(__file__).resolve().parents[1]
ENGINE = "llama-cpp-python"
OWN_PLATFORM = re.sub("[-.]", "_", sysconfig.get_platform())  # as a wheel's tag
LIBRARY_SUFFIXES = (".so", ".dylib", ".dll")
NEEDED = re.compile(  # of the archive; the rest is models, tests and other tools
    r"[^/]+/(llama_cpp/|PKG-INFO|LICENSE|\.git/modules/|vendor/llama\.cpp/"
    r"(\.git|CMakeLists|LICENSE|(cmake|ggml|include|licenses|scripts|src|tools/mtmd|vendor)/))"
)
CMAKE = "cmake/data/bin/cmake"  # in the folder of tools
RECIPE = Path(__file__).with_name("quick_build.cmake")
OPTIONS = (
    "-DCMAKE_BUILD_TYPE=Release",
    "-DBUILD_SHARED_LIBS=ON",
    *(f"-DLLAMA_BUILD_{part}=OFF" for part in ("COMMON", "TESTS", "TOOLS", "EXAMPLES", "APP")),
    "-DLLAMA_BUILD_MTMD=ON",  # the library for images
    "-DMTMD_VIDEO=OFF",  # which would start ffmpeg
    "-DLLAMA_ALL_WARNINGS=OFF",  # nobody sees them, and they take time
    "-DCMAKE_PLATFORM_NO_VERSIONED_SONAME=ON",  # a wheel cannot hold links
    "-DCMAKE_BUILD_WITH_INSTALL_RPATH=ON",
    f"-DCMAKE_INSTALL_RPATH={'@loader_path' if sys.platform == 'darwin' else '$ORIGIN'}",
    f"-DCMAKE_PROJECT_llama.cpp_INCLUDE={RECIPE.as_posix()}",
)
# Six of ggml's fourteen CPU variants: plain x86-64, AVX2, AVX-VNNI, AVX-512, with VNNI, with BF16.
X86_VARIANTS = ("x64", "haswell", "alderlake", "skylakex", "icelake", "zen4")
ALL_X86 = ("-DGGML_NATIVE=OFF", "-DGGML_BACKEND_DL=ON", "-DGGML_CPU_ALL_VARIANTS=ON")
LICENCES = {  # in llama.cpp's source. mtmd's stb_image and miniaudio are in the public domain.
    "llama.cpp": "LICENSE",
    "rotate-bits": "vendor/hash/rotate-bits/LICENSE.md",
    "sha256": "vendor/hash/sha256/LICENSE",
}
MINGW_RUNTIME = ("libstdc++-6.dll", "libgcc_s_seh-1.dll", "libwinpthread-1.dll")


def requirements() -> dict[str, list[str]]:
    """The requirements in pyproject.toml, by extra. The key "" has the base dependencies."""
    table = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    return {"": table["dependencies"], **table["optional-dependencies"]}


def engine_requirement() -> str:
    return next(wanted for wanted in requirements()[""] if wanted.startswith(ENGINE))


def pip(python: Path | str, *arguments: str | Path) -> list[str | Path]:
    return [python, "-m", "pip", "--disable-pip-version-check", "--no-input", *arguments]


def has_mtmd(libraries: Path) -> bool:
    return any(libraries.glob("*mtmd.*"))


class EngineBuilder:
    def __init__(self, runner: StepRunner, python: Path | str, work: Path) -> None:
        """`python` must have pip. Steps whose results are already in `work` are skipped."""
        self._runner, self._python, self.work = runner, python, work
        self._name = engine_requirement().replace("-", "_").replace("==", "-")

    def source(self) -> Path:
        folder, partial = self.work / self._name, self.work / "unpacking"
        if not (folder / "vendor/llama.cpp/tools/mtmd").is_dir():  # earlier releases left it out
            shutil.rmtree(folder, ignore_errors=True)
            with self._runner.step("Fetching llama.cpp's source", 15) as step:
                wanted = "--no-deps", "--no-binary", ENGINE, engine_requirement()
                self._runner.run(step, *pip(self._python, "download", "--dest", self.work, *wanted))
                with tarfile.open(self.work / f"{self._name}.tar.gz") as archive:
                    archive.extraction_filter = getattr(tarfile, "data_filter", None)
                    needed = (member for member in archive if NEEDED.match(member.name))
                    archive.extractall(partial, needed)
                _keep_variants(partial / self._name / "vendor/llama.cpp/ggml/src/CMakeLists.txt")
                (partial / self._name).rename(folder)
        return folder

    def tools(self) -> Path:
        folder = self.work / "tools"
        if not (stamp := folder / "whole.stamp").exists():
            with self._runner.step("Fetching CMake and Ninja", 8) as step:
                wanted = "--upgrade", "--no-compile", "--target", folder, "cmake", "ninja", "wheel"
                self._runner.run(step, *pip(self._python, "install", *wanted))
            stamp.touch()
        return folder

    def wheel(self, options: Sequence[str], platform: str, mingw: str = "") -> Path:
        """`platform` is the wheel's tag. `mingw` is MinGW-w64's g++, to build with that."""
        self._configure(build := self.work / platform, options, mingw)
        with self._runner.step("Compiling llama.cpp", 240 / _cores()) as step:
            self._compile(step, build)
            tree = self._tree(self.source(), build, platform, mingw)
            packing = "-m", "wheel", "pack", "--dest-dir", self.work, tree
            self._runner.run(step, self._python, *packing, PYTHONPATH=str(self.tools()))
        return self.work / f"{self._name}-py3-none-{platform}.whl"

    def add_mtmd(self, installed: Path, mingw: str = "") -> None:
        """Builds mtmd alone, into the folder of an installed wheel's libraries."""
        # mtmd reaches every backend through ggml, so none needs its toolkit here.
        options = f"-DDRAFTSCOPE_INSTALLED={installed.as_posix()}", "-DGGML_METAL=OFF"
        self._configure(build := self.work / "mtmd", options, mingw)
        with self._runner.step("Compiling llama.cpp's library for images", 30 / _cores()) as step:
            self._compile(step, build)
        [library] = _libraries(build)
        record = installed.parents[1] / f"{self._name}.dist-info/RECORD"
        with record.open("a", encoding="utf-8") as listing:  # so that pip removes it with the rest
            listing.write(f"llama_cpp/lib/{library.name},,\n")
        Path(shutil.copy(library, installed / "partial")).replace(installed / library.name)

    def _configure(self, build: Path, options: Sequence[str], mingw: str) -> None:
        with ThreadPoolExecutor() as pool:
            fetching, source = pool.submit(self.tools), self.source()
        tools, options = fetching.result(), [*OPTIONS, *options]
        if sys.platform != "win32" or mingw:  # Ninja cannot find Visual Studio's compiler
            ninja = shutil.which("ninja", path=tools / "bin")
            options += ["-G", "Ninja", f"-DCMAKE_MAKE_PROGRAM={ninja}"]
        if mingw:
            options += [f"-DCMAKE_CXX_COMPILER={mingw}", "-DGGML_OPENMP=OFF"]
            options.append(f"-DCMAKE_C_COMPILER={mingw.replace('g++', 'gcc')}")
        stamp = build / "options.stamp"
        if not stamp.exists() or stamp.read_text("utf-8") != str(options):
            shutil.rmtree(build, ignore_errors=True)  # CMake would remember the old ones
            with self._runner.step("Configuring llama.cpp", 5) as step:
                folders = "-S", source / "vendor/llama.cpp", "-B", build
                self._runner.run(step, tools / CMAKE, *folders, *options)
            stamp.write_text(str(options), "utf-8")

    def _compile(self, step: Step, build: Path) -> None:
        """Builds mtmd, and with it all that it links to."""
        jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(_cores())
        arguments = "--build", build, "--config", "Release", "--target", "mtmd", "-j", jobs
        self._runner.run(step, self.tools() / CMAKE, *arguments, NINJA_STATUS="[%f/%t] ")

    def _tree(self, source: Path, build: Path, platform: str, mingw: str) -> Path:
        """Lays out the wheel's files in a folder, for `wheel pack`."""
        shutil.rmtree(tree := build / "wheel", ignore_errors=True)
        shutil.copytree(source / "llama_cpp", tree / "llama_cpp")
        libraries = _libraries(build)
        libraries += [_mingw_file(mingw, name) for name in MINGW_RUNTIME if mingw]
        information = tree / f"{self._name}.dist-info"
        for folder in (information, tree / "llama_cpp/lib"):
            folder.mkdir(exist_ok=True)
        for library in libraries:
            shutil.copy(library, tree / "llama_cpp/lib")
        shutil.copy(source / "PKG-INFO", information / "METADATA")
        shutil.copy(source / "LICENSE.md", information)
        for name, licence in LICENCES.items():
            shutil.copy(source / "vendor/llama.cpp" / licence, information / f"LICENSE.{name}")
        fields = f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-{platform}\n"
        (information / "WHEEL").write_text(fields, "utf-8")
        return tree


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _libraries(build: Path) -> list[Path]:
    return [path for path in build.glob("bin/**/*") if path.suffix in LIBRARY_SUFFIXES]


def _keep_variants(recipe: Path) -> None:
    """Cuts the other CPU variants from ggml's CMake file. Each takes half a minute to compile."""
    unwanted = rf"ggml_add_cpu_backend_variant\((?!{'|'.join(X86_VARIANTS)})\w+ +SSE42.*"
    recipe.write_text(re.sub(unwanted, "", recipe.read_text("utf-8")), "utf-8")


def _mingw_file(compiler: str, name: str) -> Path:
    """Finds a runtime DLL: beside the compiler on Windows, or by asking a cross-compiler."""
    if (beside := Path(shutil.which(compiler) or compiler).with_name(name)).exists():
        return beside
    return Path(subprocess.check_output([compiler, f"-print-file-name={name}"], text=True).strip())
