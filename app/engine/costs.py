"""What a pass of the target costs, by the number of tokens in it."""

import math

import numpy as np

from ..core.requests import MAX_DRAFT_TOKENS

LARGEST_PASS = MAX_DRAFT_TOKENS + 1
LEVEL_RATE = 0.25
SHAPE_RATE = 0.08
STALE_ROUNDS = 600
STALE_DISCOUNT = 0.15


class PassCosts:
    """A measured table, not a line: four tokens can cost less than three.

    Whatever slows every size alike, such as a busy machine, moves the level and leaves the shape.
    """

    def __init__(self, measured_ms: dict[int, float], idle: dict[int, int] | None = None) -> None:
        self._level_ms = measured_ms[1]
        self._shape = _filled({size: ms / self._level_ms for size, ms in measured_ms.items()})
        self._rounds = 0
        self._last_seen = [-(idle or {}).get(size, 0) for size in range(LARGEST_PASS + 1)]
        self.rewind_ms = 0.0

    @property
    def single_ms(self) -> float:
        return self._level_ms * self._shape[1]

    def ms(self, size: int) -> float:
        return self._level_ms * self._shape[size]

    def hopeful_ms(self, size: int) -> float:
        """A size that went unused looks a little cheaper, so that one bad timing cannot ban it."""
        return self.ms(size) * (1 - STALE_DISCOUNT * self._staleness(size))

    def observe(self, size: int, elapsed_ms: float) -> None:
        # Noise only ever adds time, so a slow pass is believed less than a quick one.
        surprise = min(0.3, math.log(max(elapsed_ms, 1e-6) / self.ms(size)))
        trust = max(SHAPE_RATE, 0.7 * self._staleness(size))
        self._level_ms *= math.exp(LEVEL_RATE * surprise)
        self._shape[size] *= math.exp(trust * surprise)
        self._rounds += 1
        self._last_seen[size] = self._rounds

    def observe_rewind(self, elapsed_ms: float) -> None:
        self.rewind_ms += LEVEL_RATE * (elapsed_ms - self.rewind_ms)

    def table_ms(self) -> dict[int, float]:
        return {size: round(self.ms(size), 4) for size in range(1, LARGEST_PASS + 1)}

    def idle_rounds(self) -> dict[int, int]:
        return {size: self._rounds - self._last_seen[size] for size in range(1, LARGEST_PASS + 1)}

    def _staleness(self, size: int) -> float:
        return min(1.0, (self._rounds - self._last_seen[size]) / STALE_ROUNDS)


def _filled(known: dict[int, float]) -> list[float]:
    """Sizes that were not measured lie on the lines through those that were."""
    sizes = sorted(known)
    largest = sizes[-1]
    slope = max(0.0, (known[largest] - 1) / (largest - 1)) if largest > 1 else 0.5
    beyond = known[largest] + slope * (LARGEST_PASS + 1 - largest)
    points = [*sizes, LARGEST_PASS + 1], [*map(known.__getitem__, sizes), beyond]
    return [float(cost) for cost in np.interp(range(LARGEST_PASS + 1), *points)]
