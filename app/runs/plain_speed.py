"""How fast the target would have been alone, judged three ways around the reply itself.

A busy program that comes or goes misleads one or two of them, and then they disagree. A rerun with
the target alone replaces those that rest on a few passes.
"""

import statistics
from collections.abc import Mapping, Sequence

from ..protocol.events import Round

TIME_RESOLUTION_MS = 1e-3  # times are recorded to this
FEWEST_RERUN_PASSES = 12  # a shorter rerun is no better than the ten passes around the reply
COST_TABLE_ERROR = 1.15  # guessed: how far the estimate from the reply's own passes may be off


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
        return _speeds(self._before_ms, self._during_ms, self._after_ms)

    def estimates_with(self, rerun: Sequence[Round]) -> list[float]:
        """The speeds of the rerun's halves, in place of the few passes before and after the reply.

        A load that lasted for all of the reply, or all of the rerun, would not show in those. It
        shows in the reply's own passes, so their estimate stays where it is far from both halves.
        """
        halves = speeds_of_halves(rerun)
        if not halves:
            return self.estimates
        least, most = min(halves) / COST_TABLE_ERROR, max(halves) * COST_TABLE_ERROR
        return halves + [speed for speed in _speeds(self._during_ms) if not least <= speed <= most]

    @property
    def _during_ms(self) -> float:
        return self._tokens and self._verify_ms / self._passes + self._other_ms / self._tokens

    @property
    def timed(self) -> float | None:
        """The middle one of three, or else the one from before. None unless passes were timed."""
        if self._before_ms < TIME_RESOLUTION_MS:
            return None
        estimates = self.estimates
        return statistics.median(estimates) if len(estimates) == 3 else estimates[0]


def speeds_of_halves(rerun: Sequence[Round]) -> list[float]:
    """How steadily the target alone ran. Empty for a rerun that is too short to tell."""
    passes = len(rerun) - 1  # the first belongs to prompt time
    if passes < FEWEST_RERUN_PASSES:
        return []
    half = passes // 2
    half_ms, end_ms = rerun[half].end_ms, rerun[-1].end_ms
    return _speeds(half_ms / half, (end_ms - half_ms) / (passes - half))


def _speeds(*token_ms: float) -> list[float]:
    return [1000 / ms for ms in token_ms if ms >= TIME_RESOLUTION_MS]
