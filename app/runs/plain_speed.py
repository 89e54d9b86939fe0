"""How fast the target would have been alone, judged three ways around the reply itself.

A busy program that comes or goes misleads one or two of them, and then they disagree.
"""

import statistics
from collections.abc import Mapping, Sequence

from ..protocol.events import Round

TIME_RESOLUTION_MS = 1e-3  # times are recorded to this


class PlainSpeed:
    def __init__(self, pass_ms: Mapping[int, float]) -> None:
        single_ms = pass_ms.get(1, 0.0)
        # A pass's cost in plain passes, by its size. Whatever slows a pass leaves this as it is.
        self._shape = {size: max(1, ms / single_ms) for size, ms in pass_ms.items() if single_ms}
        self._before_ms = self._after_ms = 0.0
        self._verify_ms = self._passes = self._other_ms = self._end_ms = 0.0
        self._tokens = 0

    def time_before(self, passes_ms: Sequence[float]) -> None:
        self._before_ms = statistics.median(passes_ms or [0.0])

    def time_after(self, passes_ms: Sequence[float]) -> None:
        self._after_ms = statistics.median(passes_ms or [0.0])

    def add(self, finished: Round) -> None:
        round_ms, self._end_ms = finished.end_ms - self._end_ms, finished.end_ms
        if round_ms and (passes := self._shape.get(len(finished.drafted) + 1)):
            self._verify_ms += finished.verify_ms
            self._passes += passes
            self._other_ms += max(0.0, round_ms - finished.draft_ms - finished.verify_ms)
            self._tokens += finished.accepted + 1

    @property
    def estimates(self) -> list[float]:
        """In tokens a second: before, during and after, as far as each is known."""
        during_ms = self._tokens and self._verify_ms / self._passes + self._other_ms / self._tokens
        times_ms = self._before_ms, during_ms, self._after_ms
        return [1000 / ms for ms in times_ms if ms >= TIME_RESOLUTION_MS]

    @property
    def timed(self) -> float | None:
        """The middle one of three, or else the one from before. None unless passes were timed."""
        if self._before_ms < TIME_RESOLUTION_MS:
            return None
        estimates = self.estimates
        return statistics.median(estimates) if len(estimates) == 3 else estimates[0]
