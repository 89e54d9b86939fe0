"""All that decoding needs from a model and its tokenizer."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from ..protocol.settings import MAX_DRAFT_TOKENS
from ..system.sequences import common_prefix as common_prefix

Logits = NDArray[np.float32]
LARGEST_PASS = MAX_DRAFT_TOKENS + 1


class LanguageModel(Protocol):
    @property
    def tokens(self) -> list[int]:
        """What the cache holds."""

    @property
    def context(self) -> int: ...

    def evaluate(self, tokens: Sequence[int], rows: int) -> Logits:
        """Appends tokens and returns the last `rows` rows of logits, valid until the next call.

        Raises CancelledError, having appended nothing, once the user has asked to stop.
        """

    def roll_back(self, length: int) -> None:
        """Forgets all but the first `length` tokens."""


class Detokenizer(Protocol):
    def piece(self, token: int) -> bytes:
        """What the token adds to the text; nothing for a control token."""

    def label(self, token: int) -> str:
        """A readable name, for control tokens and parts of characters too."""

    def spelling(self, token: int) -> bytes:
        """Its piece, or a control token's name."""

    def is_end(self, token: int) -> bool: ...
