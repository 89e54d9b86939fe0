"""A loaded pair, and the assembly of one run on it."""

import secrets
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from ..core.errors import InputError
from ..core.events import Loaded, Progress, RunEvent, RunStarted
from ..core.machine import hardware, usable_cores
from ..core.requests import Options, Request, Setup
from ..engine.acceptance import AcceptanceModel
from ..engine.calibration import calibration_path
from ..engine.costs import PassCosts
from ..engine.drafters.base import Drafter
from ..engine.drafters.lookup import LookupDrafter
from ..engine.drafters.model import ModelDrafter
from ..engine.loop import Generation
from ..engine.policy import choose_policy
from ..engine.prefill import CacheLayout, PromptReader
from ..engine.probe import time_draft
from ..engine.reply import Reply
from ..engine.sampling import Sampler
from ..models.memory import context_for
from ..models.model_file import ModelFile, open_model
from ..models.pairing import Vocabulary, id_map
from .calibrator import Calibrator, probe_text
from .library import Library
from .model import Loading, Model
from .prompt import PromptBuilder
from .stop import StopFlag


class Engine:
    """Lives as long as its process: other models get a new one, which frees everything."""

    def __init__(
        self, library: Library, stop: StopFlag, setup: Setup, report: Callable[[Progress], None]
    ) -> None:
        self._library, self._stop, self._report = library, stop, report
        file, place = open_model(Path(setup.target)), setup.placement
        context = context_for(file.trained_context, place.context)
        threads = place.threads or usable_cores()
        self._target = self._load(file, Loading(context, threads, place.gpu_layers, True))
        self._drafters: list[Drafter] = [LookupDrafter()]
        self._draft = self._add_draft(setup, file) if setup.draft else None
        self.loaded = Loaded(
            target=self._target.info,
            draft=self._draft.info if self._draft else None,
            build=library.build(),
            hardware=hardware(),
        )
        template = file.header.text("tokenizer.chat_template")
        self._prompts = PromptBuilder(self._target.tokenizer, template, context)
        self._notices = _context_notices(context, file.trained_context)
        self._layout = CacheLayout()
        target = replace(self.loaded.target, context=0)
        modified = file.path.stat().st_mtime_ns
        path = calibration_path(target, modified, self.loaded.build, self.loaded.hardware.processor)
        self._calibrator = Calibrator(self._target, path)

    def generate(self, request: Request) -> Iterator[Progress | RunEvent]:
        request = _with_seed(request)
        options, prompt = request.options, self._prompts.build(request)
        drafters = self._allowed_drafters(options)
        yield from self._calibrator.prepare(options)
        calibration = self._calibrator.calibration
        costs = PassCosts(calibration.pass_ms, calibration.idle_rounds)
        draft_name = self.loaded.draft.file if self.loaded.draft else ""
        acceptance = AcceptanceModel(calibration.acceptance_weights.get(draft_name))
        policy = choose_policy(options, drafters, calibration, costs, acceptance)
        reader = PromptReader(self._target, self._layout, prompt.tokens, self._target.chunk)
        reader.reuse_cache = request.reuse_cache and not (
            policy.exact and self._target.is_recurrent
        )
        if policy.exact:
            reader.exact_sizes = calibration.exact_sizes
            if calibration.exactness_is_free:  # small passes are cheap, so later turns use them
                reader.chunk_limit = self._prompts.first_turn_length(request, prompt)
        if not request.reuse_cache and self._draft:
            self._draft.rewind(0)
        yield RunStarted(
            started_at=datetime.now(UTC).isoformat(timespec="seconds"),
            request=request,
            engine=self.loaded,
            rendered_prompt=prompt.text,
            prompt_tokens=prompt.tokens,
            exact=policy.exact,
            notices=[*self._notices, *prompt.notices, *policy.notices],
        )
        reply = Reply(prompt.tokens, options, self._target.context, self._target.tokenizer)
        sampler = Sampler(options.sampling)
        generation = Generation(self._target, reader, policy.controller, sampler, costs, reply)
        yield from generation.run(time_baseline=request.time_baseline)
        calibration.pass_ms, calibration.idle_rounds = costs.table_ms(), costs.idle_rounds()
        calibration.acceptance_weights[draft_name] = acceptance.weights
        self._calibrator.save()

    def _allowed_drafters(self, options: Options) -> list[Drafter]:
        wanted = options.speculation
        drafters = [drafter for drafter in self._drafters if wanted in ("auto", drafter.name)]
        if wanted == "model" and not drafters:
            raise InputError("Speculation with a model needs a draft. Choose one (--draft).")
        if wanted == "head":
            raise InputError(
                "Draftscope cannot draft with a model's own head. Use auto, model or lookup."
            )
        return drafters

    def _add_draft(self, setup: Setup, target: ModelFile) -> Model:
        file, place, info = open_model(Path(setup.draft or "")), setup.placement, self._target.info
        context = min(info.context, file.trained_context or info.context)
        threads = place.draft_threads or info.threads
        draft = self._load(file, Loading(context, threads, place.draft_gpu_layers, False))
        ours, theirs = Vocabulary.of(target.header), Vocabulary.of(file.header)
        draft_ids = None if ours.tokens == theirs.tokens else id_map(ours, theirs)
        self._drafters.append(ModelDrafter(draft, time_draft(draft, probe_text(draft)), draft_ids))
        return draft

    def _load(self, file: ModelFile, loading: Loading) -> Model:
        stage = f"Loading the {'target' if loading.is_target else 'draft'}"
        self._report(Progress(stage))
        model = Model(
            self._library,
            self._stop,
            file,
            loading,
            lambda done: self._report(Progress(stage, done, 1)),
        )
        # The first pass pages the weights in, which must not be mistaken for its cost.
        model.evaluate([0], 1)
        model.rewind(0)
        return model


def _with_seed(request: Request) -> Request:
    sampling = request.options.sampling
    if sampling.seed is not None:
        return request
    sampling = replace(sampling, seed=secrets.randbelow(2**31))
    return replace(request, options=replace(request.options, sampling=sampling))


def _context_notices(context: int, trained: int) -> list[str]:
    if 0 < trained < context:
        return [
            f"The target was trained on {trained:,} tokens of context; beyond that it degrades."
        ]
    return []
