"""Brings .venv up to date: the packages, llama.cpp and the kernels, all at once."""

import hashlib
import os
import shutil
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import prebuilt
from backends import cmake_arguments, default_backend, require_toolkit
from engine import OWN_PLATFORM, ROOT, EngineBuilder, engine_requirement, pip, project
from steps import Board, StepError
from system_packages import ensure_system_packages, install_arm_tools, mingw, missing_compiler

from app.kernels import build as kernels  # backends has put the checkout on the path

VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
BACKEND_STAMP, WORK = VENV / "backend.stamp", VENV / "work"
STARTER_QUESTION = "Fetch the starter models (2 GB, from huggingface.co) meanwhile? [Y/n] "


class Wishes(NamedTuple):
    backend: str | None = None
    wheels: str | None = None
    compile: bool = False
    starter: bool | None = None
    testing: bool = False
    window: bool = False


def built_for() -> tuple[str, str]:
    """The backend and the release of the llama.cpp that is installed; empty before there is one."""
    stamp = BACKEND_STAMP.read_text() if BACKEND_STAMP.exists() else ""
    backend, _, requirement = stamp.partition(" ")
    return backend, requirement


def install(wishes: Wishes) -> None:
    digest = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()
    stamp = VENV / ("test.stamp" if wishes.testing else "run.stamp")
    has_packages = stamp.exists() and stamp.read_text() == digest
    backend = wishes.backend or built_for()[0] or ("cpu" if wishes.testing else default_backend())
    has_engine = built_for() == (backend, engine_requirement())
    has_engine &= not (wishes.compile or wishes.wheels)
    ensure_system_packages(compiler=not (has_engine and has_packages), window=wishes.window)
    if wishes.testing:
        install_arm_tools()
    if has_engine and has_packages and not wishes.starter:
        kernels.build()
        return
    wants_starter = _asked_for_starter(wishes)
    with (
        ThreadPoolExecutor() as pool,
        Board() as board,
    ):  # the board closes first, and ends the work
        if not shutil.which("pip", path=PYTHON.parent):  # it comes last
            with board.step("Making .venv", 5) as step:
                board.run(step, sys.executable, "-m", "venv", VENV)
        packages = pool.submit(_install_packages, board, testing=wishes.testing)
        compiled = pool.submit(_compile_kernels, board)
        starter = pool.submit(_fetch_starter, board, packages) if wants_starter else None
        wheel = None if has_engine else _engine_wheel(board, backend, wishes)
        packages.result()
        compiled.result()
        with board.step("Installing Draftscope", 6) as step:
            if wheel:
                BACKEND_STAMP.unlink(missing_ok=True)
                board.run(step, *pip(PYTHON, "install", "--force-reinstall", "--no-deps", wheel))
                BACKEND_STAMP.write_text(f"{backend} {engine_requirement()}")
            board.run(step, *pip(PYTHON, "install", "--editable", "."))
        stamp.write_text(digest)
        shutil.rmtree(WORK, ignore_errors=True)
        # Where it must be converted, the first try may have come before llama.cpp.
        if starter and starter.result() and (problem := _fetch_starter(board, packages)):
            board.say(f"{problem} The window offers the starter models again.")


def _engine_wheel(board: Board, backend: str, wishes: Wishes) -> Path:
    builder, page = EngineBuilder(board, PYTHON, WORK), wishes.wheels
    if not (page or wishes.compile or wishes.testing or os.environ.get("CMAKE_ARGS")):
        page = prebuilt.makers_page(builder.source(), backend)
    if page and (wheel := prebuilt.choose(board, PYTHON, WORK / "prebuilt", page, backend)):
        return wheel
    if problem := missing_compiler():
        sys.exit(problem)
    require_toolkit(backend)
    # CUDA on Windows takes only Visual Studio's compiler.
    return builder.wheel(cmake_arguments(backend), OWN_PLATFORM, mingw() * (backend != "cuda"))


def _asked_for_starter(wishes: Wishes) -> bool:
    is_first_window = wishes.window and not wishes.testing and not BACKEND_STAMP.exists()
    if wishes.starter is None and is_first_window and sys.stdin.isatty() and sys.stderr.isatty():
        print(STARTER_QUESTION, end="", file=sys.stderr, flush=True)
        answer = sys.stdin.readline()
        return bool(answer) and answer.strip().lower() in ("", "y", "yes")
    return bool(wishes.starter)


def _install_packages(board: Board, *, testing: bool) -> None:
    """Python compiles the modules that it imports, which are few of them."""
    wanted = {*project()[""], *project()["test"] * testing} - {engine_requirement()}
    with board.step("Installing Python packages", 30) as step:
        board.run(step, *pip(PYTHON, "install", "--no-compile", *sorted(wanted)))


def _compile_kernels(board: Board) -> None:
    """The app runs without them, and says why."""
    if not kernels.is_current():
        try:
            with board.step("Compiling Draftscope's kernels", 25) as step:
                board.run(step, sys.executable, "-m", "app.kernels.build")
        except StepError as error:
            board.say(error.last_words)


def _fetch_starter(board: Board, packages: Future[None]) -> str:
    """Returns why it failed, if it did."""
    packages.result()
    try:
        with board.step("Fetching the starter models", 0) as step:
            board.run(step, PYTHON, Path(__file__).with_name("fetch_starter.py"))
    except StepError as error:
        return error.last_words
    return ""
