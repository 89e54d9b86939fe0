"""What a costly drafter is likely to offer, before it is paid to offer it."""

from bisect import bisect

from .acceptance import drift

FREE_EDGES = (0.15, 0.4, 0.7, 0.9)
ANSWER_EDGES = (0.35, 0.55, 0.75, 0.9)
# A row for each band of the free guess's acceptance: the share of answers in each band.
PRIOR_SHARES = (
    (0.13, 0.15, 0.17, 0.13, 0.42),
    (0.09, 0.14, 0.14, 0.09, 0.54),
    (0.06, 0.09, 0.14, 0.14, 0.57),
    (0.04, 0.10, 0.07, 0.08, 0.71),
    (0.01, 0.02, 0.02, 0.05, 0.90),
)
# Another tokenizer means another family of model. Fitted to one pair: GPT-2 for SmolLM2-1.7B.
TRANSLATED_SHARES = (
    (0.50, 0.21, 0.11, 0.08, 0.10),
    (0.46, 0.15, 0.14, 0.12, 0.13),
    (0.25, 0.18, 0.14, 0.15, 0.28),
    (0.06, 0.08, 0.09, 0.14, 0.63),
    (0.01, 0.05, 0.15, 0.06, 0.73),
)
PRIOR_ACCEPTANCES = (0.26, 0.45, 0.66, 0.83, 0.98)
LEARNING_RATE = 0.04
FORGETTING_RATE = 0.008
PATIENCE_ROUNDS = 60


class Outlook:
    """A running histogram of the best acceptance on offer once the drafter has answered."""

    def __init__(self, *, translated: bool) -> None:
        self._prior = TRANSLATED_SHARES if translated else PRIOR_SHARES
        self._shares = [list(row) for row in self._prior]
        self._acceptances = [list(PRIOR_ACCEPTANCES) for _ in PRIOR_SHARES]
        self._idle_rounds = 0.0

    def answers(self, free_acceptance: float) -> list[tuple[float, float]]:
        """Pairs of share and acceptance."""
        band = bisect(FREE_EDGES, free_acceptance)
        return list(zip(self._shares[band], self._acceptances[band], strict=True))

    def learn(self, free_acceptance: float, acceptance: float) -> None:
        band, answer = bisect(FREE_EDGES, free_acceptance), bisect(ANSWER_EDGES, acceptance)
        shares, acceptances = self._shares[band], self._acceptances[band]
        shares[:] = [share * (1 - LEARNING_RATE) for share in shares]
        self._idle_rounds *= 1 - acceptance / 8
        shares[answer] += LEARNING_RATE
        acceptances[answer] += 4 * LEARNING_RATE * (acceptance - acceptances[answer])

    def forget(self) -> float:
        """Ever more slowly, since each new try must first pay for catching up. Returns how much."""
        self._idle_rounds += 1
        share = FORGETTING_RATE * PATIENCE_ROUNDS / (PATIENCE_ROUNDS + self._idle_rounds)
        for shares, prior, acceptances in zip(
            self._shares, self._prior, self._acceptances, strict=True
        ):
            drift(shares, prior, share)
            drift(acceptances, PRIOR_ACCEPTANCES, share)
        return share
