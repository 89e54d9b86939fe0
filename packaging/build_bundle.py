"""Builds a desktop bundle in dist/ that needs neither Python nor a compiler, and tries it.

On x86-64 it runs on any processor of level v3 (AVX2, FMA, F16C and BMI2: Intel's from 2013, AMD's
from 2015). On Linux it is an AppImage where `appimagetool` is on the PATH, and else an archive.
"""

import argparse
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

from backends import cmake_arguments, require_toolkit
from bootstrap import ENGINE, ROOT, engine_requirement
from system_packages import ensure_system_packages

PACKAGING, DIST = ROOT / "packaging", ROOT / "dist"
X86_BASELINE = [f"-DGGML_{name}=ON" for name in ("SSE42", "AVX", "AVX2", "FMA", "F16C", "BMI2")]
DRAW_ICON = (
    "import sys; from PySide6.QtGui import QGuiApplication, QIcon; "
    "application = QGuiApplication(['', '-platform', 'offscreen']); "
    "QIcon(sys.argv[1]).pixmap(512).save(sys.argv[2])"
)


def run(*command: str | Path, **environment: str) -> None:
    subprocess.run(command, check=True, cwd=ROOT, env=os.environ | environment, stdout=sys.stderr)


def install(work: Path, backend: str) -> Path:
    """In an environment of its own, since the everyday build is for this processor alone."""
    python = work / "venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    options = " ".join([*cmake_arguments(backend), "-DGGML_NATIVE=OFF", *X86_BASELINE * is_x86])
    pip, stamp = (python, "-m", "pip", "install", "--quiet"), work / f"{ENGINE}.stamp"
    if not stamp.exists() or stamp.read_text() != engine_requirement() + options:
        run(sys.executable, "-m", "venv", "--clear", work / "venv")
        run(*pip, "--no-cache-dir", "--no-deps", engine_requirement(), CMAKE_ARGS=options)
        stamp.write_text(engine_requirement() + options)
    run(*pip, ".[bundle]")
    return python


def freeze(python: Path, work: Path) -> Path:
    run(python, "-c", DRAW_ICON, ROOT / "resources/icons/draftscope.svg", work / "draftscope.png")
    places = ("--workpath", work, "--distpath", work / "frozen")
    run(
        python,
        "-m",
        "PyInstaller",
        "--noconfirm",
        "--log-level=WARN",
        *places,
        PACKAGING / "draftscope.spec",
    )
    folder = work / "frozen" / "draftscope"
    if sys.platform == "darwin":
        shutil.rmtree(folder)
        folder.mkdir()
        shutil.move(work / "frozen/Draftscope.app", folder)
    shutil.copy(ROOT / "LICENSE", folder)
    run(python, PACKAGING / "licences.py", folder / "licences", work / "draftscope/COLLECT-00.toc")
    if sys.platform == "linux":
        shutil.copy(PACKAGING / "draftscope.desktop", folder)
        shutil.copy(work / "draftscope.png", folder)
    return folder


def wrap(folder: Path) -> Path:
    DIST.mkdir(exist_ok=True)
    name = DIST / f"draftscope-{platform.system()}-{platform.machine()}".lower()
    if sys.platform == "linux" and shutil.which("appimagetool"):
        (folder / "AppRun").symlink_to("draftscope")
        run("appimagetool", folder, f"{name}.AppImage", ARCH=platform.machine())
        return Path(f"{name}.AppImage")
    kind = "zip" if os.name == "nt" else "gztar"
    return Path(shutil.make_archive(str(name), kind, folder.parent, folder.name))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=("cpu", "cuda", "metal", "vulkan"), default="cpu")
    parser.add_argument("--work", type=Path, default=ROOT / "build", help="For intermediate files.")
    arguments = parser.parse_args()
    require_toolkit(arguments.backend)
    ensure_system_packages(compiler=True, window=True)
    work = arguments.work.resolve()
    try:
        python = install(work, arguments.backend)
        folder = freeze(python, work)
        programs = (path for path in folder.rglob("draftscope*") if path.suffix in ("", ".exe"))
        program = next(path for path in programs if path.is_file() and path.stem == "draftscope")
        run(python, "-m", "tests.smoke", program)
        print(wrap(folder))
    except subprocess.CalledProcessError as error:
        sys.exit(f"The build stopped at `{' '.join(map(str, error.cmd[:3]))}`; the cause is above.")


if __name__ == "__main__":
    main()
