"""Geometric means of paired ratios, with 95% intervals."""

import math
from collections.abc import Iterable

from msgspec import Struct

from ..runs.speed_up import UNCLEAR

MIN_RATIOS_FOR_INTERVAL = 3
# Student's t at 97.5%, as a series in 1/df (Fisher's expansion); within 1% from 2 degrees on.
T_SERIES = (1.95996, 2.37227, 2.82250, 2.55585, 1.58953)


class Ratio(Struct, frozen=True):
    mean: float
    low: float | None = None
    high: float | None = None

    def __str__(self) -> str:
        interval = f" ({self.low:.2f}–{self.high:.2f})" if self.low and self.high else ""
        return f"{self.mean:.2f}{interval}"

    @property
    def is_surely_above_one(self) -> bool:
        return self.low is not None and self.low > 1

    @property
    def is_surely_below_one(self) -> bool:
        return self.high is not None and self.high < 1

    @property
    def includes_one(self) -> bool:
        return self.low is not None and self.high is not None and self.low <= 1 <= self.high

    def capped(self, ceiling: float) -> "Ratio":
        low, high = (end and min(end, ceiling) for end in (self.low, self.high))
        return Ratio(min(self.mean, ceiling), low, high)

    def as_speed_up(self) -> str:
        if self.includes_one:
            return f"{UNCLEAR.lower()} ({self.low:.2f}–{self.high:.2f})"
        return str(self)


class RunningRatio:
    """Welford's running mean and variance, of the logarithms. A ratio of 0 is skipped."""

    def __init__(self, ratios: Iterable[float] = ()) -> None:
        self._count, self._mean, self._squares = 0, 0.0, 0.0
        for ratio in ratios:
            self.add(ratio)

    def add(self, ratio: float) -> None:
        if ratio > 0:
            self._count += 1
            deviation = math.log(ratio) - self._mean
            self._mean += deviation / self._count
            self._squares += deviation * deviation * (self._count - 1) / self._count

    def result(self) -> Ratio | None:
        count, mean = self._count, self._mean
        if count < MIN_RATIOS_FOR_INTERVAL:
            return Ratio(math.exp(mean)) if count else None
        t = sum(term / (count - 1) ** power for power, term in enumerate(T_SERIES))
        margin = t * math.sqrt(self._squares / (count - 1) / count)
        return Ratio(math.exp(mean), math.exp(mean - margin), math.exp(mean + margin))


def mean_ratio(ratios: Iterable[float]) -> Ratio | None:
    return RunningRatio(ratios).result()
