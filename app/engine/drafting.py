"""A round's draft, and what any controller does with it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from ..core.events import DraftEnd
from .acceptance import AcceptanceModel, Rated
from .drafters.base import Drafter


@dataclass
class Draft:
    end: DraftEnd
    guesses: list[Rated] = field(default_factory=list)
    offers: list[list[Rated]] = field(default_factory=list)  # all that was said, by position
    left_out: Rated | None = None

    @property
    def tokens(self) -> list[int]:
        return [guess.proposal.token for guess in self.guesses]


class Controller(Protocol):
    @property
    def drafters(self) -> Sequence[Drafter]: ...

    @property
    def idle(self) -> Sequence[Drafter]:
        """Those that are left out for now, as costing more than they save."""

    def wants(self, drafter: Drafter, history: Sequence[int], room: int) -> bool:
        """Whether the drafter should read the prompt now."""

    def draft(self, history: Sequence[int], room: int) -> Draft:
        """At most `room` guesses."""

    def learn(self, draft: Draft, chosen: Sequence[int], draft_ms: float) -> None: ...


def best_offer(offers: Sequence[Rated]) -> Rated | None:
    return max(offers, key=lambda offer: offer.acceptance, default=None)


def agreements(draft: Draft, chosen: Sequence[int]) -> list[bool]:
    """Counts guesses that were not sent too, which acceptance alone would leave out."""
    final = ({offer.proposal.drafter: offer for offer in offers} for offers in draft.offers)
    best = (best_offer(list(offers.values())) for offers in final)
    return [
        offer.proposal.token == token for offer, token in zip(best, chosen, strict=False) if offer
    ]


def learn_from_offers(model: AcceptanceModel, draft: Draft, chosen: Sequence[int]) -> None:
    """Offers that were never checked teach too, as long as the text before them came true."""
    for offers, token in zip(draft.offers, chosen, strict=False):
        model.learn(offers, token)
