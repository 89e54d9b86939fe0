"""Builds a desktop bundle in dist/ that needs neither Python nor a compiler, and tries it.

It is made of build_wheels.py's wheels. On Linux it is an AppImage where `appimagetool` is on the
PATH, and else an archive.
"""

import argparse
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

from build_wheels import DIST, RELEASE_BACKEND, build
from project import ROOT, pip, requirements
from steps import StepError
from system_packages import ensure_system_packages

PACKAGING = ROOT / "packaging"
DRAW_ICON = (
    "import sys; from PySide6.QtGui import QGuiApplication, QIcon; "
    "application = QGuiApplication(['', '-platform', 'offscreen']); "
    "QIcon(sys.argv[1]).pixmap(512).save(sys.argv[2])"
)


def run(*command: str | Path, **environment: str) -> None:
    subprocess.run(command, check=True, cwd=ROOT, env=os.environ | environment, stdout=sys.stderr)


def install(work: Path, wheels: list[Path]) -> Path:
    """Installs into a fresh venv, so that PyInstaller picks up nothing else. Returns its Python."""
    python = work / "venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    run(sys.executable, "-m", "venv", "--clear", work / "venv")
    run(*pip(python, "install", "--quiet", "--no-compile", *wheels, *requirements()["bundle"]))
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


def archive(folder: Path) -> Path:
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
    parser.add_argument("--backend", choices=("cpu", "cuda", "metal", "vulkan"))
    parser.add_argument("--work", type=Path, default=ROOT / "build", help="For intermediate files.")
    parser.add_argument("wheels", nargs="*", type=Path, help="Both. By default they are built.")
    arguments = parser.parse_args()
    ensure_system_packages(compiler=not arguments.wheels, window=True)
    work, backend = arguments.work.resolve(), arguments.backend or RELEASE_BACKEND
    try:
        wheels = [wheel.resolve() for wheel in arguments.wheels] or build(work, backend)
        python = install(work, wheels)
        folder = freeze(python, work)
        programs = (path for path in folder.rglob("draftscope*") if path.suffix in ("", ".exe"))
        program = next(path for path in programs if path.is_file() and path.stem == "draftscope")
        run(python, "-m", "tests.smoke", program)
        print(archive(folder))
    except StepError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("Stopped. Run this again to go on.")
    except subprocess.CalledProcessError as error:
        sys.exit(f"The build stopped at `{' '.join(map(str, error.cmd[:3]))}`; the cause is above.")


if __name__ == "__main__":
    main()
