"""What each chart of a run shows. The window and the exports draw the same data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from .analysis import speed_up_by_length
from .run import Run
from .wording import beside

MAX_POINTS = 240
MAX_POSITIONS = 12


@dataclass(frozen=True)
class Series:
    """Steps have one more x than y. A level is a dashed line across the chart, at its one y."""

    name: str
    kind: Literal["line", "level", "bars", "steps"]
    colour: str  # a field of Colours
    xs: Sequence[float] = ()
    ys: Sequence[float] = ()


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    series: list[Series]
    categories: Sequence[str] = ()  # names for x = 0, 1, 2…

    # The axes move in steps, since a live chart's new axes cost more to draw than its new data.
    @property
    def top(self) -> float:
        return _round_up(max((y for series in self.series for y in series.ys), default=4))

    @property
    def x_range(self) -> tuple[float, float]:
        if self.categories:
            return -0.6, len(self.categories) - 0.4
        return 0, _round_up(max([40, *(x for series in self.series for x in series.xs[-1:])]))

    @property
    def x_ticks(self) -> list[tuple[float, str]]:
        return list(enumerate(self.categories)) or _ticks(self.x_range[1])

    @property
    def y_ticks(self) -> list[tuple[float, str]]:
        return _ticks(self.top)


def _ticks(extent: float) -> list[tuple[float, str]]:
    return [(value, f"{value:g}") for value in (0, extent / 2, extent)]


def _round_up(value: float) -> float:
    value = min(max(value, 0.1), 1e12)
    magnitude = 10.0 ** math.floor(math.log10(value))
    steps = (1, 1.2, 1.6, 2, 3, 4, 6, 8, 10, 12)
    return next(step * magnitude for step in steps if step * magnitude >= value)


def _group_bounds(run: Run | None) -> list[int]:
    """Round indices that cut the run into groups, so a redraw costs the same however long it is."""
    count = len(run.rounds) if run else 0
    return [*range(0, count, math.ceil(count / MAX_POINTS)), count] if count > 1 else []


def speed_chart(run: Run | None) -> Chart:
    ends, baseline = [end for end in _group_bounds(run) if end > 1], run.baseline if run else None
    tokens = [run.first_token_of(end) for end in ends] if run else []
    speeds = [run.speed_at(end - 1) for end in ends] if run else []
    alone = [baseline.tokens_per_second] if baseline else []
    title, level_name = "Tokens/s", "target alone"
    if run and run.shared_with:
        title, level_name = f"Tokens/s {beside(run.shared_with)}", ""
    series = [
        Series("this reply", "line", "accent", tokens, speeds),
        Series(level_name, "level", "text", ys=alone),
    ]
    return Chart(title, "token", series)


def passes_chart(run: Run | None) -> Chart:
    edges: list[int] = []
    checked, written = [], []
    if run and (bounds := _group_bounds(run)):
        edges = [run.first_token_of(index) for index in bounds]
        for start, end in pairwise(bounds):
            drafted = run.drafted_before(end) - run.drafted_before(start)
            checked.append(1 + drafted / (end - start))
            written.append((run.first_token_of(end) - run.first_token_of(start)) / (end - start))
    series = [
        Series("wasted", "steps", "corrected", edges, checked),
        Series("written", "steps", "accepted", edges, written),
    ]
    return Chart("Tokens a pass", "token", series)


def time_chart(run: Run | None) -> Chart:
    seconds, names = [], ["prompt", "guessing", "target", "other"]
    if run and run.rounds:
        stats = run.stats
        other_ms = max(0.0, stats.generation_ms - stats.draft_ms - stats.verify_ms)
        times = [stats.prompt_ms, stats.draft_ms, stats.verify_ms, other_ms]
        if run.encoder_ms:
            times[:1] = run.encoder_ms, max(0.0, stats.prompt_ms - run.encoder_ms)
            names.insert(0, "images")
        seconds = [ms / 1000 for ms in times]
    bars = Series("", "bars", "accent", range(len(seconds)), seconds)
    is_shared = run and (run.shared_with or run.is_prompt_shared)
    title = "Seconds, with other replies' work" if is_shared else "Where the seconds went"
    return Chart(title, "", [bars], tuple(names))


def position_chart(run: Run | None) -> Chart:
    """The acceptance rate at each draft position, among guesses that the target reached."""
    positions = run.by_position[:MAX_POSITIONS] if run else []
    shares = [100 * accepted / reached for accepted, reached in positions]
    bars = Series("", "bars", "accepted", range(len(shares)), shares)
    names = [str(position + 1) for position in range(max(len(shares), 4))]
    return Chart("Guesses accepted, %", "place in the round", [bars], names)


def length_chart(run: Run | None) -> Chart:
    predicted = speed_up_by_length(run) if run else {}
    measured = run.stats.speed_up if run else None
    series = [
        Series("", "bars", "accent", list(predicted), list(predicted.values())),
        Series("actual", "level", "text", ys=[measured] if measured else []),
    ]
    names = [str(length) for length in range(max(predicted, default=4) + 1)]
    return Chart("Predicted speed-up", "length", series, names)


CHARTS = (speed_chart, passes_chart, time_chart, position_chart, length_chart)
