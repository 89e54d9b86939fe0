"""Decides, guess by guess, which drafter to ask and how much of the draft to check."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from ..core.events import DraftEnd
from .acceptance import AcceptanceModel, Rated
from .costs import PassCosts
from .drafters.base import Drafter
from .outlook import Outlook
from .plan import Plan

LONGEST_DRAFT = 31
SHORTEST_CAP = 7
BULK_TOLERANCE = 1.15
HORIZON_TOKENS = 400  # how much more is assumed to follow, when a one-off cost is weighed
SAVED_SHARE = 0.2  # of that time, by a draft model over lookup alone: what catching up may cost
RATE_MEMORY = 0.9
FIRST_RATE = 1.1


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


def _longest_useful_draft(costs: PassCosts, sizes: Collection[int]) -> int:
    """Once a larger pass is hardly cheaper by the token, a longer draft only risks more."""
    per_token = {size: costs.ms(size) / size for size in sizes if size <= LONGEST_DRAFT + 1}
    enough = min(
        size for size, ms in per_token.items() if ms <= BULK_TOLERANCE * min(per_token.values())
    )
    return min(max(enough - 1, SHORTEST_CAP), max(per_token) - 1)


class CostAwareController:
    """Maximises expected tokens, less the tokens that the same time yields on average."""

    def __init__(
        self,
        drafters: Sequence[Drafter],
        costs: PassCosts,
        acceptance: AcceptanceModel,
        sizes: Collection[int],
    ) -> None:
        self.drafters = drafters
        self._costs = costs
        self._acceptance = acceptance
        self._sizes = sizes
        self._longest = _longest_useful_draft(costs, sizes)
        self._outlooks = {drafter.name: Outlook() for drafter in drafters}
        self._tokens, self._passes = 8 * FIRST_RATE, 8.0  # decaying sums, in single passes
        acceptance.start()

    def wants(self, drafter: Drafter, history: Sequence[int], room: int) -> bool:
        return self._worth_asking(drafter, self._plan(room), 0.0, history, room)

    def draft(self, history: Sequence[int], room: int) -> Draft:
        plan, draft = self._plan(room), Draft("limit")
        while not plan.is_full:
            offers = self._offers(plan, history, draft, room)
            guess = best_offer(offers)
            if guess:
                draft.guesses.append(guess)
                plan.add(guess.acceptance)
            if not guess or not (plan.is_full or plan.could_improve()):
                asked_all = len(offers) == 0 and all(d.step_ms() == 0 for d in self.drafters)
                draft.end = "no_guess" if asked_all else "not_worth_it"
                break
        if plan.best_length < plan.length:
            draft.end, draft.left_out = "not_worth_it", draft.guesses[plan.best_length]
        del draft.guesses[plan.best_length :]
        return draft

    def learn(self, draft: Draft, chosen: Sequence[int], draft_ms: float) -> None:
        learn_from_offers(self._acceptance, draft, chosen)
        asked = {offer.proposal.drafter for offers in draft.offers for offer in offers}
        for drafter in self.drafters:
            if drafter.name not in asked and drafter.step_ms():
                self._acceptance.forget(drafter.name, self._outlooks[drafter.name].forget())
                drafter.rest()
        costs = self._costs
        passes = (costs.ms(len(draft.guesses) + 1) + draft_ms) / costs.single_ms
        self._tokens = RATE_MEMORY * self._tokens + len(chosen)
        self._passes = RATE_MEMORY * self._passes + passes

    @property
    def _tokens_per_ms(self) -> float:
        """Never under plain decoding's rate, which is always on offer."""
        return max(1.0, self._tokens / self._passes) / self._costs.single_ms

    def _plan(self, room: int) -> Plan:
        rate, costs = self._tokens_per_ms, self._costs
        prices = [
            rate * costs.hopeful_ms(size) if size in self._sizes else math.inf
            for size in range(1, min(room, self._longest) + 2)
        ]
        return Plan(prices, rate * costs.rewind_ms)

    def _offers(self, plan: Plan, history: Sequence[int], draft: Draft, room: int) -> list[Rated]:
        """Asks the free drafters, then each costly one whose answer should be worth its time."""
        guessed = draft.tokens
        free = [drafter for drafter in self.drafters if drafter.step_ms() == 0]
        proposals = [found for drafter in free if (found := drafter.propose(history, guessed))]
        offers = self._acceptance.rate(proposals)
        draft.offers.append(list(offers))
        for drafter in self.drafters:
            known = max((offer.acceptance for offer in offers), default=0.0)
            if drafter in free or not self._worth_asking(drafter, plan, known, history, room):
                continue
            if proposal := drafter.propose(history, guessed):
                proposals.append(proposal)
                informed = self._acceptance.rate(proposals)
                self._outlooks[drafter.name].learn(known, max(o.acceptance for o in informed))
                offers = informed
                draft.offers[-1] += informed
        return offers

    def _worth_asking(
        self, drafter: Drafter, plan: Plan, known: float, history: Sequence[int], room: int
    ) -> bool:
        affordable_ms = SAVED_SHARE * min(room, HORIZON_TOKENS) * self._costs.single_ms
        if plan.is_full or drafter.backlog_ms(history) > affordable_ms:
            return False
        rate = self._tokens_per_ms
        step_price = rate * drafter.step_ms()
        answers = self._outlooks[drafter.name].answers(known)
        typical = sum(share * acceptance for share, acceptance in answers)
        later = (known, 0.0) if known >= typical - step_price else (typical, step_price)
        informed = sum(share * plan.value_with(acceptance, *later) for share, acceptance in answers)
        return informed - step_price > plan.value_with(known, *later)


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
        self._length = length
        self._acceptance = acceptance
        self._sizes = sizes
        acceptance.start()

    def wants(self, drafter: Drafter, history: Sequence[int], room: int) -> bool:
        return room > 1

    def draft(self, history: Sequence[int], room: int) -> Draft:
        if not self.drafters:
            return Draft("off")
        draft = Draft("fixed" if self._length <= room else "limit")
        for _ in range(min(self._length, room)):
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
