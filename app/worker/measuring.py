"""The engine's jobs that measure and write nothing: teacher forcing, and timing thread counts."""

import statistics
import time
from collections.abc import Sequence
from contextlib import closing

from ..decoding.drafters.base import Drafter, PricedDrafter
from ..decoding.sampling import Sampler
from ..decoding.teacher_forcing import teacher_force, teacher_force_backwards
from ..llama.heads import AssistantHead, Head, HeadSequence
from ..llama.sequence import ModelSequence
from ..protocol.drafters import DRAFTERS
from ..protocol.pipe import DrafterHits, TeacherForce, ThreadTimings, TimeThreads
from .pair import LoadedPair
from .sequences import RunSequences

PASS_SIZES = (1, 4)  # a plain token and a typical draft
MOST_SWEEPS = 5  # guessed: enough for a median


def drafter_hits(pair: LoadedPair, job: TeacherForce) -> DrafterHits:
    run, succeeded = pair.new_run(), False
    run.lookup.start(job.prompt_tokens, Sampler(job.sampling))
    drafters = pair.drafters_for(run, job.drafters or pair.drafter_names)
    try:
        hits = {drafter.name: _hits(pair, run, drafter, job) for drafter in drafters}
        succeeded = True
    finally:
        run.release(keep=succeeded)
    priced = (drafter for drafter in drafters if isinstance(drafter, PricedDrafter))
    blocks = {drafter.name: drafter.block for drafter in priced if drafter.block > 1}
    return DrafterHits(hits, guess_ms(drafters), blocks)


def guess_ms(drafters: Sequence[Drafter]) -> dict[str, float]:
    return {
        drafter.name: round(drafter.cost_ms(1), 3) if isinstance(drafter, PricedDrafter) else 0.0
        for drafter in drafters
    }


def thread_timings(pair: LoadedPair, job: TimeThreads) -> ThreadTimings:
    with closing(ModelSequence(pair.target)) as target:
        target_ms = {} if job.draft_only else _time_threads(target, job)
        if not (draft := pair.draft):
            return ThreadTimings(target_ms, {})
        sequence = draft.sequence_for(target) if isinstance(draft, Head) else ModelSequence(draft)
        with closing(sequence):
            return ThreadTimings(target_ms, _time_threads(sequence, job))


def _hits(
    pair: LoadedPair, run: RunSequences, drafter: Drafter, job: TeacherForce
) -> list[bool | None]:
    prompt, reply, sampler = job.prompt_tokens, job.reply_tokens, Sampler(job.sampling)
    if DRAFTERS[drafter.name].reads_states:
        backwards = isinstance(pair.draft, AssistantHead)
        text = prompt if backwards else [*prompt, *reply]
        if not run.target.tokens:  # the target's own head may come before one from a file
            list(run.acquire_target(text))
        run.target.read(text[len(run.target.tokens) : -1])
        if backwards:
            return teacher_force_backwards(drafter, prompt, reply, sampler, run.target)
    return teacher_force(drafter, prompt, reply, sampler)


def _time_threads(sequence: ModelSequence | HeadSequence, job: TimeThreads) -> dict[int, float]:
    """Milliseconds by count. The counts take turns, so that noise falls on all alike."""
    times_ms: dict[int, list[float]] = {count: [] for count in job.counts}
    model = sequence.model
    own_count = model.info.threads
    try:
        for _ in range(MOST_SWEEPS):
            for count, samples in times_ms.items():
                model.set_threads(count)
                began = time.perf_counter()
                for size in PASS_SIZES:
                    sequence.evaluate([0] * size, 1)
                samples.append(1000 * (time.perf_counter() - began))
                sequence.roll_back(0)
            if sum(map(sum, times_ms.values())) > job.budget_ms:
                break
    finally:
        model.set_threads(own_count)
    return {count: statistics.median(samples) for count, samples in times_ms.items()}
