"""Assembles each of the engine's jobs on the loaded pair: a run, teacher forcing, or a timing."""

import statistics
import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from msgspec import UNSET
from msgspec.structs import replace

from ..chat.prompt import PromptBuilder, RenderedPrompt
from ..decoding.calibration import calibration_path
from ..decoding.constraint import Constraint
from ..decoding.control.acceptance import AcceptanceModel
from ..decoding.control.costs import PassCosts
from ..decoding.control.policy import choose_policy
from ..decoding.drafters.base import Drafter, PricedDrafter
from ..decoding.drafters.translated import TranslatedDrafter
from ..decoding.loop import Generation
from ..decoding.prefill import CacheLayout, Prefill
from ..decoding.reply import InfillReply, Reply
from ..decoding.sampling import Sampler
from ..decoding.teacher_forcing import teacher_force, teacher_force_backwards
from ..llama.heads import AssistantHead, Head
from ..llama.model import Model
from ..llama.runtime import Runtime, StopFlag
from ..protocol.drafters import DRAFTERS, allowed_drafters
from ..protocol.errors import InputError
from ..protocol.events import LONGEST_FORECAST, Emit, Loaded, RunStarted
from ..protocol.pipe import DrafterHits, TeacherForce, ThreadTimings, TimeThreads
from ..protocol.requests import Request, Setup
from ..protocol.settings import Options
from ..protocol.stored_request import StoredRequest
from ..system.limits import memory_limit
from .calibrator import Calibrator
from .logits_processors import LogitsProcessors
from .pair import LoadedPair

TOO_LARGE_TO_PACK = (
    "Draftscope's faster CPU kernels are not in use, since the target does not fit in the free "
    "memory. {}"
)
TRANSLATED = (
    "The draft has another tokenizer, so its guesses go through text. That is often slower than "
    "no draft: compare with the target alone, or run Tune."
)
PASS_SIZES = (1, 4)  # a plain token and a typical draft
MOST_SWEEPS = 5  # guessed: enough for a median


