"""EAGLE-3 and DFlash: heads that read the inputs of several of the target's layers."""

from collections.abc import Sequence
from functools import partial

import llama_cpp
import numpy as np

from ..decoding.interfaces import LARGEST_PASS, Logits
from ..protocol.errors import DraftscopeError
from ..protocol.settings import MAX_DRAFT_TOKENS
from .heads import ChainSequence, Head, HeadSequence
from .model import Model, Work
from .sequence import ModelSequence
from .weights import Weights

DEFAULT_BLOCK = 16  # llama.cpp's, for a file that does not say


class Eagle3Head(Head):
    name = "eagle3"

    def __init__(self, weights: Weights, target: Model) -> None:
        super().__init__(weights, target)
        target.keep_features(weights.file.profile.feature_layers)

    def sequence_for(self, target: ModelSequence) -> HeadSequence:
        return Eagle3Sequence(self, target)


class Eagle3Sequence(ChainSequence):
    """Its cell p holds token p + 1 and state p, so the first token has no cell."""

    cell_offset = 1

    def _advance(self, wanted: list[int], informed: int) -> None:
        while (start := len(self.tokens)) < len(wanted):
            # The first token is skipped, or else stands in its successor's cell for now.
            if start == 0 and len(wanted) > 1:
                start = 1
            end, cell = max(start + 1, min(informed, start + LARGEST_PASS)), max(0, start - 1)
            self.remove_cells_from(cell)
            try:
                if 0 < start < informed:
                    features = self._target.features.array[self._target_indices(cell, end - 1)]
                    states = self.model.ctx.encode(self.id, features)
                else:
                    states = self._own_state(start - 1)[np.newaxis]
                # Its graph gives every row of logits, in order, whichever are asked for.
                work = Work(self.id, wanted[start:end], cell, end - start, states)
                self.model.submit(work)
            except DraftscopeError:
                self.remove_cells_from(cell)
                raise
            self._note_read(wanted, end, informed, work)
            self.pin_cells()


class DFlashHead(Head):
    name = "dflash"

    def __init__(self, weights: Weights, target: Model) -> None:
        super().__init__(weights, target)
        self.keeps_hidden = False  # its guesses do not build on each other
        header = weights.file.header
        self.mask = header.number("tokenizer.ggml.mask_token_id")
        self.block = max(1, min(header.own("block_size", DEFAULT_BLOCK) - 1, MAX_DRAFT_TOKENS))
        llama_cpp.llama_set_causal_attn(self.ctx.handle, bool(header.own("attention.causal")))
        target.keep_features(weights.file.profile.feature_layers)

    def sequence_for(self, target: ModelSequence) -> "DFlashSequence":
        return DFlashSequence(self, target)


class DFlashSequence(HeadSequence):
    """Its cache holds the target's features alone. A block is decoded after them, and dropped."""

    def __init__(self, head: DFlashHead, target: ModelSequence) -> None:
        super().__init__(head, target)
        self.mask, self.block = head.mask, head.block

    def follow(self, length: int) -> None:
        length = min(length, self._target.text_length)
        while (start := len(self.tokens)) < length:
            self.model.weights.stop.check()
            end = min(length, start + self.model.chunk)
            indices = self._target_indices(start, end)
            features = self._target.features.array[indices]
            try:
                self.model.with_room(partial(self.model.ctx.inject, self.id, features, start))
            except DraftscopeError:
                self.remove_cells_from(start)
                raise
            self.tokens += [self._target.tokens[index] for index in indices]
            self.pin_cells()

    def evaluate(self, tokens: Sequence[int], rows: int) -> Logits:
        self.model.weights.stop.check()
        work = Work(self.id, tokens, len(self.tokens), len(tokens))  # it gives every row
        try:
            self.model.submit(work)
        finally:
            self.remove_cells_from(len(self.tokens))
        assert work.logits is not None
        return work.logits[len(tokens) - rows :]
