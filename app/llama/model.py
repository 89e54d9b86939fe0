"""A model whose KV cache or recurrent state can be rolled back, whatever its architecture."""

import ctypes
from collections.abc import Sequence
from typing import Any

import llama_cpp
import numpy as np
from msgspec.structs import replace

from ..decoding.interfaces import Logits
from ..gguf.memory import CHECKPOINTS, SMALLEST_CACHE, SNAPSHOTS
from ..protocol.errors import DraftscopeError
from .context import Context, States
from .weights import Weights

PARTIAL = llama_cpp.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY


class Checkpoints:
    """Saved recurrent states, which cannot simply drop their last tokens as a KV cache can."""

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


class Model:
    def __init__(self, weights: Weights, *, is_target: bool) -> None:
        self.weights, self.info, self.tokenizer = weights, weights.info, weights.tokenizer
        self.is_recurrent, self._is_target = weights.is_recurrent, is_target
        # A unified cache keeps single tokens off the CPU's split-cache attention, which rounds
        # differently from a batch once 256 tokens are cached (ggml-cpu/ops.cpp, kv_rows).
        snapshots = SNAPSHOTS if is_target and self.is_recurrent else 0
        self.ctx = Context(weights, kv_unified=is_target, n_rs_seq=snapshots)
        self.snapshots: int = llama_cpp.llama_n_rs_seq(self.ctx.handle)
        self.context, self.chunk = self.info.context, self.ctx.chunk
        self.tokens: list[int] = []
        self.states: States | None = None  # by position, where a head needs them
        self._keeps_every_state = False
        self._checkpoints = Checkpoints(self.ctx.handle)
        self._was_reading = False

    def evaluate(self, tokens: Sequence[int], rows: int) -> Logits:
        self.weights.stop.check()
        if self.is_recurrent and self._needs_checkpoint(rows):
            self._checkpoints.save(len(self.tokens))
        self._was_reading = not rows
        last_pass = max(0, len(tokens) - self.chunk)
        self._read(tokens[:last_pass])
        self._process(tokens[last_pass:], rows)
        return self.ctx.logits(rows)

    def roll_back(self, length: int) -> None:
        if length >= len(self.tokens):
            return
        self._checkpoints.forget_after(length)
        # A recurrent state agrees to this only where the last pass left a snapshot.
        if length and self.ctx.remove_from(length):
            del self.tokens[length:]
            return
        replay = self.tokens[:length]
        self._restore_checkpoint()
        self._read(replay[len(self.tokens) :])

    def keep_states(self, *, outputs_only: bool) -> None:
        """Keeping them all stops llama.cpp from skipping Gemma 4's last layers in a prompt."""
        self.roll_back(0)
        self.ctx.keep_states(outputs_only=outputs_only)
        self._keeps_every_state = not outputs_only
        self.states = np.zeros((max(self.context, SMALLEST_CACHE), self.ctx.width), np.float32)

    def set_threads(self, threads: int) -> None:
        self.ctx.set_threads(threads)
        self.info = replace(self.info, threads=threads)

    def close(self) -> None:
        self.ctx.close()
        self.weights.close()

    def _needs_checkpoint(self, rows: int) -> bool:
        """A draft may lose any step. A target loses a long draft, or all since the prompt."""
        return rows > 0 and (not self._is_target or self._was_reading or rows > self.snapshots + 1)

    def _read(self, tokens: Sequence[int]) -> None:
        for start in range(0, len(tokens), self.chunk):
            self._process(tokens[start : start + self.chunk], 0)

    def _process(self, tokens: Sequence[int], rows: int) -> None:
        start = len(self.tokens)
        try:
            self.ctx.process(tokens, start, rows)
        except DraftscopeError:
            # A pass that broke off leaves its cells behind, and a recurrent state half updated.
            if self.is_recurrent or not self.ctx.remove_from(start):
                self._restore_checkpoint()
            raise
        self.tokens += tokens
        if self.states is not None and (kept := len(tokens) if self._keeps_every_state else rows):
            self.states[len(self.tokens) - kept : len(self.tokens)] = self.ctx.states(kept)

    def _restore_checkpoint(self) -> None:
        """Goes back to the latest one, or else to an empty cache."""
        restored = self._checkpoints.restore_latest()
        if not (restored and self.ctx.remove_from(restored)):
            restored = 0
            self._checkpoints.forget_after(0)
            self.ctx.clear()
        del self.tokens[restored:]
