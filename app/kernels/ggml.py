"""llama.cpp's shared libraries, as one table of functions. The set-up uses this too, so it keeps to
the standard library.
"""

import ctypes
import os
import re
import sys
from pathlib import Path
from typing import Any

CPU_FUNCTIONS = ("_Z39ggml_backend_cpu_get_extra_buffer_typesv", "ggml_barrier")  # not public
GPU_BACKENDS = ("CUDA", "HIP", "Metal", "SYCL", "Vulkan")
SUFFIXES = (".so", ".dylib", ".dll")
VARIANT_FOR = {"avx2": "haswell", "avxvnni": "alderlake"}  # ggml's, for DRAFTSCOPE_ISA


def isa_cap() -> str:
    return os.environ.get("DRAFTSCOPE_ISA", "").strip().lower()


class Libraries:
    """One for each process. A portable build's backends are modules, which this registers."""

    def __init__(self, folder: Path, *, with_gpu: bool = True) -> None:
        self.unloaded: dict[str, str] = {}  # the system's reason, by GPU backend
        files = {
            path.stem.removeprefix("lib"): path
            for path in sorted(folder.iterdir())
            if path.suffix in SUFFIXES and "." not in path.stem
        }
        ggml = {name: path for name, path in files.items() if name.startswith("ggml")}
        variants = {name: ggml.pop(name) for name in list(ggml) if name.startswith("ggml-cpu-")}
        gpus = {name: ggml.pop(f"ggml-{name.lower()}", None) for name in GPU_BACKENDS}
        # A handle finds its dependencies' functions too, except on Windows. Elsewhere, opening one
        # by name could make a second instance, since some wheels hold copies in place of links.
        self._handles = [_open(files["llama"])]
        if sys.platform == "win32":
            self._handles += map(_open, ggml.values())
        if variants:
            modules = self._open_gpus(gpus) if with_gpu else []
            modules += (_open(ggml[name]) for name in ggml if name not in ("ggml", "ggml-base"))
            for module in (*modules, _best_variant(variants)):
                module.ggml_backend_init.restype = ctypes.c_void_p
                self.call(
                    "ggml_backend_register", None, ctypes.c_void_p(module.ggml_backend_init())
                )
                self._handles.append(module)

    def _open_gpus(self, paths: dict[str, Path | None]) -> list[ctypes.CDLL]:
        """Each links to its driver's library, which a machine without that GPU lacks."""
        if sys.platform == "win32" and (toolkit := os.environ.get("CUDA_PATH")):
            for folder in filter(Path.is_dir, (Path(toolkit, "bin"), Path(toolkit, "bin/x64"))):
                os.add_dll_directory(str(folder))  # ctypes does not search the PATH
        modules = []
        for name, path in paths.items():
            try:
                modules += [_open(path)] if path else []
            except OSError as error:
                # Without folders, since reasons get shared. Windows never names what is missing.
                cause = re.sub(r"/\S*/", "", str(error))
                self.unloaded[name] = "a DLL is missing" if sys.platform == "win32" else cause
        return modules

    def __getattr__(self, name: str) -> Any:
        for handle in self._handles:
            if hasattr(handle, name):
                return getattr(handle, name)
        raise AttributeError(f"it does not export {name}")

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        function = getattr(self, name)
        function.restype = result
        return function(*arguments)


def _open(path: Path) -> ctypes.CDLL:
    return ctypes.CDLL(str(path))


def _best_variant(variants: dict[str, Path]) -> ctypes.CDLL:
    """Each scores itself for this processor, and 0 if it cannot run on it."""
    opened = {name.removeprefix("ggml-cpu-"): _open(path) for name, path in variants.items()}
    capped = opened.get(VARIANT_FOR.get(isa_cap(), ""))
    if capped and capped.ggml_backend_score():
        return capped
    return max(opened.values(), key=lambda module: module.ggml_backend_score())
