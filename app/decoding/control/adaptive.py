"""Decides, guess by guess, which drafter to ask and how much of the draft to check."""

import math
from collections.abc import Callable, Collection, Sequence

from ..drafters.base import Drafter
from .acceptance import AcceptanceHistogram, AcceptanceModel, Offer
from .costs import PassCosts
from .draft import Draft, best_offer, learn_from_offers

LONGEST_DRAFT = 31
SHORTEST_CAP = 7
BULK_TOLERANCE = 1.15
HORIZON_TOKENS = 400  # how much more is assumed to follow, when a one-off cost is weighed
SAVED_SHARE = 0.2  # of that time, by a draft model over lookup alone: what catching up may cost
RATE_MEMORY = 0.9
FIRST_RATE = 1.1
REVIEW_ROUNDS = 16
RETURN_MARGIN = 2  # each return costs a catching up, so a close call must not go to and fro
LOOKAHEAD = 6


class DraftPlan:
    """`prices[k]` is what checking k guesses costs, in tokens; infinite where it is not allowed."""

    def __init__(self, prices: Sequence[float], rejection_price: float) -> None:
        self._prices = prices
        self._rejection_price = rejection_price
        self._survival = 1.0  # the chance that every guess so far is accepted
        self._expected = 0.0
        self.length = 0
        self.best_length = 0
        self._best_value = -prices[0]

    @property
    def is_full(self) -> bool:
        return self.length + 1 == len(self._prices)

    def add(self, acceptance: float) -> None:
        self._survival *= acceptance
        self._expected += self._survival
        self.length += 1
        value = self._value(self._expected, self._survival, self.length)
        if value > self._best_value:
            self.best_length, self._best_value = self.length, value

    def could_improve(self) -> bool:
        """Whether even certain guesses could make a longer draft the best one."""
        return any(
            self._value(self._expected + self._survival * more, self._survival, self.length + more)
            > self._best_value
            for more in range(1, len(self._prices) - self.length)
        )

    def value_with(self, acceptance: float, later_acceptance: float, later_price: float) -> float:
        """The round's best value after one more guess, and as many later ones as would pay."""
        survival = self._survival * acceptance
        expected, best = self._expected + survival, self._best_value
        for price in self._prices[self.length + 1 : self.length + 1 + LOOKAHEAD]:
            value = expected - price - (1 - survival) * self._rejection_price  # _value, inlined
            if value > best:
                best = value
            survival *= later_acceptance
            if survival <= later_price:
                break
            expected += survival - later_price
        return best

    def _value(self, expected: float, survival: float, length: int) -> float:
        return expected - self._prices[length] - (1 - survival) * self._rejection_price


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
        is_end: Callable[[int], bool] = lambda _token: False,
    ) -> None:
        self.drafters = drafters
        self._is_end = is_end
        self._costs = costs
        self._acceptance = acceptance
        self._sizes = sizes
        self._longest = _longest_useful_draft(costs, sizes)
        self._histograms = {
            one.name: AcceptanceHistogram(translated=one.is_translated) for one in drafters
        }
        self._tokens, self._passes = 8 * FIRST_RATE, 8.0  # decaying sums, in single passes
        self._rounds = 0
        self.idle: list[Drafter] = []
        self._review()
        acceptance.start()

    def wants(self, drafter: Drafter, history: Sequence[int], remaining: int) -> bool:
        return self._worth_asking(
            drafter, self._plan(remaining, self._tokens_per_ms), 0.0, history, remaining
        )

    def draft(self, history: Sequence[int], remaining: int) -> Draft:
        plan, draft = self._plan(remaining, self._tokens_per_ms), Draft("limit")
        while not plan.is_full:
            offers = self._offers(plan, history, draft, remaining)
            guess = best_offer(offers)
            if guess and self._is_end(guess.proposal.token):
                guess = None  # the target's own pick ends the reply as soon, and nothing follows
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
                self._acceptance.forget(drafter.name, self._histograms[drafter.name].forget())
                drafter.rest()
        costs = self._costs
        passes = (costs.ms(len(draft.guesses) + 1) + draft_ms) / costs.single_ms
        self._tokens = RATE_MEMORY * self._tokens + len(chosen)
        self._passes = RATE_MEMORY * self._passes + passes
        self._rounds += 1
        if self._rounds % REVIEW_ROUNDS == 0:
            self._review()

    @property
    def _tokens_per_ms(self) -> float:
        """Never under plain decoding's rate, which is always on offer."""
        return max(1.0, self._tokens / self._passes) / self._costs.single_ms

    def _plan(self, remaining: int, rate: float) -> DraftPlan:
        costs = self._costs
        prices = [
            rate * costs.hopeful_ms(size) if size in self._sizes else math.inf
            for size in range(1, min(remaining, self._longest) + 2)
        ]
        return DraftPlan(prices, rate * costs.rewind_ms)

    def _offers(
        self, plan: DraftPlan, history: Sequence[int], draft: Draft, remaining: int
    ) -> list[Offer]:
        """Asks the free drafters, then each costly one whose answer should be worth its time."""
        guessed = draft.tokens
        free = [drafter for drafter in self.drafters if drafter.step_ms() == 0]
        proposals = [found for drafter in free if (found := drafter.propose(history, guessed))]
        offers = self._acceptance.rate(proposals)
        draft.offers.append(list(offers))
        for drafter in self.drafters:
            known = max((offer.acceptance for offer in offers), default=0.0)
            if drafter in free or not self._worth_asking(drafter, plan, known, history, remaining):
                continue
            if proposal := drafter.propose(history, guessed):
                proposals.append(proposal)
                informed = self._acceptance.rate(proposals)
                self._histograms[drafter.name].learn(known, max(o.acceptance for o in informed))
                offers = informed
                draft.offers[-1] += informed
        return offers

    def _worth_asking(
        self,
        drafter: Drafter,
        plan: DraftPlan,
        known: float,
        history: Sequence[int],
        remaining: int,
    ) -> bool:
        affordable_ms = SAVED_SHARE * min(remaining, HORIZON_TOKENS) * self._costs.single_ms
        if plan.is_full or drafter.prefill_ms(history) > affordable_ms:
            return False
        return (
            drafter not in self.idle and self._gain(drafter, plan, known, self._tokens_per_ms) > 0
        )

    def _gain(self, drafter: Drafter, plan: DraftPlan, known: float, rate: float) -> float:
        """The tokens that asking is expected to add to the round, net of its time."""
        step_price = rate * drafter.step_ms()
        answers = self._histograms[drafter.name].answers(known)
        typical = sum(share * acceptance for share, acceptance in answers)
        later = (known, 0.0) if known >= typical - step_price else (typical, step_price)
        informed = sum(share * plan.value_with(acceptance, *later) for share, acceptance in answers)
        return informed - step_price - plan.value_with(known, *later)

    def _review(self) -> None:
        """A drafter that is asked only now and then must still read every token in between.

        Where its usual gain cannot pay for that, it is better left out altogether.
        """
        rate = 1 / self._costs.single_ms
        plan = self._plan(self._longest, rate)
        # One that the user chose as the only drafter keeps its place.
        costly = [one for one in self.drafters if one.step_ms() and len(self.drafters) > 1]
        self.idle = [
            drafter
            for drafter in costly
            if self._gain(drafter, plan, 0.0, rate)
            < rate * drafter.token_prefill_ms() * (RETURN_MARGIN if drafter in self.idle else 1)
        ]
