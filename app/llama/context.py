"""One llama.cpp context: passes in, logits and hidden states out, and each sequence's cells."""

import ctypes
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import NamedTuple

import llama_cpp
import numpy as np
from numpy.typing import NDArray

from ..decoding.interfaces import LARGEST_PASS, Logits
from ..protocol.errors import CancelledError, DraftscopeError
from .shortlist import VocabularyShortlist
from .weights import Weights

CACHE_TYPES = {"f16": llama_cpp.GGML_TYPE_F16, "q8_0": llama_cpp.GGML_TYPE_Q8_0}
PARTIAL = llama_cpp.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY
ON_DEVICE = llama_cpp.LLAMA_STATE_SEQ_FLAGS_ON_DEVICE  # there, each sequence id can keep one state
NO_FREE_CELLS, ABORTED = 1, 2  # llama_process's statuses
SHARED_ROWS = 128  # of logits in a pass that replies share; each row takes memory on a GPU
REMEDY = "Try a smaller context or fewer GPU layers."

States = NDArray[np.float32]
Bytes = NDArray[np.uint8]


class CacheFullError(DraftscopeError):
    """A pass found too few free cells, and changed nothing."""


class ImageRows(NamedTuple):
    """What a projector gives for an image's cells, in place of tokens' embeddings."""

    embeddings: States
    positions: NDArray[np.int32]  # four for each cell, of which only M-RoPE reads the last three
    is_causal: bool

    def after(self, count: int) -> "ImageRows":
        return ImageRows(self.embeddings[count:], self.positions[count:], self.is_causal)


@dataclass(eq=False)
class BatchSpan:
    """One sequence's part of a pass."""

    seq_id: int
    tokens: Sequence[int]
    start: int  # the first token's position
    rows: int  # how many of the last tokens get logits
    states: States | None = None  # a head's input beside each token
    image: ImageRows | None = field(default=None, kw_only=True)  # it must have its pass to itself


class SavedState(NamedTuple):
    data: Bytes  # as llama.cpp writes it
    positions: Bytes  # of its cells, for our attention kernel; empty for any other


