"""`draftscope selftest`.

It also runs as `python -m app.cli.selftest`, which needs only the packages of the offline kit.
"""

import sys
from typing import Annotated

import typer

from ..experiments.selftest.report import report_text
from ..experiments.selftest.runner import run_self_test
from ..protocol.events import Progress
from ..system.failures import explained
from ..system.progress import Monitor
from .terminal import monitored, open_streams, print_json, say, show


def selftest(
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
) -> None:
    """Check and time each device on generated models. Needs no network, and up to five minutes."""
    with monitored() as (monitor, _):
        if not sys.stderr.isatty():
            monitor = Monitor(_say_stage, monitor.cancel)
        result = run_self_test(monitor)
    if as_json:
        print_json(result)
    else:
        show(report_text(result))
    raise typer.Exit(0 if result.ok else 1)


def _say_stage(progress: Progress) -> None:
    say(f"{progress.done / (progress.total or 1):4.0%} {progress.stage}…")


if __name__ == "__main__":
    open_streams()
    try:
        typer.run(selftest)
    except Exception as failure:
        say(f"Error: {(error := explained(failure))}")
        sys.exit(error.exit_code)
