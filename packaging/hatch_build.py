"""Compiles the kernels into the wheel, which thereby becomes one for this platform."""

import os
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

sys.path.insert(0, str(Path(__file__).resolve().parent))
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from wheel_tag import own_platform

from app.kernels import build


class KernelsHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        cross_compiles = "mingw" in os.environ.get("CXX", "")
        built = build.build(for_windows=cross_compiles or sys.platform == "win32")
        if version == "editable":
            return
        build_data["artifacts"].append(f"/app/kernels/{built.name}")
        if built != build.FAILURE:  # loaded by ctypes, so any Python will do
            platform = "win_amd64" if cross_compiles else own_platform()
            build_data.update(pure_python=False, tag=f"py3-none-{platform}")
