"""A loaded target with its draft, under one prompt cache and one scheduler."""

import math
from collections.abc import Collection
from importlib import import_module
from pathlib import Path

from msgspec import UNSET

from ..cache.prompt_cache import PromptCache
from ..cache.replies import ReplyStore
from ..decoding.drafters.base import Drafter
from ..decoding.drafters.model import DraftCosts
from ..decoding.sampling import NotANumberError
from ..gguf.model_file import open_draft, open_model
from ..gguf.projectors import chosen_projector
from ..llama.heads import Head
from ..llama.model import Model
from ..llama.runtime import Runtime
from ..protocol.drafters import DRAFTERS, allowed_drafters
from ..protocol.errors import InputError
from ..protocol.events import Emit, Loaded
from ..protocol.requests import Setup
from ..system.machine import default_threads, hardware
from .loader import Loader
from .scheduler import Scheduler
from .sequences import MakeDrafter, RunSequences
from .vision import Vision


class LoadedPair:
    """The target stays for life. Its threads and its draft can change."""

    def __init__(
        self, runtime: Runtime, scheduler: Scheduler, setup: Setup, parallel: int, emit: Emit
    ) -> None:
        self._loader = Loader(runtime, scheduler.stop, setup.placement, emit)
        self.file = open_model(Path(setup.target))
        projector = chosen_projector(self.file.path, setup.projector)
        self.target, self.own_head = self._loader.target(self.file, projector, setup, parallel)
        self.vision = Vision(projector, self.target, scheduler) if projector else None
        self._build = runtime.build(self.target.weights.kernels)
        self.scheduler, self.cache = scheduler, PromptCache()
        self.replies = ReplyStore(self.cache.store.disk, self.target.info.id.fingerprint)
        self.draft: Model | None = None
        self.draft_costs: DraftCosts | None = None  # of a draft model
        self._makers: dict[str, MakeDrafter] = {}  # by the drafter's name, the cheapest first
        self._draft_choice: object = None
        for model in filter(None, (self.target, self.own_head)):
            self._manage(model)

    def adapt(self, setup: Setup, emit: Emit) -> None:
        """If the draft fails to load or is cancelled, the target stays, with its KV cache."""
        place, self._loader.report = setup.placement, emit
        self.cache.store.disk.open(place.prompt_cache_mb * 1_000_000)
        threads = place.threads or default_threads()
        if self.vision and threads != self.target.info.threads:
            self.vision.unload()
        for model in filter(None, (self.target, self.own_head)):
            model.set_threads(threads)
        choice = setup.draft, place.draft_threads or threads, place.draft_gpu_layers
        if choice == self._draft_choice:
            return
        self._close_draft()
        if setup.draft:
            file = open_draft(Path(setup.draft), self.file)
            if file.profile.head_of:  # it needs states that the cached sequences lack
                self.cache.evict_idle(self.target)
            self.draft = self._loader.draft(file, self.target, *choice[1:])
            self._manage(self.draft)
        try:
            for kind in allowed_drafters("auto"):
                if make := import_module(f".drafters.{kind.name}", __package__).build(self):
                    self._makers[kind.name] = make
        except NotANumberError as error:
            raise InputError(f"{Path(setup.draft or '').name} cannot run. {error}") from error
        self._draft_choice = choice

    @property
    def drafter_names(self) -> list[str]:
        return list(self._makers)

    def new_run(self, *, recalls: bool = False) -> RunSequences:
        earlier = self.replies.earlier() if recalls else None
        return RunSequences(self.target, earlier, self.cache, self.scheduler)

    def drafters_for(self, run: RunSequences, names: Collection[str]) -> list[Drafter]:
        return [make(run) for name, make in self._makers.items() if name in names]

    @property
    def has_unsaved(self) -> bool:
        return self.cache.has_unsaved or self.replies.has_unsaved

    def save_next(self) -> None:
        """Writes one file, so that a new job waits for no more than that."""
        (self.replies if self.replies.has_unsaved else self.cache).save_next()

    @property
    def loaded(self) -> Loaded:
        return Loaded(
            target=self.target.info,
            draft=self.draft.info if self.draft else None,
            build=self._build,
            hardware=hardware(),
            has_head=any(DRAFTERS[name].reads_states for name in self._makers),
            projector=self.vision.name if self.vision else UNSET,
        )

    @property
    def files(self) -> dict[str, str]:
        """For messages: the target's, and the one that each drafter runs on."""
        target = self.target.info.file
        files = {"target": target, "head": f"built into {target}"}
        if self.draft:
            files[self.draft.name if isinstance(self.draft, Head) else "model"] = (
                self.draft.info.file
            )
        return files

    def network_delays(self) -> list[int]:
        """To the nearest doubling: a slower network makes other draft lengths pay."""
        return [round(math.log2(max(2, device.round_trip_ms()))) for device in self._loader.remote]

    def _manage(self, model: Model) -> None:
        self.scheduler.manage(model)
        self.cache.manage(model)

    def _close_draft(self) -> None:
        if self.draft:
            self.cache.evict_idle(self.draft)
            self.draft.close()
        if self.target.feature_layers:
            self.cache.evict_idle(self.target)
            self.target.keep_features(())
        self.draft, self.draft_costs, self._makers, self._draft_choice = None, None, {}, None