class Context:
    def __init__(self, weights: Weights, chunk: int, **settings: object) -> None:
        """`settings` are fields of llama_context_params."""
        self._weights, info = weights, weights.info
        self._kernels = weights.runtime.kernels
        self.shortlist: VocabularyShortlist | None = None
        self.most_rows = SHARED_ROWS if weights.pool.parallel > 1 else LARGEST_PASS
        self.width: int = llama_cpp.llama_model_n_embd_out(weights.handle)
        parameters = llama_cpp.llama_context_default_params()
        parameters.n_ctx = weights.pool.cells
        # One pool of cells lets sequences share a prefix, and a pass hold spans of unequal length.
        # It also keeps single tokens off the stock CPU kernel's split-cache attention, which rounds
        # differently from a batch once 256 tokens are cached (ggml-cpu/ops.cpp, kv_rows).
        parameters.kv_unified = True
        parameters.n_batch = parameters.n_ubatch = chunk
        # Beside packed weights, only small operations such as a bias would travel to the GPU.
        parameters.op_offload = weights.layout != "packed"
        parameters.n_outputs_max = self.most_rows
        parameters.n_outputs_max_per_seq = LARGEST_PASS
        parameters.n_threads = parameters.n_threads_batch = info.threads
        parameters.abort_callback = weights.stop.callback
        parameters.abort_callback_data = weights.stop.argument
        parameters.type_k = parameters.type_v = CACHE_TYPES[info.cache.type]
        for name, value in settings.items():
            setattr(parameters, name, value)
        # Our attention learns cells' positions only if it sees every pass, in one piece.
        owner = None if weights.may_lend else self._kernels
        with owner.own_buffers() if owner else nullcontext():
            handle = llama_cpp.llama_init_from_model(weights.handle, parameters)
        if not handle:
            action = f"make a context of {info.context} tokens for {info.file}"
            raise weights.runtime.failure(action, REMEDY, DraftscopeError)
        self.handle, self._thread_pools = handle, weights.runtime.thread_pools
        self.most_tokens: int = min(llama_cpp.llama_n_batch(handle), parameters.n_ubatch)
        self.set_threads(info.threads)
        self._memory = llama_cpp.llama_get_memory(handle)
        self._batch = llama_cpp.llama_batch_ext_init(handle)
        self._set_state = llama_cpp.llama_batch_ext_set_embd_token  # as EAGLE-3 takes one
        if parameters.ctx_type == llama_cpp.LLAMA_CONTEXT_TYPE_MTP:
            self._set_state = llama_cpp.llama_batch_ext_set_embd_state

    def process(self, spans: Sequence[BatchSpan]) -> None:
        """One pass of at most a chunk of tokens. After an error, its cells may be in the cache."""
        if spans[0].image:
            (span,) = spans
            return self._process_image(span.seq_id, spans[0].image, len(span.tokens))
        batch, position, file = self._batch, ctypes.c_int32(), self._weights.info.file
        llama_cpp.llama_batch_ext_clear(batch)
        for span in spans:
            for offset, token in enumerate(span.tokens):
                position.value = span.start + offset
                index = llama_cpp.llama_batch_ext_add_token(batch, span.seq_id, token)
                if index < 0:
                    raise DraftscopeError(f"{file} has no token {token}. Choose another pair.")
                llama_cpp.llama_batch_ext_set_pos(batch, index, ctypes.byref(position))
                if span.states is not None:
                    self._set_state(batch, index, _embedding(span.states[offset]))
                if offset >= len(span.tokens) - span.rows:
                    llama_cpp.llama_batch_ext_set_output_logits(batch, index, True)
        return self._run(llama_cpp.LLAMA_PROCESS_TYPE_DECODE)

    def _process_image(self, seq_id: int, image: ImageRows, cells: int) -> None:
        self._add_rows(seq_id, image.embeddings[:cells], image.positions, as_outputs=False)
        llama_cpp.llama_set_causal_attn(self.handle, image.is_causal)
        try:
            self._run(llama_cpp.LLAMA_PROCESS_TYPE_DECODE)
        finally:
            llama_cpp.llama_set_causal_attn(self.handle, True)

    def inject(self, seq_id: int, features: States, start: int) -> None:
        """DFlash turns the target's features straight into cells of its cache."""
        self._add_features(seq_id, features, start, as_outputs=False)
        self._run(llama_cpp.LLAMA_PROCESS_TYPE_DECODE)

    def encode(self, seq_id: int, features: States) -> States:
        """EAGLE-3 fuses each position's features into a state."""
        self._add_features(seq_id, features, self.next_position(seq_id), as_outputs=True)
        self._run(llama_cpp.LLAMA_PROCESS_TYPE_ENCODE)
        return self.states(len(features)).copy()

    def _add_features(self, seq_id: int, features: States, start: int, *, as_outputs: bool) -> None:
        positions = np.zeros((len(features), 4), np.int32)  # M-RoPE reads all four
        positions[:, :3] = np.arange(start, start + len(features))[:, np.newaxis]
        self._add_rows(seq_id, features, positions, as_outputs=as_outputs)

    def _add_rows(
        self, seq_id: int, rows: States, positions: NDArray[np.int32], *, as_outputs: bool
    ) -> None:
        llama_cpp.llama_batch_ext_clear(self._batch)
        for index, row in enumerate(rows):
            if llama_cpp.llama_batch_ext_add_embd(self._batch, seq_id, _embedding(row)) < 0:
                raise DraftscopeError(f"{self._weights.info.file} does not fit this target.")
            position = np.ctypeslib.as_ctypes(positions[index])
            llama_cpp.llama_batch_ext_set_pos(self._batch, index, position)
            llama_cpp.llama_batch_ext_set_output_logits(self._batch, index, as_outputs)

    def _run(self, kind: int) -> None:
        self._weights.use_kernels()
        self._thread_pools.before_pass(self._threads)
        if self.shortlist:
            self.shortlist.use()
        if status := llama_cpp.llama_process(self.handle, kind, self._batch):
            file = self._weights.info.file
            if status == NO_FREE_CELLS:
                raise CacheFullError(f"The KV cache of {file} is full. Run fewer replies at once.")
            failure = self._weights.runtime.failure(f"run {file}", REMEDY, DraftscopeError)
            raise CancelledError if status == ABORTED else failure

    def logits(self, rows: int) -> Logits:
        tokenizer = self._weights.tokenizer
        if not rows:
            llama_cpp.llama_synchronize(self.handle)  # or a GPU's time lands on the next pass
            return np.empty((0, tokenizer.size), dtype=np.float32)
        first = llama_cpp.llama_get_logits_ith(self.handle, -rows)
        logits: Logits = np.ctypeslib.as_array(first, (rows, tokenizer.size))
        if tokenizer.suppressed:
            logits[:, tokenizer.suppressed] = -np.inf
        return logits

    def keep_states(self, *, outputs_only: bool) -> None:
        llama_cpp.llama_set_embeddings_nextn(self.handle, True, outputs_only)

    def states(self, rows: int) -> States:
        """What the last pass would hand to a head."""
        first = llama_cpp.llama_get_embeddings_nextn(self.handle)
        return np.ctypeslib.as_array(first, (rows, self.width))

    def keep_layer_input(self, layer: int, keep: bool) -> None:
        llama_cpp.llama_set_embeddings_layer_inp(self.handle, layer, keep)

    def layer_input(self, layer: int, rows: int) -> States:
        first = llama_cpp.llama_get_embeddings_layer_inp(self.handle, layer)
        return np.ctypeslib.as_array(first, (rows, self._weights.file.profile.width))

    def first_position(self, seq_id: int) -> int:
        """In a window-sized cache, the oldest that has not been overwritten."""
        return int(llama_cpp.llama_memory_seq_pos_min(self._memory, seq_id))

    def next_position(self, seq_id: int) -> int:
        return int(llama_cpp.llama_memory_seq_pos_max(self._memory, seq_id)) + 1

    def remove_from(self, seq_id: int, position: int) -> bool:
        """False if a recurrent state cannot go back so far. From 0 it always can."""
        return bool(llama_cpp.llama_memory_seq_rm(self._memory, seq_id, position, -1))

    def share(self, source_id: int, seq_id: int, start: int, end: int) -> None:
        """Makes these positions' cells belong to `seq_id` too. Nothing is copied."""
        llama_cpp.llama_memory_seq_cp(self._memory, source_id, seq_id, start, end)

    def save(
        self, seq_id: int, flags: int = 0, allocate: Callable[[int], Bytes] | None = None
    ) -> SavedState:
        """With PARTIAL: only the recurrent state and the sliding window."""
        size = llama_cpp.llama_state_seq_get_size_ext(self.handle, seq_id, flags)
        data = allocate(size) if allocate else np.empty(size, np.uint8)
        if self._kernels:
            self._kernels.begin_transfer()
        llama_cpp.llama_state_seq_get_data_ext(self.handle, _pointer(data), size, seq_id, flags)
        positions = self._kernels.saved_positions() if self._kernels else b""
        return SavedState(data, np.frombuffer(positions, np.uint8))

    def restore(self, seq_id: int, state: SavedState, flags: int = 0) -> bool:
        """Replaces what the sequence held. False if there are too few free cells."""
        if self._kernels:
            self._kernels.begin_transfer(state.positions.tobytes())
        data, size = _pointer(state.data), len(state.data)
        if llama_cpp.llama_state_seq_set_data_ext(self.handle, data, size, seq_id, flags):
            return True
        self._weights.runtime.forget_errors()
        return False

    def set_threads(self, threads: int) -> None:
        self._thread_pools.attach(self.handle, threads)
        self._threads = threads

    def close(self) -> None:
        if self.shortlist:
            self.shortlist.close()
        llama_cpp.llama_batch_ext_free(self._batch)
        llama_cpp.llama_free(self.handle)
        self._thread_pools.release(self.handle)


def _embedding(row: States) -> llama_cpp.llama_embd:
    return llama_cpp.llama_embd(np.ctypeslib.as_ctypes(row), 1, len(row))


def _pointer(data: Bytes) -> "ctypes._Pointer[ctypes.c_uint8]":
    return data.ctypes.data_as(ctypes.POINTER(ctypes.c_uint8))
