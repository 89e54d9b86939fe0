"""A rule on which tokens may come next, such as a grammar. It binds target and drafters alike."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from .interfaces import common_prefix

Mask = NDArray[np.bool_]


class Constraint(Protocol):
    def mask(self) -> Mask:
        """For each token id, whether it may come next. At least one may."""

    def advance(self, token: int) -> None:
        """Only ever with a token that the mask allowed."""

    def roll_back(self, count: int) -> None: ...


class ConstraintCursor:
    """Moves a constraint to whatever position is asked about, by common prefix as a KV cache.

    The masks along the draft are kept, since every drafter and then the target asks for them.
    """

    def __init__(self, constraint: Constraint, prompt_length: int) -> None:
        self._constraint = constraint
        self._settled = prompt_length  # history up to here is never rolled back
        self._ahead: list[int] = []  # what the constraint has taken beyond that
        self._masks: dict[int, Mask] = {}  # by the length of the text

    def mask(self, history: Sequence[int], draft: Sequence[int]) -> Mask:
        wanted, length = [*history[self._settled :], *draft], len(history) + len(draft)
        kept = common_prefix(self._ahead, wanted)
        if kept < len(wanted) or length not in self._masks:
            if kept < len(self._ahead):
                self._constraint.roll_back(len(self._ahead) - kept)
            for token in wanted[kept:]:
                self._constraint.advance(token)
            valid = range(len(history), self._settled + kept + 1)
            self._masks = {at: mask for at, mask in self._masks.items() if at in valid}
            self._masks[length] = self._constraint.mask()
            self._settled, self._ahead = len(history), list(draft)
        return self._masks[length]
