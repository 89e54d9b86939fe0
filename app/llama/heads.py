"""Heads as LanguageModels, so that they draft like any small model; and those for MTP."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import llama_cpp
import numpy as np

from ..decoding.interfaces import Logits
from ..protocol.errors import DraftscopeError
from .cells import KvSequence
from .context import CACHE_TYPES, States
from .model import Model, Work
from .sequence import ModelSequence
from .weights import Weights


class Head(Model, ABC):
    """Guesses from what the target computed, and may borrow its embeddings and output layer."""

    name = "head"  # its key in DRAFTERS
    has_cache = True

    def __init__(self, weights: Weights, target: Model, **settings: Any) -> None:
        super().__init__(weights, is_target=False, ctx_other=target.ctx.handle, **settings)
        self.target = target
        self.keep_hidden(every_token=False)

    @abstractmethod
    def sequence_for(self, target: ModelSequence) -> "HeadSequence":
        """An empty one, which follows that sequence of the target's."""

    def can_share_pass(self, batch: Sequence[Work], work: Work) -> bool:
        """Heads' graphs give right rows only where every token has one, in spans of one length."""
        return all(
            (other.layer, other.rows, other.rows) == (work.layer, work.rows, len(work.tokens))
            and other.rows == len(other.tokens)
            for other in batch
        )

    def close(self) -> None:
        self.ctx.close()
        if self.weights is not self.target.weights:
            self.weights.close()


class HeadSequence(KvSequence, ABC):
    """It holds the text alone. The target's states bring it what the target saw in any image.

    So its cached cells may stem from the same text with another image, which costs only guesses.
    """

    def __init__(self, head: Head, target: ModelSequence) -> None:
        super().__init__(head)
        self._target = target

    @abstractmethod
    def evaluate(self, tokens: Sequence[int], rows: int) -> Logits: ...

    def roll_back(self, length: int) -> None:
        self.rewind(length)

    def _target_indices(self, start: int, end: int) -> list[int]:
        """Where the target has these tokens of the text."""
        return list(map(self._target.images.index_of, range(start, end)))


class ChainSequence(HeadSequence):
    """Reads each token beside the hidden state of the position before it.

    That state is the target's where the target has been, and the head's own beyond. Positions that
    were read with the head's own are read again once the target has caught up.
    """

    def __init__(self, head: Head, target: ModelSequence) -> None:
        super().__init__(head, target)
        self._own_states: dict[int, States] = {}  # by position
        self._guessed = 0  # how many of the last tokens were read with the head's own states
        self._logits: Logits | None = None

    def evaluate(self, tokens: Sequence[int], rows: int) -> Logits:
        self.model.weights.stop.check()
        wanted = [*self.tokens, *tokens]
        informed = min(len(wanted), self._target.text_length + 1)
        if (read_informed := len(self.tokens) - self._guessed) != informed:
            self.rewind(min(read_informed, informed - 1))
        self._advance(wanted, informed)
        assert self._logits is not None
        return self._logits[len(self._logits) - rows :]

    def rewind(self, length: int) -> int:
        self._guessed = max(0, self._guessed - max(0, len(self.tokens) - length))
        return super().rewind(length)

    def go_idle(self) -> None:
        self.rewind(len(self.tokens) - self._guessed)

    @abstractmethod
    def _advance(self, wanted: list[int], informed: int) -> None:
        """The first `informed` positions have a state of the target's before them."""

    def _own_state(self, position: int) -> States:
        return self._own_states.get(position, np.zeros(self.model.ctx.width, np.float32))

    def _states_before(self, positions: range) -> States:
        return np.array([self._state_before(position) for position in positions])

    def _state_before(self, position: int) -> States:
        hidden, index = self._target.hidden.array, self._target.images.index_of(position - 1)
        if 0 <= index < min(len(self._target.tokens), len(hidden)):
            return np.asarray(hidden[index])
        return self._own_state(position - 1)

    def _note_read(self, wanted: list[int], end: int, informed: int, work: Work) -> None:
        assert work.hidden is not None
        self.tokens += wanted[len(self.tokens) : end]
        self._guessed = max(0, end - informed)
        if not self._guessed:
            self._own_states = {}
        self._own_states[end - 1], self._logits = work.hidden[-1].copy(), work.logits


