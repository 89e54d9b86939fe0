"""One llama.cpp context: passes in, logits and hidden states out."""

import ctypes
from collections.abc import Sequence

import llama_cpp
import numpy as np
from numpy.typing import NDArray

from ..decoding.interfaces import LARGEST_PASS, Logits
from ..gguf.memory import CPU_CHUNK, GPU_CHUNK, SMALLEST_CACHE
from ..protocol.errors import CancelledError, DraftscopeError
from .weights import Weights

CACHE_TYPES = {"f16": llama_cpp.GGML_TYPE_F16, "q8_0": llama_cpp.GGML_TYPE_Q8_0}
ABORTED = 2  # llama_process's status
REMEDY = "Try a smaller context or fewer GPU layers."

States = NDArray[np.float32]


class Context:
    def __init__(self, weights: Weights, **settings: object) -> None:
        """`settings` are fields of llama_context_params."""
        self._weights, info = weights, weights.info
        self.chunk = GPU_CHUNK if info.gpu_layers else CPU_CHUNK
        self.width: int = llama_cpp.llama_model_n_embd_out(weights.handle)
        parameters = llama_cpp.llama_context_default_params()
        parameters.n_ctx = max(info.context, SMALLEST_CACHE)
        parameters.n_batch = parameters.n_ubatch = self.chunk
        parameters.n_outputs_max = parameters.n_outputs_max_per_seq = LARGEST_PASS
        parameters.n_threads = parameters.n_threads_batch = info.threads
        parameters.abort_callback = weights.stop.callback
        parameters.abort_callback_data = weights.stop.argument
        parameters.type_k = parameters.type_v = CACHE_TYPES[info.cache.type]
        parameters.swa_full = not info.cache.window
        for name, value in settings.items():
            setattr(parameters, name, value)
        handle = llama_cpp.llama_init_from_model(weights.handle, parameters)
        if not handle:
            action = f"make a context of {info.context} tokens for {info.file}"
            raise weights.runtime.failure(action, REMEDY, DraftscopeError)
        self.handle = handle
        self._memory = llama_cpp.llama_get_memory(handle)
        self._batch = llama_cpp.llama_batch_ext_init(handle)
        self._set_state = llama_cpp.llama_batch_ext_set_embd_token  # as EAGLE-3 takes one
        if parameters.ctx_type == llama_cpp.LLAMA_CONTEXT_TYPE_MTP:
            self._set_state = llama_cpp.llama_batch_ext_set_embd_state

    def process(
        self, tokens: Sequence[int], start: int, rows: int, states: States | None = None
    ) -> None:
        """One pass of at most `chunk` tokens. After an error, its cells may be in the cache."""
        batch, position, file = self._batch, ctypes.c_int32(), self._weights.info.file
        llama_cpp.llama_batch_ext_clear(batch)
        for index, token in enumerate(tokens):
            position.value = start + index
            if llama_cpp.llama_batch_ext_add_token(batch, 0, token) < 0:
                raise DraftscopeError(f"{file} has no token {token}. Choose another pair.")
            llama_cpp.llama_batch_ext_set_pos(batch, index, ctypes.byref(position))
            if states is not None:
                self._set_state(batch, index, _embedding(states[index]))
            if index >= len(tokens) - rows:
                llama_cpp.llama_batch_ext_set_output_logits(batch, index, True)
        self._run(llama_cpp.LLAMA_PROCESS_TYPE_DECODE)

    def inject(self, features: States, start: int) -> None:
        """DFlash turns the target's features straight into cells of its cache."""
        self._add_features(features, start, as_outputs=False)
        self._run(llama_cpp.LLAMA_PROCESS_TYPE_DECODE)

    def encode(self, features: States) -> States:
        """EAGLE-3 fuses each position's features into a state."""
        self._add_features(features, self._last_position() + 1, as_outputs=True)
        self._run(llama_cpp.LLAMA_PROCESS_TYPE_ENCODE)
        return self.states(len(features)).copy()

    def _add_features(self, features: States, start: int, *, as_outputs: bool) -> None:
        llama_cpp.llama_batch_ext_clear(self._batch)
        for index, row in enumerate(features):
            if llama_cpp.llama_batch_ext_add_embd(self._batch, 0, _embedding(row)) < 0:
                raise DraftscopeError(f"{self._weights.info.file} does not fit this target.")
            position = (ctypes.c_int32 * 4)(*[start + index] * 3)  # M-RoPE reads all four
            llama_cpp.llama_batch_ext_set_pos(self._batch, index, position)
            llama_cpp.llama_batch_ext_set_output_logits(self._batch, index, as_outputs)

    def _run(self, kind: int) -> None:
        self._weights.use_kernels()
        if status := llama_cpp.llama_process(self.handle, kind, self._batch):
            file = self._weights.info.file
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

    def first_position(self) -> int:
        """In a window-sized cache, the oldest that has not been overwritten."""
        return int(llama_cpp.llama_memory_seq_pos_min(self._memory, 0))

    def _last_position(self) -> int:
        return int(llama_cpp.llama_memory_seq_pos_max(self._memory, 0))

    def remove_from(self, position: int) -> bool:
        return bool(llama_cpp.llama_memory_seq_rm(self._memory, 0, position, -1))

    def clear(self) -> None:
        llama_cpp.llama_memory_clear(self._memory, self._weights.is_recurrent)

    def set_threads(self, threads: int) -> None:
        llama_cpp.llama_set_n_threads(self.handle, threads, threads)

    def close(self) -> None:
        llama_cpp.llama_batch_ext_free(self._batch)
        llama_cpp.llama_free(self.handle)


def _embedding(row: States) -> llama_cpp.llama_embd:
    return llama_cpp.llama_embd(np.ctypeslib.as_ctypes(row), 1, len(row))
