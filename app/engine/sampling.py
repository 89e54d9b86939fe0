"""Picks tokens so that target and draft agree as often as they can (arXiv 2408.07978).

Each model takes the argmax of its filtered, tempered logits plus Gumbel noise. The noise depends
only on seed, position and token id, so the text does not depend on who drafted what.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from ..core.errors import DraftscopeError
from ..core.requests import Sampling
from .protocols import Logits

RECORDED_CANDIDATES = 40
PENALTY_WINDOW = 64
COLUMN_HEIGHT = 64
_GOLDEN = 0x9E3779B97F4A7C15
_MASK = 2**64 - 1

Ids = NDArray[np.intp]
Floats = NDArray[np.float64]
Bits = TypeVar("Bits", int, NDArray[np.uint64])


@dataclass(slots=True)
class Pick:
    token: int
    ids: Ids  # the likeliest tokens, best first
    probabilities: Floats  # before temperature, normalised over `ids`
    scores: Floats  # logits plus noise, for the leading `ids` that passed the filters

    def probability_of(self, token: int) -> float:
        found = (self.ids == token).nonzero()[0]
        return float(self.probabilities[found[0]]) if len(found) else 0.0

    def top(self, count: int) -> list[tuple[int, float]]:
        return list(
            zip(self.ids[:count].tolist(), self.probabilities[:count].tolist(), strict=True)
        )


class Sampler:
    """Filters in llama.cpp's order: repeat penalty, top-k, top-p, min-p, then temperature."""

    def __init__(self, settings: Sampling) -> None:
        self._settings = settings
        self._seed = settings.seed or 0

    def pick(self, logits: Logits, history: Sequence[int], draft: Sequence[int] = ()) -> Pick:
        """The token that follows `history` and then `draft`."""
        settings = self._settings
        if settings.repeat_penalty != 1:
            recent = [*history[-PENALTY_WINDOW:], *draft][-PENALTY_WINDOW:]
            logits = _penalised(logits, recent, settings.repeat_penalty)
        ids = largest(logits, max(RECORDED_CANDIDATES, self._candidates_needed(logits)))
        scores = logits[ids].astype(np.float64)
        scores -= scores[0]
        weights = np.exp(scores)
        best = 0
        if settings.temperature > 0:
            kept = self._survivors(weights, logits)
            noise = gumbel_noise(self._seed, len(history) + len(draft), ids[:kept])
            scores = scores[:kept] + settings.temperature * noise
            best = int(scores.argmax())
        return Pick(int(ids[best]), ids, weights / weights.sum(), scores)

    def _candidates_needed(self, logits: Logits) -> int:
        settings = self._settings
        if settings.temperature == 0 or settings.top_k:
            return settings.top_k if settings.temperature else 1
        if settings.min_p == 0:
            return len(logits)
        return int(np.count_nonzero(logits >= logits.max() + math.log(settings.min_p))) + 1

    def _survivors(self, weights: Floats, logits: Logits) -> int:
        settings = self._settings
        weights = weights[: settings.top_k or None]
        kept = int(np.count_nonzero(weights >= settings.min_p))
        if settings.top_p < 1:
            running = weights.cumsum()
            total = running[-1] if settings.top_k else np.exp(logits - logits.max()).sum()
            kept = min(kept, int(running.searchsorted(settings.top_p * total)) + 1)
        return max(1, kept)


def largest(logits: Logits, count: int) -> Ids:
    """Ids of the `count` largest logits, best first, and the lower id first among equals."""
    columns = len(logits) // COLUMN_HEIGHT
    if columns < 2 * count:
        floor = np.min(logits)
    else:
        # Each of the best `count` column maxima is a logit, so their least is a safe floor.
        # That takes one fast sweep, where argpartition would take ten times as long.
        peaks = logits[: columns * COLUMN_HEIGHT].reshape(COLUMN_HEIGHT, columns).max(axis=0)
        peaks.partition(columns - count)
        floor = peaks[-count:].min()
    ids = (logits >= floor).nonzero()[0]
    ids = ids[(-logits[ids]).argsort(kind="stable")[:count]]
    if not len(ids) or not math.isfinite(logits[ids[0]]):
        raise DraftscopeError(
            "The model's output is not a number, so its file is probably damaged. "
            "Download it again or try another quantisation."
        )
    return ids


def gumbel_noise(seed: int, position: int, ids: Ids) -> Floats:
    """Counter-based, so that only the surviving tokens need any."""
    key = _position_key(seed, position)
    # A few survivors are the rule, and plain integers beat a dozen NumPy calls on so few.
    if len(ids) <= 12:
        bits = np.array([_mix(key + token * _GOLDEN) >> 12 for token in ids.tolist()])
    else:
        bits = _mix(ids.astype(np.uint64) * _GOLDEN + key) >> 12
    return np.asarray(-np.log(-np.log((bits + 0.5) * 2.0**-52)))


@lru_cache(maxsize=256)
def _position_key(seed: int, position: int) -> int:
    return _mix(_mix(seed + _GOLDEN) + position * _GOLDEN)


def _mix(bits: Bits) -> Bits:
    """SplitMix64's output function."""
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
