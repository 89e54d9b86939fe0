"""A round's draft, what the loop asks of a controller, and the controller of a fixed length."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from ...protocol.events import DraftEnd
from ..drafters.base import Drafter
from .acceptance import AcceptanceModel, Offer


@dataclass
class Draft:
    end: DraftEnd
    guesses: list[Offer] = field(default_factory=list)
    offers: list[list[Offer]] = field(default_factory=list)  # all that was said, by position
    left_out: Offer | None = None

    @property
    def tokens(self) -> list[int]:
        return [guess.proposal.token for guess in self.guesses]


class Controller(Protocol):
    @property
    def drafters(self) -> Sequence[Drafter]: ...

    @property
    def idle(self) -> Sequence[Drafter]:
        """Those that are left out for now, as costing more than they save."""

    def wants(self, drafter: Drafter, history: Sequence[int], remaining: int) -> bool:
        """Whether the drafter should read the prompt now."""

    def draft(self, history: Sequence[int], remaining: int) -> Draft:
        """At most `room` guesses."""

    def learn(self, draft: Draft, chosen: Sequence[int], draft_ms: float) -> None: ...


def best_offer(offers: Sequence[Offer]) -> Offer | None:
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


class FixedLengthController:
    """Drafts the same number of guesses every round. With none, this is plain decoding."""

    def __init__(
        self,
        drafters: Sequence[Drafter],
        length: int,
        acceptance: AcceptanceModel,
        sizes: Collection[int],
    ) -> None:
        self.drafters = drafters if length else ()
        self.idle = ()
        self._length = length
        self._acceptance = acceptance
        self._sizes = sizes
        acceptance.start()

    def wants(self, drafter: Drafter, history: Sequence[int], remaining: int) -> bool:
        return remaining > 1

    def draft(self, history: Sequence[int], remaining: int) -> Draft:
        if not self.drafters:
            return Draft("off")
        draft = Draft("fixed" if self._length <= remaining else "limit")
        for _ in range(min(self._length, remaining)):
            guessed = draft.tokens
            proposals = [p for drafter in self.drafters if (p := drafter.propose(history, guessed))]
            draft.offers.append(self._acceptance.rate(proposals))
            if not (guess := best_offer(draft.offers[-1])):
                draft.end = "no_guess"
                break
            draft.guesses.append(guess)
        while len(draft.guesses) + 1 not in self._sizes:
            draft.guesses.pop()
        return draft

    def learn(self, draft: Draft, chosen: Sequence[int], draft_ms: float) -> None:
        learn_from_offers(self._acceptance, draft, chosen)
