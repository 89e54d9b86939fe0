"""Draft, verify, keep the matching prefix."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Protocol

from msgspec import UNSET
from msgspec.structs import replace

from ..protocol.drafters import dropped_sentence
from ..protocol.errors import CancelledError, DraftscopeError, PromptError
from ..protocol.events import Emit, Progress, PromptRead, RoundFinished, RunFinished
from .control.costs import PassCosts, PassLoad
from .control.draft import Controller, Draft
from .drafters.base import Drafter, DrafterError, PricedDrafter, blaming
from .interfaces import LanguageModel
from .prefill import Prefill
from .reply import Reply
from .sampling import NotANumberError, Pick, Sampler, log_probabilities

BASELINE_PASSES, BASELINE_BUDGET_MS = 5, 300  # guessed: enough for a median, and hardly noticed


class Sharing(Protocol):
    """What the scheduler tells a reply about the others that run beside it."""

    def load(self) -> PassLoad: ...

    def count_others(self) -> int:
        """The most that have run beside it since this was last asked."""

    def own_clock(self) -> float:
        """In seconds, counting only its own work and its part of shared passes."""


@dataclass
class Generation:
    target: LanguageModel
    prefill: Prefill
    controller: Controller
    sampler: Sampler
    costs: PassCosts
    reply: Reply
    clock: Callable[[], float] = time.perf_counter
    files: Mapping[str, str] = field(default_factory=dict)  # the target's, and each drafter's
    rolls_back_freely: bool = True  # or else undoing a pass may mean reading the reply again
    logprobs: int | None = None  # as in the request
    sharing: Sharing | None = None
    # Fills the target's empty cache from the prompt cache, and yields how many tokens it holds.
    find_prefix: Callable[[Sequence[int]], Iterable[int]] = lambda _prompt: ()
    expert_bytes: Callable[[], int] = lambda: 0  # of experts' weights that have been read so far

    def run(self, emit: Emit, *, time_baseline: bool = False) -> RunFinished:
        """Stop arrives as an error from any pass, of the target or of a drafter."""
        error, closing_ms = None, []
        self.costs.steady.can_pad = self.rolls_back_freely
        try:
            self._read_prompt(emit, time_baseline)
            while not self.reply.finish_reason:
                emit(self._round())
                # A recurrent model's rollback runs passes and can be stopped, so it comes second.
                self._roll_back(len(self.reply.history) - 1)
            if time_baseline and self.rolls_back_freely:
                closing_ms = self._time_plain_passes()
        except NotANumberError as failure:
            error = f"The target {self.files.get('target', 'model')} failed. {failure}"
        except PromptError as failure:  # the request is at fault, so its sender must not retry
            emit(self.reply.finish(str(failure)))
            raise
        except DraftscopeError as failure:
            error = None if isinstance(failure, CancelledError) else str(failure)
        emit(finished := replace(self.reply.finish(error), baseline_pass_ms=closing_ms or UNSET))
        return finished

    def _round(self) -> RoundFinished:
        history, began_ms = self.reply.history, self._now_ms()
        first = self.reply.is_empty  # the first token comes alone, so that every later one is timed
        own_began_ms = self._own_ms()
        self._note_load()
        draft = Draft(history, 0, self.sampler) if first else self._draft()
        guessed, drafted_ms = draft.tokens, self._now_ms()
        own_draft_ms = self._own_ms() - own_began_ms

        bytes_before = self.expert_bytes()
        size = self.costs.pass_size(len(guessed) + 1, self.reply.remaining)
        padding = [history[-1]] * (size - len(guessed) - 1)  # it is dropped like rejected guesses
        rows = self.target.evaluate([history[-1], *guessed, *padding], size)
        verified_ms, expert_bytes = self._now_ms(), self.expert_bytes() - bytes_before

        picks: list[Pick] = []
        for position, (row, guess) in enumerate(zip(rows, [*guessed, None], strict=False)):
            picks.append(self.sampler.pick(row, history, guessed[:position]))
            if self.logprobs is not None:
                picks[-1].logprobs = log_probabilities(row, picks[-1].token, self.logprobs)
            if picks[-1].token != guess:
                break

        draft_ms, verify_ms, length = drafted_ms - began_ms, verified_ms - drafted_ms, len(history)
        finished = self.reply.add_round(draft, picks, draft_ms, verify_ms, self._now_ms())
        if others := self._count_others():
            finished = replace(finished, round=replace(finished.round, shared_with=others))
        else:
            self.costs.observe(len(rows), verify_ms, expert_bytes)
        for drafter in self.controller.drafters:
            with self._dropped_on_failure(drafter):
                drafter.observe(picks[: len(history) - length])
        if not first:
            self.controller.learn(draft, history[length:], own_draft_ms)
        return finished

    def _draft(self) -> Draft:
        while True:
            draft = Draft(self.reply.history, self.reply.remaining - 1, self.sampler)
            try:
                self.controller.fill(draft)
            except DrafterError as error:
                self._drop(error)
            else:
                return draft

    def _drop(self, error: DrafterError) -> None:
        """The text does not depend on who drafts, so it goes on unchanged."""
        name = error.drafter.name
        self.controller.drop(error.drafter)
        self.reply.dropped.append(dropped_sentence(self.files.get(name, name), str(error)))

    def _start(self, drafter: Drafter) -> None:
        prompt = self.reply.history
        with self._dropped_on_failure(drafter):
            drafter.start(prompt, self.sampler)
            if isinstance(drafter, PricedDrafter) and drafter.prefill_ms(prompt):
                draft = Draft(prompt, self.reply.remaining, self.sampler)
                wanted = self.controller.wants_prefill(drafter, draft)
                while wanted and drafter.prefill_chunk(prompt):
                    pass

    @contextmanager
    def _dropped_on_failure(self, drafter: Drafter) -> Iterator[None]:
        try:
            with blaming(drafter):
                yield
        except DrafterError as error:
            self._drop(error)

    def _roll_back(self, length: int) -> None:
        """`length` counts the text alone, as the reply's history does."""
        length += self.prefill.images.added_tokens
        if length < len(self.target.tokens):
            began_ms = self._own_ms()
            self.target.roll_back(length)
            self.costs.observe_rollback(self._own_ms() - began_ms)

    def _read_prompt(self, emit: Emit, time_baseline: bool) -> None:
        prompt, began_ms = self.prefill.prompt, self._now_ms()
        for loaded in self.find_prefix(prompt):
            emit(Progress("Loading the cached prompt", loaded, len(prompt), "tokens"))
        cached = len(self.target.tokens)
        for done in self.prefill.read():
            emit(Progress("Reading the prompt", done - cached, len(prompt) - cached, "tokens"))
        read_ms = self._now_ms()
        self._note_load()
        for drafter in self.controller.drafters:
            self._start(drafter)
        read = PromptRead(
            cached_tokens=cached,
            shared_with=self._count_others() or UNSET,
            target_ms=round(read_ms - began_ms, 3),
            draft_ms=round(self._now_ms() - read_ms, 3),
            baseline_pass_ms=self._time_plain_passes() if time_baseline else [],
        )
        emit(read)

    def _time_plain_passes(self) -> list[float]:
        """Gives none once another reply runs, since that would flatter the speed-up."""
        history = self.reply.history
        times_ms: list[float] = []
        while len(times_ms) < BASELINE_PASSES:
            if self._count_others():
                return []
            began_ms = self._now_ms()
            self.sampler.pick(self.target.evaluate(history[-1:], 1)[0], history)
            times_ms.append(round(self._now_ms() - began_ms, 3))
            self.target.roll_back(self.prefill.images.index_of(len(history) - 1))
            if len(times_ms) >= 3 and sum(times_ms) > BASELINE_BUDGET_MS:
                break
        return [] if self._count_others() else times_ms

    def _note_load(self) -> None:
        if self.sharing:
            self.costs.load = self.sharing.load()

    def _count_others(self) -> int:
        return self.sharing.count_others() if self.sharing else 0

    def _own_ms(self) -> float:
        return 1000 * self.sharing.own_clock() if self.sharing else self._now_ms()

    def _now_ms(self) -> float:
        return 1000 * self.clock()