class Runner:
    """Lives as long as its process: another target gets a new one, which frees everything."""

    def __init__(self, runtime: Runtime, stop: StopFlag, setup: Setup, emit: Emit) -> None:
        self._pair = LoadedPair(runtime, stop, setup, emit)
        self._target, self._changed_ns = self._pair.target, self._pair.file.path.stat().st_mtime_ns
        self._kernels = runtime.kernels_for(self._target.weights.kernels)
        self._kernels_problem = ""
        wants_ours = setup.placement.kernels == "auto" and not self._target.info.gpu_layers
        if wants_ours and not self._kernels:
            self._kernels_problem = runtime.kernels_problem or TOO_LARGE_TO_PACK.format(
                memory_limit() or "Close other programs, or use a smaller quantisation or context."
            )
        template = self._pair.file.header.text("tokenizer.chat_template")
        self._prompts = PromptBuilder(self._target.tokenizer, template, self._target.context)
        self._logits_processors = LogitsProcessors(self._target.tokenizer, self._target.context)
        self._layout, self._uses_shelf = CacheLayout(), False

    @property
    def loaded(self) -> Loaded:
        return self._pair.loaded

    def adapt(self, setup: Setup) -> None:
        """Must succeed before any job, and again after it has failed."""
        self._pair.adapt(setup)
        self._placement = setup.placement
        self._loaded = loaded = self._pair.loaded
        path = calibration_path(
            replace(loaded.target, context=0, fingerprint=UNSET),
            self._changed_ns,
            (loaded.build, self._kernels and self._kernels.digest, loaded.hardware.processor),
            (setup.placement.rpc, self._pair.network_delays()),
        )
        self._calibrator = Calibrator(self._target, path, loaded.build.kernels_used)

    def generate(self, request: Request, emit: Emit, constraint: Constraint | None = None) -> None:
        request = replace(request, options=request.options.seeded())
        options, prompt = request.options, self._prompts.build(request)
        so_far = request.reply_so_far or ()
        tokens = self._prompts.fitting([*prompt.tokens, *so_far])
        drafters = self._allowed_drafters(options)
        sampling = self._logits_processors.for_request(request, prompt, constraint)
        drafters = [*sampling.drafters, *drafters] if drafters else []
        for progress in self._calibrator.prepare(options):
            emit(progress)
        calibration = self._calibrator.calibration
        costs = PassCosts(calibration.pass_ms, calibration.idle_rounds)
        keys = self._loaded.draft.id.keys if self._loaded.draft else [""]
        learnt = next(filter(None, map(calibration.acceptance_weights.get, keys)), None)
        acceptance = AcceptanceModel(learnt)
        dialect = prompt.dialect
        policy = choose_policy(options, drafters, calibration, costs, acceptance, dialect.is_end)
        started = RunStarted(
            started_at=datetime.now(UTC).isoformat(timespec="seconds"),
            request=StoredRequest.of(request),
            engine=self._loaded,
            rendered_prompt=prompt.text,
            prompt_tokens=prompt.tokens,
            exact=policy.exact,
            pass_ms={size: round(costs.ms(size), 3) for size in range(1, LONGEST_FORECAST + 2)},
            guess_ms=_guess_ms(policy.controller.drafters),
            idle=[drafter.name for drafter in policy.controller.idle],
            notices=[*self._notices(), *prompt.notices, *sampling.notices, *policy.notices],
            markers=dialect.recorded_markers,
            call_syntax=dialect.call_syntax if request.callable_tools else UNSET,
        )
        emit(started)
        if not request.reuse_cache:
            self._pair.clear_draft_caches()
        else:
            self._find_cache(request, tokens)
        prefill = self._prefill(request, prompt, tokens, exact=policy.exact)
        if options.max_tokens:
            options = replace(options, max_tokens=max(1, options.max_tokens - len(so_far)))
        reply, sampler = self._reply(request, options, prompt, tokens), sampling.sampler
        parts = self._target, prefill, policy.controller, sampler, costs, reply
        generation = Generation(*parts, files=self._pair.files)
        generation.rolls_back_freely = not self._target.needs_checkpoints
        generation.logprobs = None if request.logprobs is UNSET else request.logprobs
        lookup = self._pair.lookup
        lookup.recalls = request.recall is True
        if lookup not in policy.controller.drafters:  # it feeds the draft model all the same
            lookup.start(tokens, sampler)
        self._pair.expect_turn(prefill.checkpoint or prompt.turn_start)
        try:
            generation.run(emit, time_baseline=request.time_baseline)
        finally:
            self._pair.expect_turn(0)
        if lookup.recalls:
            lookup.remember(reply.history, len(prompt.tokens))
        calibration.pass_ms, calibration.idle_rounds = costs.table_ms(), costs.idle_rounds()
        calibration.acceptance_weights[keys[0]] = acceptance.weights
        self._calibrator.save()

    def teacher_force(self, job: TeacherForce) -> DrafterHits:
        self._pair.lookup.recalls = False
        self._pair.lookup.start(job.prompt_tokens, Sampler(job.sampling))
        drafters = [one for one in self._pair.drafters if one.name in (job.drafters or [one.name])]
        hits = {drafter.name: self._hits(drafter, job) for drafter in drafters}
        priced = (one for one in drafters if isinstance(one, PricedDrafter))
        blocks = {one.name: one.block for one in priced if one.block > 1}
        return DrafterHits(hits, _guess_ms(drafters), blocks)

    def time_threads(self, job: TimeThreads) -> ThreadTimings:
        draft = self._pair.draft
        return ThreadTimings(
            {} if job.draft_only else time_threads(self._target, job.counts, job.budget_ms),
            time_threads(draft, job.counts, job.budget_ms) if draft else {},
        )

    def _hits(self, drafter: Drafter, job: TeacherForce) -> list[bool | None]:
        prompt, reply, sampler = job.prompt_tokens, job.reply_tokens, Sampler(job.sampling)
        if DRAFTERS[drafter.name].reads_states:
            backwards = isinstance(self._pair.draft, AssistantHead)
            text = prompt if backwards else [*prompt, *reply]
            prefill = Prefill(self._target, self._layout, text, self._target.chunk)
            prefill.keep_cached()
            list(prefill.read())
            if backwards:
                return teacher_force_backwards(drafter, prompt, reply, sampler, self._target)
        return teacher_force(drafter, prompt, reply, sampler)

    def _find_cache(self, request: Request, tokens: list[int]) -> None:
        """The shelf costs memory, so it stays empty until a request asks for it."""
        self._uses_shelf |= request.keep_other_caches
        if self._uses_shelf:
            draft = self._pair.draft if isinstance(self._pair.draft, Model) else None
            self._layout = self._pair.shelf.swap_for(tokens, self._layout, draft)

    def _reply(
        self, request: Request, options: Options, prompt: RenderedPrompt, tokens: list[int]
    ) -> Reply:
        parts = tokens, options, self._target.context, prompt.dialect, prompt.dialect.turn_end
        if not request.infill:
            return Reply(*parts)
        reply = InfillReply(*parts)
        reply.rules = request.infill
        return reply

    def _prefill(
        self, request: Request, prompt: RenderedPrompt, tokens: list[int], *, exact: bool
    ) -> Prefill:
        prefill = Prefill(self._target, self._layout, tokens, self._target.chunk)
        prefill.reuse_cache, calibration = request.reuse_cache, self._calibrator.calibration
        prefill.checkpoint = prompt.turn_start if self._target.needs_checkpoints else 0
        if exact and not calibration.batch_invariant:
            prefill.exact_sizes, prefill.chunk_limit = calibration.exact_sizes, len(prompt.tokens)
            if calibration.exactness_is_free:  # small passes are cheap, so later turns use them
                prefill.chunk_limit = self._prompts.first_turn(request, prompt).turn_start + 1
            else:  # only whole chunks can be kept
                prefill.checkpoint -= prefill.checkpoint % prefill.chunk
        return prefill

    def _allowed_drafters(self, options: Options) -> list[Drafter]:
        wanted = options.speculation
        names = {kind.name for kind in allowed_drafters(wanted)}
        drafters = [drafter for drafter in self._pair.drafters if drafter.name in names]
        if wanted in DRAFTERS and not drafters:
            raise InputError(DRAFTERS[wanted].if_missing)
        return drafters

    def _notices(self) -> Iterator[str]:
        if 0 < (trained := self._pair.file.profile.context) < self._target.context:
            yield f"The target was trained on {trained:,} tokens of context, and degrades beyond."
        if self._placement.gpu_layers and not self._target.info.gpu_layers:
            yield "No GPU can be used, so the CPU runs the target. See `draftscope doctor`."
        if self._placement.cache_type != self._target.info.cache.type:
            yield "The target's heads do not divide into Q8_0's blocks, so its cache stays 16-bit."
        if self._kernels_problem:
            yield self._kernels_problem
        if any(isinstance(drafter, TranslatedDrafter) for drafter in self._pair.drafters):
            yield TRANSLATED


def _guess_ms(drafters: Sequence[Drafter]) -> dict[str, float]:
    return {
        one.name: round(one.cost_ms(1), 3) if isinstance(one, PricedDrafter) else 0.0
        for one in drafters
    }


def time_threads(model: Model | Head, counts: Sequence[int], budget_ms: float) -> dict[int, float]:
    """Milliseconds by count. The counts take turns, so that noise falls on all alike."""
    times_ms: dict[int, list[float]] = {count: [] for count in counts}
    own_count = model.info.threads
    try:
        for _ in range(MOST_SWEEPS):
            for count, samples in times_ms.items():
                model.set_threads(count)
                model.roll_back(0)
                began = time.perf_counter()
                for size in PASS_SIZES:
                    model.evaluate([0] * size, 1)
                samples.append(1000 * (time.perf_counter() - began))
            if sum(map(sum, times_ms.values())) > budget_ms:
                break
    finally:
        model.set_threads(own_count)
        model.roll_back(0)
    return {count: statistics.median(samples) for count, samples in times_ms.items()}
