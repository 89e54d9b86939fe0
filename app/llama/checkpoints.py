"""Saved recurrent states, for models whose cache cannot simply drop its last tokens."""

import ctypes
from typing import Any

import llama_cpp

from ..models.memory import CHECKPOINTS

PARTIAL = llama_cpp.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY


class Checkpoints:
    def __init__(self, context: Any) -> None:
        self._context = context
        self._states: dict[int, Any] = {}

    def save(self, length: int) -> None:
        if length == 0 or length in self._states:
            return
        size = llama_cpp.llama_state_seq_get_size_ext(self._context, 0, PARTIAL)
        state = self._states[length] = (ctypes.c_uint8 * size)()
        llama_cpp.llama_state_seq_get_data_ext(self._context, state, size, 0, PARTIAL)
        if len(self._states) > CHECKPOINTS:
            # Thins them so that gaps grow with age.
            saved = [0, *self._states]
            spans = zip(saved, saved[1:], saved[2:], strict=False)
            del self._states[min(spans, key=lambda s: (s[2] - s[0]) / (length - s[1]))[1]]

    def forget_after(self, length: int) -> None:
        self._states = {saved: state for saved, state in self._states.items() if saved <= length}

    def restore_latest(self) -> int:
        """Returns the length that it went back to; 0 for none."""
        if not self._states:
            return 0
        saved, state = next(reversed(self._states.items()))
        done = llama_cpp.llama_state_seq_set_data_ext(self._context, state, len(state), 0, PARTIAL)
        return saved if done else 0
