"""Saved copies of what cannot simply drop its last tokens: a recurrent state, a sliding window."""

import ctypes
from typing import Any

import llama_cpp

from ..gguf.memory import TURN_CHECKPOINTS

PARTIAL = llama_cpp.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY
WHOLE_CACHE = -1  # as a sequence. One sequence's state lacks what has left a sliding window.


class Checkpoints:
    def __init__(self, context: Any, most: int) -> None:
        self._context, self._most = context, most
        self._states: dict[int, Any] = {}  # by the length of the text
        self._turns: list[int] = []  # the latest turns' starts, which thinning spares

    def save(self, length: int, *, starts_turn: bool = False) -> None:
        if starts_turn and length not in self._turns:
            self._turns = [*self._turns, length][-TURN_CHECKPOINTS:]
        if length == 0 or length in self._states:
            return
        self._states[length] = get_state(self._context, PARTIAL)
        if len(self._states) > self._most:
            # Thins them so that gaps grow with age.
            saved = [0, *self._states]
            spans = zip(saved, saved[1:], saved[2:], strict=False)
            loose = (span for span in spans if span[1] not in self._turns)
            del self._states[min(loose, key=lambda s: (s[2] - s[0]) / (length - s[1]))[1]]

    def forget_after(self, length: int) -> None:
        self._states = {saved: state for saved, state in self._states.items() if saved <= length}
        self._turns = [saved for saved in self._turns if saved <= length]

    def restore_latest(self) -> int:
        """Returns the length that it went back to; 0 for none."""
        if not self._states:
            return 0
        saved, state = next(reversed(self._states.items()))
        return saved if set_state(self._context, state, PARTIAL) else 0

    def copy(self) -> "Checkpoints":
        """It shares the states, which never change."""
        twin = Checkpoints(self._context, self._most)
        twin._states, twin._turns = dict(self._states), list(self._turns)
        return twin


def state_bytes(context: Any, flags: int = 0, sequence: int = 0) -> int:
    return int(llama_cpp.llama_state_seq_get_size_ext(context, sequence, flags))


def get_state(context: Any, flags: int = 0, sequence: int = 0) -> Any:
    state = (ctypes.c_uint8 * state_bytes(context, flags, sequence))()
    llama_cpp.llama_state_seq_get_data_ext(context, state, len(state), sequence, flags)
    return state


def set_state(context: Any, state: Any, flags: int = 0, sequence: int = 0) -> bool:
    return bool(llama_cpp.llama_state_seq_set_data_ext(context, state, len(state), sequence, flags))
