"""Spends the budget: record the target alone, predict every set-up, then race the best few."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import cast

from msgspec.structs import replace

from ...client.doctor import free_memory
from ...client.service import EngineClient
from ...gguf.kinds import HEAD
from ...gguf.memory import FreeMemory
from ...gguf.pairing import check_setup
from ...models.advice import local_drafts, rank
from ...models.inspection import inspect_local
from ...models.library import list_models
from ...protocol.drafters import DRAFTERS
from ...protocol.errors import CancelledError, DraftscopeError, InputError, PromptError
from ...protocol.events import Progress
from ...protocol.pipe import ThreadTimings, TimeThreads
from ...protocol.requests import Setup
from ...protocol.settings import Options
from ...runs.run import Run
from ...system.machine import default_threads, usable_cores
from ...system.progress import Monitor
from ...system.units import format_duration
from ..configuration import BASELINE, Configuration, Testbed
from ..prompts import Prompt
from .other_tools import FixedSetting, commands
from .playout import adaptive, best_fixed
from .ranking import WORTHWHILE, Entrant, Findings, ranked, row_of, verdict
from .state import Recorded, TuneState, Tuning

# Shares of the time budget. They are guessed, not fitted.
REPLY_SHARE = 0.025  # for one reply
THREADS_SHARE = 0.02  # for timing one model's thread counts
RECORDED_BY = 0.2  # recording stops once this much is spent
PREDICTED_BY = 0.45  # and no further draft is tried after this much
SHORTEST_REPLY, LONGEST_REPLY = 24, 160  # in tokens
MAX_RECORDED, FINALISTS, MAX_TRIALS = 6, 3, 30
CLEAR_WIN = 0.95  # guessed: other threads must take under this share of the default's time


class _Deadline(threading.Event):
    """A cancel event that also fires when the time is up."""

    def __init__(self, cancel: threading.Event, end: float) -> None:
        super().__init__()
        self._cancel, self._end = cancel, end

    def is_set(self) -> bool:
        return self._cancel.is_set() or time.monotonic() >= self._end


class Search:
    def __init__(self, tuning: Tuning, client: EngineClient, monitor: Monitor) -> None:
        self._tuning, self._caller, self._path = tuning, monitor, tuning.state_path
        self._testbed = Testbed(client, tuning.setup, tuning.system)
        self._state = TuneState.load_from(self._path) or TuneState()
        self.left_out: list[str] = []  # the drafts that failed
        self._notes: list[str] = []  # not saved with the state, since resuming would outdate them
        if spent := self._state.spent_seconds:
            self._notes.append(f"This went on from an unfinished tune of {format_duration(spent)}.")
        self._stage, self._began = "", time.monotonic() - spent

    def run(self) -> Iterator[Findings]:
        """Yields the findings so far. The last are final, even if an error follows them."""
        for draft in self._tuning.drafts or ():
            check_setup(replace(self._tuning.setup, draft=draft))
        try:
            with self._testbed.client.exclusive(self._caller), suppress(CancelledError):
                self._began = time.monotonic() - self._state.spent_seconds
                deadline = _Deadline(self._caller.cancel, self._began + self._tuning.seconds)
                self._monitor = Monitor(cancel=deadline)
                self._record()
                for _ in chain(self._predict(), self._race()):
                    self._save()
                    yield self._findings()
        except DraftscopeError:
            if self._state.recorded:
                yield self._findings()
            raise
        if not self._caller.cancel.is_set():
            with suppress(OSError):
                self._path.unlink()
        yield self._findings()

    @property
    def _options(self) -> Options:
        return replace(self._tuning.options, max_tokens=self._state.max_tokens)

    def _save(self) -> None:
        self._state.spent_seconds = time.monotonic() - self._began
        self._state.try_to_save(self._path)

    def _record(self) -> None:
        """Stage 1: replies of the target alone, which the drafters are later scored against."""
        self._report_progress("Loading and measuring the target")
        state = self._state
        if state.max_tokens is None:
            self._time_target()
        if not state.tried:
            turns = range(state.turn, len(self._tuning.prompts))
            for [run] in self._trials([state.baseline], turns, "Recording the target alone"):
                state.recorded.append(Recorded(run.started, [token.id for token in run.tokens]))
                self._save()
                if self._spent > RECORDED_BY or len(state.recorded) >= MAX_RECORDED:
                    break
            state.turn = 0
        if not state.recorded:
            raise InputError("No prompt fits the context and gets a reply to time. Use others.")

    def _time_target(self) -> None:
        state, tuning = self._state, self._tuning
        if tuning.setup.placement.threads is None and len(counts := thread_counts()) > 1:
            threads = quicker_count(self._time_threads(counts).target_ms, counts[0])
            state.baseline.configuration = replace(BASELINE, threads=threads)
            state.notes.append(f"Threads tried: {', '.join(map(str, counts))}.")
        brief = replace(tuning.options, max_tokens=2)
        single_ms = self._generate(
            state.baseline.configuration, Prompt("Hi"), brief
        ).started.pass_ms[1]
        tokens = int(1000 * REPLY_SHARE * tuning.seconds / max(single_ms, 1e-3))
        limit = max(SHORTEST_REPLY, min(tokens, LONGEST_REPLY))
        state.max_tokens = tuning.options.max_tokens or limit

    def _predict(self) -> Iterator[None]:
        """Stage 2: a predicted speed-up for each draft. Yields whenever there may be news."""
        state, drafts = self._state, self._tuning.drafts
        base = replace(state.baseline.configuration, speculation="auto")
        if None not in state.tried:
            self._consider(base)
        found, notes = library_drafts(self._tuning.setup, free_memory(self._monitor))
        self._notes += notes
        for index, draft in enumerate(found if drafts is None else drafts):
            yield
            if draft in state.tried:
                continue
            if index and self._spent > PREDICTED_BY:
                self._notes.append(f"There was no time to try {Path(draft).name}.")
                continue
            self._report_progress(f"Trying {Path(draft).name}")
            configuration = replace(base, draft=draft)
            with self._leaving_out(Entrant(configuration, 0.0), []):
                self._consider(self._with_best_threads(configuration))
        yield

    def _with_best_threads(self, configuration: Configuration) -> Configuration:
        self._testbed.load(configuration, self._options, self._monitor)
        if self._tuning.setup.placement.draft_threads or len(counts := thread_counts()) == 1:
            return configuration
        times_ms = self._time_threads(counts, draft_only=True).draft_ms
        default = self._testbed.setup.placement.threads or counts[0]
        quicker = quicker_count(times_ms, default) if default in times_ms else None
        return replace(configuration, draft_threads=quicker)

    def _consider(self, configuration: Configuration) -> None:
        """Teacher-forces its drafters on the recorded replies, and enters it with a prediction."""
        self._testbed.load(configuration, self._options, self._monitor)
        state, testbed = self._state, self._testbed
        forced = [
            testbed.teacher_force(recorded.started, recorded.reply, self._monitor)
            for recorded in state.recorded
        ]
        pairing = check_setup(testbed.setup)
        state.tried.append(configuration.draft)
        started, drafters = state.recorded[-1].started, list(forced[0].hits)
        pass_ms, main_drafter = started.pass_ms, drafters[-1]
        if configuration.draft is None:
            lookup = replace(configuration, speculation="lookup")
            state.entrants.append(Entrant(lookup, adaptive(forced, ["lookup"], pass_ms)))
            state.lookup_pays = state.entrants[-1].predicted > WORTHWHILE
        if not DRAFTERS[main_drafter].uses_file:
            return
        predicted = adaptive(forced, drafters, pass_ms)
        state.entrants.append(Entrant(configuration, predicted))
        if configuration.draft and started.engine.build.gpu_offload:
            on_cpu = replace(configuration, draft_gpu_layers=0)
            state.entrants.append(Entrant(on_cpu, 0.99 * predicted))  # ranks just after its twin
        speed_up, length = best_fixed(forced, main_drafter, pass_ms, rereads=True)
        fixed = FixedSetting(speed_up, length, configuration.draft, main_drafter)
        incumbent = state.fixed.get(main_drafter, FixedSetting())
        is_portable = DRAFTERS[main_drafter].spec_type and (
            not pairing or pairing.llama_cpp_accepts
        )
        if is_portable and fixed.speed_up > max(WORTHWHILE, incumbent.speed_up):
            state.fixed[main_drafter] = fixed

    def _race(self) -> Iterator[None]:
        """Stage 3: times the finalists, and drops those that trail. Yields after each trial."""
        state, baseline = self._state, self._state.baseline
        racing = sorted(state.entrants, key=lambda entrant: -entrant.predicted)[:FINALISTS]
        if any(entrant.speeds for entrant in state.entrants):
            racing = [
                entrant for entrant in state.entrants if entrant.speeds and not entrant.dropped
            ]
        racing.append(baseline)
        turns = range(state.turn, MAX_TRIALS + len(self._tuning.prompts))
        trials = self._trials(racing, turns, "Racing the finalists")
        for runs in islice(trials, MAX_TRIALS - len(baseline.speeds)):
            for entrant, run in zip(racing, runs, strict=True):
                entrant.speeds.append(run.stats.tokens_per_second)
                entrant.tokens_per_pass.append(run.stats.tokens_per_pass)
            leader = ranked(racing[:-1], baseline)[0]
            for entrant in racing[:-1]:
                lead = leader.against(entrant)
                entrant.dropped = bool(lead and lead.is_surely_above_one)
            racing[:] = [entrant for entrant in racing if not entrant.dropped]
            yield

    def _trials(self, racing: list[Entrant], turns: range, stage: str) -> Iterator[list[Run]]:
        """Each prompt in turn, on all who are still racing, in an order that rotates."""
        for turn in turns:
            self._report_progress(stage)
            prompt = self._tuning.prompts[turn % len(self._tuning.prompts)]
            shift, runs, options = turn % len(racing), {}, self._options.seeded(turn)
            with suppress(PromptError):
                for entrant in racing[shift:] + racing[:shift]:
                    with self._leaving_out(entrant, racing):
                        runs[entrant] = self._generate(entrant.configuration, prompt, options)
                self._state.turn = turn + 1
                if all(run.stats.tokens_per_second for run in runs.values()):
                    yield [runs[entrant] for entrant in racing]

    @contextmanager
    def _leaving_out(self, entrant: Entrant, racing: list[Entrant]) -> Iterator[None]:
        """If the entrant's draft fails, drops that entrant and carries on. Its timings are kept."""
        try:
            yield
        except DraftscopeError as error:
            state, draft = self._state, entrant.configuration.draft
            if not draft or isinstance(error, CancelledError | PromptError):
                raise
            check_setup(replace(self._tuning.setup, draft=None))  # the target may be to blame
            self.left_out.append(draft)
            self._notes.append(f"{Path(draft).name} was left out. {error}")
            entrant.dropped = True
            racing[:] = [other for other in racing if other is not entrant]
            state.entrants = [
                other for other in state.entrants if other.speeds or other is not entrant
            ]
            state.fixed = {
                name: fixed for name, fixed in state.fixed.items() if fixed.draft != draft
            }

    def _generate(self, configuration: Configuration, prompt: Prompt, options: Options) -> Run:
        self._report_progress("")
        options = self._testbed.load(configuration, options, self._monitor)
        return self._testbed.generate(prompt, options, self._monitor, reuse_cache=True)

    def _time_threads(self, counts: list[int], *, draft_only: bool = False) -> ThreadTimings:
        job = TimeThreads(counts, 1000 * THREADS_SHARE * self._tuning.seconds, draft_only)
        testbed = self._testbed
        return cast(ThreadTimings, testbed.client.submit(testbed.setup, job).wait(self._monitor))

    @property
    def _spent(self) -> float:
        """The share of the budget that is used up."""
        return (time.monotonic() - self._began) / self._tuning.seconds

    def _report_progress(self, stage: str) -> None:
        self._stage = stage or self._stage
        self._monitor.check()
        self._caller.report(Progress(self._stage, self._spent, 1))

    def _findings(self) -> Findings:
        order = ranked(self._state.entrants, self._state.baseline)
        sentence, winner = verdict(order, self._state.baseline)
        lines = None
        if self._state.recorded:
            target = self._state.recorded[0].started.engine.target
            # What lost its race here must not be recommended elsewhere.
            helps = winner is None or winner.speculation != "off"
            fixed, lookup = (self._state.fixed, self._state.lookup_pays) if helps else ({}, False)
            lines = commands(self._tuning.setup, target, list(fixed.values()), lookup=lookup)
        return Findings(
            target=self._tuning.setup.target,
            verdict=sentence,
            winner=winner,
            ranking=[
                row_of(entrant, self._state.baseline) for entrant in order if self._state.recorded
            ],
            commands=lines,
            notes=[*self._state.notes, *self._notes],
            seconds=round(time.monotonic() - self._began, 1),
        )


def library_drafts(setup: Setup, free: FreeMemory) -> tuple[list[str], list[str]]:
    """The paths of the drafts that fit in memory, best first, and notes on unusable heads."""
    target, entries = inspect_local(Path(setup.target)), list_models()
    advice = rank(target, local_drafts(target, entries), free, setup.placement)
    heads = [entry for entry in entries if HEAD in (entry.problem or "") and not entry.profile]
    notes = [f"{entry.name} was not measured. {entry.problem}" for entry in heads]
    return [draft.path for draft in advice if draft.path and draft.fit != "too large"], notes


def thread_counts() -> list[int]:
    """The default comes first. Efficiency cores may add to it, and memory may reward fewer."""
    default = default_threads()
    counts = default, usable_cores(), default - 1, 3 * default // 4, default // 2
    return [count for count in dict.fromkeys(counts) if count > 0]


def quicker_count(times_ms: dict[int, float], default: int) -> int | None:
    """None unless another count clearly beats the default."""
    best = min(times_ms, key=times_ms.__getitem__, default=default)
    return best if best != default and times_ms[best] < CLEAR_WIN * times_ms[default] else None
