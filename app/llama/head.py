"""A multi-token-prediction head as a Backend, so that it drafts like any small model."""

from collections.abc import Sequence

import llama_cpp
import numpy as np

from ..core.errors import DraftscopeError
from ..engine.protocols import Logits
from .context import Context, States
from .model import Model
from .weights import Weights


class Head:
    """Reads each token beside the hidden state of the position before it.

    That state is the target's where the target has been, and the head's own beyond. Positions that
    were read with the head's own are read again once the target has caught up.
    """

    def __init__(self, weights: Weights, target: Model) -> None:
        self.weights, self.info, self._target = weights, weights.info, target
        kind, shared = llama_cpp.LLAMA_CONTEXT_TYPE_MTP, target.passes.handle
        self._passes = Context(weights, ctx_type=kind, ctx_other=shared)
        self._passes.keep_states(outputs_only=True)
        if target.states is None:
            target.keep_states()
        self.context = target.context
        self.tokens: list[int] = []
        self._informed = 0  # positions that were read with the target's states
        self._own_states: dict[int, States] = {}

    def evaluate(self, tokens: Sequence[int], rows: int) -> Logits:
        self.weights.stop.check()
        wanted = [*self.tokens, *tokens]
        informed = min(len(wanted), len(self._target.tokens) + 1)
        if self._informed < informed:
            self.rewind(self._informed)
        while (start := len(self.tokens)) < len(wanted):
            end = min(informed, start + self._passes.chunk) if start < informed else start + 1
            states = np.array([self._state_before(position) for position in range(start, end)])
            try:
                self._passes.process(wanted[start:end], start, 1, states)
            except DraftscopeError:
                self._passes.remove_from(start)
                raise
            self.tokens += wanted[start:end]
            self._own_states[end - 1] = self._passes.states(1)[0].copy()
            if end <= informed:
                self._informed, self._own_states = end, {end - 1: self._own_states[end - 1]}
        return self._passes.logits(rows)

    def rewind(self, length: int) -> None:
        if length < len(self.tokens):
            self._passes.remove_from(length)
            del self.tokens[length:]
            self._informed = min(self._informed, length)

    def set_threads(self, threads: int) -> None:
        self._passes.set_threads(threads)

    def close(self) -> None:
        self._passes.close()
        if self.weights is not self._target.weights:
            self.weights.close()

    def _state_before(self, position: int) -> States:
        states = self._target.states
        if states is not None and 0 < position <= len(self._target.tokens):
            return np.asarray(states[position - 1])
        return self._own_states.get(position - 1, np.zeros(self._passes.width, np.float32))
