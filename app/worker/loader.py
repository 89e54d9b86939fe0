"""Places a model on its devices, loads it there and warms it up."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from ..decoding.probe import SIZES
from ..gguf.kinds import ASSISTANT
from ..gguf.memory import context_for, layers_that_fit, possible_cache, set_aside_for_draft
from ..gguf.model_file import ModelFile, open_draft
from ..llama.devices import DeviceHandle, local_gpus, remote_devices
from ..llama.feature_heads import DFlashHead, Eagle3Head
from ..llama.heads import AssistantHead, Head, LayerHead, MtpHead
from ..llama.model import Model
from ..llama.runtime import Runtime, StopFlag
from ..llama.weights import LoadParameters, Weights
from ..protocol.errors import DraftscopeError
from ..protocol.events import Progress
from ..protocol.requests import Setup
from ..protocol.settings import Cache, Placement
from ..system.machine import usable_cores

RETRY_SHARE = 0.8  # guessed: of the GPU layers, to try again with after memory ran out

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
        self._runtime, self._stop, self._report = runtime, stop, report
        self.remote, self._gpus = remote_devices(placement.rpc), local_gpus()
        self._kernels, self._cache = placement.kernels, placement.cache

    def target(self, file: ModelFile, setup: Setup) -> tuple[Model, MtpHead | None]:
        """With its built-in head, and leaving room for the draft."""
        place, with_head = setup.placement, setup.head and file.profile.has_head
        context = context_for(file.profile.context, place.context)
        devices = [*self.remote, *self._gpus]
        free_bytes = _free_bytes(devices)
        if self._gpus and setup.draft and place.draft_gpu_layers != 0:
            draft = open_draft(Path(setup.draft), file)
            free_bytes -= set_aside_for_draft(draft, context, _free_bytes(self._gpus))
        cache = possible_cache(file.profile, self._cache, is_target=True)
        layers = _layers(file, context, place.gpu_layers, free_bytes, cache, is_target=True)
        threads = place.threads or usable_cores()
        loading = LoadParameters(context, threads, layers, devices, with_head, self._kernels, cache)

        def build(weights: Weights, undo: ExitStack) -> tuple[Model, MtpHead | None]:
            model = self._warm_model(weights, undo, is_target=True)
            return model, LayerHead(weights, model) if with_head else None

        return self._load(file, loading, "target", build, may_retry=place.gpu_layers is None)

    def draft(
        self, file: ModelFile, target: Model, threads: int, gpu_layers: int | None
    ) -> Model | Head:
        """Never remote: a guess must cost no trip."""
        context, is_head = target.context, bool(file.profile.head_of)
        context = context if is_head else min(context, file.profile.context or context)
        cache, gpus = possible_cache(file.profile, self._cache, is_target=False), self._gpus
        layers = _layers(file, context, gpu_layers, _free_bytes(gpus), cache, is_target=False)
        is_mtp = file.profile.drafter == "head"
        loading = LoadParameters(context, threads, layers, gpus, is_mtp, self._kernels, cache)

        def build(weights: Weights, undo: ExitStack) -> Model | Head:
            if not is_head:
                return self._warm_model(weights, undo, is_target=False)
            return HEADS.get(file.header.architecture, LayerHead)(weights, target)

        return self._load(file, loading, "draft", build, may_retry=gpu_layers is None)

    def _load(
        self,
        file: ModelFile,
        loading: LoadParameters,
        role: str,
        build: Callable[[Weights, ExitStack], Built],
        *,
        may_retry: bool,
    ) -> Built:
        """What fits is only an estimate, so a number of layers that we chose may be lowered."""

        def report(done: float) -> None:
            self._report(Progress(f"Loading the {role}", done, 1))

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
                if not (error.ran_out_of_memory and may_retry and loading.gpu_layers):
                    raise
            fewer = 0 if file.profile.head_of else int(RETRY_SHARE * loading.gpu_layers)
            loading = replace(loading, gpu_layers=fewer)

    def _warm_model(self, weights: Weights, undo: ExitStack, *, is_target: bool) -> Model:
        """The first pass pages the weights in, and on a GPU each size may compile kernels.

        Neither must be mistaken for the cost of a pass, or land in the first reply.
        """
        model = Model(weights, is_target=is_target)
        undo.callback(model.ctx.close)
        sizes = (1, *SIZES) if self._gpus and model.info.gpu_layers else (1,)
        for done, size in enumerate(sizes):
            if done:
                self._report(Progress("Preparing the GPU", done, len(sizes)))
            model.evaluate([0] * size, size)
            model.roll_back(0)
        return model


def _free_bytes(devices: Sequence[DeviceHandle]) -> int:
    return sum(device.describe().free_bytes for device in devices)


def _layers(
    file: ModelFile,
    context: int,
    asked: int | None,
    free_bytes: int,
    cache: Cache,
    *,
    is_target: bool,
) -> int:
    if not free_bytes:
        return 0
    if asked is None:
        return layers_that_fit(file, context, free_bytes, cache, is_target=is_target)
    return file.layers + 1 if asked < 0 else min(asked, file.layers + 1)
