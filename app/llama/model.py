"""A model whose KV cache or recurrent state can be rolled back, whatever its architecture."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import llama_cpp
import numpy as np
from msgspec.structs import replace

from ..decoding.interfaces import Logits
from ..gguf.memory import CHECKPOINTS, SMALLEST_CACHE, SNAPSHOTS, TURN_CHECKPOINTS
from ..protocol.errors import DraftscopeError
from .checkpoints import WHOLE_CACHE, Checkpoints, get_state, set_state, state_bytes
from .context import Context, States
from .weights import Weights


class SavedCache(NamedTuple):
    tokens: list[int]
    state: Any  # llama.cpp's
    checkpoints: Checkpoints
    rows: list[States]  # of the states and features that a head reads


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
        self.features: States | None = None  # likewise: some layers' inputs, side by side
        self._feature_layers: Sequence[int] = ()
        self._keeps_every_state = False
        # Its cells get overwritten, and their order, and so the rounding, depends on the passes.
        window = llama_cpp.llama_model_n_swa(weights.handle) if self.info.cache.window else 0
        self.window: int = window if window + self.chunk < self.context else 0
        self.needs_checkpoints = self.is_recurrent or self.window > 0
        most = CHECKPOINTS if self.is_recurrent else TURN_CHECKPOINTS
        self._checkpoints = Checkpoints(self.ctx.handle, most)
        self._turn_start = self._last_pass_start = 0
        self._was_reading = False

    def expect_turn(self, start: int) -> None:
        """The next turn's prompt may part from this one at `start`, so a checkpoint goes there."""
        self._turn_start = start if self.needs_checkpoints else 0

    def evaluate(self, tokens: Sequence[int], rows: int) -> Logits:
        self.weights.stop.check()
        if 0 < (cut := self._turn_start - len(self.tokens)) <= len(tokens) - max(1, rows):
            self._read(tokens[:cut])
            tokens = tokens[cut:]
        if self.is_recurrent and self._needs_checkpoint(rows):
            self._checkpoints.save(len(self.tokens))
        self._was_reading = not rows
        last_pass = max(0, len(tokens) - self.chunk)
        self._read(tokens[:last_pass])
        self._process(tokens[last_pass:], rows)
        return self.ctx.logits(rows)

    def roll_back(self, length: int) -> None:
        if not self._drop_after(length):
            replay = self.tokens[:length]
            self._restore_checkpoint()
            self._read(replay[len(self.tokens) :])

    def rewind(self, length: int) -> int:
        if not self._drop_after(length):
            self._restore_checkpoint()
        return len(self.tokens)

    def saved_bytes(self) -> int:
        return state_bytes(self.ctx.handle, sequence=WHOLE_CACHE)

    def save(self) -> SavedCache:
        rows = [one[: len(self.tokens)].copy() for one in self._rows_for_heads]
        state = get_state(self.ctx.handle, sequence=WHOLE_CACHE)
        return SavedCache(list(self.tokens), state, self._checkpoints.copy(), rows)

    def restore(self, saved: SavedCache) -> None:
        """Into an empty cache, so that the cells lie as they did. If that fails it stays empty."""
        self.roll_back(0)
        if not set_state(self.ctx.handle, saved.state, sequence=WHOLE_CACHE):
            self.ctx.clear()
            return
        self.tokens += saved.tokens
        self._checkpoints, self._last_pass_start = saved.checkpoints.copy(), len(self.tokens)
        for own, rows in zip(self._rows_for_heads, saved.rows, strict=True):
            own[: len(rows)] = rows

    @property
    def _rows_for_heads(self) -> list[States]:
        return [one for one in (self.states, self.features) if one is not None]

    def keep_features(self, layers: Sequence[int]) -> None:
        """The inputs of these layers. One past the last stands for the last one's output."""
        count = self.weights.file.profile.layers
        for layer in {*self._feature_layers, *layers} - {count}:
            self.ctx.keep_layer_input(layer, layer in layers)
        self._feature_layers, self.features = layers, None
        if count in layers:
            self.keep_states(outputs_only=False)
        if layers:
            self.roll_back(0)
            width = len(layers) * self.weights.file.profile.width
            self.features = np.zeros((max(self.context, SMALLEST_CACHE), width), np.float32)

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

    def _drop_after(self, length: int) -> bool:
        """False where that takes a checkpoint."""
        if length >= len(self.tokens):
            return True
        self._checkpoints.forget_after(length)
        # A pass overwrites only cells that its own first token cannot see.
        is_lost = self.window and length < self._last_pass_start
        if is_lost and self.ctx.first_position() > max(0, length + 1 - self.window):
            return False
        # A recurrent state agrees to this only where the last pass left a snapshot.
        if not (length and self.ctx.remove_from(length)):
            return False
        del self.tokens[length:]
        return True

    def _needs_checkpoint(self, rows: int) -> bool:
        """A draft may lose any step. A target loses a long draft, or all since the prompt."""
        return rows > 0 and (not self._is_target or self._was_reading or rows > self.snapshots + 1)

    def _read(self, tokens: Sequence[int]) -> None:
        for start in range(0, len(tokens), self.chunk):
            self._process(tokens[start : start + self.chunk], 0)

    def _process(self, tokens: Sequence[int], rows: int) -> None:
        start = self._last_pass_start = len(self.tokens)
        if start == self._turn_start > 0:
            self._checkpoints.save(start, starts_turn=True)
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
        if self.features is not None:
            self._note_features(self.features[start : len(self.tokens)])

    def _note_features(self, rows: States) -> None:
        layers, count = self._feature_layers, self.weights.file.profile.layers
        for layer, columns in zip(layers, np.hsplit(rows, len(layers)), strict=True):
            is_output = layer == count
            columns[:] = (
                self.ctx.states(len(rows)) if is_output else self.ctx.layer_input(layer, len(rows))
            )

    def _restore_checkpoint(self) -> None:
        """Goes back to the latest one, or else to an empty cache."""
        restored = self._checkpoints.restore_latest()
        if not (restored and self.ctx.remove_from(restored)):
            restored = 0
            self._checkpoints.forget_after(0)
            self.ctx.clear()
        del self.tokens[restored:]
        self._last_pass_start = restored
