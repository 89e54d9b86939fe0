"""Picks tokens so that target and draft agree as often as they can (arXiv 2408.07978).

Each model takes the argmax of its filtered, tempered logits plus Gumbel noise. The noise depends
only on seed, position and token id, so the text does not depend on who drafted what.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..protocol.errors import DraftscopeError
from ..protocol.settings import Sampling
from .constraint import ConstraintCursor
from .interfaces import Logits

RECORDED_CANDIDATES = 40
PENALTY_WINDOW = 64  # llama.cpp's repeat_last_n
COLUMN_HEIGHT = 64  # guessed: logits to a column in `largest`
_GOLDEN = 0x9E3779B97F4A7C15
_MASK = 2**64 - 1

Ids = NDArray[np.intp]
Floats = NDArray[np.float64]


class NotANumberError(DraftscopeError):
    def __init__(self) -> None:
        super().__init__(
            "Its output is not a number (NaN), so its file is probably damaged. Download it again "
            "or try another quantisation."
        )


@dataclass(slots=True)
class Pick:
    token: int
    ids: list[int]  # the likeliest tokens, best first
    probabilities: list[float]  # before temperature, normalised over the candidates
    scores: list[float]  # logits plus noise, for the leading candidates that were in the running

    def probability_of(self, token: int) -> float:
        return self.probabilities[self.ids.index(token)] if token in self.ids else 0.0


class Sampler:
    """In llama.cpp's order: constraint, repeat penalty, top-k, top-p, min-p, then temperature."""

    def __init__(self, settings: Sampling, constraint: ConstraintCursor | None = None) -> None:
        self._settings, self._constraint = settings, constraint
        self._seed = settings.seed or 0

    def allows(self, token: int, history: Sequence[int], draft: Sequence[int]) -> bool:
        return self._constraint is None or bool(self._constraint.mask(history, draft)[token])

    def pick(self, logits: Logits, history: Sequence[int], draft: Sequence[int] = ()) -> Pick:
        """The token that follows `history` and then `draft`."""
        settings = self._settings
        if self._constraint:
            logits = np.where(self._constraint.mask(history, draft), logits, np.float32(-np.inf))
        if settings.repeat_penalty != 1:
            recent = [*history[-PENALTY_WINDOW:], *draft][-PENALTY_WINDOW:]
            logits = _penalised(logits, recent, settings.repeat_penalty)
        ids = largest(logits, max(RECORDED_CANDIDATES, self._candidates_needed(logits)))
        scores = np.subtract(logits[ids], logits[ids[0]], dtype=np.float64)
        weights = np.exp(scores)
        running = weights.cumsum()
        kept = self._survivors(weights, running, logits) if settings.temperature else 1
        best, contest = 0, scores[: 1 if settings.temperature else 2]
        if kept > 1:
            noise = gumbel_noise(self._seed, len(history) + len(draft), ids[:kept])
            contest = scores[:kept] + settings.temperature * noise
            best = int(contest.argmax())
        listed = max(RECORDED_CANDIDATES, best + 1)
        probabilities = weights[:listed] / running[-1]
        return Pick(int(ids[best]), ids[:listed].tolist(), probabilities.tolist(), contest.tolist())

    def _candidates_needed(self, logits: Logits) -> int:
        settings = self._settings
        if settings.temperature == 0 or settings.top_k:
            return settings.top_k if settings.temperature else 1
        if settings.min_p == 0:
            return len(logits)
        return int(np.count_nonzero(logits >= logits.max() + math.log(settings.min_p))) + 1

    def _survivors(self, weights: Floats, running: Floats, logits: Logits) -> int:
        settings = self._settings
        kept = min(settings.top_k or len(weights), len(weights))
        if settings.top_p < 1:
            total = running[kept - 1] if settings.top_k else np.exp(logits - logits.max()).sum()
            kept = min(kept, int(running.searchsorted(settings.top_p * total)) + 1)
        if weights[kept - 1] < settings.min_p:
            kept = int(np.count_nonzero(weights >= settings.min_p))
        return max(1, kept)


def largest(logits: Logits, count: int) -> Ids:
    """Ids of the `count` largest logits, best first, and the lower id first among equals."""
    columns = len(logits) // COLUMN_HEIGHT
    if columns < 2 * count:
        ids, peak = np.arange(len(logits)), logits.max()
    else:
        # Each of the best `count` column maxima is a logit, so no other column can matter.
        # That takes one fast sweep, where argpartition would take ten times as long.
        grid = logits[: columns * COLUMN_HEIGHT].reshape(COLUMN_HEIGHT, columns)
        peaks = np.maximum.reduce(grid, axis=0)
        floor, peak = np.partition(peaks, columns - count)[columns - count], peaks[peaks.argmax()]
        chosen = (peaks >= floor).nonzero()[0]
        found = (grid.take(chosen, axis=1) >= floor).ravel().nonzero()[0]
        rows, places = np.divmod(found, len(chosen))
        ids = rows * columns + chosen[places]
        if grid.size < len(logits):
            ids = np.concatenate((ids, np.arange(grid.size, len(logits))))
            peak = np.maximum(peak, logits[grid.size :].max())
    if not math.isfinite(peak):
        raise NotANumberError
    return ids[(-logits[ids]).argsort(kind="stable")[:count]]


def gumbel_noise(seed: int, position: int, ids: Ids) -> Floats:
    """Counter-based, so that only the surviving tokens need any."""
    key = _position_key(seed, position)
    # A few survivors are the rule, and plain integers beat a dozen NumPy calls on so few.
    if len(ids) <= 12:
        few = [_mix(key + token * _GOLDEN) >> 12 for token in ids.tolist()]
        return np.array([-math.log(-math.log((bits + 0.5) * 2.0**-52)) for bits in few])
    many = _mix(ids.astype(np.uint64) * _GOLDEN + key) >> 12
    return np.asarray(-np.log(-np.log((many + 0.5) * 2.0**-52)))


@lru_cache(maxsize=256)
def _position_key(seed: int, position: int) -> int:
    return int(_mix(_mix(seed + _GOLDEN) + position * _GOLDEN))


def _mix(bits: Any) -> Any:
    """SplitMix64's output function, for an int or an array of uint64."""
    bits = bits & _MASK
    bits = ((bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9) & _MASK
    bits = ((bits ^ (bits >> 27)) * 0x94D049BB133111EB) & _MASK
    return bits ^ (bits >> 31)


def _penalised(logits: Logits, recent: list[int], penalty: float) -> Logits:
    ids = [token for token in set(recent) if token < len(logits)]
    changed = logits.copy()
    seen = changed[ids]
    changed[ids] = np.where(seen > 0, seen / penalty, seen * penalty)
    return changed
