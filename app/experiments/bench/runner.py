"""Runs each prompt on every contender before the next prompt, so noise affects all alike."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import psutil
from msgspec.structs import replace

from ...client.service import EngineClient
from ...gguf.memory import context_for
from ...gguf.model_file import open_model
from ...models.measured import remember
from ...protocol.errors import PromptError
from ...protocol.events import Progress
from ...protocol.requests import Setup
from ...protocol.settings import Options
from ...runs.run import Run
from ...system import paths
from ...system.progress import Monitor
from ...system.store import Stored
from ..configuration import ALONE, Configuration, Testbed
from ..prompts import Prompt
from .answer import AnswerSums, BenchAnswer
from .ledger import fingerprint
from .measurement import Benchmark, Reading, Runs, Skipped, Trial
from .results import Results, StoredResults
from .summary import DetailSums, ReportTable, speed_up_sums

WARM_UP = Prompt("Count.")


class Evaluation(NamedTuple):
    """A benchmark's results so far, for the window."""

    results: StoredResults
    new_trials: list[Trial]
    skipped: list[tuple[int, str]]  # the first few
    speed_ups: ReportTable
    details: ReportTable
    answer: BenchAnswer | None


class _Summary:
    """Follows results as they grow, and looks at each trial once."""

    def __init__(self, results: StoredResults) -> None:
        names = [name for name in results.benchmark.contenders if name != ALONE]
        self._results, self._seen = results, 0
        self._speed_ups, self._details = speed_up_sums(names), DetailSums(names)
        self._answer = AnswerSums(results.benchmark)

    def catch_up(self) -> Evaluation:
        results = self._results
        new, self._seen = results.trials[self._seen :], len(results.trials)
        skipped = list(islice(results.skipped.items(), 2))
        tables = self._speed_ups.add(new), self._details.add(new)
        return Evaluation(results, new, skipped, *tables, self._answer.add(new))


class LastEvaluation(Stored, kw_only=True):
    FILE = "last-evaluation.json"
    folder: str = ""  # its name, under evaluations/
    benchmark: Benchmark | None = None


def last_evaluation() -> Evaluation | None:
    last = LastEvaluation.load()
    if last.benchmark is None:
        return None
    results = StoredResults(paths.home() / "evaluations" / last.folder, last.benchmark)
    results.read()
    return _Summary(results).catch_up() if results.trials else None


def evaluate(benchmark: Benchmark, client: EngineClient, monitor: Monitor) -> Iterator[Evaluation]:
    """Runs or resumes it in a folder of the home, and yields after each trial."""
    folder = paths.home() / "evaluations" / fingerprint(benchmark)
    with closing(Results(folder, benchmark)) as results:
        summary, is_noted = _Summary(results), False
        for _ in chain([None], run_benchmark(results, client, monitor)):
            if results.trials and not is_noted:
                LastEvaluation(folder=folder.name, benchmark=benchmark).save()
                is_noted = True
            yield summary.catch_up()


def run_benchmark(
    results: Results, client: EngineClient, monitor: Monitor
) -> Iterator[Trial | Skipped]:
    """Runs what `results` still lacks, and saves each outcome before it is yielded."""
    benchmark, pending = results.benchmark, results.pending()
    total = len(benchmark.prompts) * benchmark.repeats
    with client.exclusive(monitor), ExitStack() as stack:
        stack.callback(results.write_report)
        contenders = _Contenders(benchmark, client, stack, monitor) if pending else None
        for done, (repeat, index) in enumerate(pending, total - len(pending)):
            monitor.update(Progress("Running the prompts", done, total))
            if contenders is None or index in results.skipped:
                continue
            category = benchmark.prompts[index].category
            try:
                readings, runs = contenders.measure(index, repeat)
                outcome: Trial | Skipped = Trial(index, category, repeat, readings)
            except PromptError as error:
                outcome, runs = Skipped(index, str(error)), {}
            results.add(outcome, runs)
            yield outcome


