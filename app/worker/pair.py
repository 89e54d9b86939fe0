"""A loaded target, and the drafters that guess for it."""

import math
from importlib import import_module
from pathlib import Path

from ..decoding.drafters.base import Drafter
from ..decoding.drafters.lookup import LookupDrafter
from ..decoding.sampling import NotANumberError
from ..gguf.model_file import open_draft, open_model
from ..llama.heads import Head
from ..llama.model import Model
from ..llama.runtime import Runtime, StopFlag
from ..llama.shelf import Shelf
from ..protocol.drafters import DRAFTERS, allowed_drafters
from ..protocol.errors import InputError
from ..protocol.events import Emit, Loaded
from ..protocol.requests import Setup
from ..system.machine import hardware, usable_cores
from .loader import Loader


class LoadedPair:
    """The target stays for life. Its threads and its draft can change."""

    def __init__(self, runtime: Runtime, stop: StopFlag, setup: Setup, emit: Emit) -> None:
        self._loader = Loader(runtime, stop, setup.placement, emit)
        self.file = open_model(Path(setup.target))
        self.target, self.own_head = self._loader.target(self.file, setup)
        self._build = runtime.build(self.target.weights.kernels)
        self.lookup, self.shelf = LookupDrafter(), Shelf(self.target)
        self.draft: Model | Head | None = None
        self.drafters: list[Drafter] = []
        self._draft_choice: object = None

    def adapt(self, setup: Setup) -> None:
        """If the draft fails to load or is cancelled, the target stays, with its KV cache."""
        place = setup.placement
        threads = place.threads or usable_cores()
        self.target.set_threads(threads)
        if self.own_head:
            self.own_head.set_threads(threads)
        choice = setup.draft, place.draft_threads or threads, place.draft_gpu_layers
        if choice == self._draft_choice:
            return
        self.shelf.clear()  # another head needs other states beside each cache
        if self.draft:
            self.draft.close()
            self.target.keep_features(())
        self.draft, self.drafters, self._draft_choice = None, [], None
        if setup.draft:
            file = open_draft(Path(setup.draft), self.file)
            self.draft = self._loader.draft(file, self.target, *choice[1:])
        kinds = allowed_drafters("auto")
        modules = (import_module(f".drafters.{kind.name}", __package__) for kind in kinds)
        try:
            self.drafters = [drafter for module in modules if (drafter := module.build(self))]
        except NotANumberError as error:
            raise InputError(f"{Path(setup.draft or '').name} cannot run. {error}") from error
        self._draft_choice = choice

    @property
    def loaded(self) -> Loaded:
        return Loaded(
            target=self.target.info,
            draft=self.draft.info if self.draft else None,
            build=self._build,
            hardware=hardware(),
            has_head=any(DRAFTERS[drafter.name].reads_states for drafter in self.drafters),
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

    def expect_turn(self, start: int) -> None:
        for model in (self.target, self.draft):
            if isinstance(model, Model):
                model.expect_turn(start)

    def clear_draft_caches(self) -> None:
        for model in filter(None, (self.draft, self.own_head)):
            model.roll_back(0)
