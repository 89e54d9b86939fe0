"""Measures a target: what each size of pass costs, and which give the logits of single tokens."""

import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from .drafters.block import BlockModel
from .drafters.model import DraftCosts
from .interfaces import LanguageModel, Logits
from .prefill import pieces

SIZES = (2, 3, 4, 5, 6, 7, 8, 12, 16, 32)
SHALLOW = 4  # cached tokens
DEEP = 520  # llama.cpp changes attention kernels at 256 and 512 cached tokens
FIRST_ROWS = 8  # single passes that make the reference
RETIMED_RATIO = 2.5  # guessed: sizes under this many plain passes get drafted, so are timed twice
# After a change of size, CUDA launches a pass's kernels one by one, records them as a graph in the
# next pass, and replays that from the third on (ggml-cuda.cu, ggml_backend_cuda_graph_compute).
SETTLING_PASSES, STEADY_PASSES = 2, 3
QUICK_PASS_MS = 60  # guessed: in a slower one the launches do not matter
TIME_BUDGET_MS = 15_000  # guessed: as long as people will wait


class SteadyTiming(NamedTuple):
    ms: float
    settling_ms: Sequence[float]  # what the passes before the steady state took beyond that


def time_steadily(pass_ms: Callable[[], float]) -> SteadyTiming:
    """`pass_ms` runs one pass, always of the same size, and gives its time."""
    settling = [pass_ms() for _ in range(SETTLING_PASSES)]
    steady_ms = statistics.median(pass_ms() for _ in range(STEADY_PASSES))
    return SteadyTiming(steady_ms, [ms - steady_ms for ms in settling])


