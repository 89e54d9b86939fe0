"""Brings .venv up to date: the packages, llama.cpp and the kernels, all at once."""

import hashlib
import os
import shutil
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import prebuilt
from backends import default_backend, mingw_for, own_build_arguments, require_toolkit
from compilers import mingw, missing_compiler
from engine import EngineBuilder, has_mtmd
from preflight import setup_problem
from project import ROOT, engine_requirement, pip, requirements
from steps import StepError, StepRunner
from system_packages import ensure_system_packages, install_test_tools
from wheel_tag import own_platform

from app.kernels import build as kernels  # project has put the checkout on the path

VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
SITE_PACKAGES = "Lib/site-packages" if os.name == "nt" else "lib/python*/site-packages"
BACKEND_STAMP, WORK = VENV / "backend.stamp", VENV / "work"
STARTER_QUESTION = "Fetch the starter models (2 GB, from huggingface.co) meanwhile? [Y/n] "


class InstallOptions(NamedTuple):
    backend: str | None = None
    wheels: str | None = None
    compile: bool = False
    starter: bool | None = None
    testing: bool = False
    window: bool = False


def built_for() -> tuple[str, str]:
    """The backend and the requirement of the installed llama-cpp-python, or two empty strings."""
    stamp = BACKEND_STAMP.read_text() if BACKEND_STAMP.exists() else ""
    backend, _, requirement = stamp.partition(" ")
    return backend, requirement


def install(options: InstallOptions) -> None:
    digest = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()
    stamp = VENV / ("test.stamp" if options.testing else "run.stamp")
    has_packages = stamp.exists() and stamp.read_text() == digest
    if not has_packages and (problem := setup_problem(ROOT)):
        sys.exit(problem)
    backend = options.backend or built_for()[0] or ("cpu" if options.testing else default_backend())
    reinstalls_engine = options.compile or options.wheels
    has_engine = built_for() == (backend, engine_requirement()) and not reinstalls_engine
    without_mtmd = _libraries_without_mtmd() if has_engine else None
    if without_mtmd and not _can_link_to(without_mtmd):
        has_engine, without_mtmd = False, None
    ensure_system_packages(compiler=not (has_engine and has_packages), window=options.window)
    if options.testing:
        install_test_tools()
    if has_engine and has_packages and not (without_mtmd or options.starter):
        kernels.build()
        return
    wants_starter = _asked_for_starter(options)
    # The runner closes first, and kills its commands, so that the pool does not wait for them.
    with ThreadPoolExecutor() as pool, StepRunner() as runner:
        if not shutil.which("pip", path=PYTHON.parent):  # venv installs pip as its last step
            with runner.step("Making .venv", 5) as step:
                runner.run(step, sys.executable, "-m", "venv", VENV)
        packages = pool.submit(_install_packages, runner, testing=options.testing)
        compiled = pool.submit(compile_kernels, runner)
        starter = pool.submit(_fetch_starter, runner, packages) if wants_starter else None
        wheel = None if has_engine else _engine_wheel(runner, backend, options)
        if without_mtmd:
            EngineBuilder(runner, PYTHON, WORK).add_mtmd(without_mtmd, mingw())
        packages.result()
        compiled.result()
        with runner.step("Installing Draftscope", 6) as step:
            if wheel:
                BACKEND_STAMP.unlink(missing_ok=True)
                runner.run(step, *pip(PYTHON, "install", "--force-reinstall", "--no-deps", wheel))
                BACKEND_STAMP.write_text(f"{backend} {engine_requirement()}")
            runner.run(step, *pip(PYTHON, "install", "--editable", "."))
        stamp.write_text(digest)
        shutil.rmtree(WORK, ignore_errors=True)
        # Converting needs llama.cpp, which the first try may not have had yet, so try once more.
        if starter and starter.result() and (failure := _fetch_starter(runner, packages)):
            runner.say(f"{failure} The window offers the starter models again.")


def _libraries_without_mtmd() -> Path | None:
    """The folder of the installed libraries, if they lack mtmd and a compiler can add it."""
    folder = next(VENV.glob(f"{SITE_PACKAGES}/llama_cpp/lib"), None)
    return folder if folder and not has_mtmd(folder) and not missing_compiler() else None


def _can_link_to(libraries: Path) -> bool:
    """Visual Studio needs import libraries, which a wheel lacks. MinGW links to its own DLLs."""
    return sys.platform != "win32" or (bool(mingw()) and (libraries / "libllama.dll").exists())


def _engine_wheel(runner: StepRunner, backend: str, options: InstallOptions) -> Path:
    builder, page = EngineBuilder(runner, PYTHON, WORK), options.wheels
    if not (page or options.compile or options.testing or os.environ.get("CMAKE_ARGS")):
        page = prebuilt.upstream_index(builder.source(), backend)
    if page and (wheel := prebuilt.choose(runner, PYTHON, WORK / "prebuilt", page, backend)):
        return wheel
    if problem := missing_compiler():
        sys.exit(problem)
    require_toolkit(backend)
    return builder.wheel(own_build_arguments(backend), own_platform(), mingw_for(backend))


def _asked_for_starter(options: InstallOptions) -> bool:
    is_first_window = options.window and not options.testing and not BACKEND_STAMP.exists()
    if options.starter is None and is_first_window and sys.stdin.isatty() and sys.stderr.isatty():
        print(STARTER_QUESTION, end="", file=sys.stderr, flush=True)
        answer = sys.stdin.readline()
        return bool(answer) and answer.strip().lower() in ("", "y", "yes")
    return bool(options.starter)


def _install_packages(runner: StepRunner, *, testing: bool) -> None:
    """Skips byte-compiling: Python does that on import, and few of the modules are imported."""
    wanted = set(requirements()[""]) - {engine_requirement()}
    if testing:
        wanted.update(requirements()["test"])
    with runner.step("Installing Python packages", 30) as step:
        runner.run(step, *pip(PYTHON, "install", "--no-compile", *sorted(wanted)))


def compile_kernels(runner: StepRunner) -> None:
    """A failure is only reported, since the app can run on the stock kernels."""
    if not kernels.is_current():
        try:
            with runner.step("Compiling Draftscope's kernels", 25) as step:
                runner.run(step, sys.executable, "-m", "app.kernels.build")
        except StepError as error:
            runner.say(error.last_line)


def _fetch_starter(runner: StepRunner, packages: Future[None]) -> str:
    """Returns why it failed, if it did."""
    packages.result()
    try:
        with runner.step("Fetching the starter models", 0) as step:
            runner.run(step, PYTHON, Path(__file__).with_name("fetch_starter.py"))
    except StepError as error:
        return error.last_line
    return ""
