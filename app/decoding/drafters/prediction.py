"""Copies from a text that the reply is expected to resemble, and keeps its place across changes.

Lookup goes by the longest match, which a change wipes out, and which in code fits many places.
This keeps a probability for each place instead: a hidden Markov model, in which the reply either
copies the prediction's next token, or writes new ones and then resumes, most likely close by.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..interfaces import common_prefix
from ..noise import Floats
from ..sampling import Sampler
from .base import Drafter, Proposal

# All of these are guessed.
START_EDIT, START_CUT = 0.01, 0.004  # after a copied token: new tokens follow, or old ones go
END_EDIT = 0.25  # after a new token
NEW_TOKEN = 0.02  # the chance of any one token, in new text
JUMP = 0.03  # of the resumptions: to anywhere at all
SKIPS = 1 / (1 + np.arange(48.0)) ** 1.5  # the rest, by how many old tokens they pass over
SKIPS *= (1 - JUMP) / SKIPS.sum()


class Place(NamedTuple):
    """For each index of the prediction, the chance that the reply stands before that token."""

    copying: Floats
    editing: Floats


class PredictionDrafter(Drafter):
    name = "prediction"

    def __init__(self, prediction: Sequence[int], reply_start: int) -> None:
        self._tokens = np.array([*prediction, -1])  # nothing matches at its end
        self._settled = reply_start
        self._guessed: list[int] = []
        start = np.zeros(len(self._tokens))
        start[0] = 0.5  # a reply often opens with a sentence or a fence
        self._places = [Place(start, start)]  # at `_settled`, and after each guess

    def start(self, prompt: Sequence[int], sampler: Sampler) -> None:
        """It is new with each run."""

    def propose(self, history: Sequence[int], draft: Sequence[int], limit: int) -> list[Proposal]:
        copying = self._place_after(history, draft).copying
        if (token := int(self._tokens[copying.argmax()])) < 0:
            return []
        chance = min(float(copying @ (self._tokens == token)), 1.0)
        log_odds = math.log((chance + 1e-3) / (1 - chance + 1e-3))
        return [Proposal(self.name, token, chance, (log_odds, 0.0))]

    def _place_after(self, history: Sequence[int], draft: Sequence[int]) -> Place:
        wanted = [*history[self._settled :], *draft]
        kept, newly_settled = common_prefix(self._guessed, wanted), len(history) - self._settled
        places = self._places[: kept + 1]
        for token in wanted[kept:]:
            places.append(self._after(places[-1], token))
            del places[: -len(draft) - 1]
        self._places = places[-len(draft) - 1 :]
        self._guessed, self._settled = wanted[newly_settled:], len(history)
        return self._places[-1]

    def _after(self, place: Place, token: int) -> Place:
        """One step of the forward algorithm."""
        copied = np.zeros_like(place.copying)
        copied[1:] = (place.copying * (self._tokens == token))[:-1]
        written = place.editing * NEW_TOKEN
        resuming = START_CUT * copied + END_EDIT * written
        copying = (1 - START_EDIT - START_CUT) * copied + JUMP * resuming.mean()
        copying += np.convolve(resuming, SKIPS)[: len(copying)]
        editing = START_EDIT * copied + (1 - END_EDIT) * written
        total = copying.sum() + editing.sum()
        return Place(copying / total, editing / total)
