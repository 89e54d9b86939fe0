"""Rolls a delta net's or a convolution's state back by any number of a pass's tokens.

Our kernels record the pass, and replay the tokens that stay (app/kernels/journal.h). llama.cpp
learns of it as of a restored checkpoint, whose position is real and whose tensors are never read.
"""

import mmap
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import llama_cpp
import numpy as np

from ..kernels.library import Kernels
from .context import PARTIAL, BatchSpan, Bytes, Context, SavedState
from .weights import Weights

POSITION_OFFSET = 12  # in a saved state: after a magic number, a sequence's id and a count of cells
# Their whole recurrent state belongs to delta nets and convolutions.
ARCHITECTURES = {"kimi-linear", "lfm2", "lfm2moe", "qwen35", "qwen35moe", "qwen3next"}
WIDEST_VECTOR = 16  # floats; our delta net needs a head size that is a multiple of this


def can_journal(weights: Weights) -> bool:
    """Every layer must run on our kernels, and a saved state must hold no sliding window."""
    header = weights.file.header
    head_size = header.own("ssm.state_size") or header.own("kda.head_dim")
    return (
        header.architecture in ARCHITECTURES
        and head_size % WIDEST_VECTOR == 0
        and not (weights.info.gpu_layers or weights.may_lend)
        and not llama_cpp.llama_model_n_swa(weights.handle)
    )


class StateJournal:
    def __init__(self, kernels: Kernels, ctx: Context) -> None:
        self._kernels, self._ctx = kernels, ctx
        self._handle = kernels.new_journal()
        self._spans: Sequence[BatchSpan] = ()  # of the last pass
        self._recorded = 0  # how many of each span's last tokens
        self._hollow_state: SavedState | None = None

    @contextmanager
    def recording(self, spans: Sequence[BatchSpan]) -> Iterator[None]:
        """Around each pass. Spans are of one length. Only tokens with logits can be guesses."""
        self._spans, self._recorded = (), max(span.rows for span in spans)
        if self._recorded < 2:
            yield
            return
        self._kernels.begin_recording(
            self._handle, len(spans), len(spans[0].tokens), self._recorded
        )
        try:
            yield
        finally:
            self._kernels.end_recording()
        self._spans = spans

    def roll_back(self, seq_id: int, length: int) -> bool:
        """If this is False, the sequence's state must be restored from a checkpoint."""
        for index, span in enumerate(self._spans):
            kept = length - (span.start + len(span.tokens) - self._recorded)
            if span.seq_id == seq_id and 0 <= kept < self._recorded:
                return self._replay(seq_id, length, index, kept)
        return False

    def close(self) -> None:
        self._kernels.free_journal(self._handle)

    def _replay(self, seq_id: int, length: int, span_index: int, kept: int) -> bool:
        self._kernels.begin_dry_transfer()
        try:
            if self._hollow_state is None:
                self._hollow_state = self._ctx.save(seq_id, PARTIAL, _untouched_pages)
            struct.pack_into("=i", self._hollow_state.data.data, POSITION_OFFSET, length - 1)
            self._ctx.restore(seq_id, self._hollow_state, PARTIAL)
        finally:
            is_replayed = self._kernels.end_dry_transfer(self._handle, span_index, kept)
        return is_replayed


def _untouched_pages(size: int) -> Bytes:
    """A hollow state is as large as a real one, but only its headers take memory."""
    return np.frombuffer(mmap.mmap(-1, size), np.uint8)
