"""Builds a wheel of llama-cpp-python that holds only the libraries that Draftscope loads.

Upstream's own build also compiles llama.cpp's `common`, optimises code that we never run, shows no
progress, forces Metal on a Mac, and starts afresh after an interruption.
"""

import os
import shutil
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from compilers import mingw_runtime
from project import engine_name
from source import fetch_source, fetch_tools
from steps import Step, StepRunner

LIBRARY_SUFFIXES = (".so", ".dylib", ".dll")
CMAKE = "cmake/data/bin/cmake"  # in the folder of tools
RECIPE = Path(__file__).with_name("quick_build.cmake")
OPTIONS = (
    "-DCMAKE_BUILD_TYPE=Release",
    "-DBUILD_SHARED_LIBS=ON",
    *(f"-DLLAMA_BUILD_{part}=OFF" for part in ("COMMON", "TESTS", "TOOLS", "EXAMPLES", "APP")),
    "-DLLAMA_BUILD_MTMD=ON",  # the library for images
    "-DMTMD_VIDEO=OFF",  # which would start ffmpeg
    "-DLLAMA_ALL_WARNINGS=OFF",  # nobody sees them, and they take time
    # git would find the checkout around the source, and the kernels would refuse its commit.
    *("-DGIT_EXE=OFF", "-DLLAMA_BUILD_COMMIT=unknown", "-DLLAMA_BUILD_NUMBER=0"),
    "-DCMAKE_PLATFORM_NO_VERSIONED_SONAME=ON",  # a wheel cannot hold links
    "-DCMAKE_BUILD_WITH_INSTALL_RPATH=ON",
    f"-DCMAKE_INSTALL_RPATH={'@loader_path' if sys.platform == 'darwin' else '$ORIGIN'}",
    f"-DCMAKE_PROJECT_llama.cpp_INCLUDE={RECIPE.as_posix()}",
)
LICENCES = {  # in llama.cpp's source. mtmd's stb_image and miniaudio are in the public domain.
    "llama.cpp": "LICENSE",
    "rotate-bits": "vendor/hash/rotate-bits/LICENSE.md",
    "sha256": "vendor/hash/sha256/LICENSE",
}
# Roughly, in seconds of one Zen 3 core: llama.cpp, and what an option adds.
COMPILE_SECONDS = 320
ADDED_SECONDS = {"-DGGML_CPU_ALL_VARIANTS=ON": 250, "-DGGML_VULKAN=ON": 350, "-DGGML_CUDA=ON": 2800}
BYTES_PER_JOB = 1_500_000_000  # guessed: more compilers than this allows would run out of memory


def has_mtmd(libraries: Path) -> bool:
    return any(libraries.glob("*mtmd.*"))


class EngineBuilder:
    def __init__(self, runner: StepRunner, python: Path | str, work: Path) -> None:
        """`python` must have pip. Steps whose results are already in `work` are skipped."""
        self._runner, self._python, self.work = runner, python, work
        self._name = engine_name()

    def source(self) -> Path:
        return fetch_source(self._runner, self._python, self.work)

    def tools(self) -> Path:
        return fetch_tools(self._runner, self._python, self.work)

    def package(self, options: Sequence[str], platform: str, mingw: str = "") -> Path:
        """Returns a folder with the wheel's files.

        `platform` is the wheel's tag. `mingw` is MinGW-w64's g++, to build with that.
        """
        self._configure(build := self.work / platform, options, mingw)
        seconds = COMPILE_SECONDS + sum(ADDED_SECONDS.get(option, 0) for option in set(options))
        with self._runner.step("Compiling llama.cpp", seconds / _jobs()) as step:
            self._compile(step, build)
        return self._tree(self.source(), build, platform, mingw)

    def wheel(self, options: Sequence[str], platform: str, mingw: str = "") -> Path:
        tree = self.package(options, platform, mingw)
        with self._runner.step("Packing its wheel", 2) as step:
            packing = "-m", "wheel", "pack", "--dest-dir", self.work, tree
            self._runner.run(step, self._python, *packing, PYTHONPATH=str(self.tools()))
        return self.work / f"{self._name}-py3-none-{platform}.whl"

    def add_mtmd(self, installed: Path, mingw: str = "") -> None:
        """Builds mtmd alone, into the folder of an installed wheel's libraries."""
        # mtmd reaches every backend through ggml, so none needs its toolkit here.
        options = f"-DDRAFTSCOPE_INSTALLED={installed.as_posix()}", "-DGGML_METAL=OFF"
        self._configure(build := self.work / "mtmd", options, mingw)
        with self._runner.step("Compiling llama.cpp's library for images", 30 / _jobs()) as step:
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
        jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(_jobs())
        arguments = "--build", build, "--config", "Release", "--target", "mtmd", "-j", jobs
        self._runner.run(step, self.tools() / CMAKE, *arguments, NINJA_STATUS="[%f/%t] ")

    def _tree(self, source: Path, build: Path, platform: str, mingw: str) -> Path:
        """Lays out the wheel's files in a folder, for `wheel pack`."""
        shutil.rmtree(tree := build / "wheel", ignore_errors=True)
        shutil.copytree(source / "llama_cpp", tree / "llama_cpp")
        libraries = _libraries(build)
        libraries += mingw_runtime(mingw) if mingw else []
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


def _jobs() -> int:
    if sys.platform != "linux":
        return os.cpu_count() or 1
    memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return max(1, min(len(os.sched_getaffinity(0)), memory_bytes // BYTES_PER_JOB))


def _libraries(build: Path) -> list[Path]:
    return [path for path in build.glob("bin/**/*") if path.suffix in LIBRARY_SUFFIXES]
