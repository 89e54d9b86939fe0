"""EAGLE-3 and DFlash: heads that read the inputs of several of the target's layers."""

from collections.abc import Sequence

import llama_cpp
import numpy as np

from ..decoding.interfaces import LARGEST_PASS, Logits
from ..protocol.errors import DraftscopeError
from ..protocol.settings import MAX_DRAFT_TOKENS
from .heads import ChainHead, Head
from .model import Model
from .weights import Weights

DEFAULT_BLOCK = 16  # llama.cpp's, for a file that does not say


class Eagle3Head(ChainHead):
    """Its cell p holds token p + 1 and state p, so the first token has no cell."""

    name = "eagle3"

    def __init__(self, weights: Weights, target: Model) -> None:
        super().__init__(weights, target)
        target.keep_features(weights.file.profile.feature_layers)

    def roll_back(self, length: int) -> None:
        if length < len(self.tokens):
            self._ctx.remove_from(max(0, length - 1))
        super().roll_back(length)

    def _advance(self, wanted: list[int], informed: int) -> None:
        assert self._target.features is not None
        while (start := len(self.tokens)) < len(wanted):
            # The first token is skipped, or else stands in its successor's cell for now.
            start = start or int(len(wanted) > 1)
            end, cell = max(start + 1, min(informed, start + LARGEST_PASS)), max(0, start - 1)
            self._ctx.remove_from(cell)
            try:
                if 0 < start < informed:
                    states = self._ctx.encode(self._target.features[cell : end - 1])
                else:
                    states = self._own_state(start - 1)[np.newaxis]
                # Its graph gives every row of logits, in order, whichever are asked for.
                self._ctx.process(wanted[start:end], cell, end - start, states)
            except DraftscopeError:
                self._ctx.remove_from(cell)
                raise
            self._note_read(wanted, end, informed, end - start)


class DFlashHead(Head):
    """Its cache holds the target's features alone. A block is decoded after them, and dropped."""

    name = "dflash"

    def __init__(self, weights: Weights, target: Model) -> None:
        super().__init__(weights, target)
        header = weights.file.header
        self.mask = header.number("tokenizer.ggml.mask_token_id")
        self.block = max(1, min(header.own("block_size", DEFAULT_BLOCK) - 1, MAX_DRAFT_TOKENS))
        llama_cpp.llama_set_causal_attn(self._ctx.handle, bool(header.own("attention.causal")))
        target.keep_features(weights.file.profile.feature_layers)

    def follow(self, length: int) -> None:
        assert self._target.features is not None
        length = min(length, len(self._target.tokens))
        while (start := len(self.tokens)) < length:
            self.weights.stop.check()
            end = min(length, start + self._ctx.chunk)
            self._ctx.remove_from(start)  # the last block, or a pass that broke off
            self._ctx.inject(self._target.features[start:end], start)
            self.tokens += self._target.tokens[start:end]

    def evaluate(self, tokens: Sequence[int], rows: int) -> Logits:
        self.weights.stop.check()
        self._ctx.remove_from(len(self.tokens))
        self._ctx.process(tokens, len(self.tokens), len(tokens))  # as EAGLE-3, it gives every row
        return self._ctx.logits(rows)

    def roll_back(self, length: int) -> None:
        del self.tokens[length:]
