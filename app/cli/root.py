"""The command tree, and how failures become exit codes."""

import logging
import os
import sys
from pathlib import Path

from typer import Typer
from typer.main import get_command

from .. import __version__
from ..protocol.errors import CancelledError, EngineDiedError, listen_for_warnings
from ..system.failures import explained
from .bench import bench
from .devices import doctor, rpc_server
from .generate import generate
from .models import check, models
from .selftest import selftest
from .serve import serve
from .sessions import export, window
from .terminal import close_streams, open_streams, say, show
from .tune import tune

root = Typer(
    help="Speculative decoding on llama.cpp, made visible. With no command, opens the window.",
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (window, generate, serve, check, export, bench, tune, doctor, selftest, rpc_server):
    root.command()(command)
root.add_typer(models, name="models")


def main() -> None:
    open_streams()
    # The libraries' logs would duplicate our own messages. PYTHONDEVMODE=1 shows them all.
    if sys.flags.dev_mode:
        logging.basicConfig(level=logging.DEBUG)
    else:
        logging.getLogger().addHandler(logging.NullHandler())
    listen_for_warnings(lambda message: say(f"Warning: {message}"))
    _drop_a_bad_timeout()
    try:
        if sys.argv[1:] == ["--version"]:
            show(f"draftscope {__version__}")
        else:
            root(_with_command(sys.argv[1:]), prog_name="draftscope")
    except KeyboardInterrupt:
        sys.exit(CancelledError.exit_code)
    except Exception as failure:
        error = explained(failure)
        say(str(error) if isinstance(error, CancelledError) else f"Error: {error}")
        if isinstance(error, EngineDiedError) and error.log_tail:
            say(f"Its last words: {error.log_tail.splitlines()[-1]}")
        sys.exit(error.exit_code)
    finally:
        close_streams()


def _drop_a_bad_timeout() -> None:
    """huggingface-hub cannot even be imported with one."""
    name = "HF_HUB_DOWNLOAD_TIMEOUT"
    if name in os.environ and not os.environ[name].strip().isdecimal():
        say(f"Warning: {name} is {os.environ.pop(name)!r}, so it is ignored. Give whole seconds.")


def _with_command(arguments: list[str]) -> list[str]:
    """Puts the default command, `window`, before an option or a file. An unknown word stays."""
    first = arguments[0] if arguments else "--"
    if first in ("-h", "--help") or first in getattr(get_command(root), "commands", ()):
        return arguments
    for_window = first.startswith("-") or Path(first).suffix or os.path.exists(first)
    return ["window", *arguments] if for_window else arguments
