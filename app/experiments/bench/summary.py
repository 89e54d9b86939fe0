"""A benchmark's tables for people: by category, by configuration, and against llama-server."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product

from ..configuration import ALONE
from ..intervals import Ratio, RunningRatio
from .measurement import Trial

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
    """The contender that is this one's baseline: the same program, without speculation."""
    return PLAIN_PEER if name.startswith(f"{PEER},") else ALONE


def configurations_in(trial: Trial) -> list[str]:
    """Our own contenders, but for the target alone."""
    return [name for name in trial.readings if name != ALONE and plain_of(name) == ALONE]


def _everything_last(categories: Iterable[str]) -> list[str]:
    return sorted(categories, key=lambda category: category == EVERYTHING)


class RatioSums:
    """Running means of ratios by category, so that adding a trial takes constant time."""

    def __init__(
        self,
        title: str,
        names: list[str],
        ratio: Callable[[Trial, str], float],
        drafting: Mapping[str, str],
    ) -> None:
        """`drafting` maps each column that is a speed-up to the contender that speculates.

        A speed-up cannot exceed that contender's tokens per pass. The cap applies to the mean,
        since capping each trial would bias it downwards.
        """
        self._title, self._names, self._ratio, self._drafting = title, names, ratio, drafting
        self._ceilings: dict[tuple[str, str], float] = defaultdict(float)  # summed over trials
        self._trials: Counter[str] = Counter()
        self._means: dict[tuple[str, str], RunningRatio] = defaultdict(RunningRatio)

    def add(self, trials: Iterable[Trial]) -> ReportTable:
        for trial in trials:
            for category in {trial.category, EVERYTHING}:
                self._trials[category] += 1
                for name in self._names:
                    self._means[category, name].add(self._ratio(trial, name))
                for name, contender in self._drafting.items():
                    self._ceilings[category, name] += trial.readings[contender].tokens_per_pass
        table = ReportTable(self._title, ["category", "trials", *self._names], [])
        for row, category in enumerate(_everything_last(self._trials)):
            cells = [category, str(self._trials[category])]
            table.rows.append(cells)
            for name in self._names:
                mean, is_speed_up = self.mean(category, name), name in self._drafting
                if mean and (mean.is_surely_above_one or mean.is_surely_below_one):
                    table.heat[row, len(cells)] = max(-1, min(math.log2(mean.mean), 1))
                cells.append(mean.as_speed_up() if mean and is_speed_up else str(mean or NOTHING))
        return table

    def mean(self, category: str, name: str) -> Ratio | None:
        mean = self._means[category, name].result()
        if mean and name in self._drafting:
            return mean.capped(self._ceilings[category, name] / self._trials[category])
        return mean

    def by_category(self, name: str) -> dict[str, Ratio]:
        means = {category: self.mean(category, name) for category in self._trials}
        return {key: mean for key, mean in means.items() if mean and key != EVERYTHING}


class DetailSums:
    """Running sums by category, of acceptance and of texts that equal the target's alone."""

    def __init__(self, names: list[str]) -> None:
        self._names = names
        self._sums: dict[str, dict[tuple[str, object], float]] = {}  # by category, name and figure

    def add(self, trials: Iterable[Trial]) -> ReportTable:
        for trial, name in product(trials, self._names):
            reading = trial.readings[name]
            figures: dict[object, float] = {"trials": 1, "per pass": reading.tokens_per_pass}
            figures["same"] = trial.matches_plain(name, ALONE)
            if reading.agreement is not None:
                figures |= {"agreement": reading.agreement, "agreements": 1}
            for position, (kept, reached) in enumerate(reading.by_position[:POSITIONS_SHOWN]):
                figures |= {("kept", position): kept, ("reached", position): reached}
            for category, (figure, value) in product({trial.category, EVERYTHING}, figures.items()):
                self._sums.setdefault(category, defaultdict(float))[name, figure] += value
        rows = [self._row(*key) for key in product(_everything_last(self._sums), self._names)]
        header = ["category", "set-up", "tokens a pass", "agreement"]
        header += ["accepted by position", "same text"]
        return ReportTable("Behind the speed-up", header, rows)

    def _row(self, category: str, name: str) -> list[str]:
        sums = self._sums[category]

        def share(part: object, whole: object) -> str:
            return f"{sums[name, part] / sums[name, whole]:.0%}" if sums[name, whole] else NOTHING

        return [
            *(category, name, f"{sums[name, 'per pass'] / sums[name, 'trials']:.2f}"),
            share("agreement", "agreements"),
            " ".join(
                share(("kept", position), ("reached", position))
                for position in range(POSITIONS_SHOWN)
            ),
            f"{sums[name, 'same']:.0f} of {sums[name, 'trials']:.0f}",
        ]


def speed_up_sums(names: list[str]) -> RatioSums:
    drafting = {name: name for name in names}
    return RatioSums("Speed-up over the target alone", names, Trial.speed_ratio, drafting)


def summarise(trials: Sequence[Trial]) -> list[ReportTable]:
    names = configurations_in(trials[0])
    tables = [speed_up_sums(names).add(trials), DetailSums(names).add(trials)]
    if names:
        ours, references = names[0], [name for name in trials[0].readings if name not in names]

        def generation(trial: Trial, reference: str) -> float:
            if reference == BEST_PEER:
                peers = [name for name in references if plain_of(name) == PLAIN_PEER]
                reference = max(peers, key=lambda name: trial.readings[name].tokens_per_second)
            return trial.speed_ratio(ours, reference)

        def whole_request(trial: Trial, reference: str) -> float:
            mine, theirs = trial.readings[ours], trial.readings[reference]
            timed = trial.speed_ratio(ours, reference) > 0
            return theirs.request_ms_for(len(mine.token_ids)) / mine.request_ms if timed else 0.0

        if len(references) > 1:
            title = f"Generation speed of {ours}, as a multiple of"
            columns = references + ([BEST_PEER] if PLAIN_PEER in references else [])
            tables.append(RatioSums(title, columns, generation, {ALONE: ours}).add(trials))
        title = f"Whole request of {ours}, prompt included, as a multiple of"
        tables.append(RatioSums(title, references, whole_request, {ALONE: ours}).add(trials))
    return [*tables, _contenders(trials)]


def _contenders(trials: Sequence[Trial]) -> ReportTable:
    rows = []
    for name in trials[0].readings:
        readings = [trial.readings[name] for trial in trials]
        speeds = [reading.tokens_per_second for reading in readings if reading.tokens_per_second]
        drafted = sum(reading.drafted for reading in readings)
        accepted = sum(reading.accepted for reading in readings)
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
    header = ["set-up", "tokens/s", "prompt, s", "accepted", "same text", "peak MB"]
    return ReportTable("Each set-up", header, rows)
