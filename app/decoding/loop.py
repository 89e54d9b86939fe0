"""Draft, verify, keep the matching prefix."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ..protocol.errors import CancelledError, DraftscopeError
from ..protocol.events import Progress, PromptRead, RoundFinished, RunFinished
from .control.costs import PassCosts
from .control.draft import Controller, Draft
from .interfaces import LanguageModel
from .prefill import Prefill
from .reply import Reply
from .sampling import Pick, Sampler

BASELINE_PASSES = 7
BASELINE_BUDGET_MS = 500


@dataclass
class Generation:
    target: LanguageModel
    reader: Prefill
    controller: Controller
    sampler: Sampler
    costs: PassCosts
    reply: Reply
    clock: Callable[[], float] = time.perf_counter

    def run(
        self, *, time_baseline: bool = False
    ) -> Iterator[Progress | PromptRead | RoundFinished | RunFinished]:
        """Stop arrives as an error from a backend, wherever the run happens to be."""
        try:
            yield from self._read_prompt(time_baseline)
            while not self.reply.finish_reason:
                yield self._round()
                # A recurrent model's rollback runs passes, so it can be stopped: the round is out.
                self._rewind(len(self.reply.history) - 1)
        except CancelledError:
            yield self.reply.finish()
        except DraftscopeError as error:
            yield self.reply.finish(str(error))
        else:
            yield self.reply.finish()

    def _round(self) -> RoundFinished:
        history, began_ms = self.reply.history, self._now_ms()
        # The first token comes alone, so that every later one is timed.
        first = self.reply.is_empty
        draft = (
            Draft("first") if first else self.controller.draft(history, self.reply.remaining - 1)
        )
        guessed, drafted_ms = draft.tokens, self._now_ms()

        rows = self.target.evaluate([history[-1], *guessed], len(guessed) + 1)
        verified_ms = self._now_ms()

        picks: list[Pick] = []
        for position, (row, guess) in enumerate(zip(rows, [*guessed, None], strict=True)):
            picks.append(self.sampler.pick(row, history, guessed[:position]))
            if picks[-1].token != guess:
                break

        draft_ms, verify_ms = drafted_ms - began_ms, verified_ms - drafted_ms
        length = len(history)
        finished = self.reply.add_round(draft, picks, draft_ms, verify_ms, self._now_ms())
        self.costs.observe(len(rows), verify_ms)
        if not first:
            self.controller.learn(draft, history[length:], draft_ms)
        return finished

    def _rewind(self, length: int) -> None:
        if length < len(self.target.tokens):
            began_ms = self._now_ms()
            self.target.rewind(length)
            self.costs.observe_rewind(self._now_ms() - began_ms)

    def _read_prompt(self, time_baseline: bool) -> Iterator[Progress | PromptRead]:
        prompt, remaining, began_ms = self.reply.history, self.reply.remaining, self._now_ms()
        cached = self.reader.keep_cached()
        for done in self.reader.read():
            yield Progress("Reading the prompt", done - cached, len(prompt) - cached, "tokens")
        read_ms = self._now_ms()
        for drafter in self.controller.drafters:
            drafter.start(prompt, self.sampler)
            if drafter.prefill_ms(prompt) and self.controller.wants(drafter, prompt, remaining):
                while drafter.prefill_chunk(prompt):
                    pass
        yield PromptRead(
            cached_tokens=cached,
            target_ms=round(read_ms - began_ms, 3),
            draft_ms=round(self._now_ms() - read_ms, 3),
            baseline_pass_ms=self._time_plain_passes() if time_baseline else [],
        )

    def _time_plain_passes(self) -> list[float]:
        prompt = self.reply.history
        times_ms: list[float] = []
        while len(times_ms) < BASELINE_PASSES:
            began_ms = self._now_ms()
            self.sampler.pick(self.target.evaluate(prompt[-1:], 1)[0], prompt)
            times_ms.append(round(self._now_ms() - began_ms, 3))
            self.target.rewind(len(prompt) - 1)
            if len(times_ms) >= 3 and sum(times_ms) > BASELINE_BUDGET_MS:
                break
        return times_ms

    def _now_ms(self) -> float:
        return 1000 * self.clock()
