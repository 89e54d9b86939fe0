"""Places a model on its devices, loads it there and warms it up."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from ..decoding.probe import SIZES
from ..gguf.kinds import ASSISTANT
from ..gguf.memory import (
    COMFORTABLE_SHARE,
    RESERVE_BYTES,
    context_for,
    device_bytes,
    estimate_bytes,
    possible_cache,
    set_aside_for_draft,
)
from ..gguf.model_file import ModelFile, open_draft
from ..gguf.offload import AskedOffload, plan_offload, smaller_offload
from ..gguf.pool import default_context, further_sequences_bytes, plan_pool, tokens_that_fit
from ..gguf.projectors import largest_non_causal_image, projector_bytes
from ..llama.devices import DeviceHandle, local_gpus, remote_devices
from ..llama.feature_heads import DFlashHead, Eagle3Head
from ..llama.heads import AssistantHead, Head, LayerHead, MtpHead
from ..llama.model import Model
from ..llama.runtime import Runtime, StopFlag
from ..llama.sequence import ModelSequence
from ..llama.weights import LoadParameters, Weights
from ..protocol.errors import DraftscopeError
from ..protocol.events import Progress
from ..protocol.requests import Setup
from ..protocol.settings import DEFAULT_CONTEXT, Cache, Placement
from ..system.machine import available_bytes, default_threads

GPU_CACHE_SHARE = 0.5  # guessed: of a GPU's spare memory; the rest is for scratch and a draft

HEADS: dict[str, Callable[[Weights, Model], Head]] = {
    ASSISTANT: AssistantHead,
    "eagle3": Eagle3Head,
    "dflash": DFlashHead,
}

Built = TypeVar("Built")


class Loader:
    def __init__(
        self,
        runtime: Runtime,
        stop: StopFlag,
        placement: Placement,
        report: Callable[[Progress], None],
    ) -> None:
        self._runtime, self._stop, self.report = runtime, stop, report
        self.remote = remote_devices(placement.rpc)
        is_asked = (placement.gpu_layers and not self.remote) or placement.draft_gpu_layers
        self._gpus = [gpu for gpu in local_gpus() if is_asked or gpu.is_used_unasked]
        self._kernels, self._cache = placement.kernels, placement.cache

    def target(
        self, file: ModelFile, projector: Path | None, setup: Setup, parallel: int
    ) -> tuple[Model, MtpHead | None]:
        """With its built-in head, and leaving room for the draft and the projector."""
        vision_bytes = projector_bytes(projector) if projector else 0
        place, with_head = setup.placement, setup.head and file.profile.has_head
        draft = _draft_file(setup, file)
        cache = possible_cache(file.profile, self._cache, is_target=True)
        # Layers are placed for the shortest default context, which then grows into what is left.
        least = context_for(file.profile.context, place.context)
        devices = [*self.remote, *self._gpus]
        if free_bytes := _free_bytes(devices):
            if self._gpus and draft and place.draft_gpu_layers != 0:
                free_bytes -= set_aside_for_draft(draft, least, _free_bytes(self._gpus))
            free_bytes -= vision_bytes if self._gpus else 0
            free_bytes = max(1, free_bytes - further_sequences_bytes(file, parallel, cache))
        asked = AskedOffload(place.gpu_layers, place.cpu_experts)
        if self.remote and asked.cpu_experts is None:  # each layer's would cost a round trip
            asked = AskedOffload(place.gpu_layers, 0)
        offload = plan_offload(file, asked, least, free_bytes, cache, is_target=True)
        layers = offload.gpu_layers
        is_lazy = self._is_lazy(layers)
        if layers:
            free_bytes += sum(file.expert_bytes.get(n, 0) for n in range(offload.cpu_experts))
            fitting = _tokens_on_device(file, free_bytes, cache, is_target=True)
        else:
            needed_bytes = partial(
                estimate_bytes, file.profile, draft.profile if draft else None, cache=cache
            )
            room_bytes = COMFORTABLE_SHARE * available_bytes() - vision_bytes
            fitting = tokens_that_fit(needed_bytes, room_bytes)
        context = least
        if not place.context and (is_lazy or layers):  # or it would take the RAM unasked
            context = default_context(file.profile.context, fitting)
        pool = plan_pool(file, context, parallel, fitting, cache, is_lazy=is_lazy)
        threads = place.threads or default_threads()
        loading = LoadParameters(
            context, pool, threads, offload, devices, with_head, self._kernels, cache
        )

        def build(weights: Weights, undo: ExitStack) -> tuple[Model, MtpHead | None]:
            largest_image = largest_non_causal_image(projector) if projector else 0
            model = self._warm_model(weights, undo, is_target=True, largest_image=largest_image)
            return model, LayerHead(weights, model) if with_head else None

        smallest = plan_pool(file, least, parallel, 0, cache, is_lazy=False)
        try:
            # A pool that we enlarged gives way before any layer or expert does.
            first_asked = asked if pool == smallest else AskedOffload(*offload)
            return self._load(file, loading, "target", build, first_asked)
        except DraftscopeError as error:
            if not error.ran_out_of_memory or pool == smallest:
                raise
        loading = replace(loading, context=least, pool=smallest)
        return self._load(file, loading, "target", build, asked)

    def draft(self, file: ModelFile, target: Model, threads: int, gpu_layers: int | None) -> Model:
        """Never remote: a guess must cost no trip."""
        context, pool, is_head = target.context, target.pool, bool(file.profile.head_of)
        cache, gpus = possible_cache(file.profile, self._cache, is_target=False), self._gpus
        free_bytes, least = _free_bytes(gpus), min(context, DEFAULT_CONTEXT)
        tokens = pool.cells if is_head else least
        asked = AskedOffload(gpu_layers, cpu_experts=0)
        offload = plan_offload(file, asked, tokens, free_bytes, cache, is_target=False)
        if not is_head:
            is_lazy = self._is_lazy(offload.gpu_layers)
            # A draft's sequences share fewer cells than the target's, and are never preempted.
            fitting = 2 * pool.cells if is_lazy else pool.cells
            if offload.gpu_layers:
                fitting = min(fitting, _tokens_on_device(file, free_bytes, cache, is_target=False))
            context = min(context, file.profile.context or context, max(least, fitting))
            pool = plan_pool(file, context, pool.parallel, fitting, cache, is_lazy=is_lazy)
        is_mtp = file.profile.drafter == "head"
        loading = LoadParameters(
            context, pool, threads, offload, gpus, is_mtp, self._kernels, cache
        )

        def build(weights: Weights, undo: ExitStack) -> Model:
            if not is_head:
                return self._warm_model(weights, undo, is_target=False)
            return HEADS.get(file.header.architecture, LayerHead)(weights, target)

        return self._load(file, loading, "draft", build, asked)

    def _is_lazy(self, gpu_layers: int) -> bool:
        """Whether a KV cache takes memory only as it is used, which needs our library's buffers."""
        return bool(self._runtime.kernels) and not gpu_layers

    def _load(
        self,
        file: ModelFile,
        loading: LoadParameters,
        role: str,
        build: Callable[[Weights, ExitStack], Built],
        asked: AskedOffload,
    ) -> Built:
        """What fits is only an estimate, so what we chose to offload may be lowered."""

        def report(done: float) -> None:
            self.report(Progress(f"Loading the {role}", done, 1))

        while True:
            report(0)
            try:
                with ExitStack() as undo:
                    weights = Weights(self._runtime, self._stop, file, loading, report)
                    undo.callback(weights.close)
                    built = build(weights, undo)
                    undo.pop_all()
                    return built
            except DraftscopeError as error:
                smaller = smaller_offload(file, asked, loading.offload)
                if not error.ran_out_of_memory or smaller is None:
                    raise
            loading = replace(loading, offload=smaller)

    def _warm_model(
        self, weights: Weights, undo: ExitStack, *, is_target: bool, largest_image: int = 0
    ) -> Model:
        """The first pass pages the weights in, and on a GPU each size may compile kernels.

        Neither must be mistaken for the cost of a pass, or land in the first reply.
        """
        model = Model(weights, is_target=is_target, largest_image=largest_image)
        undo.callback(model.ctx.close)
        sizes = (1, *SIZES) if self._gpus and model.info.gpu_layers else (1,)
        for done, size in enumerate(sizes):
            if done:
                self.report(Progress("Preparing the GPU", done, len(sizes)))
            with closing(ModelSequence(model)) as sequence:
                sequence.evaluate([0] * size, size)
        return model


def _draft_file(setup: Setup, target: ModelFile) -> ModelFile | None:
    """One that cannot be read is reported when its own turn comes."""
    with suppress(DraftscopeError):
        return open_draft(Path(setup.draft), target) if setup.draft else None
    return None


def _tokens_on_device(file: ModelFile, free_bytes: int, cache: Cache, *, is_target: bool) -> int:
    needed_bytes = partial(device_bytes, file.profile, cache=cache, is_target=is_target)
    spare_bytes = free_bytes - RESERVE_BYTES - needed_bytes(DEFAULT_CONTEXT)
    budget_bytes = needed_bytes(DEFAULT_CONTEXT) + GPU_CACHE_SHARE * spare_bytes
    return tokens_that_fit(needed_bytes, budget_bytes)


def _free_bytes(devices: Sequence[DeviceHandle]) -> int:
    return sum(device.describe().free_bytes for device in devices)
