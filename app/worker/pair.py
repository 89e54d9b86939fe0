"""A loaded target, and the drafters that guess for it."""

import math
from collections.abc import Callable
from pathlib import Path

from ..decoding.drafters.base import Drafter
from ..decoding.drafters.lookup import LookupDrafter
from ..decoding.drafters.model import ModelDrafter
from ..decoding.drafters.translated import TranslatedDrafter
from ..decoding.probe import time_draft
from ..gguf.model_file import ModelFile, open_draft, open_model
from ..gguf.pairing import Vocabulary, id_map, judge
from ..llama.heads import MtpHead
from ..llama.model import Model
from ..llama.runtime import Runtime, StopFlag
from ..protocol.events import Loaded, Progress
from ..protocol.requests import Setup
from ..system.machine import hardware, usable_cores
from .calibrator import probe_text
from .loader import Loader

TIMED_TOKENS = 48
STAGING_SHARE = 0.25  # guessed: about a third of staged tokens come true, and each saves a step


class LoadedPair:
    """The target stays for life. Its threads and its draft can change."""

    def __init__(
        self, runtime: Runtime, stop: StopFlag, setup: Setup, report: Callable[[Progress], None]
    ) -> None:
        self._loader = Loader(runtime, stop, setup.placement, report)
        self.file = open_model(Path(setup.target))
        self.target, self._own_head = self._loader.target(self.file, setup)
        self._build = runtime.build(self.target.weights.kernels)
        self.lookup = LookupDrafter()
        self._fixed: list[Drafter] = [self.lookup]
        if self._own_head:
            self._fixed.append(self._head_drafter(self._own_head))
        self.draft: Model | MtpHead | None = None
        self.drafters = self._fixed
        self._draft_choice: object = None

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
            self.draft, self.drafters = None, self._fixed
            if setup.draft:
                self._add_draft(open_draft(Path(setup.draft), self.file), *choice[1:])
            self._draft_choice = choice

    @property
    def loaded(self) -> Loaded:
        return Loaded(
            target=self.target.info,
            draft=self.draft.info if self.draft else None,
            build=self._build,
            hardware=hardware(),
            has_head=any(drafter.name == "head" for drafter in self.drafters),
        )

    def network_delays(self) -> list[int]:
        """To the nearest doubling: a slower network makes other draft lengths pay."""
        return [round(math.log2(max(2, device.round_trip_ms()))) for device in self._loader.remote]

    def forget_text(self) -> None:
        for backend in filter(None, (self.draft, self._own_head)):
            backend.rewind(0)

    def _add_draft(self, file: ModelFile, threads: int, gpu_layers: int | None) -> None:
        self.draft = draft = self._loader.draft(file, self.target, threads, gpu_layers)
        if isinstance(draft, MtpHead):
            self.drafters = [self.lookup, self._head_drafter(draft)]
            return
        ours, theirs = Vocabulary.of(self.file.header), Vocabulary.of(file.header)
        verdict, costs = judge(ours, theirs).verdict, time_draft(draft, probe_text(draft))
        ids = id_map(ours, theirs) if verdict == "mapped" else None
        # Staged tokens must be the draft's own, and cheap to read and to take back.
        cheap = costs.token_prefill_ms < STAGING_SHARE * costs.step_ms and not draft.is_recurrent
        foresee = self.lookup.continuation if cheap and verdict != "translated" else None
        model = ModelDrafter(draft, costs, ids, foresee=foresee)
        tokenizers = self.target.tokenizer, draft.tokenizer
        drafter = TranslatedDrafter(model, *tokenizers) if verdict == "translated" else model
        self.drafters = [*self._fixed, drafter]

    def _head_drafter(self, head: MtpHead) -> Drafter:
        text = probe_text(self.target)
        self.target.rewind(0)
        self.target.evaluate(text[:TIMED_TOKENS], 0)
        costs = time_draft(head, text)
        if not head.has_cache:
            costs.token_prefill_ms = 0.0
        self.target.rewind(0)
        return ModelDrafter(head, costs, name="head")
