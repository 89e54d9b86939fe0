"""Runs the steps of a set-up, several at once, and shows how far each is and its time left."""

import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

# Ninja's "[3/120]". Our own commands may add a new title for the step: "[3/120] -- Converting".
PROGRESS_LINE = re.compile(r"\[(\d+)/(\d+)\] ?(?:-- (.*))?")
REDRAW_SECONDS, LINE_SECONDS = 0.25, 15  # on a terminal, and in a log
BAR, TAIL_LINES = 20, 30


class StepError(Exception):
    def __init__(self, title: str, output: str = "") -> None:
        super().__init__(f"{output}\n{title} failed; the cause is above.")
        self.last_line = output.strip().rpartition("\n")[2]


@dataclass(eq=False)
class Step:
    title: str
    usual_seconds: float  # measured on two cores
    began: float = field(default_factory=time.monotonic)
    share: float | None = None  # of the work that is done, if its command prints progress

    @property
    def seconds_left(self) -> float:
        """Blends two estimates of the total: usual_seconds at first, the pace so far at the end."""
        spent = time.monotonic() - self.began
        if not self.share:
            return self.usual_seconds - spent
        whole = spent + (1 - self.share) * self.usual_seconds
        return (1 - self.share) * (whole if self.usual_seconds else spent / self.share)

    def describe(self) -> str:
        spent, left = time.monotonic() - self.began, self.seconds_left
        share = self.share or spent / max(self.usual_seconds, 1e-3)
        if left < 1 and not self.share:
            return f"{self.title}: {_duration(spent)} so far"
        bar = ("#" * int(BAR * share)).ljust(BAR, "-")
        return f"{self.title}: [{bar}] {share:.0%}, about {_duration(left)} left"


class StepRunner:
    """Runs commands, and draws a line for each step. On exit, it kills any that still run."""

    def __init__(self) -> None:
        self._steps: list[Step] = []
        self._running: set[subprocess.Popen[str]] = set()
        self._lock, self._closed = threading.RLock(), threading.Event()
        self._is_live, self._drawn = sys.stderr.isatty() and os.environ.get("TERM") != "dumb", 0
        if self._is_live and os.name == "nt":
            os.system("")  # as a side effect, Windows's console starts to obey ANSI escapes

    def __enter__(self) -> "StepRunner":
        threading.Thread(target=self._keep_drawing, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._closed.set()
            self._steps.clear()
            self._draw()
            for process in self._running:
                _end(process)

    def say(self, message: str) -> None:
        with self._lock:
            if not self._closed.is_set():
                self._draw(message)

    @contextmanager
    def step(self, title: str, usual_seconds: float) -> Iterator[Step]:
        step = Step(title, usual_seconds)
        with self._lock:
            self._steps.append(step)
            self.say("" if self._is_live else f"{title}...")
        try:
            yield step
        finally:
            with self._lock, suppress(ValueError):
                self._steps.remove(step)
        self.say(f"{title}: done in {_duration(time.monotonic() - step.began)}")

    def run(self, step: Step, *command: str | Path, **environment: str) -> str:
        """Returns the end of its output, or raises with it."""
        with self._lock:
            if self._closed.is_set():
                raise StepError(step.title)
            process = subprocess.Popen(
                command,
                cwd=Path(__file__).resolve().parents[1],
                env=os.environ | environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
                start_new_session=True,  # so that its own children can be ended with it
            )
            self._running.add(process)
        tail: deque[str] = deque(maxlen=TAIL_LINES)
        for line in process.stdout or ():
            if found := PROGRESS_LINE.match(line):
                done, total, title = found.groups()
                step.share = int(done) / max(1, int(total))
                step.title = title or step.title
            else:
                tail.append(line)
        with process, self._lock:
            self._running.discard(process)
        if process.returncode:
            raise StepError(step.title, "".join(tail))
        return "".join(tail)

    def _keep_drawing(self) -> None:
        while not self._closed.wait(REDRAW_SECONDS if self._is_live else LINE_SECONDS):
            with self._lock:
                if self._is_live:
                    self.say("")  # which redraws the bars
                else:
                    self.say("\n".join(step.describe() for step in self._steps))

    def _draw(self, message: str = "") -> None:
        width = shutil.get_terminal_size().columns - 1
        live = [step.describe()[:width] for step in self._steps if self._is_live]
        erase = f"\x1b[{self._drawn}F\x1b[J" if self._drawn else ""
        sys.stderr.write(erase + "".join(f"{line}\n" for line in (message, *live) if line))
        sys.stderr.flush()
        self._drawn = len(live)


def _end(process: "subprocess.Popen[str]") -> None:
    with suppress(OSError):
        if sys.platform == "win32":
            subprocess.run(["taskkill", "/T", "/F", "/PID", str(process.pid)], capture_output=True)
        else:
            os.killpg(process.pid, signal.SIGTERM)


def _duration(seconds: float) -> str:
    minutes, rest = divmod(max(1, round(seconds)), 60)
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"