class MtpHead(Head):
    """Multi-token prediction (MTP), from the target's last hidden state."""

    def __init__(self, weights: Weights, target: Model, **settings: object) -> None:
        super().__init__(weights, target, ctx_type=llama_cpp.LLAMA_CONTEXT_TYPE_MTP, **settings)
        if not target.keeps_every_hidden:
            target.keep_hidden(every_token=self.has_cache)


class LayerHead(MtpHead):
    """Further layers of the target's own kind, with a cache of their own.

    The first guess comes from the first layer, the second from the second, and so on; the last
    layer makes all the rest.
    """

    def sequence_for(self, target: ModelSequence) -> HeadSequence:
        return LayerSequence(self, target)

    def run(self, batch: Sequence[Work]) -> None:
        llama_cpp.llama_set_nextn_layer_offset(self.ctx.handle, batch[0].layer)
        super().run(batch)


class LayerSequence(ChainSequence):
    def _advance(self, wanted: list[int], informed: int) -> None:
        layers: int = llama_cpp.llama_model_n_layer_nextn(self.model.weights.handle)
        while (start := len(self.tokens)) < informed:
            end = min(informed, start + self.model.chunk)
            for layer in reversed(range(layers)):
                work = self._read(wanted, range(start, end), layer)
            self._note_read(wanted, end, informed, work)
            self.pin_cells()
        while (end := len(self.tokens) + 1) <= len(wanted):
            layer = end - informed
            # A layer that takes over has not seen the guesses so far.
            start = informed if layer < layers else end - 1
            work = self._read(wanted, range(start, end), min(layer, layers - 1))
            self._note_read(wanted, end, informed, work)
            self.pin_cells()

    def _read(self, wanted: list[int], positions: range, layer: int) -> Work:
        """The layers share cells, so each writes its part of the cells that the last one had."""
        start, last, states = positions.start, positions[-1], self._states_before(positions)
        self.remove_cells_from(start)
        try:
            # Qwen3.5's graph gives a pass's first state for its last, so the last goes alone.
            if last > start:
                self.model.run([Work(self.id, wanted[start:last], start, 0, states, layer)])
            work = Work(self.id, [wanted[last]], last, 1, states[-1:], layer)
            self.model.submit(work)
        except DraftscopeError:
            self.remove_cells_from(start)
            self.rewind(start)
            raise
        return work


class AssistantHead(MtpHead):
    """Gemma 4's, which attends to the target's cache, and so has nothing to catch up on."""

    has_cache = False

    def __init__(self, weights: Weights, target: Model) -> None:
        cache_type = CACHE_TYPES[target.info.cache.type]
        super().__init__(
            weights,
            target,
            n_seq_max=llama_cpp.llama_n_seq_max(target.ctx.handle),
            swa_full=not target.window,
            type_k=cache_type,
            type_v=cache_type,
        )

    def sequence_for(self, target: ModelSequence) -> HeadSequence:
        return AssistantSequence(self, target)


class AssistantSequence(ChainSequence):
    """Every guess stands at the position just after the target's sequence."""

    def remove_cells_from(self, cell: int) -> bool:
        return True  # it has none

    def _advance(self, wanted: list[int], informed: int) -> None:
        target = self._target
        for position in range(max(len(self.tokens), informed - 1), len(wanted)):
            state = self._states_before(range(position, position + 1))
            after_target = target.position_of(len(target.tokens))
            work = Work(target.id, [wanted[position]], after_target, 1, state)
            self.model.submit(work)
            self._note_read(wanted, position + 1, informed, work)
