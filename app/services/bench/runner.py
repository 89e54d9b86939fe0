"""Takes each prompt round all the contenders before the next, so that noise falls on all alike."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

import psutil
from msgspec.structs import replace

from ...core.errors import InputError
from ...core.events import Loaded, Progress
from ...core.requests import Message, Options, Request, Setup
from ...core.run import Run
from ...core.watcher import Watcher
from ...sessions.session import Session
from ..chat import Chat
from ..measured import remember
from .measurement import ALONE, OURS, Reading, Trial
from .peer import Peer, peer_flags
from .prompt_sets import Prompt

WARM_UP = "Count from one to ten."


@dataclass(frozen=True)
class Benchmark:
    setup: Setup
    options: Options
    prompts: Sequence[Prompt]
    messages: Callable[[str], tuple[Message, ...]]
    repeats: int
    peer: Path | None = None
    extra_peer_flags: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Skipped:
    prompt: int
    reason: str


def run_benchmark(benchmark: Benchmark, watcher: Watcher) -> Iterator[Trial | Skipped]:
    with ExitStack() as stack:
        contenders = _Contenders(benchmark, stack, watcher)
        total, skipped = len(benchmark.prompts) * benchmark.repeats, set()
        for done in range(total):
            repeat, index = divmod(done, len(benchmark.prompts))
            prompt = benchmark.prompts[index]
            watcher.update(Progress("Running the prompts", done, total))
            if index in skipped:
                continue
            try:
                readings = contenders.measure(prompt.text, repeat, turn=index + repeat)
                yield Trial(index, prompt.category, repeat, readings)
            except InputError as error:
                skipped.add(index)
                yield Skipped(index, str(error))


class _Contenders:
    def __init__(self, benchmark: Benchmark, stack: ExitStack, watcher: Watcher) -> None:
        self._benchmark, self._watcher = benchmark, watcher
        self._chat = stack.enter_context(closing(Chat()))
        brief = replace(benchmark.options, max_tokens=8)
        warm_up = self._generate(WARM_UP, brief, watcher.report).started
        self._peers: dict[str, Peer] = {}
        if benchmark.peer:
            command_lines = peer_flags(benchmark.setup, warm_up.engine, benchmark.extra_peer_flags)
            for name, flags in command_lines.items():
                peer = self._peers[name] = stack.enter_context(closing(Peer(benchmark.peer, flags)))
                peer.wait_until_ready(watcher)
                peer.measure(warm_up.prompt_tokens, brief, watcher)

    def measure(self, text: str, repeat: int, turn: int) -> dict[str, Reading]:
        options = self._benchmark.options
        seed = repeat if options.sampling.seed is None else options.sampling.seed
        options = replace(options, sampling=replace(options.sampling, seed=seed))
        ours = {OURS: options, ALONE: replace(options, speculation="off", draft_tokens=None)}
        # One of ours opens, since it supplies the prompt's tokens; the rest take turns.
        names = [*ours, *self._peers]
        first = names[turn % 2]
        others = [name for name in names if name != first]
        readings = {first: self._measure_ours(text, ours[first])}
        run = readings[first].run
        assert run
        for name in others[turn % len(others) :] + others[: turn % len(others)]:
            if name in ours:
                readings[name] = self._measure_ours(text, ours[name])
            else:
                tokens = run.started.prompt_tokens
                readings[name] = self._peers[name].measure(tokens, options, self._watcher)
        if drafted := readings[OURS].run:
            drafted.rerun = readings[ALONE].run
            remember(drafted)
        return {name: readings[name] for name in names}

    def _measure_ours(self, text: str, options: Options) -> Reading:
        began = time.perf_counter()
        run = self._generate(text, options, lambda _: None)
        request_ms, stats = 1000 * (time.perf_counter() - began), run.stats
        processes = (psutil.Process(), psutil.Process(self._chat.engine_pid))
        return Reading(
            token_ids=[token.id for token in run.tokens],
            tokens_per_second=stats.tokens_per_second,
            prompt_ms=stats.prompt_ms,
            request_ms=request_ms,
            drafted=stats.drafted,
            accepted=stats.accepted,
            memory_bytes=sum(process.memory_info().rss for process in processes),
            run=run,
        )

    def _generate(self, text: str, options: Options, report: Callable[[Progress], None]) -> Run:
        request = Request(
            messages=self._benchmark.messages(text), options=options, reuse_cache=False
        )
        session = Session()
        for update in self._chat.generate(
            self._benchmark.setup, request, None, self._watcher.cancel
        ):
            if isinstance(update, Progress):
                report(update)
            elif not isinstance(update, Loaded):
                session.apply(update)
        session.runs[0].require_success()
        return session.runs[0]
