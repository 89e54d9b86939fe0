"""Ratios between contenders: geometric means of paired trials, with intervals."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from .measurement import ALONE, OURS, Reading, Trial
from .peer import PLAIN

RESAMPLES = 2000
EVERYTHING = "all"


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]


def ratio_with_interval(ratios: Sequence[float]) -> str:
    """The geometric mean and its 95% bootstrap interval."""
    if not ratios:
        return "–"
    logs = np.log(ratios)
    if len(logs) < 3:
        return f"{np.exp(logs.mean()):.2f}"
    random = np.random.default_rng(0)
    means = [random.choice(logs, len(logs)).mean() for _ in range(RESAMPLES)]
    low, high = np.exp(np.quantile(means, [0.025, 0.975]))
    return f"{np.exp(logs.mean()):.2f} ({low:.2f}–{high:.2f})"


def plain_of(name: str) -> str:
    """Each program's text is judged against its own plain decoding."""
    return ALONE if name in (OURS, ALONE) else PLAIN


def summarise(trials: Sequence[Trial]) -> list[Table]:
    def generation(ours: Reading, other: Reading) -> float:
        return ours.tokens_per_second / other.tokens_per_second

    def whole_request(ours: Reading, other: Reading) -> float:
        return other.request_ms_for(len(ours.token_ids)) / ours.request_ms

    return [
        _ratios("Generation speed of Draftscope, as a multiple of", trials, generation),
        _ratios("Whole request, prompt included, as a multiple of", trials, whole_request),
        _contenders(trials),
    ]


def _ratios(
    title: str, trials: Sequence[Trial], ratio: Callable[[Reading, Reading], float]
) -> Table:
    rivals = [name for name in trials[0].readings if name != OURS]
    groups = {
        trial.category: [t for t in trials if t.category == trial.category] for trial in trials
    }
    groups.pop(EVERYTHING, None)
    rows = []
    for category, group in (groups | {EVERYTHING: list(trials)}).items():
        timed = [t.readings for t in group if all(r.tokens_per_second for r in t.readings.values())]
        cells = [ratio_with_interval([ratio(r[OURS], r[rival]) for r in timed]) for rival in rivals]
        rows.append([category, str(len(timed)), *cells])
    return Table(title, ["category", "trials", *rivals], rows)


def _contenders(trials: Sequence[Trial]) -> Table:
    rows = []
    for name in trials[0].readings:
        readings = [trial.readings[name] for trial in trials]
        speeds = [reading.tokens_per_second for reading in readings if reading.tokens_per_second]
        drafted = sum(reading.drafted for reading in readings)
        same = sum(trial.matches_plain(name, plain_of(name)) for trial in trials)
        rows.append(
            [
                name,
                f"{statistics.geometric_mean(speeds):.1f}" if speeds else "–",
                f"{statistics.mean(reading.prompt_ms for reading in readings) / 1000:.2f}",
                f"{sum(reading.accepted for reading in readings) / drafted:.0%}"
                if drafted
                else "–",
                "–" if name == plain_of(name) else f"{same} of {len(trials)}",
                f"{max(reading.memory_bytes for reading in readings) / 1e6:,.0f}",
            ]
        )
    header = ["contender", "tokens/s", "prompt, s", "accepted", "same as its plain", "peak MB"]
    return Table("Each contender", header, rows)
