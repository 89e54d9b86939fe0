"""The command tree, and how failures become exit codes."""

import io
import sys
from pathlib import Path

from typer import Typer
from typer.main import get_command

from .. import __version__
from ..protocol.errors import CancelledError, DraftscopeError, EngineDiedError
from .bench import bench
from .devices import doctor, rpc_server
from .generate import generate
from .models import check, models
from .sessions import export, window
from .terminal import say
from .tune import tune

root = Typer(
    help="Speculative decoding on llama.cpp, made visible. With no command, opens the window.",
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (window, generate, check, export, bench, tune, doctor, rpc_server):
    root.command()(command)
root.add_typer(models, name="models")


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")
    arguments = sys.argv[1:]
    if arguments == ["--version"]:
        print(f"draftscope {__version__}")
        return
    try:
        root(_with_command(arguments), prog_name="draftscope")
    except KeyboardInterrupt:
        sys.exit(CancelledError.exit_code)
    except DraftscopeError as error:
        say(str(error) if isinstance(error, CancelledError) else f"Error: {error}")
        if isinstance(error, EngineDiedError) and error.log_tail:
            say(f"Its last words: {error.log_tail.splitlines()[-1]}")
        sys.exit(error.exit_code)
    except OSError as error:
        say(f"Error: {error}. Check the path, its permissions and the free disk space.")
        sys.exit(DraftscopeError.exit_code)


def _with_command(arguments: list[str]) -> list[str]:
    """Options and session files go to the window; a mistyped command stays a mistyped command."""
    first = arguments[0] if arguments else "--"
    if first in ("-h", "--help") or first in getattr(get_command(root), "commands", ()):
        return arguments
    for_window = first.startswith("-") or Path(first).suffix or Path(first).exists()
    return ["window", *arguments] if for_window else arguments
