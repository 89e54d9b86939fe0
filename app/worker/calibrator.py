"""Probes a target as far as a request needs, once, and remembers the result."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from ..decoding.calibration import Calibration, load_calibration
from ..decoding.interfaces import LARGEST_PASS
from ..decoding.probe import DEEP, SHALLOW, SIZES, Probe
from ..llama.model import Model
from ..protocol.errors import DraftscopeError, InputError
from ..protocol.events import Progress
from ..protocol.settings import STOCK, Options

CHEAP_DEPTH_MS = 3000  # guessed: the deep probe runs unasked where its prefill takes less
STAGE = "Measuring this model on this machine (once)"


def probe_text(model: Model) -> list[int]:
    """Arbitrary tokens do: neither timing nor rounding cares what they say."""
    tokens = np.random.default_rng(0).integers(model.tokenizer.size, size=DEEP + LARGEST_PASS)
    return [int(token) for token in tokens]


class Calibrator:
    def __init__(self, target: Model, path: Path, kernels: str) -> None:
        self._target, self._path, self._kernels = target, path, kernels
        self._calibration = load_calibration(path)

    @property
    def calibration(self) -> Calibration:
        assert self._calibration, "prepare() comes first"
        return self._calibration

    def _first_probe(self) -> Iterator[Progress]:
        probe = self._new_probe()
        yield from self._run(probe, SHALLOW, SIZES)
        costs_ms = probe.costs_ms()
        self._calibration = Calibration(
            target_file=self._target.info.file,
            pass_ms=costs_ms,
            identical={},
            probed_deep=False,
            kernels=self._kernels,
            batch_invariant=self._is_batch_invariant(probe),
        )
        self._record(probe)
        largest = max(costs_ms)
        # On a CPU our kernels, or stock's unified cache, rule out a change with depth.
        if self._target.info.gpu_layers or DEEP * costs_ms[largest] / largest < CHEAP_DEPTH_MS:
            yield from self._deepen()

    def prepare(self, options: Options) -> Iterator[Progress]:
        """`--exact` also probes at 520 tokens of context, where llama.cpp changes its attention."""
        if options.exact and self._target.window:
            raise InputError(
                "Exact mode needs the whole cache, since a window-sized one rounds by the order of "
                "its cells. Switch off one of the two (--exact, --window-cache)."
            )
        if self._calibration is None:
            yield from self._first_probe()
        calibration = self.calibration
        size = (options.draft_tokens or 0) + 1
        wants_exact = calibration.exactness_is_free if options.exact is None else options.exact
        if options.exact:
            yield from self._deepen()
        if wants_exact and size not in calibration.exact_sizes | calibration.identical.keys():
            probe = self._new_probe()
            yield from self._run(probe, SHALLOW, [size])
            self._record(probe)
            if options.exact:
                yield from self._deepen()

    def save(self) -> None:
        self.calibration.target_fingerprint = self._target.info.id.fingerprint
        with suppress(DraftscopeError):  # a read-only or full disk costs only another probe
            self.calibration.save(self._path)

    def _deepen(self) -> Iterator[Progress]:
        """Probes deep in the context each size that has passed only the shallow probe."""
        calibration = self.calibration
        passed = {size for size, same in calibration.identical.items() if same}
        if sizes := passed - calibration.deep_sizes:
            probe = self._new_probe()
            yield from self._run(probe, DEEP, sorted(sizes))
            tried = sizes & (probe.identical | probe.different)
            for untried in sizes - tried:
                del calibration.identical[untried]
            calibration.deep_sizes |= tried
            calibration.probed_deep = True
            self._record(probe)

    def _new_probe(self) -> Probe:
        target = self._target
        return Probe(target, probe_text(target), offloaded=bool(target.info.gpu_layers))

    def _is_batch_invariant(self, probe: Probe) -> bool:
        """Our kernels are by design, but a model may also need stock ones that are not."""
        target = self._target
        if self._kernels == STOCK or target.info.gpu_layers or target.window or probe.different:
            return False
        try:
            return probe.chunks_match(target.chunk)
        finally:
            target.roll_back(0)

    def _record(self, probe: Probe) -> None:
        calibration = self.calibration
        calibration.batch_invariant &= not probe.different
        for size in (probe.identical | probe.different) - {1}:
            # Beyond its snapshots, a recurrent model replays a rejection in passes of any size.
            replays = self._target.is_recurrent and size > self._target.snapshots + 1
            same = size not in probe.different and (calibration.batch_invariant or not replays)
            calibration.identical[size] = same and not self._target.window
        self.save()

    def _run(self, probe: Probe, depth: int, sizes: Sequence[int]) -> Iterator[Progress]:
        total = depth + sum(sizes)
        try:
            for done in probe.descend(depth, self._target.chunk):
                yield Progress(STAGE, done, total)
            for size in probe.try_sizes(sizes):
                yield Progress(STAGE, depth + sum(sizes[: sizes.index(size)]), total)
        finally:
            self._target.roll_back(0)
