"""Rate and time left, from a stream of progress reports."""

import time
from collections import deque

from .events import Progress
from .units import format_bytes, format_duration

WINDOW_SECONDS = 5.0
SAMPLE_SECONDS = 0.25


class Pace:
    def __init__(self) -> None:
        self._stage = ""
        self._samples: deque[tuple[float, float]] = deque(
            maxlen=int(WINDOW_SECONDS / SAMPLE_SECONDS)
        )

    def describe(self, progress: Progress) -> str:
        """Such as "310 MB of 1.8 GB · 42 MB/s · 35 s left"."""
        now = time.monotonic()
        if progress.stage != self._stage or (
            self._samples and progress.done < self._samples[-1][1]
        ):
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
            parts += [f"{format_bytes(rate)}/s"] if rate else []
        if rate:
            parts.append(f"{format_duration((progress.total - progress.done) / rate)} left")
        return " · ".join(parts)
