"""Keeps a GPU's passes at one size, since the first passes after a change of size are slower."""

from collections import deque
from collections.abc import Callable, Sequence

# All of these are guessed, and tuned on simulated costs.
REMEMBERED_ROUNDS = 16  # a held size shrinks to the most that so many rounds have needed
CHANGE_SHARE = 0.5  # of a change's cost, that one round pays; the later ones gain from it too
LARGEST_SETTLING = 0.75  # of a pass's time, that is put down to a change of size


class SteadySize:
    """A short draft is padded to the last pass's size, until that has wasted what a change costs.

    `settling_ms` is what each of the first passes after a change takes more. A CPU has none.
    """

    def __init__(self, settling_ms: Sequence[float]) -> None:
        self._settling_ms, self._change_ms = settling_ms, sum(settling_ms)
        self.can_pad = False  # only where rolling the padding back costs nothing
        self._size, self._repeats = 0, 0  # of the last pass
        self._needed: deque[int] = deque(maxlen=REMEMBERED_ROUNDS)
        self._wasted_ms = 0.0

    def change_price_ms(self, size: int) -> float:
        is_held = size == self._size or (self.can_pad and size < self._size)
        return 0.0 if is_held or not self._size else CHANGE_SHARE * self._change_ms

    def padded(self, size: int, most: int, pass_ms: Callable[[int], float]) -> int:
        """The size of the next pass, which needs `size` tokens and has room for `most`."""
        if not (self.can_pad and self._change_ms):
            return size
        self._needed.append(size)
        enough = max(self._needed)
        if enough >= self._size:
            self._wasted_ms = 0.0
        else:
            self._wasted_ms += pass_ms(self._size) - pass_ms(enough)
        held = enough if self._wasted_ms > self._change_ms else self._size
        is_cheap = pass_ms(held) - pass_ms(size) < self._change_ms / 2 if held else False
        return held if size < held <= most and is_cheap else size

    def steady_ms(self, size: int, elapsed_ms: float) -> float:
        """Notes a pass. Returns what it would have taken in the steady state."""
        is_first = not self._size
        self._repeats = self._repeats + 1 if size == self._size else 0
        self._size = size
        if is_first or self._repeats >= len(self._settling_ms):
            return elapsed_ms
        return elapsed_ms - min(self._settling_ms[self._repeats], LARGEST_SETTLING * elapsed_ms)
