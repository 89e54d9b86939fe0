"""Guesses the tokens that a grammar forces, such as a schema's keys. They cannot be wrong."""

from collections.abc import Sequence

import numpy as np

from ..constraint import ConstraintCursor
from ..sampling import Sampler
from .base import Drafter, Proposal


class ForcedDrafter(Drafter):
    """Where the text is fixed, llguidance's mask allows only its usual tokenization."""

    name = "grammar"

    def __init__(self, cursor: ConstraintCursor) -> None:
        self._cursor = cursor

    def start(self, prompt: Sequence[int], sampler: Sampler) -> None:
        """The cursor is new with each run."""

    def propose(self, history: Sequence[int], draft: Sequence[int], limit: int) -> list[Proposal]:
        mask = self._cursor.mask(history, draft)
        if np.count_nonzero(mask) > 1:
            return []
        return [Proposal(self.name, int(mask.argmax()), 1.0, (5.0, 4.0))]
