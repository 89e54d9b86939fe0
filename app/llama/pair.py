"""Loads a target and its drafters, and places them on devices."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

from ..core.events import Loaded, Progress
from ..core.machine import hardware, usable_cores
from ..core.requests import Setup
from ..engine.drafters.base import Drafter
from ..engine.drafters.lookup import LookupDrafter
from ..engine.drafters.model import ModelDrafter
from ..engine.drafters.translated import TranslatedDrafter
from ..engine.probe import time_draft
from ..models.memory import context_for
from ..models.model_file import ModelFile, open_draft, open_model
from ..models.offload import layers_that_fit, set_aside_for_draft
from ..models.pairing import Vocabulary, id_map, judge
from .calibrator import probe_text
from .devices import Handle, local_gpus, remote_devices
from .head import Head
from .library import Library
from .model import Model
from .stop import StopFlag
from .weights import Loading, Weights

TIMED_TOKENS = 48


class Pair:
    """The target stays for life. Its threads and its draft can change."""

    def __init__(
        self, library: Library, stop: StopFlag, setup: Setup, report: Callable[[Progress], None]
    ) -> None:
        self._library, self._stop, self._report = library, stop, report
        self.file, place = open_model(Path(setup.target)), setup.placement
        context = context_for(self.file.trained_context, place.context)
        self._remote, gpus = remote_devices(place.rpc), local_gpus()
        free_bytes = _free_bytes([*self._remote, *gpus])
        if gpus and setup.draft and place.draft_gpu_layers != 0:
            draft = open_draft(Path(setup.draft), self.file)
            free_bytes -= set_aside_for_draft(draft, context, _free_bytes(gpus))
        layers = _layers(self.file, context, place.gpu_layers, free_bytes)
        with_head = setup.head and self.file.has_head
        threads = place.threads or usable_cores()
        loading = Loading(context, threads, layers, [*self._remote, *gpus], with_head)
        self.target = _warmed(Model(self._load(self.file, loading, "target"), is_target=True))
        self._own_head = Head(self.target.weights, self.target) if with_head else None
        self._fixed: list[Drafter] = [LookupDrafter()]
        if self._own_head:
            self._fixed.append(self._head_drafter(self._own_head))
        self.draft: Model | Head | None = None
        self.drafters = self._fixed
        self.is_translated = False
        self._draft_choice: object = None
        self.adapt(setup)

    def adapt(self, setup: Setup) -> None:
        place = setup.placement
        threads = place.threads or usable_cores()
        self.target.set_threads(threads)
        if self._own_head:
            self._own_head.set_threads(threads)
        choice = setup.draft, place.draft_threads or threads, place.draft_gpu_layers
        if choice != self._draft_choice:
            if self.draft:
                self.draft.close()
            self.draft, self.drafters, self.is_translated = None, self._fixed, False
            if setup.draft:
                self._add_draft(open_draft(Path(setup.draft), self.file), *choice[1:])
            self._draft_choice = choice

    @property
    def loaded(self) -> Loaded:
        return Loaded(
            target=self.target.info,
            draft=self.draft.info if self.draft else None,
            build=self._library.build(),
            hardware=hardware(),
            has_head=any(drafter.name == "head" for drafter in self.drafters),
        )

    def network_delays(self) -> list[int]:
        """To the nearest doubling: a slower network makes other draft lengths pay."""
        return [round(math.log2(max(2, device.round_trip_ms()))) for device in self._remote]

    def forget_text(self) -> None:
        for backend in filter(None, (self.draft, self._own_head)):
            backend.rewind(0)

    def _add_draft(self, file: ModelFile, threads: int, gpu_layers: int | None) -> None:
        context, gpus = self.target.context, local_gpus()  # never remote: a guess must cost no trip
        context = context if file.is_head else min(context, file.trained_context or context)
        layers = _layers(file, context, gpu_layers, _free_bytes(gpus))
        weights = self._load(file, Loading(context, threads, layers, gpus, file.is_head), "draft")
        if file.is_head:
            self.draft = Head(weights, self.target)
            self.drafters = [self._fixed[0], self._head_drafter(self.draft)]
            return
        self.draft = draft = _warmed(Model(weights, is_target=False))
        ours, theirs = Vocabulary.of(self.file.header), Vocabulary.of(file.header)
        verdict, costs = judge(ours, theirs).verdict, time_draft(draft, probe_text(draft))
        drafter = ModelDrafter(draft, costs, id_map(ours, theirs) if verdict == "mapped" else None)
        self.is_translated = verdict == "translated"
        bridged = TranslatedDrafter(drafter, self.target.tokenizer, draft.tokenizer)
        self.drafters = [*self._fixed, bridged if self.is_translated else drafter]

    def _head_drafter(self, head: Head) -> Drafter:
        text = probe_text(self.target)
        self.target.rewind(0)
        self.target.evaluate(text[:TIMED_TOKENS], 0)
        costs = time_draft(head, text)
        self.target.rewind(0)
        return ModelDrafter(head, costs, name="head")

    def _load(self, file: ModelFile, loading: Loading, role: str) -> Weights:
        def report(done: float) -> None:
            self._report(Progress(f"Loading the {role}", done, 1))

        report(0)
        return Weights(self._library, self._stop, file, loading, report)


def _warmed(model: Model) -> Model:
    """The first pass pages the weights in, which must not be mistaken for its cost."""
    model.evaluate([0], 1)
    model.rewind(0)
    return model


def _free_bytes(devices: Sequence[Handle]) -> int:
    return sum(device.describe().free_bytes for device in devices)


def _layers(file: ModelFile, context: int, asked: int | None, free_bytes: int) -> int:
    if asked is None or not free_bytes:
        return layers_that_fit(file, context, free_bytes)
    return file.layers + 1 if asked < 0 else min(asked, file.layers + 1)
