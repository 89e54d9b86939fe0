"""A speed-up that can be trusted: with a range, and never above the tokens a pass.

A pass that checks a draft costs at least as much as a plain one. So whatever exceeds the tokens a
pass is noise in the baseline, and no gain of speculation's.
"""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

# Both guessed: the least error of any timing, and the widest range that is told as one figure.
TIMING_ERROR, ROUGH = 0.03, 1.15
UNCLEAR = "No clear difference"


class Baseline(Struct, frozen=True):
    """The target alone: from a whole rerun, or from passes before, during and after the reply."""

    tokens_per_second: float
    source: Literal["rerun", "passes"]


class SpeedUp(Struct, frozen=True):
    value: float
    low: float
    high: float

    @classmethod
    def of(
        cls, speed: float, baseline: float, estimates: Sequence[float], tokens_per_pass: float
    ) -> "SpeedUp":
        """The range spans every estimate of the plain speed, since any may be the right one."""
        ratios = [min(speed / plain, tokens_per_pass) for plain in (baseline, *estimates)]
        high = min(max(ratios) * (1 + TIMING_ERROR), tokens_per_pass)
        return cls(ratios[0], min(ratios) * (1 - TIMING_ERROR), high)

    @property
    def is_gain(self) -> bool:
        return round(self.low, 2) > 1

    @property
    def is_loss(self) -> bool:
        return round(self.high, 2) < 1

    @property
    def is_clear(self) -> bool:
        return self.is_gain or self.is_loss

    @property
    def is_rough(self) -> bool:
        return self.high > ROUGH * self.low

    def __str__(self) -> str:
        is_rough = self.is_rough
        if self.is_gain:
            figure = f"{self.low:.2f}–{self.high:.2f}" if is_rough else f"{self.value:.2f}"
            return f"{figure}× faster"
        if self.is_loss:
            least = f"{100 * (1 - self.high):.0f}–" if is_rough else ""
            return f"{least}{1 - (self.low if is_rough else self.value):.0%} slower"
        return UNCLEAR
