"""How many distinct experts a pass of a mixture of experts reads, and what share of it they take.

Experts are counted in units of one token's: a plain pass touches 1, and no pass more than the
`ceiling`, which is the number of experts over the number that a token uses.
"""

import math
from collections.abc import Mapping

# Measured on Granite 3.1 1B-A400M, the one real mixture at hand. 14 replies gave 0.65 to 0.80.
TYPICAL_DIVERSITY = 0.72
# Likewise: its experts are 70% of the weights that a token reads, and about half of its time.
TIME_PER_WEIGHT_SHARE = 0.75
DIVERSITY_RATE = 0.08  # the weight of the latest pass; from 0.05 to 0.1 did equally well


class ExpertUse:
    """If n tokens chose independently, they would touch ceiling * (1 - (1 - 1 / ceiling) ** n).

    Neighbouring tokens share experts, so they count as n ** diversity independent ones. The
    diversity is 1 for random routing, and 0 where all take the same experts.
    """

    def __init__(self, ceiling: float, weight_share: float, diversity: float | None = None) -> None:
        """`weight_share` is the routed experts' share of the weights that one token reads."""
        self._ceiling = ceiling
        self.time_share = TIME_PER_WEIGHT_SHARE * weight_share  # of a plain pass
        self.diversity = TYPICAL_DIVERSITY if diversity is None else diversity
        self._token_bytes = 0  # what the counter gives for one token; a GPU's layers are not in it

    def expected(self, tokens: int, sequences: int = 1) -> float:
        """For a pass with `tokens` in all, spread evenly over `sequences`."""
        # Some experts are popular in any text. On Granite, separate texts measured 0.87.
        between_texts = (1 + self.diversity) / 2
        independent = sequences**between_texts * (tokens / sequences) ** self.diversity
        return float(self._ceiling * (1 - (1 - 1 / self._ceiling) ** independent))

    def observe(self, tokens: int, expert_bytes: int) -> float:
        """Learns from a pass of one sequence, and returns what it touched.

        That is the expected value where the bytes were not counted, or no plain pass has been.
        """
        if tokens == 1:
            self._token_bytes = expert_bytes
        if tokens == 1 or not (expert_bytes and self._token_bytes):
            return self.expected(tokens)
        touched = min(max(1.0, expert_bytes / self._token_bytes), self._ceiling)
        if touched < self._ceiling:  # or else many diversities would explain it
            independent = math.log(1 - touched / self._ceiling, 1 - 1 / self._ceiling)
            seen = math.log(independent, tokens)
            learnt = self.diversity + DIVERSITY_RATE * (seen - self.diversity)
            self.diversity = min(max(0.0, learnt), 1.0)
        return touched

    def as_for_text(
        self, costs_ms: Mapping[int, float], expert_bytes: Mapping[int, int]
    ) -> dict[int, float]:
        """A probe's costs by size, had its arbitrary tokens touched the experts that text does."""
        single_ms, corrected = costs_ms[1], dict(costs_ms)
        for size, ms in costs_ms.items():
            if size > 1 and expert_bytes[size] and expert_bytes[1]:
                missing = self.expected(size) - expert_bytes[size] / expert_bytes[1]
                corrected[size] = max(single_ms, ms + missing * self.time_share * single_ms)
        return corrected
