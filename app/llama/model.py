"""A loaded model with its cache: the engine's Backend."""

import ctypes
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import llama_cpp
import numpy as np
import psutil

from ..core.errors import CancelledError, DraftscopeError, InputError
from ..core.events import ModelInfo
from ..engine.costs import LARGEST_PASS
from ..engine.protocols import Logits
from ..models.memory import SMALLEST_CACHE
from ..models.model_file import ModelFile
from .checkpoints import Checkpoints
from .library import Library
from .stop import StopFlag
from .tokenizer import Tokenizer

CPU_CHUNK = 128
GPU_CHUNK = 512
ABORTED = 2
LARGEST_COPIED_BYTES = 8 * 10**9  # beyond this, the quick start of a mapped file matters more


@dataclass(frozen=True)
class Loading:
    context: int
    threads: int
    gpu_layers: int | None
    is_target: bool


class Model:
    def __init__(
        self,
        library: Library,
        stop: StopFlag,
        file: ModelFile,
        loading: Loading,
        report: Callable[[float], None],
    ) -> None:
        self._library, self._stop = library, stop
        self.tokens: list[int] = []
        self.info = _describe(file, loading)
        self._model = self._load_weights(file, loading, report)
        self.chunk = GPU_CHUNK if self.info.gpu_layers else CPU_CHUNK
        self._context = self._create_context(file, loading)
        self.context = loading.context
        self._memory = llama_cpp.llama_get_memory(self._context)
        self._batch = llama_cpp.llama_batch_ext_init(self._context)
        self.tokenizer = Tokenizer(llama_cpp.llama_model_get_vocab(self._model))
        self.is_recurrent = bool(
            llama_cpp.llama_model_is_recurrent(self._model)
            or llama_cpp.llama_model_is_hybrid(self._model)
        )
        self._checkpoints = Checkpoints(self._context)

    def evaluate(self, tokens: Sequence[int], rows: int) -> Logits:
        self._stop.check()
        if rows and self.is_recurrent:
            self._checkpoints.save(len(self.tokens))
        last_pass = max(0, len(tokens) - self.chunk)
        for start in range(0, last_pass, self.chunk):
            self._process(tokens[start : min(start + self.chunk, last_pass)], 0)
        self._process(tokens[last_pass:], rows)
        if not rows:
            llama_cpp.llama_synchronize(self._context)  # or a GPU's time lands on the next pass
            return np.empty((0, self.tokenizer.size), dtype=np.float32)
        first = llama_cpp.llama_get_logits_ith(self._context, -rows)
        logits: Logits = np.ctypeslib.as_array(first, (rows, self.tokenizer.size))
        if self.tokenizer.suppressed:
            logits[:, self.tokenizer.suppressed] = -np.inf
        return logits

    def rewind(self, length: int) -> None:
        if length >= len(self.tokens):
            return
        restored = self._checkpoints.restore(length) if self.is_recurrent else length
        if not restored or not llama_cpp.llama_memory_seq_rm(self._memory, 0, restored, -1):
            restored = self._checkpoints.restore(0)
            llama_cpp.llama_memory_clear(self._memory, False)
        replay = self.tokens[restored:length]
        del self.tokens[restored:]
        for start in range(0, len(replay), self.chunk):
            self._process(replay[start : start + self.chunk], 0)

    def _process(self, tokens: Sequence[int], rows: int) -> None:
        batch, position = self._batch, ctypes.c_int32()
        llama_cpp.llama_batch_ext_clear(batch)
        for index, token in enumerate(tokens):
            position.value = len(self.tokens) + index
            if llama_cpp.llama_batch_ext_add_token(batch, 0, token) < 0:
                raise DraftscopeError(
                    f"{self.info.file} has no token {token}. Choose another pair."
                )
            llama_cpp.llama_batch_ext_set_pos(batch, index, ctypes.byref(position))
            if index >= len(tokens) - rows:
                llama_cpp.llama_batch_ext_set_output_logits(batch, index, True)
        status = llama_cpp.llama_process(self._context, llama_cpp.LLAMA_PROCESS_TYPE_DECODE, batch)
        if status == 0:
            self.tokens += tokens
            return
        # A pass that broke off leaves its cells behind, and a recurrent state half updated.
        if status == ABORTED and not self.is_recurrent:
            llama_cpp.llama_memory_seq_rm(self._memory, 0, len(self.tokens), -1)
        else:
            self._checkpoints.restore(0)
            llama_cpp.llama_memory_clear(self._memory, True)
            self.tokens.clear()
        cause = self._library.take_cause()
        if status == ABORTED:
            raise CancelledError
        raise DraftscopeError(
            f"llama.cpp failed while running {self.info.file}: {cause}. "
            "Try a smaller context or fewer GPU layers."
        )

    def _load_weights(
        self, file: ModelFile, loading: Loading, report: Callable[[float], None]
    ) -> Any:
        def go_on(fraction: float, _user_data: object) -> bool:
            report(fraction)
            return not self._stop.is_set

        parameters = llama_cpp.llama_model_default_params()
        parameters.n_gpu_layers = -1 if loading.gpu_layers is None else loading.gpu_layers
        if not self.info.gpu_layers and _fits_easily(file):
            # Mapped weights cannot sit in huge pages, and those that get repacked are held twice.
            parameters.load_mode = llama_cpp.LLAMA_LOAD_MODE_NONE
        parameters.progress_callback = callback = llama_cpp.llama_progress_callback(go_on)
        model = llama_cpp.llama_model_load_from_file(os.fsencode(file.path), parameters)
        del callback  # named until here, so that it outlives the call
        self._stop.check()
        if not model:
            raise InputError(
                f"llama.cpp could not load {file.path.name}: {self._library.take_cause()}. "
                "Download it again or choose another model; on a GPU, try fewer GPU layers."
            )
        return model

    def _create_context(self, file: ModelFile, loading: Loading) -> Any:
        parameters = llama_cpp.llama_context_default_params()
        parameters.n_ctx = max(loading.context, SMALLEST_CACHE)
        parameters.n_batch = parameters.n_ubatch = self.chunk
        parameters.n_outputs_max = parameters.n_outputs_max_per_seq = LARGEST_PASS
        parameters.n_threads = parameters.n_threads_batch = loading.threads
        # A unified cache keeps single tokens off the CPU's split-cache attention, which rounds
        # differently from a batch once 256 tokens are cached (ggml-cpu/ops.cpp, kv_rows).
        parameters.kv_unified = loading.is_target
        parameters.abort_callback = self._stop.callback
        parameters.abort_callback_data = self._stop.argument
        context = llama_cpp.llama_init_from_model(self._model, parameters)
        if not context:
            raise DraftscopeError(
                f"llama.cpp could not make a context of {loading.context} tokens for "
                f"{file.path.name}: {self._library.take_cause()}. Choose a smaller context."
            )
        return context


def _describe(file: ModelFile, loading: Loading) -> ModelInfo:
    layers = file.header.own("block_count")
    asked = -1 if loading.gpu_layers is None else loading.gpu_layers
    offloaded = layers + 1 if asked < 0 else min(asked, layers + 1)
    return ModelInfo(
        file=os.fsencode(file.path.name).decode("utf-8", "replace"),
        architecture=file.header.architecture,
        quantisation=file.quantisation,
        parameters=file.parameters,
        size_bytes=file.size_bytes,
        layers=layers,
        context=loading.context,
        threads=loading.threads,
        gpu_layers=offloaded if llama_cpp.llama_supports_gpu_offload() else 0,
    )


def _fits_easily(file: ModelFile) -> bool:
    return file.size_bytes <= min(LARGEST_COPIED_BYTES, psutil.virtual_memory().available // 2)
