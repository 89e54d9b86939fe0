"""Times a model at several thread counts, without loading it again."""

import statistics
import time
from collections.abc import Sequence

from .head import Head
from .model import Model

PASS_SIZES = (1, 4)  # a plain token and a typical draft
MOST_SWEEPS = 5


def time_threads(model: Model | Head, counts: Sequence[int], budget_ms: float) -> dict[int, float]:
    """Milliseconds by count. The counts take turns, so that noise falls on all alike."""
    times_ms: dict[int, list[float]] = {count: [] for count in counts}
    own_count = model.info.threads
    try:
        for _ in range(MOST_SWEEPS):
            for count, samples in times_ms.items():
                model.set_threads(count)
                model.rewind(0)
                began = time.perf_counter()
                for size in PASS_SIZES:
                    model.evaluate([0] * size, 1)
                samples.append(1000 * (time.perf_counter() - began))
            if sum(map(sum, times_ms.values())) > budget_ms:
                break
    finally:
        model.set_threads(own_count)
        model.rewind(0)
    return {count: statistics.median(samples) for count, samples in times_ms.items()}
