"""A benchmark's tables for people: by category, by configuration, and against llama-server."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ..configuration import ALONE
from ..intervals import mean_ratio
from .measurement import Reading, Trial

PEER, PLAIN_PEER = "llama-server", "llama-server, no draft"
BEST_PEER = "llama-server, best for each prompt"
EVERYTHING, NOTHING = "all", "–"
POSITIONS_SHOWN = 4


@dataclass(frozen=True)
class ReportTable:
    title: str
    header: list[str]
    rows: list[list[str]]
    heat: dict[tuple[int, int], float] = field(default_factory=dict)  # by cell, from -1 to 1


def plain_of(name: str) -> str:
    """Each program is judged against its own plain decoding."""
    return PLAIN_PEER if name.startswith(f"{PEER},") else ALONE


def configurations_in(trials: Sequence[Trial]) -> list[str]:
    return [name for name in trials[0].readings if name != ALONE == plain_of(name)]


def by_category(trials: Sequence[Trial]) -> dict[str, list[Trial]]:
    groups: dict[str, list[Trial]] = {}
    for trial in trials:
        groups.setdefault(trial.category, []).append(trial)
    groups.pop(EVERYTHING, None)
    return groups | {EVERYTHING: list(trials)}


def summarise(trials: Sequence[Trial]) -> list[ReportTable]:
    tables, names = [heat_map(trials), details(trials)], configurations_in(trials)
    if names:
        ours, rivals = names[0], [name for name in trials[0].readings if name not in names]

        def generation(trial: Trial, rival: str) -> float:
            if rival == BEST_PEER:
                peers = [name for name in rivals if plain_of(name) == PLAIN_PEER]
                rival = max(peers, key=lambda name: trial.readings[name].tokens_per_second)
            return trial.speed_up(ours, rival)

        def whole_request(trial: Trial, rival: str) -> float:
            mine, theirs = trial.readings[ours], trial.readings[rival]
            timed = trial.speed_up(ours, rival) > 0
            return theirs.request_ms_for(len(mine.token_ids)) / mine.request_ms if timed else 0.0

        if len(rivals) > 1:
            title = f"Generation speed of {ours}, as a multiple of"
            columns = rivals + ([BEST_PEER] if PLAIN_PEER in rivals else [])
            tables.append(_ratios(title, trials, columns, generation))
        title = f"Whole request of {ours}, prompt included, as a multiple of"
        tables.append(_ratios(title, trials, rivals, whole_request))
    return [*tables, _contenders(trials)]


def heat_map(trials: Sequence[Trial]) -> ReportTable:
    title = "Speed-up over the target alone"
    return _ratios(title, trials, configurations_in(trials), Trial.speed_up)


def details(trials: Sequence[Trial]) -> ReportTable:
    rows = []
    for category, group in by_category(trials).items():
        for name in configurations_in(trials):
            readings = [trial.readings[name] for trial in group]
            agreements = [one.agreement for one in readings if one.agreement is not None]
            same = sum(trial.matches_plain(name, ALONE) for trial in group)
            rows.append(
                [
                    *(category, name),
                    f"{statistics.fmean(one.tokens_per_pass for one in readings):.2f}",
                    f"{statistics.fmean(agreements):.0%}" if agreements else NOTHING,
                    " ".join(_at_position(readings, at) for at in range(POSITIONS_SHOWN)),
                    f"{same} of {len(group)}",
                ]
            )
    header = ["category", "configuration", "tokens a pass", "agreement"]
    return ReportTable("Behind the speed-up", [*header, "accepted by position", "same text"], rows)


def _at_position(readings: Sequence[Reading], position: int) -> str:
    counts = [one.by_position[position] for one in readings if position < len(one.by_position)]
    kept, reached = (sum(column) for column in zip((0, 0), *counts, strict=True))
    return f"{kept / reached:.0%}" if reached else NOTHING


def _ratios(
    title: str, trials: Sequence[Trial], names: list[str], ratio: Callable[[Trial, str], float]
) -> ReportTable:
    table = ReportTable(title, ["category", "trials", *names], [])
    for category, group in by_category(trials).items():
        means = [mean_ratio([ratio(trial, name) for trial in group]) for name in names]
        for column, mean in enumerate(means, 2):
            if mean:
                table.heat[len(table.rows), column] = max(-1, min(math.log2(mean.mean), 1))
        table.rows.append([category, str(len(group)), *(str(mean or NOTHING) for mean in means)])
    return table


def _contenders(trials: Sequence[Trial]) -> ReportTable:
    rows = []
    for name in trials[0].readings:
        readings = [trial.readings[name] for trial in trials]
        speeds = [reading.tokens_per_second for reading in readings if reading.tokens_per_second]
        drafted, accepted = (
            sum(one.drafted for one in readings),
            sum(one.accepted for one in readings),
        )
        same = sum(trial.matches_plain(name, plain_of(name)) for trial in trials)
        rows.append(
            [
                name,
                f"{statistics.geometric_mean(speeds):.1f}" if speeds else NOTHING,
                f"{statistics.mean(reading.prompt_ms for reading in readings) / 1000:.2f}",
                f"{accepted / drafted:.0%}" if drafted else NOTHING,
                NOTHING if name == plain_of(name) else f"{same} of {len(trials)}",
                f"{max(reading.memory_bytes for reading in readings) / 1e6:,.0f}",
            ]
        )
    header = ["contender", "tokens/s", "prompt, s", "accepted", "same as its plain", "peak MB"]
    return ReportTable("Each contender", header, rows)
