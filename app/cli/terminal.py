"""Results on stdout; progress, warnings and errors on stderr."""

import atexit
import errno
import io
import os
import re
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from ..protocol.events import Progress
from ..system.progress import Monitor, Pace
from ..system.writing import explaining_write_errors

if TYPE_CHECKING:
    from rich.progress import Progress as Bars

CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Replaces control characters, so that text from a model or the Hub injects no escape codes."""
    return CONTROL_CHARACTERS.sub("\ufffd", text.replace("\r\n", "\n"))


def open_streams() -> None:
    """Sets the standard streams to UTF-8, and opens /dev/null in place of any that is closed.

    Otherwise the next file to be opened would get descriptor 0, 1 or 2. stdin and stdout are opened
    for the wrong direction, so that using them still fails, as on a closed stream.
    """
    for name, access in (("stdin", os.O_WRONLY), ("stdout", os.O_RDONLY), ("stderr", os.O_WRONLY)):
        if getattr(sys, name) is None:
            mode = "r" if name == "stdin" else "w"
            setattr(sys, name, os.fdopen(os.open(os.devnull, access), mode))
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")


def close_streams() -> None:
    """Discards output that cannot be flushed, or Python would change the exit code to 120."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def say(message: str) -> None:
    """Prints to stderr. If that is closed, the command carries on."""
    with suppress(OSError):
        print(printable(message), file=sys.stderr)


def write(data: bytes) -> None:
    """Writes to stdout. A broken pipe, as under `| head`, ends the command quietly."""
    with explaining_write_errors("to standard output"):
        try:
            sys.stdout.buffer.write(data)
            sys.stdout.flush()
        except OSError as error:
            if error.errno in (errno.EPIPE, errno.EINVAL if os.name == "nt" else None):
                sys.exit(1)
            raise


def show(*lines: str) -> None:
    """Prints a result to stdout."""
    write("".join(f"{printable(line)}\n" for line in lines).encode("utf-8", "replace"))


def show_path(path: Path) -> None:
    """A pipe gets the path's exact bytes, since a script will open it."""
    if sys.stdout.isatty():
        show(str(path))
    else:
        write(os.fsencode(path) + b"\n")


def print_json(value: object) -> None:
    text = msgspec.json.format(msgspec.json.encode(value).decode(), indent=2)
    show(CONTROL_CHARACTERS.sub(lambda found: f"\\u{ord(found[0]):04x}", text))


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Never wraps or cuts a cell, so that names can be copied and lines searched."""
    lines = [[" ".join(printable(cell).split()) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    show(*("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))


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
    """The first Ctrl-C or SIGTERM cancels the work cleanly. A second ends the process at once."""
    line = ProgressLine()
    monitor = Monitor(line.show)

    def interrupt(number: int, _frame: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        monitor.cancel.set()
        if number == signal.SIGTERM:  # raise it again at exit, so that the exit status shows it
            signal.signal(number, signal.SIG_DFL)
            atexit.register(signal.raise_signal, number)

    previous = {
        number: signal.signal(number, interrupt) for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield monitor, line
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        line.clear()
