"""The engine's jobs for the self-test: logits along a fixed route, and passes in a steady state."""

import statistics
import time
from contextlib import closing
from functools import partial

import numpy as np

from ..decoding.probe import time_steadily
from ..llama.model import Model
from ..llama.sequence import ModelSequence
from ..protocol.pipe import PassTimes, TimePasses, Traced, TraceLogits
from .calibrator import probe_text

# Each of these takes other kernels on a GPU: a prompt, single tokens, and short and long drafts.
ROUTE = (96, 1, 4, 16, 2, 1)
ROLLED_BACK_STEP, REJECTED = 4, 7  # more than a recurrent state has snapshots for
DEPTH = 64  # cached tokens, under the timed passes
SHORTEST_PROMPT = 32


def trace_logits(model: Model, job: TraceLogits) -> Traced:
    """The last row of each pass. A rollback of rejected guesses must leave no trace in them."""
    text, rows = probe_text(model), []
    with closing(ModelSequence(model)) as sequence:
        for step, size in enumerate(ROUTE):
            start = len(sequence.tokens)
            guesses = text[-REJECTED:] if job.with_rollback and step == ROLLED_BACK_STEP else []
            wanted = size + len(guesses) if start else 1
            logits = sequence.evaluate([*text[start : start + size], *guesses], wanted)
            rows.append(logits[-1 - len(guesses)].copy())
            sequence.roll_back(start + size)
    return Traced(np.stack(rows).tobytes())


def time_passes(model: Model, job: TimePasses) -> PassTimes:
    """Goes from small to large. With too little time, the largest sizes and the prompt are cut."""
    text, own_threads, began = probe_text(model), model.info.threads, time.perf_counter()
    timings = {}
    with closing(ModelSequence(model)) as sequence:

        def pass_ms(size: int, depth: int, rows: int) -> float:
            sequence.roll_back(depth)
            began = time.perf_counter()
            sequence.evaluate(text[depth : depth + size], rows)
            return 1000 * (time.perf_counter() - began)

        token_ms = pass_ms(DEPTH, 0, 0) / DEPTH
        model.set_threads(job.threads or own_threads)
        try:
            for size in job.sizes:
                timings[size] = time_steadily(partial(pass_ms, size, DEPTH, size))
                if 1000 * (time.perf_counter() - began) > job.budget_ms / 2:
                    break
        finally:
            model.set_threads(own_threads)
        affordable = max(SHORTEST_PROMPT, int(job.budget_ms / 2 / token_ms))
        prompt_tokens = min(job.prompt_tokens, affordable)
        # A GPU compiles a prompt's kernels at their first use.
        tries = (2 if model.info.gpu_layers else 1) if prompt_tokens else 0
        prompt_ms = min((pass_ms(prompt_tokens, 0, 1) for _ in range(tries)), default=0.0)
    settling = zip(*(timing.settling_ms for timing in timings.values()), strict=True)
    return PassTimes(
        pass_ms={size: round(timing.ms, 3) for size, timing in timings.items()},
        settling_ms=[round(max(0.0, statistics.median(ms)), 3) for ms in settling],
        prompt_tokens=prompt_tokens,
        prompt_ms=prompt_ms,
    )
