"""A model's weights, loaded onto their devices."""

import ctypes
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import llama_cpp
from msgspec import UNSET

from ..gguf.kinds import load_remedy
from ..gguf.memory import SMALLEST_CACHE, FreeMemory, estimate_bytes
from ..gguf.model_file import ModelFile, identify
from ..gguf.pool import Pool
from ..protocol.errors import DraftscopeError, InputError
from ..protocol.events import ModelInfo
from ..protocol.settings import DEFAULT_CONTEXT, PLAIN_CACHE, Cache, KernelChoice
from ..system.machine import available_bytes
from .devices import DeviceHandle, pointers
from .runtime import Runtime, StopFlag
from .tokenizer import Tokenizer

LARGEST_COPIED_BYTES = 8 * 10**9  # guessed: beyond this, a mapped file's quick start matters more


@dataclass(frozen=True)
class LoadParameters:
    context: int
    pool: Pool
    threads: int
    gpu_layers: int
    devices: Sequence[DeviceHandle]
    with_head: bool = False
    kernels: KernelChoice = "auto"
    cache: Cache = PLAIN_CACHE


class Weights:
    def __init__(
        self,
        runtime: Runtime,
        stop: StopFlag,
        file: ModelFile,
        loading: LoadParameters,
        report: Callable[[float], None],
    ) -> None:
        def keep_loading(fraction: float, _user_data: object) -> bool:
            report(fraction)
            return not stop.is_set

        self.runtime, self.stop, self.info = runtime, stop, _describe(file, loading)
        self.file, self.pool = file, loading.pool
        self.changed_ns = max(shard.stat().st_mtime_ns for shard in file.shards)
        self._devices = pointers(loading.devices if loading.gpu_layers else [])
        parameters = llama_cpp.llama_model_default_params()
        parameters.devices = ctypes.cast(self._devices, ctypes.c_void_p)
        parameters.n_gpu_layers = loading.gpu_layers
        parameters.load_mtp = loading.with_head
        # Ours gain by packing a copy of the weights. Beside a GPU, llama.cpp keeps the CPU's layers
        # unpacked, so that the GPU can read prompts with them.
        uses_gpu = loading.gpu_layers and any(device.kind != "remote" for device in loading.devices)
        can_pack = not uses_gpu and _fits(file, loading)
        self.kernels: KernelChoice = loading.kernels if can_pack else "stock"
        if not loading.gpu_layers and (runtime.kernels_for(self.kernels) or _fits_easily(file)):
            # Mapped weights cannot sit in huge pages, and those that get repacked are held twice.
            parameters.load_mode = llama_cpp.LLAMA_LOAD_MODE_NONE
        self.use_kernels = partial(runtime.use_kernels, self.kernels, loading.threads)
        self.use_kernels()
        parameters.progress_callback = self._callback = llama_cpp.llama_progress_callback(
            keep_loading
        )
        handle = llama_cpp.llama_model_load_from_file(os.fsencode(file.path), parameters)
        if not handle:
            stop.check()
            error = _refusal(runtime, file)
            error.args = (f"{file.path.name} cannot run. {error}",)
            raise error
        self.handle = handle
        pre_tokenizer = file.header.text("tokenizer.ggml.pre")
        self.tokenizer = Tokenizer(llama_cpp.llama_model_get_vocab(handle), pre_tokenizer)
        self.is_recurrent = bool(
            llama_cpp.llama_model_is_recurrent(handle) or llama_cpp.llama_model_is_hybrid(handle)
        )

    def close(self) -> None:
        llama_cpp.llama_model_free(self.handle)


def dry_run(runtime: Runtime, file: ModelFile) -> None:
    """Loads it and builds its graph with nothing allocated, as llama.cpp does to fit a device."""
    parameters, devices = llama_cpp.llama_model_default_params(), pointers([])
    parameters.devices, parameters.n_gpu_layers = ctypes.cast(devices, ctypes.c_void_p), 0
    parameters.no_alloc, parameters.use_extra_bufts = True, False
    parameters.load_mode = llama_cpp.LLAMA_LOAD_MODE_NONE
    parameters.load_mtp = file.profile.has_head
    if not (model := llama_cpp.llama_model_load_from_file(os.fsencode(file.path), parameters)):
        raise _refusal(runtime, file)
    settings = llama_cpp.llama_context_default_params()
    settings.n_ctx, settings.n_batch = SMALLEST_CACHE, 32
    try:
        if not (context := llama_cpp.llama_init_from_model(model, settings)):
            raise _refusal(runtime, file)
        llama_cpp.llama_free(context)
    finally:
        llama_cpp.llama_model_free(model)


def _refusal(runtime: Runtime, file: ModelFile) -> DraftscopeError:
    return runtime.failure("load it", load_remedy(file.header, runtime.cause), InputError)


def _describe(file: ModelFile, loading: LoadParameters) -> ModelInfo:
    return ModelInfo(
        **identify(file.path)._asdict(),
        architecture=file.header.architecture,
        quantisation=file.profile.quantisation,
        parameters=file.profile.parameters,
        size_bytes=file.profile.size_bytes,
        layers=file.layers,
        context=loading.context,
        threads=loading.threads,
        gpu_layers=loading.gpu_layers,
        devices=tuple(device.describe().label for device in loading.devices if loading.gpu_layers),
        cache_type=UNSET if loading.cache.type == "f16" else loading.cache.type,
        window_cache=loading.cache.window or UNSET,
    )


def _fits(file: ModelFile, loading: LoadParameters) -> bool:
    """The KV cache takes memory only as it is used, so a long context does not count."""
    context = min(loading.context, DEFAULT_CONTEXT)
    needed_bytes = estimate_bytes(file.profile, None, context, loading.cache)
    return FreeMemory(available_bytes()).fit(needed_bytes) == "fits"


def _fits_easily(file: ModelFile) -> bool:
    half_of_free = available_bytes() // 2
    return file.profile.size_bytes <= min(LARGEST_COPIED_BYTES, half_of_free)
