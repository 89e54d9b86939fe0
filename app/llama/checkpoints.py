"""A sequence's own checkpoints, for rolling back a recurrent state or a sliding window."""

from ..gguf.memory import CHECKPOINTS
from .context import SavedState


class Checkpoints:
    def __init__(self, most: int = CHECKPOINTS) -> None:
        self._most = most
        self._states: dict[int, SavedState] = {}  # by the number of tokens, in rising order
        # One more, whose tensors llama.cpp keeps beside their layers. It serves only this id.
        self.on_device: tuple[int, SavedState] | None = None

    def __contains__(self, length: int) -> bool:
        return length in self._states

    def __getitem__(self, length: int) -> SavedState:
        return self._states[length]

    def add(self, length: int, state: SavedState) -> None:
        self._states[length] = state
        if len(self._states) > self._most:
            # Drops the one that leaves the smallest gap for its age, so that gaps grow with age.
            lengths = [0, *self._states]
            gaps = {
                middle: (after - before) / (length - middle)
                for before, middle, after in zip(lengths, lengths[1:], lengths[2:], strict=False)
            }
            del self._states[min(gaps, key=gaps.__getitem__)]

    def forget_after(self, length: int) -> None:
        self._states = {saved: state for saved, state in self._states.items() if saved <= length}
        if self.on_device and self.on_device[0] > length:
            self.on_device = None

    @property
    def latest(self) -> int:
        """Its length; 0 if there is none."""
        return max(self._states, default=0)
