"""A model's weights, loaded onto their devices."""

import ctypes
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import llama_cpp
from msgspec import UNSET

from ..gguf.kinds import load_remedy
from ..gguf.memory import SMALLEST_CACHE
from ..gguf.model_file import EXPERT_TENSORS, ModelFile, identify
from ..gguf.offload import Offload, layers_by_device, offloaded_bytes
from ..gguf.pool import Pool
from ..protocol.errors import DraftscopeError, InputError
from ..protocol.events import ModelInfo
from ..protocol.settings import PLAIN_CACHE, Cache, KernelChoice
from ..system.machine import available_bytes
from .devices import DeviceHandle, has_accelerator, libraries, pointers
from .layout import Layout, choose_layout
from .runtime import Runtime, StopFlag
from .tokenizer import Tokenizer

LARGEST_COPIED_BYTES = 8 * 10**9  # guessed: beyond this, a mapped file's quick start matters more

Parameters = Any  # llama_model_params, whose pointers the bindings annotate as arrays


class BufferOverride(ctypes.Structure):  # llama_model_tensor_buft_override
    _fields_ = (("pattern", ctypes.c_char_p), ("buft", ctypes.c_void_p))


@dataclass(frozen=True)
class LoadParameters:
    context: int
    pool: Pool
    threads: int
    offload: Offload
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

        self.runtime, self.stop, self.file, self.pool = runtime, stop, file, loading.pool
        self.kernels, offload = loading.kernels, loading.offload
        self.changed_ns = max(shard.stat().st_mtime_ns for shard in file.shards)
        devices = loading.devices if offload.gpu_layers else []
        is_ours = bool(runtime.kernels_for(self.kernels))
        self.layout = choose_layout(
            file, offload, devices, loading.context, loading.cache, on_our_kernels=is_ours
        )
        self.info = _describe(file, loading, self.layout)
        # Whether another backend may take over the CPU's work in a large pass.
        self.may_lend = self.layout != "packed" and (self.info.uses_gpu or has_accelerator())
        parameters = llama_cpp.llama_model_default_params()
        parameters.load_mtp = loading.with_head
        self._place(parameters, loading, devices)
        self._lay_out(parameters, is_ours=is_ours)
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
        self.handle, self.tokenizer = handle, _tokenizer(handle, file)
        self.is_recurrent = bool(
            llama_cpp.llama_model_is_recurrent(handle) or llama_cpp.llama_model_is_hybrid(handle)
        )

    def _place(
        self, parameters: Parameters, loading: LoadParameters, devices: Sequence[DeviceHandle]
    ) -> None:
        """llama.cpp keeps the addresses of these arrays, and finds their ends by a null."""
        offload, self._devices = loading.offload, pointers(devices)
        parameters.devices = ctypes.cast(self._devices, ctypes.c_void_p)
        parameters.n_gpu_layers = offload.gpu_layers
        if not offload.cpu_experts:
            return
        layers = "|".join(map(str, range(offload.cpu_experts)))
        pattern = rf"blk\.({layers}){EXPERT_TENSORS}".encode()
        on_cpu = libraries().call("ggml_backend_cpu_buffer_type", ctypes.c_void_p)
        self._overrides = (BufferOverride * 2)(BufferOverride(pattern, on_cpu), BufferOverride())
        parameters.tensor_buft_overrides = ctypes.cast(self._overrides, ctypes.c_void_p)
        # llama.cpp would share out layers by their number, although some now have no experts.
        sizes = offloaded_bytes(self.file, offload, loading.context, loading.cache, is_target=True)
        counts = layers_by_device(sizes, [device.describe().free_bytes for device in devices])
        self._split = (ctypes.c_float * llama_cpp.llama_max_devices())(*counts)
        parameters.tensor_split = self._split

    def _lay_out(self, parameters: Parameters, *, is_ours: bool) -> None:
        if self.layout == "mapped":
            parameters.use_extra_bufts = False
            parameters.load_mode = llama_cpp.LLAMA_LOAD_MODE_MMAP
        elif self.layout == "plain":
            parameters.use_extra_bufts = not is_ours  # stock keeps llama.cpp's own choice
        else:
            parameters.no_host = True  # or a GPU's pinned memory would come before the panels
            # Mapped weights cannot sit in huge pages, and those that get repacked are held twice.
            is_remote = self.info.gpu_layers and not self.info.uses_gpu
            if not is_remote and (is_ours or _fits_easily(self.file)):
                parameters.load_mode = llama_cpp.LLAMA_LOAD_MODE_NONE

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


@contextmanager
def vocabulary_of(runtime: Runtime, file: ModelFile) -> Iterator[tuple[Any, Tokenizer]]:
    """Loads a model with none of its weights. Gives its handle and its tokenizer."""
    parameters, devices = llama_cpp.llama_model_default_params(), pointers([])
    parameters.devices, parameters.vocab_only = ctypes.cast(devices, ctypes.c_void_p), True
    if not (model := llama_cpp.llama_model_load_from_file(os.fsencode(file.path), parameters)):
        raise _refusal(runtime, file)
    try:
        yield model, _tokenizer(model, file)
    finally:
        llama_cpp.llama_model_free(model)


def _tokenizer(model: Any, file: ModelFile) -> Tokenizer:
    pre_tokenizer = file.header.text("tokenizer.ggml.pre")
    return Tokenizer(llama_cpp.llama_model_get_vocab(model), pre_tokenizer)


def _refusal(runtime: Runtime, file: ModelFile) -> DraftscopeError:
    return runtime.failure("load it", load_remedy(file.header, runtime.cause), InputError)


def _describe(file: ModelFile, loading: LoadParameters, layout: Layout) -> ModelInfo:
    gpu_layers, cpu_experts = loading.offload
    return ModelInfo(
        **identify(file.path)._asdict(),
        architecture=file.header.architecture,
        quantisation=file.profile.quantisation,
        parameters=file.profile.parameters,
        size_bytes=file.profile.size_bytes,
        layers=file.layers,
        context=loading.context,
        threads=loading.threads,
        gpu_layers=gpu_layers,
        devices=tuple(device.describe().label for device in loading.devices if gpu_layers),
        cache_type=UNSET if loading.cache.type == "f16" else loading.cache.type,
        window_cache=loading.cache.window or UNSET,
        cpu_experts=cpu_experts or UNSET,
        mapped=layout == "mapped" or UNSET,
    )


def _fits_easily(file: ModelFile) -> bool:
    half_of_free = available_bytes() // 2
    return file.profile.size_bytes <= min(LARGEST_COPIED_BYTES, half_of_free)
