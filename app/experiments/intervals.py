"""Geometric means of paired ratios, with 95% intervals."""

import math
import statistics
from collections.abc import Sequence

from msgspec import Struct

FEWEST_FOR_INTERVAL = 3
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


def mean_ratio(ratios: Sequence[float]) -> Ratio | None:
    logs = [math.log(ratio) for ratio in ratios if ratio > 0]
    if len(logs) < FEWEST_FOR_INTERVAL:
        return Ratio(math.exp(statistics.fmean(logs))) if logs else None
    t = sum(term / (len(logs) - 1) ** power for power, term in enumerate(T_SERIES))
    mean, margin = statistics.fmean(logs), t * statistics.stdev(logs) / math.sqrt(len(logs))
    return Ratio(math.exp(mean), math.exp(mean - margin), math.exp(mean + margin))
