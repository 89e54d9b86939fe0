"""Turns a request into a run: its prompt, drafters and controller, its turn and its sequences."""

import math
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

from msgspec import UNSET
from msgspec.structs import replace

from ..cache.residents import Terms
from ..cache.stops import foreseen_stops, text_starts
from ..chat.images import IMAGE_LABEL
from ..chat.parts import ReplyParser
from ..chat.prompt import PromptBuilder, RenderedPrompt
from ..decoding.calibration import Calibration, calibration_path
from ..decoding.constraint import Constraint
from ..decoding.control.costs import PassCosts
from ..decoding.control.policy import Policy, choose_policy
from ..decoding.drafters.base import Drafter
from ..decoding.image_layout import NO_IMAGES, ImageLayout
from ..decoding.loop import Generation
from ..decoding.prefill import ANY_PASSES, Prefill, Recipe
from ..decoding.reply import InfillReply, Reply
from ..decoding.sampling import Sampler
from ..llama.runtime import Runtime
from ..protocol.drafters import DRAFTERS, allowed_drafters
from ..protocol.errors import CancelledError, InputError
from ..protocol.events import LONGEST_FORECAST, Emit, Progress, PromptRead, RunEvent, RunStarted
from ..protocol.images import IMAGE_CELL
from ..protocol.requests import Request, Setup, images_in
from ..protocol.settings import Options
from ..protocol.stored_request import StoredRequest
from .calibrator import Calibrator
from .idle_work import IdleWork
from .logits_processors import LogitsProcessors
from .measuring import guess_ms
from .notices import TAKES_TURNS, setup_notices
from .pair import LoadedPair
from .scheduler import Scheduler
from .sequences import RunSequences
from .vision import PromptImages

CHARACTERS_PER_TOKEN = 4  # about, in English


