"""Probes a target as far as a request needs, once, and remembers the result.

A first reply needs only a glance of four passes. The probe follows when the engine is idle.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np

from ..decoding.calibration import Calibration, load_calibration
from ..decoding.control.acceptance import AcceptanceModel
from ..decoding.control.costs import PassCosts
from ..decoding.control.experts import ExpertUse
from ..decoding.interfaces import LARGEST_PASS, Logits
from ..decoding.probe import DEEP, SHALLOW, SIZES, Probe
from ..llama.model import Model, Work
from ..llama.sequence import ModelSequence
from ..protocol.errors import DraftscopeError, InputError
from ..protocol.events import ModelInfo, Progress
from ..protocol.settings import STOCK, Options

CHEAP_DEPTH_MS = 3000  # guessed: the deep probe runs unasked where its prefill takes less
CHEAP_PROBE_MS = 1000  # guessed: a probe that takes less is not put off
PROBE_SINGLE_PASSES = 40  # about so many, beside two of each size
GLANCE_STALENESS = 600  # guessed: in unused rounds, so that replies soon correct a glance's costs
PROBE_TOKENS = DEEP + LARGEST_PASS
STAGE = "Measuring this model on this machine (once)"


def probe_text(model: Model) -> list[int]:
    """Arbitrary tokens do. They change only the experts that a pass touches, which are counted."""
    tokens = np.random.default_rng(0).integers(model.tokenizer.size, size=PROBE_TOKENS)
    return [int(token) for token in tokens]


class Calibrator:
    def __init__(self, target: Model, path: Path, kernels: str) -> None:
        self._target, self._path, self._kernels = target, path, kernels
        self._calibration = load_calibration(path)

    @property
    def calibration(self) -> Calibration:
        assert self._calibration, "prepare() comes first"
        return self._calibration

    @property
    def is_provisional(self) -> bool:
        return bool(self._calibration and self._calibration.is_provisional)

    @property
    def is_batch_invariant(self) -> bool:
        return bool(self._calibration and self._calibration.batch_invariant)

    def _glance(self) -> None:
        """Our kernels are batch-invariant by design, provided that they cover the whole model."""
        kernels = self._target.weights.runtime.kernels_for(self._target.weights.kernels)
        stock_before = kernels.stock_products() if kernels else 0
        costs_ms, expert_bytes, is_same = _time_and_compare(self._target)
        is_covered = kernels is not None and kernels.stock_products() == stock_before
        stays_on_cpu = not (self._target.info.gpu_layers or self._target.weights.may_lend)
        self._calibration = Calibration(
            target_file=self._target.info.file,
            pass_ms=self._as_for_text(costs_ms, expert_bytes),
            idle_rounds=dict.fromkeys(range(2, LARGEST_PASS + 1), GLANCE_STALENESS),
            identical={},
            probed_deep=False,
            kernels=self._kernels,
            batch_invariant=is_covered and is_same and stays_on_cpu,
            is_provisional=True,
        )
        self._save()

    def _experts(self) -> ExpertUse | None:
        """None for a dense model."""
        profile = self._target.weights.file.profile
        if not profile.is_mixture:
            return None
        diversity = self._calibration.expert_diversity if self._calibration else None
        return ExpertUse(profile.experts / profile.experts_used, profile.routed_share, diversity)

    def _as_for_text(
        self, costs_ms: dict[int, float], expert_bytes: dict[int, int]
    ) -> dict[int, float]:
        experts = self._experts()
        return experts.as_for_text(costs_ms, expert_bytes) if experts else costs_ms

    @property
    def _probe_ms(self) -> float:
        costs = PassCosts(self.calibration.pass_ms)
        sizes = (*SIZES, *SIZES, min(self._target.chunk, PROBE_TOKENS))
        return PROBE_SINGLE_PASSES * costs.single_ms + sum(map(costs.alone_ms, sizes))

    def _first_probe(self) -> Iterator[Progress]:
        with self._probing() as probe:
            yield from self._run(probe, SHALLOW, SIZES)
            may_be_invariant = self._may_be_batch_invariant(probe)
        costs_ms = probe.costs_ms()
        self._calibration = Calibration(
            target_file=self._target.info.file,
            pass_ms=self._as_for_text(costs_ms, probe.timed_expert_bytes),
            settling_ms=probe.settling_ms(),
            expert_diversity=self.calibration.expert_diversity,
            identical={},
            probed_deep=False,
            acceptance_weights=self.calibration.acceptance_weights,
            kernels=self._kernels,
            batch_invariant=may_be_invariant and _ignores_neighbours(self._target),
        )
        self._record(probe)
        largest = max(costs_ms)
        # On a CPU our kernels, or stock's unified cache, rule out a change with depth.
        if self._target.info.gpu_layers or DEEP * costs_ms[largest] / largest < CHEAP_DEPTH_MS:
            yield from self._deepen()

    def needs_probe(self, options: Options, *, in_full: bool) -> bool:
        if self._calibration is None or (self.is_provisional and (in_full or options.exact)):
            return True
        return bool(self._untried_size(options) or (options.exact and self._shallow_sizes))

    def prepare(self, options: Options, *, in_full: bool) -> Iterator[Progress]:
        """`--exact` also probes at 520 tokens of context, where llama.cpp changes its attention."""
        if self._calibration is None:
            self._glance()
        if self.is_provisional and (in_full or options.exact or self._probe_ms < CHEAP_PROBE_MS):
            yield from self._first_probe()
        if options.exact:
            yield from self._deepen()
        if size := self._untried_size(options):
            with self._probing() as probe:
                yield from self._run(probe, SHALLOW, [size])
            self._record(probe)
            if options.exact:
                yield from self._deepen()

    def check(self, options: Options) -> None:
        if options.exact and self._target.window and not self.calibration.batch_invariant:
            raise InputError(
                "On these kernels, the same text as the target alone needs the whole cache, since "
                "a window-sized one rounds by the order of its cells. Switch off one of the two "
                "(--exact, --window-cache)."
            )

    def recall(self, draft: ModelInfo | None) -> tuple[PassCosts, AcceptanceModel]:
        """A run's own copies of what earlier runs have learnt."""
        calibration = self.calibration
        stored = map(calibration.acceptance_weights.get, _keys_of(draft))
        weights = next(filter(None, stored), None)
        costs = PassCosts(
            calibration.pass_ms, calibration.idle_rounds, self._experts(), calibration.settling_ms
        )
        return costs, AcceptanceModel(weights)

    def remember(
        self, draft: ModelInfo | None, costs: PassCosts, acceptance: AcceptanceModel
    ) -> None:
        calibration = self.calibration
        calibration.pass_ms, calibration.idle_rounds = costs.table_ms(), costs.idle_rounds()
        calibration.expert_diversity = costs.experts.diversity if costs.experts else None
        calibration.acceptance_weights[_keys_of(draft)[0]] = acceptance.weights
        self._save()

    def _save(self) -> None:
        self.calibration.target_fingerprint = self._target.info.id.fingerprint
        with suppress(DraftscopeError):  # a read-only or full disk costs only another probe
            self.calibration.save(self._path)

    def _untried_size(self, options: Options) -> int | None:
        """That of a fixed draft length, where an exact run must know how it rounds."""
        calibration, size = self.calibration, (options.draft_tokens or 0) + 1
        wants_exact = calibration.exactness_is_free if options.exact is None else options.exact
        is_known = size in calibration.exact_sizes or size in calibration.identical
        return size if wants_exact and not is_known else None

    @property
    def _shallow_sizes(self) -> set[int]:
        """Those that have passed only the shallow probe."""
        passed = {size for size, same in self.calibration.identical.items() if same}
        return passed - self.calibration.deep_sizes

    def _deepen(self) -> Iterator[Progress]:
        calibration = self.calibration
        if sizes := self._shallow_sizes:
            with self._probing() as probe:
                yield from self._run(probe, DEEP, sorted(sizes))
            tried = sizes & (probe.identical | probe.different)
            for untried in sizes - tried:
                del calibration.identical[untried]
            calibration.deep_sizes |= tried
            calibration.probed_deep = True
            self._record(probe)

    @contextmanager
    def _probing(self) -> Iterator[Probe]:
        target = self._target
        with closing(ModelSequence(target)) as sequence:
            text, offloaded = probe_text(target), bool(target.info.gpu_layers)
            yield Probe(sequence, text, offloaded=offloaded, expert_bytes=target.expert_bytes)

    def _may_be_batch_invariant(self, probe: Probe) -> bool:
        """Our kernels are by design, but a model may also need stock ones that are not."""
        if self._kernels == STOCK or self._target.info.gpu_layers or probe.different:
            return False
        return probe.chunks_match(self._target.chunk)

    def _record(self, probe: Probe) -> None:
        calibration = self.calibration
        calibration.batch_invariant &= not probe.different
        for size in (probe.identical | probe.different) - {1}:
            # Beyond its snapshots, a recurrent model replays a rejection in passes of any size.
            replays = self._target.is_recurrent and size > self._target.snapshots + 1
            is_safe = calibration.batch_invariant or not (replays or self._target.window)
            calibration.identical[size] = is_safe and size not in probe.different
        self._save()

    def _run(self, probe: Probe, depth: int, sizes: Sequence[int]) -> Iterator[Progress]:
        total = depth + sum(sizes)
        for done in probe.descend(depth, self._target.chunk):
            yield Progress(STAGE, done, total)
        for size in probe.try_sizes(sizes):
            yield Progress(STAGE, depth + sum(sizes[: sizes.index(size)]), total)


