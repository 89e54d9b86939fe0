"""Sets Draftscope up in .venv, then runs it or its checks. Needs only Python's standard library.

    python3 packaging/bootstrap.py [ARGUMENTS]    runs `draftscope ARGUMENTS`
    python3 packaging/bootstrap.py test           runs ruff, mypy, import-linter and pytest

A set-up that was interrupted goes on where it was. These are for the set-up itself:

    --backend cpu|cuda|metal|vulkan    the device; at first, any GPU whose toolkit is there
    --wheels FOLDER_OR_URL             where a prebuilt llama.cpp is, in place of upstream's index
    --compile                          looks for none; so do `test`, and options in CMAKE_ARGS
    --starter, --no-starter            whether to fetch the starter pair meanwhile, without asking
"""

import argparse
import os
import signal
import subprocess
import sys

if sys.version_info < (3, 11):  # noqa: UP036 (before the imports that need it)
    sys.exit("Draftscope needs Python 3.11 or later. Install it, and run this with it.")

from installation import PYTHON, InstallOptions, install
from project import ROOT
from steps import StepError

IN_PARALLEL = ["--numprocesses=2", "--dist=loadfile"]
CHECKS = [
    ["-m", "ruff", "check", "."],
    ["-m", "ruff", "format", "--check", "."],
    ["-m", "mypy"],
    ["-c", "from importlinter.cli import lint_imports_command as run; run()"],
]


def main() -> int:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--backend", choices=("cpu", "cuda", "metal", "vulkan"))
    parser.add_argument("--wheels")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--starter", action=argparse.BooleanOptionalAction)
    own, arguments = parser.parse_known_args()
    testing = arguments[:1] == ["test"]
    is_command = (
        bool(arguments) and arguments[0].replace("rpc-", "").isalpha() and arguments[0] != "window"
    )
    usual = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        install(InstallOptions(**vars(own), testing=testing, window=testing or not is_command))
    except StepError as error:
        sys.exit(f"{error} Mend it and run this again: what is done stays done.")
    except KeyboardInterrupt:
        print("Stopped. Run this again to go on.", file=sys.stderr)
        raise
    signal.signal(signal.SIGTERM, usual)
    if not testing:
        command = [str(PYTHON), str(ROOT / "main.py"), *arguments]
        if os.name != "nt":
            os.execv(PYTHON, command)  # so that signals reach the app itself
        signal.signal(signal.SIGINT, lambda *_: None)  # the console tells the app too
        return subprocess.run(command).returncode
    steps = [*CHECKS, ["-m", "pytest", *IN_PARALLEL, *arguments[1:]]]
    # The tests start hundreds of processes, and each would compile NumPy and the rest again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    return max(abs(subprocess.run([str(PYTHON), *step], cwd=ROOT).returncode) for step in steps)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
