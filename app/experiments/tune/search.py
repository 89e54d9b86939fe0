"""Spends the budget: record the target alone, predict every set-up, then race the best few."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, cycle, islice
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
from ...protocol.errors import CancelledError, DraftscopeError, InputError, PromptTooLongError
from ...protocol.events import Progress
from ...protocol.pipe import ThreadTimings, TimeThreads
from ...protocol.requests import Setup
from ...protocol.settings import Options
from ...runs.run import Run
from ...system.machine import usable_cores
from ...system.progress import Monitor
from ..configuration import BASELINE, Configuration, Testbed
from ..prompts import Prompt
from .other_tools import FixedSetting, commands
from .playout import adaptive, best_fixed
from .ranking import WORTHWHILE, Entrant, Findings, ranked, row_of, verdict

# Guessed shares of the budget: for one reply, and by when recording and predicting must be over.
REPLY_SHARE, THREADS_SHARE, RECORDED_BY, PREDICTED_BY = 0.025, 0.02, 0.2, 0.45
SHORTEST_REPLY, LONGEST_REPLY = 24, 160
MOST_RECORDED, FINALISTS, MOST_TRIALS = 6, 3, 30
CLEAR_WIN = 0.95  # guessed: other threads must take under this share of the default's time


@dataclass(frozen=True)
class Tuning:
    setup: Setup
    options: Options
    prompts: list[Prompt]
    seconds: float
    drafts: list[str] | None = None  # None: those in the library
    system: str = ""


class _Deadline(threading.Event):
    def __init__(self, cancel: threading.Event, end: float) -> None:
        super().__init__()
        self._cancel, self._end = cancel, end

    def is_set(self) -> bool:
        return self._cancel.is_set() or time.monotonic() >= self._end


class Search:
    def __init__(self, tuning: Tuning, client: EngineClient, monitor: Monitor) -> None:
        self._tuning, self._caller = tuning, monitor
        self._testbed, self._options = Testbed(client, tuning.setup, tuning.system), tuning.options
        self._baseline = Entrant(BASELINE, 1.0)
        self._entrants: list[Entrant] = []
        self._recorded: list[Run] = []
        self._fixed: dict[str, FixedSetting] = {}  # the best for other tools, by drafter
        self._lookup_pays = False
        self._notes: list[str] = []
        self._stage = ""

    def run(self) -> Iterator[Findings]:
        """Yields the findings so far. The last are final, however the search ended."""
        for draft in self._tuning.drafts or ():
            check_setup(replace(self._tuning.setup, draft=draft))
        with self._testbed.client.exclusive(self._caller), suppress(CancelledError):
            self._began = time.monotonic()
            deadline = _Deadline(self._caller.cancel, self._began + self._tuning.seconds)
            self._monitor = Monitor(cancel=deadline)
            self._record()
            for _ in chain(self._predict(), self._race()):
                yield self._findings()
        yield self._findings()

    def _record(self) -> None:
        self._say("Loading and measuring the target")
        if self._tuning.setup.placement.threads is None and len(counts := thread_counts()) > 1:
            threads = quicker_count(self._time_threads(counts).target_ms, counts[0])
            self._baseline.configuration = replace(BASELINE, threads=threads)
            self._notes.append(f"Threads tried: {', '.join(map(str, counts))}.")
        brief = replace(self._options, max_tokens=2)
        single_ms = self._generate(self._baseline.configuration, "Hi", brief).started.pass_ms[1]
        tokens = int(1000 * REPLY_SHARE * self._tuning.seconds / max(single_ms, 1e-3))
        limit = self._options.max_tokens or max(SHORTEST_REPLY, min(tokens, LONGEST_REPLY))
        self._options = replace(self._options, max_tokens=limit)
        for runs in islice(self._trials([self._baseline], once=True), MOST_RECORDED):
            self._recorded += runs
            if self._spent > RECORDED_BY:
                break
        if not self._recorded:
            raise InputError("No prompt fits the context and gets a reply to time. Use others.")

    def _predict(self) -> Iterator[None]:
        base = replace(self._baseline.configuration, speculation="auto")
        self._consider(base)
        drafts = self._tuning.drafts
        found, notes = library_drafts(self._tuning.setup, free_memory(self._monitor))
        self._notes += notes
        for index, draft in enumerate(found if drafts is None else drafts):
            yield
            if index and self._spent > PREDICTED_BY:
                self._notes.append(f"There was no time to try {Path(draft).name}.")
                continue
            self._say(f"Trying {Path(draft).name}")
            configuration = replace(base, draft=draft)
            with self._leaving_out(Entrant(configuration, 0.0), []):
                self._consider(self._with_best_threads(configuration))

    def _with_best_threads(self, configuration: Configuration) -> Configuration:
        self._testbed.load(configuration, self._options, self._monitor)
        if self._tuning.setup.placement.draft_threads or len(counts := thread_counts()) == 1:
            return configuration
        times_ms = self._time_threads(counts, draft_only=True).draft_ms
        default = self._testbed.setup.placement.threads or counts[0]
        quicker = quicker_count(times_ms, default) if default in times_ms else None
        return replace(configuration, draft_threads=quicker)

    def _consider(self, configuration: Configuration) -> None:
        self._testbed.load(configuration, self._options, self._monitor)
        forced = [self._testbed.teacher_force(run, self._monitor) for run in self._recorded]
        started, drafters = self._recorded[-1].started, list(forced[0].hits)
        pass_ms, last = started.pass_ms, drafters[-1]
        if configuration.draft is None:
            lookup = replace(configuration, speculation="lookup")
            self._entrants.append(Entrant(lookup, adaptive(forced, ["lookup"], pass_ms)))
            self._lookup_pays = self._entrants[-1].predicted > WORTHWHILE
        if not DRAFTERS[last].uses_file:
            return
        predicted = adaptive(forced, drafters, pass_ms)
        self._entrants.append(Entrant(configuration, predicted))
        if configuration.draft and started.engine.build.gpu_offload:
            on_cpu = replace(configuration, draft_gpu_layers=0)
            self._entrants.append(Entrant(on_cpu, 0.99 * predicted))
        speed_up, length = best_fixed(forced, last, pass_ms, rereads=True)
        fixed = FixedSetting(speed_up, length, configuration.draft, last)
        judged, rival = check_setup(self._testbed.setup), self._fixed.get(last, FixedSetting())
        is_portable = DRAFTERS[last].spec_type and (not judged or judged.llama_cpp_accepts)
        if is_portable and fixed.speed_up > max(WORTHWHILE, rival.speed_up):
            self._fixed[last] = fixed

    def _race(self) -> Iterator[None]:
        racing = sorted(self._entrants, key=lambda one: -one.predicted)[:FINALISTS]
        racing.append(self._baseline)
        for runs in islice(self._trials(racing), MOST_TRIALS):
            for one, run in zip(racing, runs, strict=True):
                one.speeds.append(run.stats.tokens_per_second)
            leader = ranked(racing[:-1], self._baseline)[0]
            for one in racing[:-1]:
                lead = leader.against(one)
                one.dropped = bool(lead and lead.is_surely_above_one)
            racing[:] = [one for one in racing if not one.dropped]
            yield

    def _trials(self, racing: list[Entrant], *, once: bool = False) -> Iterator[list[Run]]:
        """Each prompt in turn, on all who are still racing, in an order that rotates."""
        prompts = self._tuning.prompts
        turns = prompts if once else islice(cycle(prompts), MOST_TRIALS + len(prompts))
        for turn, prompt in enumerate(turns):
            self._say("Recording the target alone" if once else "Racing the finalists")
            shift, runs, options = turn % len(racing), {}, self._options.seeded(turn)
            with suppress(PromptTooLongError):
                for one in racing[shift:] + racing[:shift]:
                    with self._leaving_out(one, racing):
                        runs[one] = self._generate(one.configuration, prompt.text, options)
                if all(run.stats.tokens_per_second for run in runs.values()):
                    yield [runs[one] for one in racing]

    @contextmanager
    def _leaving_out(self, entrant: Entrant, racing: list[Entrant]) -> Iterator[None]:
        """A draft that fails costs only its own place."""
        try:
            yield
        except DraftscopeError as error:
            draft = entrant.configuration.draft
            if not draft or isinstance(error, CancelledError | PromptTooLongError):
                raise
            self._notes.append(f"{Path(draft).name} was left out. {error}")
            for entrants in (racing, self._entrants):
                entrants[:] = [one for one in entrants if one is not entrant]
            self._fixed = {name: one for name, one in self._fixed.items() if one.draft != draft}

    def _generate(self, configuration: Configuration, text: str, options: Options) -> Run:
        self._say("")
        options = self._testbed.load(configuration, options, self._monitor)
        return self._testbed.generate(text, options, self._monitor, reuse_cache=True)

    def _time_threads(self, counts: list[int], *, draft_only: bool = False) -> ThreadTimings:
        job = TimeThreads(counts, 1000 * THREADS_SHARE * self._tuning.seconds, draft_only)
        testbed = self._testbed
        return cast(ThreadTimings, testbed.client.submit(testbed.setup, job).wait(self._monitor))

    @property
    def _spent(self) -> float:
        return (time.monotonic() - self._began) / self._tuning.seconds

    def _say(self, stage: str) -> None:
        self._stage = stage or self._stage
        self._monitor.check()
        self._caller.report(Progress(self._stage, self._spent, 1))

    def _findings(self) -> Findings:
        order = ranked(self._entrants, self._baseline)
        sentence, winner = verdict(order, self._baseline)
        lines = None
        if self._recorded:
            target = self._recorded[0].started.engine.target
            # What lost its race here must not be recommended elsewhere.
            helps = winner is None or winner.speculation != "off"
            fixed, lookup = (self._fixed, self._lookup_pays) if helps else ({}, False)
            lines = commands(self._tuning.setup, target, list(fixed.values()), lookup=lookup)
        return Findings(
            target=self._tuning.setup.target,
            verdict=sentence,
            winner=winner,
            ranking=[row_of(one, self._baseline) for one in order if self._recorded],
            commands=lines,
            notes=list(self._notes),
            seconds=round(time.monotonic() - self._began, 1),
        )


def library_drafts(setup: Setup, free: FreeMemory) -> tuple[list[str], list[str]]:
    """The paths of those that fit, likeliest first, and notes on heads that were passed over."""
    target, entries = inspect_local(Path(setup.target)), list_models()
    drafts, place = local_drafts(target, entries), setup.placement
    advice = rank(target, drafts, free, place.context, place.kernels)
    heads = [entry for entry in entries if HEAD in (entry.problem or "") and not entry.profile]
    notes = [f"{entry.name} was not measured. {entry.problem}" for entry in heads]
    return [one.path for one in advice if one.path and one.fit != "too large"], notes


def thread_counts() -> list[int]:
    """The default comes first. Fewer can win where memory or slow cores set the pace."""
    cores = usable_cores()
    return [n for n in dict.fromkeys((cores, cores - 1, 3 * cores // 4, cores // 2)) if n > 0]


def quicker_count(times_ms: dict[int, float], default: int) -> int | None:
    """None unless another count clearly beats the default."""
    best = min(times_ms, key=times_ms.__getitem__, default=default)
    return best if best != default and times_ms[best] < CLEAR_WIN * times_ms[default] else None