def _keys_of(draft: ModelInfo | None) -> list[str]:
    return draft.id.keys if draft else [""]


def _time_and_compare(model: Model) -> tuple[dict[int, float], dict[int, int], bool]:
    """The costs of four sizes of pass, the bytes of experts that each read, and whether eight
    tokens give the same logits in pieces.
    """
    text, own = probe_text(model), model.take_id()
    costs_ms: dict[int, float] = {}
    expert_bytes: dict[int, int] = {}

    def last_row(start: int, end: int) -> Logits:
        bytes_before = model.expert_bytes()
        work, began = Work(own, text[start:end], start, end - start), time.perf_counter()
        model.submit(work)
        costs_ms[end - start] = 1000 * (time.perf_counter() - began)
        expert_bytes[end - start] = model.expert_bytes() - bytes_before
        assert work.logits is not None
        return np.array(work.logits[-1])

    try:
        whole = last_row(0, 8)
        model.ctx.remove_from(own, 0)
        pieces = [last_row(start, end) for start, end in ((0, 3), (3, 7), (7, 8))]
    finally:
        model.ctx.remove_from(own, 0)
        model.free_id(own)
    single_ms = min(costs_ms.values())  # any one timing may have been disturbed
    bounded_ms = {size: min(ms, size * single_ms) for size, ms in costs_ms.items()}
    return bounded_ms, expert_bytes, np.array_equal(whole, pieces[-1])


def _ignores_neighbours(model: Model) -> bool:
    """Whether a text's logits are the same in shared passes, with its cells out of order."""
    if model.pool.holds_one_sequence:
        return True
    text, own, other = probe_text(model), model.take_id(), model.scratch_id
    try:
        model.run([alone := Work(own, text[:12], 0, 1)])
        expected = np.array(alone.logits)
        model.ctx.remove_from(own, 0)
        for start in (0, 4, 8):
            if start == 8:  # the last tokens go into cells that lie before the middle ones'
                model.ctx.remove_from(other, 0)
            shared = Work(own, text[start : start + 4], start, 1)
            model.run([shared, Work(other, text[20:24], start % 8, 1)])
        return np.array_equal(expected, np.array(shared.logits))
    finally:
        for seq_id in (own, other):
            model.ctx.remove_from(seq_id, 0)
        model.free_id(own)