def _with_fixed_context(setup: Setup) -> Setup:
    """llama-server takes a whole context's memory at once, so it cannot have all that fits."""
    trained_context = open_model(Path(setup.target)).profile.context
    context = context_for(trained_context, setup.placement.context)
    return replace(setup, placement=replace(setup.placement, context=context))


class _Contenders:
    def __init__(
        self, benchmark: Benchmark, client: EngineClient, stack: ExitStack, monitor: Monitor
    ) -> None:
        self._benchmark, self._monitor = benchmark, monitor
        setup = _with_fixed_context(benchmark.setup) if benchmark.peer else benchmark.setup
        self._testbed = Testbed(client, setup, benchmark.system)
        self._ours = benchmark.contenders
        brief = replace(benchmark.options, max_tokens=8)
        # Whatever is wrong with a model shows here, and is not blamed on a prompt.
        warm_ups = [
            self._run(configuration, WARM_UP, brief, monitor)[0]
            for configuration in self._ours.values()
        ]
        self._peers = {}
        if benchmark.peer:
            from .peer import Peer, peer_flags  # its HTTP client is slow to import

            first, started = next(iter(self._ours.values())), warm_ups[0].started
            setup = first.applied_to(setup, brief)[0]
            for name, flags in peer_flags(setup, started.engine, benchmark.peer_flags).items():
                peer = stack.enter_context(closing(Peer(Path(benchmark.peer), flags)))
                peer.wait_until_ready(monitor)
                peer.measure(started.prompt_tokens, brief, monitor)
                self._peers[name] = peer

    def measure(self, index: int, repeat: int) -> tuple[dict[str, Reading], Runs]:
        options, prompt = self._benchmark.options.seeded(repeat), self._benchmark.prompts[index]
        # One of ours runs first, since the peers need its prompt tokens. The order rotates.
        names, turn = [*self._ours, *self._peers], index + repeat
        first = names[turn % len(self._ours)]
        others = [name for name in names if name != first]
        turn %= max(1, len(others))
        readings, runs = {}, {}
        quiet = Monitor(cancel=self._monitor.cancel)
        for name in (first, *others[turn:], *others[:turn]):
            if name in self._ours:
                runs[name], request_ms = self._run(self._ours[name], prompt, options, quiet)
                readings[name] = self._reading_of(runs[name], request_ms, teacher_force=repeat == 0)
            else:
                tokens = runs[first].started.prompt_tokens
                readings[name] = self._peers[name].measure(tokens, options, self._monitor)
        for name in runs.keys() - {ALONE}:
            runs[name].rerun = runs[ALONE]
            remember(runs[name])
        return {name: readings[name] for name in names}, runs

    def _run(
        self, configuration: Configuration, prompt: Prompt, options: Options, monitor: Monitor
    ) -> tuple[Run, float]:
        options = self._testbed.load(configuration, options, monitor)
        began = time.perf_counter()
        run = self._testbed.generate(prompt, options, monitor, reuse_cache=False)
        return run, 1000 * (time.perf_counter() - began)

    def _reading_of(self, run: Run, request_ms: float, *, teacher_force: bool) -> Reading:
        stats, ids = run.stats, [token.id for token in run.tokens]
        processes = (psutil.Process(), psutil.Process(self._testbed.client.pid))
        agreement = None
        if teacher_force and (drafters := list(run.started.guess_ms)):
            hits = self._testbed.teacher_force(run.started, ids, self._monitor, drafters[-1:])
            agreement = hits.agreement(drafters[-1])
        return Reading(
            token_ids=ids,
            tokens_per_second=stats.tokens_per_second,
            prompt_ms=stats.prompt_ms,
            request_ms=request_ms,
            drafted=stats.drafted,
            accepted=stats.accepted,
            memory_bytes=sum(process.memory_info().rss for process in processes),
            by_position=run.by_position,
            agreement=agreement,
        )
