"""Heads as LanguageModels, so that they draft like any small model; and those for MTP."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import llama_cpp
import numpy as np

from ..decoding.interfaces import Logits
from ..protocol.errors import DraftscopeError
from .context import CACHE_TYPES, Context, States
from .model import Model
from .weights import Weights


class Head(ABC):
    """Guesses from what the target computed, and may borrow its embeddings and output layer."""

    name = "head"  # its key in DRAFTERS
    has_cache = True

    def __init__(self, weights: Weights, target: Model, **settings: object) -> None:
        self.weights, self.info, self._target = weights, weights.info, target
        self._ctx = Context(weights, ctx_other=target.ctx.handle, **settings)
        self._ctx.keep_states(outputs_only=True)
        self.context = target.context
        self.tokens: list[int] = []

    @abstractmethod
    def evaluate(self, tokens: Sequence[int], rows: int) -> Logits: ...

    @abstractmethod
    def roll_back(self, length: int) -> None: ...

    def set_threads(self, threads: int) -> None:
        self._ctx.set_threads(threads)

    def close(self) -> None:
        self._ctx.close()
        if self.weights is not self._target.weights:
            self.weights.close()


class ChainHead(Head):
    """Reads each token beside the hidden state of the position before it.

    That state is the target's where the target has been, and the head's own beyond. Positions that
    were read with the head's own are read again once the target has caught up.
    """

    def __init__(self, weights: Weights, target: Model, **settings: object) -> None:
        super().__init__(weights, target, **settings)
        self._informed = 0  # positions that were read with the target's states
        self._own_states: dict[int, States] = {}

    def evaluate(self, tokens: Sequence[int], rows: int) -> Logits:
        self.weights.stop.check()
        wanted = [*self.tokens, *tokens]
        informed = min(len(wanted), len(self._target.tokens) + 1)
        if self._informed != informed:
            self.roll_back(min(self._informed, informed - 1))
        self._advance(wanted, informed)
        return self._ctx.logits(rows)

    def roll_back(self, length: int) -> None:
        del self.tokens[length:]
        self._informed = min(self._informed, length)

    @abstractmethod
    def _advance(self, wanted: list[int], informed: int) -> None:
        """`informed` positions have a state of the target's before them."""

    def _own_state(self, position: int) -> States:
        return self._own_states.get(position, np.zeros(self._ctx.width, np.float32))

    def _note_read(self, wanted: list[int], end: int, informed: int, rows: int = 1) -> None:
        self.tokens += wanted[len(self.tokens) : end]
        if end <= informed:
            self._informed, self._own_states = end, {}
        self._own_states[end - 1] = self._ctx.states(rows)[-1].copy()


class MtpHead(ChainHead):
    """Multi-token prediction (MTP), from the target's last hidden state."""

    def __init__(self, weights: Weights, target: Model, **settings: object) -> None:
        super().__init__(weights, target, ctx_type=llama_cpp.LLAMA_CONTEXT_TYPE_MTP, **settings)
        if target.states is None:
            target.keep_states(outputs_only=not self.has_cache)

    def _states_before(self, positions: range) -> States:
        return np.array([self._state_before(position) for position in positions])

    def _state_before(self, position: int) -> States:
        states = self._target.states
        if states is not None and 0 < position <= len(self._target.tokens):
            return np.asarray(states[position - 1])
        return self._own_state(position - 1)


class LayerHead(MtpHead):
    """Further layers of the target's own kind, with a cache of their own.

    The first guess comes from the first layer, the second from the second, and so on; the last
    layer makes all the rest.
    """

    def __init__(self, weights: Weights, target: Model) -> None:
        super().__init__(weights, target)
        self._layers: int = llama_cpp.llama_model_n_layer_nextn(weights.handle)

    def roll_back(self, length: int) -> None:
        if length < len(self.tokens):
            self._ctx.remove_from(length)
        super().roll_back(length)

    def _advance(self, wanted: list[int], informed: int) -> None:
        while (start := len(self.tokens)) < informed:
            end = min(informed, start + self._ctx.chunk)
            for layer in reversed(range(self._layers)):
                self._read(wanted, range(start, end), layer)
            self._note_read(wanted, end, informed)
        while (end := len(self.tokens) + 1) <= len(wanted):
            layer = end - informed
            # A layer that takes over has not seen the guesses so far.
            start = informed if layer < self._layers else end - 1
            self._read(wanted, range(start, end), min(layer, self._layers - 1))
            self._note_read(wanted, end, informed)

    def _read(self, wanted: list[int], positions: range, layer: int) -> None:
        """The layers share cells, so each writes its part of the cells that the last one had."""
        start, states = positions.start, self._states_before(positions)
        self._ctx.remove_from(start)
        llama_cpp.llama_set_nextn_layer_offset(self._ctx.handle, layer)
        try:
            # Qwen3.5's graph gives a pass's first state for its last, so the last goes alone.
            if len(positions) > 1:
                self._ctx.process(wanted[start : positions[-1]], start, 0, states)
            self._ctx.process([wanted[positions[-1]]], positions[-1], 1, states[-1:])
        except DraftscopeError:
            self._ctx.remove_from(start)
            self.roll_back(start)
            raise


class AssistantHead(MtpHead):
    """Gemma 4's, which attends to the target's cache, and so has nothing to catch up on.

    Every guess stands at the position just after that cache.
    """

    has_cache = False

    def __init__(self, weights: Weights, target: Model) -> None:
        cache = target.info.cache
        shared = dict.fromkeys(("type_k", "type_v"), CACHE_TYPES[cache.type])
        super().__init__(weights, target, swa_full=not cache.window, **shared)

    def _advance(self, wanted: list[int], informed: int) -> None:
        for position in range(max(len(self.tokens), informed - 1), len(wanted)):
            token, state = wanted[position], self._states_before(range(position, position + 1))
            self._ctx.process([token], len(self._target.tokens), 1, state)
            self._note_read(wanted, position + 1, informed)