class Runner:
    """Lives as long as its process: another target gets a new one, which frees everything."""

    def __init__(
        self, runtime: Runtime, scheduler: Scheduler, setup: Setup, parallel: int, emit: Emit
    ) -> None:
        self.pair, self._scheduler = (
            LoadedPair(runtime, scheduler, setup, parallel, emit),
            scheduler,
        )
        self._target = self.pair.target
        self._kernels = runtime.kernels_for(self._target.weights.kernels)
        template = self.pair.file.header.text("tokenizer.chat_template")
        count_image = self.pair.vision.token_count if self.pair.vision else None
        self._prompts = PromptBuilder(
            self._target.tokenizer, template, self._target.context, count_image
        )
        self.idle_work = IdleWork(self.pair)
        self._forgettings = 0  # a reply that is being written during one leaves nothing behind
        self._logits_processors = LogitsProcessors(self._target.tokenizer, self._target.context)

    def adapt(self, setup: Setup, emit: Emit) -> None:
        """Must succeed before any job, and again after it has failed."""
        self.idle_work = IdleWork(self.pair)  # the earlier work was for another set-up
        self.pair.adapt(setup, emit)
        self._notices = list(setup_notices(self._target, setup.placement))
        self._loaded = loaded = self.pair.loaded
        path = calibration_path(
            replace(loaded.target, context=0, fingerprint=UNSET),
            self._target.weights.changed_ns,
            (loaded.build, self._kernels and self._kernels.digest, loaded.hardware.processor),
            (setup.placement.rpc, self.pair.network_delays()),
        )
        self._calibrator = Calibrator(self._target, path, loaded.speeds_key)

    def generate(self, request: Request, emit: Emit, constraint: Constraint | None = None) -> None:
        asked = replace(request, options=request.options.seeded())
        request = asked.with_edit_as_prefill()
        prompt, forgettings = self._prompts.build(request), self._forgettings
        tokens = [*prompt.tokens, *(request.reply_so_far or ())]
        self._prompts.fitting(tokens, prompt.image_tokens)
        run = self.pair.new_run(recalls=request.recall is True)
        images = self._place_images(request, prompt, run, emit)
        run.chat = None if request.options.raw else (request, prompt)
        drafters = self._allowed_drafters(request.options, run)
        sampling = self._logits_processors.for_request(request, prompt, constraint)
        # Where the cache holds one sequence, a later probe would cost the conversation its cells.
        in_full = request.is_trial or self._target.pool.holds_one_sequence
        self._calibrate(request.options, emit, in_full=in_full)
        costs, acceptance = self._calibrator.recall(self._loaded.draft)
        policy = choose_policy(
            request.options,
            [*sampling.drafters, *drafters] if drafters else [],
            self._calibrator.calibration,
            costs,
            acceptance,
            prompt.dialect.is_end,
            may_share=request.may_share and self._target.pool.parallel > 1,
            earlier_tokens=_earlier_tokens(request),
        )
        run.terms = self._terms(request, prompt, run.target.images, exact=policy.exact)
        takes_turns = request.may_share and self._target.pool.holds_one_sequence
        notices = [*self._notices, *([TAKES_TURNS] if takes_turns else ())]
        notices += [*prompt.notices, *sampling.notices]
        with self._scheduler.admitted(alone=run.terms.recipe.is_fixed):
            emit(started := self._started(asked, prompt, run.target.images, policy, costs, notices))
            reply = self._reply(request, prompt, tokens, started)
            generation = self._generation(request, run, policy, sampling.sampler, costs, reply)
            report = partial(self._report, prompt, images, emit)
            _run_and_release(generation, run, report, time_baseline=request.time_baseline)
        if not reply.is_empty and forgettings == self._forgettings:
            if request.recall is True:
                self.pair.replies.add(reply.history, len(prompt.tokens), request.cache_owner)
            if request.reuse_cache and not request.is_trial:
                self.idle_work.follow_up(run, policy.controller, reply.history)
        if self._calibrator.is_provisional:
            self.idle_work.measure(self._probe)
        self._calibrator.remember(self._loaded.draft, costs, acceptance)

    def exact_calibration(self, emit: Emit) -> Calibration:
        self._calibrate(Options(exact=True), emit, in_full=True)
        return self._calibrator.calibration

    def forget(self, owner: str | None) -> None:
        """An owner's prompts and replies, or with None everyone's."""
        self._forgettings += 1
        self.idle_work.forget_conversations()
        self.pair.cache.forget(owner)
        self.pair.replies.forget(owner)
        if self.pair.vision:
            self.pair.vision.forget_images()

    def _place_images(
        self, request: Request, prompt: RenderedPrompt, run: RunSequences, emit: Emit
    ) -> PromptImages | None:
        if not (self.pair.vision and prompt.image_places):
            return None
        attached = images_in(request.messages)
        images = PromptImages(self.pair.vision, attached, prompt.image_places, emit)
        run.target.images, run.target.rows_of = images.layout, images.rows_of
        return images

    def _report(
        self,
        prompt: RenderedPrompt,
        images: PromptImages | None,
        emit: Emit,
        event: Progress | RunEvent,
    ) -> None:
        """Adds the encoder's time, and where in the prompt's text the cache ended."""
        if isinstance(event, PromptRead) and images and images.encoder_ms:
            event = replace(event, encoder_ms=round(images.encoder_ms, 3))
        if isinstance(event, PromptRead) and event.cached_tokens:
            layout = images.layout if images else NO_IMAGES
            # Counted from the end, since the text may lack the first token's BOS.
            unread = prompt.tokens[layout.text_length(event.cached_tokens) :]
            text = b"".join(map(self._target.tokenizer.spelling, unread)).decode(errors="replace")
            new_images = {span.image for span in layout.spans if span.end > event.cached_tokens}
            characters = len(prompt.text) - len(text) - len(IMAGE_LABEL) * len(new_images)
            event = replace(event, cached_characters=max(0, characters))
        emit(event)

    def _probe(self) -> None:
        self._calibrate(Options(), lambda _progress: None, in_full=True)

    def _calibrate(self, options: Options, emit: Emit, *, in_full: bool) -> None:
        if self._calibrator.needs_probe(options, in_full=in_full):
            with self._scheduler.admitted(alone=True):
                if not self._calibrator.is_batch_invariant:
                    # Stock kernels round by where cells lie, so the probe needs an empty pool.
                    self.pair.cache.evict_idle(self._target)
                for progress in self._calibrator.prepare(options, in_full=in_full):
                    emit(progress)
        self._calibrator.check(options)

    def _reply(
        self, request: Request, prompt: RenderedPrompt, tokens: list[int], started: RunStarted
    ) -> Reply:
        options, so_far, dialect = request.options, request.reply_so_far or (), prompt.dialect
        parser = None
        if options.stop and not options.raw:
            parser = ReplyParser.for_run(started)
            parser.feed(b"".join(map(dialect.piece, so_far)).decode(errors="replace"))
        if options.max_tokens:
            options = replace(options, max_tokens=max(1, options.max_tokens - len(so_far)))
        context = self._target.context - prompt.image_tokens
        parts = tokens, options, context, dialect, dialect.turn_end, parser
        if not request.infill:
            return Reply(*parts)
        reply = InfillReply(*parts)
        reply.rules = request.infill
        return reply

    def _allowed_drafters(self, options: Options, run: RunSequences) -> list[Drafter]:
        wanted = options.speculation
        drafters = self.pair.drafters_for(run, {kind.name for kind in allowed_drafters(wanted)})
        if wanted in DRAFTERS and not drafters:
            raise InputError(DRAFTERS[wanted].if_missing)
        return drafters

    def _terms(
        self, request: Request, prompt: RenderedPrompt, images: ImageLayout, *, exact: bool
    ) -> Terms:
        calibration, recipe = self._calibrator.calibration, ANY_PASSES
        if exact and not calibration.batch_invariant:
            chunked = len(prompt.tokens) - 1
            if calibration.exactness_is_free:  # small passes are cheap, so later turns use them
                chunked = min(chunked, self._prompts.first_turn(request, prompt).turn_start)
            recipe = Recipe(self._target.chunk, images.index_of(chunked))
        last_role = (
            request.messages[-1].role if request.messages and not request.options.raw else ""
        )
        starts = []
        if last_role and self._target.needs_checkpoints:
            spelling = self._target.tokenizer.spelling
            starts = text_starts(request, list(map(spelling, prompt.tokens[: prompt.turn_start])))
        # Another question about the last image parts from this prompt right after it.
        starts = [*map(images.index_of, starts), *(span.end for span in images.spans[-1:])]
        tokens, turn_start = images.expanded(prompt.tokens), images.index_of(prompt.turn_start)
        stops = foreseen_stops(tokens, turn_start, last_role, starts)
        return Terms(request.cache_owner, request.reuse_cache, recipe, stops)

    def _started(
        self,
        request: Request,
        prompt: RenderedPrompt,
        images: ImageLayout,
        policy: Policy,
        costs: PassCosts,
        notices: list[str],
    ) -> RunStarted:
        return RunStarted(
            started_at=datetime.now(UTC).isoformat(timespec="seconds"),
            request=StoredRequest.of(request),
            engine=self._loaded,
            rendered_prompt=prompt.text,
            prompt_tokens=[max(IMAGE_CELL, token) for token in images.expanded(prompt.tokens)],
            exact=policy.exact,
            pass_ms={size: round(costs.ms(size), 3) for size in range(1, LONGEST_FORECAST + 2)},
            guess_ms=guess_ms(policy.controller.drafters),
            idle=[drafter.name for drafter in policy.controller.idle],
            notices=[*notices, *policy.notices],
            markers=prompt.dialect.recorded_markers,
            call_syntax=prompt.dialect.call_syntax if request.callable_tools else UNSET,
        )

    def _generation(
        self,
        request: Request,
        run: RunSequences,
        policy: Policy,
        sampler: Sampler,
        costs: PassCosts,
        reply: Reply,
    ) -> Generation:
        target, tokens = run.target, list(reply.history)
        if run.lookup not in policy.controller.drafters:  # it feeds the draft model all the same
            run.lookup.start(tokens, sampler)
        exact_sizes = self._calibrator.calibration.exact_sizes
        prefill = Prefill(
            target,
            target.images.expanded(tokens),
            target.model.chunk,
            run.terms.recipe,
            exact_sizes,
            target.stops,
            target.images,
        )
        return Generation(
            target,
            prefill,
            policy.controller,
            sampler,
            costs,
            reply,
            files=self.pair.files,
            rolls_back_freely=not target.model.needs_checkpoints,
            logprobs=None if request.logprobs is UNSET else request.logprobs,
            sharing=self._scheduler,
            find_prefix=run.acquire_target,
            expert_bytes=target.model.expert_bytes,
        )


def _earlier_tokens(request: Request) -> float:
    """Those of the conversation's replies. Infinite where a draft must read at any price."""
    if request.is_trial or request.options.speculation != "auto":
        return math.inf
    replies = (message for message in request.messages if message.role == "assistant")
    characters = sum(
        len(reply.content)
        + len(reply.reasoning_content or "")
        + sum(len(call.arguments) for call in reply.tool_calls or ())
        for reply in replies
    )
    return characters / CHARACTERS_PER_TOKEN if request.reuse_cache else 0


def _run_and_release(
    generation: Generation, run: RunSequences, emit: Emit, *, time_baseline: bool
) -> None:
    """A failure may have spoilt the caches, so only a reply that ended or was stopped is kept."""
    is_sound = False
    try:
        finished = generation.run(emit, time_baseline=time_baseline)
        with suppress(CancelledError):
            for drafter in generation.controller.drafters:
                drafter.finish()
        is_sound = finished.reason != "error"
    finally:
        run.release(keep=is_sound)
