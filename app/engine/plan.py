"""The arithmetic of one round: what a draft is worth, in tokens, net of the time that it takes."""

from collections.abc import Sequence

LOOKAHEAD = 6


class Plan:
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
