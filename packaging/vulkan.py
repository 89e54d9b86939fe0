"""Checks for all that a Vulkan build needs, and gives its CMake options, for Windows's too."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

CORE_HEADER = "include/vulkan/vulkan_core.h"
NEWEST_EXTENSION = b"VK_EXT_layer_settings"  # ggml-vulkan.cpp uses it unconditionally
INSTALL = (
    "Install LunarG's Vulkan SDK, or conda-forge's shaderc, glslang=16.2, libvulkan-headers, "
    "libvulkan-loader and spirv-headers, and set VULKAN_SDK to its folder. From Debian 13 and "
    "Ubuntu 24.04 on, `sudo apt-get install libvulkan-dev glslc spirv-headers` does too."
)
# ggml uses this extension if glslc knows its name, without asking whether glslc's optimiser knows
# its capability. The two are separate packages, and conda-forge's newest do not agree.
TRIAL_SHADER = """#version 460
#extension GL_NV_cooperative_matrix_decode_vector : require
#extension GL_EXT_spirv_intrinsics : require
spirv_instruction(capabilities = [5447], id = 0) void nothing();
void main() { nothing(); }
"""


def sdk() -> Path:
    return Path(os.environ.get("VULKAN_SDK") or "/usr")


def glslc() -> str | None:
    return shutil.which("glslc", path=sdk() / "bin") or shutil.which("glslc")


def problem() -> str | None:
    folder, loader = sdk(), "vulkan-1.lib" if sys.platform == "win32" else "libvulkan.*"
    has = {
        "glslc": glslc(),
        "Vulkan's headers": (folder / CORE_HEADER).exists(),
        "Vulkan's C++ headers": (folder / "include/vulkan/vulkan.hpp").exists(),
        "SPIR-V's headers": any(folder.glob("include/spirv*/**/spirv.hpp")),
        "Vulkan's loader": any(folder.glob(f"lib*/{loader}"))
        or any(folder.glob(f"lib/*/{loader}")),
    }
    if missing := [name for name, is_there in has.items() if not is_there]:
        return f"A vulkan build needs {', '.join(missing)}, which {folder} lacks. {INSTALL}"
    if NEWEST_EXTENSION not in (folder / CORE_HEADER).read_bytes():
        return (
            f"A vulkan build needs headers of 1.3.272 or later, and {folder} has older. {INSTALL}"
        )
    return _trial_problem()


def _trial_problem() -> str | None:
    flags = "-O", "-fshader-stage=compute", "--target-env=vulkan1.3", "-o", "-", "-"
    done = subprocess.run(
        [glslc() or "glslc", *flags], input=TRIAL_SHADER.encode(), capture_output=True
    )
    if b"Invalid capability" in done.stderr:
        return f"A vulkan build would fail: glslc's glslang is newer than its optimiser. {INSTALL}"
    return None


def options() -> list[str]:
    return [f"-DVulkan_GLSLC_EXECUTABLE={Path(glslc() or 'glslc').as_posix()}"]


def cross_options(work: Path, compiler: str) -> list[str]:
    """For a cross-compiler, which must not see the host's other headers or its loader."""
    include, library = work / "vulkan/include", work / "vulkan/libvulkan-1.a"
    for name in ("vulkan", "vk_video", "spirv"):
        shutil.copytree(sdk() / "include" / name, include / name, dirs_exist_ok=True)
    # An import library only names functions. The driver installs vulkan-1.dll itself.
    functions = re.findall(r"VKAPI_CALL (vk\w+)\(", (sdk() / CORE_HEADER).read_text("utf-8"))
    definition = library.with_suffix(".def")
    definition.write_text("\n".join(["LIBRARY vulkan-1.dll", "EXPORTS", *functions, ""]), "utf-8")
    if not library.exists():
        dlltool = f"{compiler.partition('-g++')[0]}-dlltool"
        subprocess.run([dlltool, "-d", definition, "-l", library], check=True, cwd=work)
    return [
        f"-DVulkan_INCLUDE_DIR={include}",
        f"-DVulkan_LIBRARY={library}",
        f"-DGGML_VULKAN_SPIRV_INCLUDE_DIR={include}",
    ]
