"""Results on stdout; progress, warnings and errors on stderr."""

import re
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import msgspec

from ..protocol.events import Progress
from ..system.progress import Monitor, Pace

if TYPE_CHECKING:
    from rich.progress import Progress as Bars

CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Text from a model or the Hub must not get to steer the terminal."""
    return CONTROL_CHARACTERS.sub("\ufffd", text.replace("\r\n", "\n"))


def say(message: str) -> None:
    print(printable(message), file=sys.stderr)


def print_json(value: object) -> None:
    print(msgspec.json.format(msgspec.json.encode(value).decode(), indent=2))


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Never wraps or cuts a cell, so that names can be copied and lines searched."""
    lines = [[" ".join(printable(cell).split()) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


class ProgressLine:
    """A bar on a terminal. Elsewhere, one line for each stage of a download or conversion."""

    def __init__(self) -> None:
        self._bars: Bars | None = None
        self._pace = Pace()
        self._stage = ""

    def show(self, progress: Progress) -> None:
        if not sys.stderr.isatty():
            if progress.unit == "bytes" and progress.stage != self._stage:
                say(f"{progress.stage}…")
                self._stage = progress.stage
            return
        from rich.console import Console  # slow to import, and the window never needs it
        from rich.progress import BarColumn, TaskID, TextColumn
        from rich.progress import Progress as Bars

        if self._bars is None:
            stage = TextColumn("{task.description}", markup=False)
            detail = TextColumn("{task.fields[detail]}", markup=False)
            console = Console(stderr=True)
            self._bars = Bars(stage, BarColumn(), detail, console=console, transient=True)
            self._bars.add_task("", detail="")
            self._bars.start()
        self._bars.update(
            TaskID(0),
            description=printable(progress.stage),
            completed=progress.done,
            total=progress.total or 1,
            detail=self._pace.describe(progress),
        )

    def clear(self) -> None:
        if self._bars:
            self._bars.stop()
        self._bars = None


@contextmanager
def monitored() -> Iterator[tuple[Monitor, ProgressLine]]:
    """The first Ctrl-C cancels in good order, and a second at once."""
    line = ProgressLine()
    monitor = Monitor(line.show)

    def interrupt(_signal: int, _frame: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        monitor.cancel.set()

    previous = signal.signal(signal.SIGINT, interrupt)
    try:
        yield monitor, line
    finally:
        signal.signal(signal.SIGINT, previous)
        line.clear()
