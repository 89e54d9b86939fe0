"""What a drafter is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from ..sampling import Pick, Sampler


@dataclass(slots=True)
class Proposal:
    drafter: str
    token: int
    probability: float  # the drafter's own, for the record
    signals: tuple[float, float]  # larger is surer; the acceptance model learns how much
    pick: Pick | None = None


class Drafter(Protocol):
    """Within a run `history` only grows, and `draft` holds this round's guesses so far."""

    @property
    def name(self) -> str: ...

    @property
    def is_translated(self) -> bool:
        """Whether its guesses come from another tokenizer."""

    def start(self, prompt: Sequence[int], sampler: Sampler) -> None: ...

    def step_ms(self) -> float:
        """The cost of one guess; 0 means that it can be asked about every position."""

    def token_prefill_ms(self) -> float:
        """The cost of reading one token without a guess."""

    def prefill_ms(self, history: Sequence[int]) -> float:
        """The cost of reading the part of `history` that it has not seen."""

    def prefill_chunk(self, history: Sequence[int]) -> bool:
        """Reads a chunk of the backlog ahead of need. False once there is none left."""

    def rest(self) -> None:
        """Tells it that a round went by in which it was not asked."""

    def propose(self, history: Sequence[int], draft: Sequence[int]) -> Proposal | None: ...
