"""The controller for a fixed draft length."""

from collections.abc import Collection, Sequence

from .acceptance import AcceptanceModel
from .drafters.base import Drafter
from .drafting import Draft, best_offer, learn_from_offers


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