class Probe:
    """Leaves the cache holding probe text."""

    def __init__(
        self,
        target: LanguageModel,
        text: Sequence[int],
        *,
        offloaded: bool,
        expert_bytes: Callable[[], int] = lambda: 0,
    ) -> None:
        """`expert_bytes` counts those of experts' weights that have been read so far."""
        self._target, self._text, self._offloaded = target, text, offloaded
        self._count_expert_bytes = expert_bytes
        self._last_expert_bytes = 0
        self.timed_expert_bytes: dict[int, int] = {}  # that the timed pass of each size read
        self._depth = 0
        self._reference: list[Logits] = []
        self._single_ms: list[float] = []
        self._ratios: dict[int, list[float]] = {}
        self._settling_ms: list[Sequence[float]] = []
        self._last_ms = 0.0
        self.identical = {1}
        self.different: set[int] = set()

    def descend(self, depth: int, chunk: int) -> Iterator[int]:
        self._target.roll_back(0)
        self._depth, self._reference = depth, []
        for start in range(0, depth, chunk):
            yield start
            self._target.evaluate(self._text[start : min(start + chunk, depth)], 0)

    def try_sizes(self, sizes: Iterable[int]) -> Iterator[int]:
        """Goes from small to large, and gives up on a model that is too slow for the rest."""
        self._reference = self._evaluate([1] * FIRST_ROWS)
        verified, spent_ms = {1}, 0.0
        for size in sizes:
            if spent_ms > TIME_BUDGET_MS:
                return
            yield size
            is_quick = self._offloaded and min(self._single_ms) < QUICK_PASS_MS
            rows, elapsed_ms = self._timed_steadily(size) if is_quick else self._timed(size)
            spent_ms += elapsed_ms
            same = self._matches(rows, verified)
            (verified if same else self.different).add(size)
            self.identical |= verified

    def chunks_match(self, chunk: int) -> bool:
        """Whether a cache that was filled in a chunk, as a prompt's is, gives the same logits."""
        last = self._depth + len(self._reference) - 1
        self._target.roll_back(0)
        self._target.evaluate(self._text[: max(chunk, last)], 0)
        self._target.roll_back(last)
        row = self._target.evaluate([self._text[last]], 1)[0]
        return np.array_equal(row, self._reference[-1])

    def costs_ms(self) -> dict[int, float]:
        single_ms = statistics.median(self._single_ms)
        return {1: single_ms} | {size: single_ms * min(r) for size, r in self._ratios.items()}

    def settling_ms(self) -> list[float]:
        """What each of the first passes after a change of size takes beyond its steady cost."""
        return [max(0.0, statistics.median(ms)) for ms in zip(*self._settling_ms, strict=True)]

    def _timed_steadily(self, size: int) -> tuple[list[Logits], float]:
        rows: list[Logits] = []

        def pass_ms(tokens: int) -> float:
            rows[:] = self._evaluate([tokens], notes_singles=False)
            self.timed_expert_bytes[tokens] = self._last_expert_bytes
            return self._last_ms

        single, timing = (time_steadily(partial(pass_ms, tokens)) for tokens in (1, size))
        self._single_ms.append(single.ms)
        self._settling_ms.append(timing.settling_ms)
        self._ratios.setdefault(size, []).append(min(max(timing.ms / single.ms, 1.0), size))
        return rows, timing.ms

    def _timed(self, size: int) -> tuple[list[Logits], float]:
        """Timed against single passes on either side, since a machine's speed drifts.

        A device's first pass of a size may compile its kernels, so there the second counts.
        """
        for _ in range(2):
            before_ms = self._single_ms[-1]
            rows, elapsed_ms = self._evaluate([size]), self._last_ms
            self.timed_expert_bytes[size] = self._last_expert_bytes
            self._evaluate([1])
            self.timed_expert_bytes[1] = self._last_expert_bytes
            ratio = 2 * elapsed_ms / (before_ms + self._single_ms[-1])
            self._ratios.setdefault(size, []).append(min(max(ratio, 1.0), size))
            if ratio > RETIMED_RATIO and size > 4 and not self._offloaded:
                break
        return rows, elapsed_ms

    def _matches(self, rows: list[Logits], verified: set[int]) -> bool:
        if not all(map(np.array_equal, rows, self._reference)):
            return False
        if len(self._reference) < len(rows):
            # A size already shown to equal single tokens can stand in for them, and is quicker.
            self._reference = self._evaluate(list(pieces(len(rows), verified)))
        return all(map(np.array_equal, rows, self._reference))

    def _evaluate(self, sizes: Sequence[int], *, notes_singles: bool = True) -> list[Logits]:
        self._target.roll_back(self._depth)
        rows: list[Logits] = []
        for size in sizes:
            bytes_before = self._count_expert_bytes()
            start, began = self._depth + len(rows), time.perf_counter()
            logits = self._target.evaluate(self._text[start : start + size], size)
            self._last_ms = 1000 * (time.perf_counter() - began)
            if size == 1 and notes_singles:
                self._single_ms.append(self._last_ms)
            self._last_expert_bytes = self._count_expert_bytes() - bytes_before
            rows.extend(logits.copy())
        return rows


def time_draft(draft: LanguageModel, text: Sequence[int]) -> DraftCosts:
    def timed_ms(size: int) -> float:
        start, began = len(draft.tokens), time.perf_counter()
        draft.evaluate(text[start : start + size], 1)
        return 1000 * (time.perf_counter() - began)

    draft.roll_back(0)
    batch = 16
    step_ms = min(timed_ms(1) for _ in range(5))  # if too low, its first guesses correct it
    costs = DraftCosts(step_ms, min(timed_ms(batch), timed_ms(batch)) / batch)
    draft.roll_back(0)
    return costs


def time_block(head: BlockModel, length: int) -> DraftCosts:
    """The target must hold `length` tokens."""

    def timed_ms(work: Callable[[], object]) -> float:
        head.roll_back(0)
        began = time.perf_counter()
        work()
        return 1000 * (time.perf_counter() - began)

    masks = [head.mask] * (head.block + 1)
    step_ms = statistics.median(timed_ms(lambda: head.evaluate(masks, 1)) for _ in range(3))
    reading_ms = min(timed_ms(lambda: head.follow(length)) for _ in range(2))
    head.roll_back(0)
    return DraftCosts(step_ms, reading_ms / length)
