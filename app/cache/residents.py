"""The sequences that are in the models' KV caches, running or idle."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, starmap

from ..decoding.prefill import ANY_PASSES, Recipe
from ..llama.cells import KvSequence
from ..system.sequences import common_prefix
from .entries import Chain, Entry, Kind


@dataclass(frozen=True)
class Terms:
    """How a request uses the prompt cache."""

    owner: str = ""  # whose files its text may go into; with none, it stays off the disk
    reuses: bool = True  # or else it reads its whole prompt, and is not kept for long
    recipe: Recipe = ANY_PASSES
    stops: Mapping[int, Kind] = field(default_factory=dict)  # where it wants checkpoints


@dataclass(eq=False)
class Resident:
    sequence: KvSequence
    root: str  # its model's key
    terms: Terms
    prompt: Sequence[int]
    stops: dict[int, Kind] = field(default_factory=dict)  # those of its terms, and forks
    reused: int | None = None  # how many tokens it began with; None while they are being loaded
    is_running: bool = True
    last_used: float = field(default_factory=time.time)
    unsaved: list[Entry] = field(default_factory=list)  # what the disk may lack, from the start

    @property
    def chain(self) -> Chain:
        return Chain(self.root, self.sequence.tokens)

    @property
    def is_filling(self) -> bool:
        """Whether it is loading or reading its prompt. A draft that would not pay never reads."""
        return self.is_running and (self.reused is None or self.sequence.is_reading)

    @property
    def is_storable(self) -> bool:
        return self.terms.reuses and not self.sequence.model.pool.holds_one_sequence

    def resumable(self, length: int) -> int:
        """The last point up to `length` from which it can go on: by its recipe, and in no image."""
        recipe, images = self.terms.recipe, self.sequence.images
        while (earlier := images.whole_spans(recipe.resumable(length))) < length:
            length = earlier
        return length

    def supersedes(self, other: "Resident") -> bool:
        """Whether the other holds nothing that this one lacks."""
        tokens, terms = other.sequence.tokens, self.terms
        is_alike = (terms.owner, terms.recipe) == (other.terms.owner, other.terms.recipe)
        return terms.reuses and is_alike and self.sequence.tokens[: len(tokens)] == tokens


def distinct_tokens(residents: Sequence[Resident]) -> int:
    """Counts a shared prefix once. In sorted order, a text shares most with its neighbour."""
    texts = sorted(resident.sequence.tokens for resident in residents)
    return sum(map(len, texts)) - sum(starmap(common_prefix, pairwise(texts)))
