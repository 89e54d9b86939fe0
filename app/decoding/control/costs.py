"""What a pass of the target costs, by the number of tokens in it and the experts they touch."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..interfaces import LARGEST_PASS
from .experts import ExpertUse
from .steady_size import SteadySize

# All of these are guessed.
LEVEL_RATE, SHAPE_RATE = 0.25, 0.06  # the weights of the latest pass
LARGEST_RISE = 1.5  # in the level, from one pass, so that an outlier moves it little
LARGEST_GAP = 0.5  # likewise in the shape, as a log ratio
HALVING_JITTER = 0.2  # from pass to pass, as a log ratio: the shape then learns half as fast
LEAST_SHARE = 0.75  # of a token's cost in a large pass, that a guess in a shared one is charged
STALE_ROUNDS, STALE_DISCOUNT = 3000, 0.5  # a size that is unused so long looks so much cheaper
LARGEST_EXPERT_SHARE = 0.9  # of a pass, even if the table has it cheaper than its experts


class PassLoad(NamedTuple):
    """What other sequences are expected to put into a reply's next pass."""

    sequences: int = 0
    tokens: int = 0
    needs_equal_spans: bool = False  # a recurrent model shares a pass only among such


class PassCosts:
    """A measured table, not a line: four tokens can cost less than three.

    Whatever slows every size alike, such as a busy machine, moves the level and leaves the shape.

    For a mixture of experts, the table holds for the experts that were expected when it was made.
    A pass that touches more or fewer is priced by the difference, and teaches the table without it.

    On a GPU the table holds for the steady state. The first passes after a change of size take
    `settling_ms` more, so a change is charged for, and those passes teach the table without it.
    """

    def __init__(
        self,
        measured_ms: dict[int, float],
        idle: dict[int, int] | None = None,
        experts: ExpertUse | None = None,
        settling_ms: Sequence[float] = (),
    ) -> None:
        self.steady = SteadySize(settling_ms)
        self._level_ms, self.experts = measured_ms[1], experts
        known = {size: ms / self._level_ms for size, ms in measured_ms.items()}
        self._shape = _filled_with_experts(known, experts) if experts else _filled(known)
        self._table_experts = [*map(experts.expected, range(LARGEST_PASS + 1))] if experts else []
        self._previous: tuple[int, float] | None = None
        self._jitter = 0.0
        self._rounds = 0
        self._last_seen = [-(idle or {}).get(size, 0) for size in range(LARGEST_PASS + 1)]
        self.rollback_ms = 0.0
        self.load = PassLoad()

    @property
    def single_ms(self) -> float:
        return self.ms(1)

    def ms(self, size: int) -> float:
        """What a reply is charged for verifying `size` tokens.

        In a shared pass the charges add up to its time: each reply pays an equal part of the pass
        without guesses, and the mean cost of a guess for each of its own. The marginal cost would
        not do, since within a kernel's tile it is nothing, and so all would guess at once.
        """
        sequences, tokens, needs_equal_spans = self.load
        if not sequences or (needs_equal_spans and size > 1):
            return self.alone_ms(size)
        plain = sequences + 1
        full = max(tokens + size, 2 * plain)
        plain_ms = self._pass_ms(plain, plain)
        guess_ms = (self._pass_ms(full, plain) - plain_ms) / (full - plain)
        bulk_ms = (self.alone_ms(LARGEST_PASS) - self.alone_ms(1)) / (LARGEST_PASS - 1)
        return plain_ms / plain + (size - 1) * max(guess_ms, LEAST_SHARE * bulk_ms)

    def alone_ms(self, size: int) -> float:
        """For a pass of `size` tokens of one sequence."""
        return self._pass_ms(size, 1)

    def optimistic_ms(self, size: int) -> float:
        """A size that went unused looks ever cheaper, so that one bad timing cannot ban it."""
        if self.load.sequences:  # a shared pass does not time the size
            return self.ms(size)
        change_ms = self.steady.change_price_ms(size)
        return self.ms(size) * (1 - STALE_DISCOUNT * self._staleness(size)) + change_ms

    def pass_size(self, size: int, most: int) -> int:
        """For verifying `size` tokens, perhaps with padding. A shared pass's size varies anyway."""
        return size if self.load.sequences else self.steady.padded(size, most, self.alone_ms)

    def observe(self, size: int, elapsed_ms: float, expert_bytes: int = 0) -> None:
        """Updates the level. The shape learns from the ratio of two consecutive passes that
        differ in size, and the more slowly the more such ratios jitter.
        """
        elapsed_ms = max(self.steady.steady_ms(size, elapsed_ms), 1e-6)
        if self.experts:
            elapsed_ms /= self._expert_factor(size, self.experts.observe(size, expert_bytes))
        if self._previous:
            earlier, earlier_ms = self._previous
            gap = math.log(elapsed_ms / earlier_ms * self._shape[earlier] / self._shape[size])
            if earlier != size:
                trusted = max(-LARGEST_GAP, min(gap, LARGEST_GAP))
                trusted /= 1 + (self._jitter / HALVING_JITTER) ** 2
                rate = min(0.7, SHAPE_RATE + 2 * self._staleness(size))
                self._shape[size] *= math.exp(trusted * rate)
                self._shape[earlier] *= math.exp(-trusted * SHAPE_RATE)
            self._jitter += LEVEL_RATE * (abs(gap) - self._jitter)
        self._level_ms *= min(elapsed_ms / self._tabled_ms(size), LARGEST_RISE) ** LEVEL_RATE
        self._previous = size, elapsed_ms
        self._rounds += 1
        self._last_seen[size] = self._rounds

    def observe_rollback(self, elapsed_ms: float) -> None:
        self.rollback_ms += LEVEL_RATE * (elapsed_ms - self.rollback_ms)

    def table_ms(self) -> dict[int, float]:
        return {size: round(self.alone_ms(size), 4) for size in range(1, LARGEST_PASS + 1)}

    def idle_rounds(self) -> dict[int, int]:
        return {size: self._rounds - self._last_seen[size] for size in range(1, LARGEST_PASS + 1)}

    def _pass_ms(self, size: int, sequences: int) -> float:
        """For `size` tokens in all. Beyond the table, the cost per token stays."""
        if size > LARGEST_PASS:
            return self._pass_ms(LARGEST_PASS, min(sequences, LARGEST_PASS)) * size / LARGEST_PASS
        if not self.experts:
            return self._tabled_ms(size)
        touched = self.experts.expected(size, sequences)
        return self._tabled_ms(size) * self._expert_factor(size, touched)

    def _tabled_ms(self, size: int) -> float:
        return self._level_ms * self._shape[size]

    def _expert_factor(self, size: int, touched: float) -> float:
        """The cost of a pass that touches so many experts, over the table's."""
        assert self.experts
        assumed = self._table_experts[size]
        share = self.experts.time_share * assumed * self._shape[1] / self._shape[size]
        return 1 + min(share, LARGEST_EXPERT_SHARE) * (touched / assumed - 1)

    def _staleness(self, size: int) -> float:
        return min(1.0, (self._rounds - self._last_seen[size]) / STALE_ROUNDS)


def _filled(known: dict[int, float]) -> list[float]:
    """Sizes that were not measured lie on the lines through those that were."""
    sizes = sorted(known)
    largest = sizes[-1]
    slope = max(0.0, (known[largest] - known[1]) / (largest - 1)) if largest > 1 else 0.5
    beyond = known[largest] + slope * (LARGEST_PASS + 1 - largest)
    points = [*sizes, LARGEST_PASS + 1], [*map(known.__getitem__, sizes), beyond]
    return [float(cost) for cost in np.interp(range(LARGEST_PASS + 1), *points)]


def _filled_with_experts(known: dict[int, float], experts: ExpertUse) -> list[float]:
    """Only the dense part lies on lines. The experts' part rises fast at first, and levels off."""

    def reading(size: int) -> float:
        return experts.time_share * experts.expected(size)

    dense = _filled({size: cost - reading(size) for size, cost in known.items()})
    return [cost + reading(size) for size, cost in enumerate(dense)]
