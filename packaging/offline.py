"""Builds Draftscope and runs its self-test on a machine with no network, pip or CMake.

    python3 packaging/offline.py pack [--python 3.12]     with a network: writes offline-kit/
    python3 packaging/offline.py run [--backend cuda]     there, in a copy of the checkout with it

That machine needs Python, a C++ compiler and, for a GPU, its toolkit. A build that was interrupted
goes on where it was. Other arguments of `run`, such as --json, go to `draftscope selftest`.
"""

import argparse
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import venv
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from backends import default_backend, mingw_for, own_build_arguments, require_toolkit
from compilers import missing_compiler
from engine import EngineBuilder
from installation import compile_kernels
from project import ROOT, engine_name, pip, requirements
from source import WHOLE, fetch_source, fetch_tools, unpack
from steps import StepError, StepRunner
from wheel_tag import own_platform

KIT, WORK = ROOT / "offline-kit", ROOT / "build/offline"
ARCHIVE, MADE_FOR = f"{engine_name()}.tar.xz", "made-for.txt"
# What the self-test and its engine import, directly or not. A test holds this list. These come
# without their requirements, of which gguf's are large and unused.
PACKAGES = (
    "colorama", "diskcache", "filelock", "gguf", "greenlet", "jinja2", "llguidance", "markupsafe",
    "msgspec", "numpy", "pillow", "platformdirs", "psutil", "pyyaml", "tqdm", "typing-extensions",
    "xxhash",
)  # fmt: skip
WITH_REQUIREMENTS = ("rich", "typer")  # whose own requirements change, and pin one another
LEFT_OUT = re.compile(  # ggml's other backends, and CMake's other programs and its manual
    r"/ggml/src/ggml-(?!(blas|cpu|cuda|metal|rpc|vulkan)/)[a-z]+/"
    r"|/data/(bin/(ccmake|cmake-gui|cpack|ctest)|doc/|man/|share/[^/]+/Help/)"
)


def pack(kit: Path, python_version: str, platforms: list[str]) -> None:
    for_system = ["--only-binary", ":all:", "--python-version", python_version]
    for_system += (f"--platform={platform}" for platform in platforms)
    pinned = {re.split(r"[^\w-]", wanted)[0].lower(): wanted for wanted in requirements()[""]}
    with tempfile.TemporaryDirectory() as scratch, StepRunner() as runner:
        work, packed = Path(scratch), Path(scratch, "kit")
        folders = [
            fetch_source(runner, sys.executable, work),
            fetch_tools(runner, sys.executable, work, *for_system),
        ]
        with runner.step("Fetching Python packages", 10) as step:
            download = pip(sys.executable, "download", *for_system, "-d", packed)
            runner.run(step, *download, "--no-deps", *(pinned.get(name, name) for name in PACKAGES))
            runner.run(step, *download, *(pinned.get(name, name) for name in WITH_REQUIREMENTS))
        with runner.step("Compressing", 40), tarfile.open(packed / ARCHIVE, "w:xz") as archive:
            for folder in folders:
                archive.add(folder, folder.name, filter=_packed_member)
        (packed / MADE_FOR).write_text(python_version, "ascii")
        for earlier in kit.glob("*.whl"):
            earlier.unlink()
        shutil.copytree(packed, kit, dirs_exist_ok=True)
    print(f"{kit} holds {sum(path.stat().st_size for path in kit.iterdir()) / 1e6:.0f} MB.")


def _packed_member(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    """Without the stamps, which must not be unpacked before the rest."""
    return None if LEFT_OUT.search(member.name) or member.name.endswith(WHOLE) else member


def build(kit: Path, work: Path, backend: str) -> Path:
    """Returns the Python of an environment that has llama.cpp and the kit's packages."""
    environment = work / "environment"
    paths = sysconfig.get_paths("venv", {"base": environment, "platbase": environment})
    site, python = Path(paths["purelib"]), Path(paths["scripts"], "python")
    with ThreadPoolExecutor() as pool, StepRunner() as runner:
        kernels = pool.submit(compile_kernels, runner)
        with runner.step("Unpacking the kit", 5):
            folders = work / engine_name(), work / "tools"
            if not all((folder / WHOLE).exists() for folder in folders):
                unpack(kit / ARCHIVE, work, re.compile(""))
                for folder in folders:
                    (folder / WHOLE).touch()
            venv.create(environment, clear=True, symlinks=os.name != "nt")
            for wheel in kit.glob("*.whl"):
                with zipfile.ZipFile(wheel) as opened:
                    opened.extractall(site)
        options = own_build_arguments(backend), own_platform(), mingw_for(backend)
        package = EngineBuilder(runner, python, work).package(*options)
        shutil.copytree(package, site, dirs_exist_ok=True)
        kernels.result()
    return python


def run(kit: Path, work: Path, backend: str | None, arguments: list[str]) -> int:
    if not (kit / ARCHIVE).exists():
        sys.exit(f"{kit} holds no kit for this checkout. Make one with `offline.py pack`.")
    if (made_for := (kit / MADE_FOR).read_text("ascii")) != (own := sysconfig.get_python_version()):
        sys.exit(f"The kit is for Python {made_for}. Pack it again with --python {own}.")
    if problem := missing_compiler():
        sys.exit(problem)
    require_toolkit(backend := backend or default_backend())
    python = build(kit, work, backend)
    command = [str(python), "-E", "-m", "app.cli.selftest", *arguments]
    return subprocess.run(command, cwd=ROOT).returncode


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("action", choices=("pack", "run"))
    parser.add_argument("--kit", type=Path, default=KIT, help="The kit's folder.")
    parser.add_argument("--python", default=sysconfig.get_python_version(), help="That machine's.")
    parser.add_argument(
        "--platform", action="append", default=[], help="Its wheels' tags, if it is another system."
    )
    parser.add_argument("--backend", choices=("cpu", "cuda", "metal", "vulkan"))
    parser.add_argument("--work", type=Path, default=WORK, help="For intermediate files.")
    own, arguments = parser.parse_known_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if own.action == "run":
            sys.exit(run(own.kit.resolve(), own.work.resolve(), own.backend, arguments))
        parser.parse_args()  # which refuses the other arguments
        pack(own.kit.resolve(), own.python, own.platform)
    except StepError as error:
        sys.exit(f"{error} Mend it and run this again.")
    except KeyboardInterrupt:
        print("Stopped. Run this again to go on.", file=sys.stderr)
        sys.exit(130)


if __name__ == "__main__":
    main()
