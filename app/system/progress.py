"""How long work reports its progress, and hears that it should stop."""

import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

from ..protocol.errors import CancelledError
from ..protocol.events import Progress
from .units import format_bytes, format_duration

Item = TypeVar("Item")
POLL_SECONDS = 0.05
PACE_SAMPLES, SAMPLE_SECONDS = 20, 0.25


@dataclass(frozen=True)
class Monitor:
    report: Callable[[Progress], None] = lambda _progress: None
    cancel: threading.Event = field(default_factory=threading.Event)

    def check(self) -> None:
        if self.cancel.is_set():
            raise CancelledError

    def update(self, progress: Progress) -> None:
        self.check()
        self.report(progress)

    def wait_for(self, call: Callable[[], Item]) -> Item:
        """Runs a blocking call in another thread, so that a cancel need not wait for it."""
        [result] = self.follow(lambda: [call()])
        return result

    def follow(self, produce: Callable[[], Iterable[Item]], ahead: int = 64) -> Iterator[Item]:
        """Iterates in a thread of its own, which is abandoned on a cancel."""
        items: queue.Queue[tuple[Item] | BaseException | None] = queue.Queue(ahead)
        abandoned = threading.Event()

        def pump() -> None:
            try:
                for item in produce():
                    items.put((item,))
                    if abandoned.is_set():
                        return
                items.put(None)
            except BaseException as error:
                items.put(error)

        threading.Thread(target=pump, name="abandonable", daemon=True).start()
        try:
            while True:
                self.check()
                with suppress(queue.Empty):
                    entry = items.get(timeout=POLL_SECONDS)
                    if entry is None:
                        return
                    if isinstance(entry, BaseException):
                        raise entry
                    yield entry[0]
        finally:
            abandoned.set()
            with suppress(queue.Empty):
                while True:  # unblocks `pump` if the queue is full, so that it can end
                    items.get_nowait()


class Pace:
    """The recent rate of a stage's progress, and the time that is left at that rate."""

    def __init__(self) -> None:
        self._stage = ""
        self._samples: deque[tuple[float, float]] = deque(maxlen=PACE_SAMPLES)

    def describe(self, progress: Progress) -> str:
        """Such as "310 MB of 1.8 GB · 42 MB/s · 35 s left"."""
        now = time.monotonic()
        went_back = self._samples and progress.done < self._samples[-1][1]
        if progress.stage != self._stage or went_back:
            self._stage = progress.stage
            self._samples.clear()
        if not self._samples or now - self._samples[-1][0] >= SAMPLE_SECONDS:
            self._samples.append((now, progress.done))
        if not progress.total:
            return ""
        since, done_then = self._samples[0]
        rate = (progress.done - done_then) / (now - since) if now - since >= 1 else 0.0
        parts = [f"{progress.done / progress.total:.0%}"]
        if progress.unit == "tokens":
            parts = [f"{progress.done:,.0f} of {progress.total:,.0f} tokens"]
        if progress.unit == "bytes":
            parts = [f"{format_bytes(progress.done)} of {format_bytes(progress.total)}"]
            if rate:
                parts.append(f"{format_bytes(rate)}/s")
        if rate:
            parts.append(f"{format_duration((progress.total - progress.done) / rate)} left")
        return " · ".join(parts)
