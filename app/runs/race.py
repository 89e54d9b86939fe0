"""Who won a comparison, and by how much. Each lane's clock starts at its first token."""

from collections.abc import Sequence
from typing import NamedTuple

from ..system.units import counted
from .run import Run
from .speed_up import TIMING_ERROR

CLOSE = 1 + 2 * TIMING_ERROR  # either of two times may be off by the least error of a timing


class RaceResult(NamedTuple):
    text: str
    first: int | None = None  # the lane that finished clearly first
    fastest: int | None = None  # by tokens/s; None if no lane finished
    is_better_setup: bool = False  # it beat the others clearly, on the same prompt


def clock_text(ms: float) -> str:
    if ms < 59_950:
        return f"{ms / 1000:.1f} s"
    minutes, seconds = divmod(round(ms / 1000), 60)
    return f"{minutes}:{seconds:02d}"


def lane_ms(run: Run) -> float:
    return run.rounds[-1].end_ms if run.rounds else 0.0


def has_finished(run: Run) -> bool:
    return run.finish_reason not in ("cancelled", "error")


def race_result(lanes: Sequence[Run]) -> RaceResult:
    if not all(map(has_finished, lanes)):
        return RaceResult("The race was stopped before every lane had finished.")
    speeds = [run.stats.tokens_per_second for run in lanes]
    if not all(speeds):
        return RaceResult("A reply was too short to time. Give it a prompt with a longer answer.")
    if len(lanes) == 1:
        return RaceResult("A race takes two lanes that have run.", fastest=0)

    times = list(map(lane_ms, lanes))
    first, second = sorted(range(len(lanes)), key=times.__getitem__)[:2]
    fastest, next_fastest = sorted(range(len(lanes)), key=speeds.__getitem__, reverse=True)[:2]
    is_ahead = times[second] > CLOSE * times[first]
    is_faster = speeds[fastest] > CLOSE * speeds[next_fastest]
    margin = _margin_text(times[second] - times[first])
    text = f"Lanes {_pair(first, second)} finished {margin} apart, which is too close to call."
    if is_ahead:
        text = f"Lane {first + 1} won, {margin} ahead of lane {second + 1}."

    pace = f"{speeds[fastest]:.1f} tokens/s against {speeds[next_fastest]:.1f}"
    if len({len(run.tokens) for run in lanes}) > 1:
        leader = f"lane {fastest + 1} wrote fastest"
        if not is_faster:
            leader = f"lanes {_pair(fastest, next_fastest)} wrote about as fast"
        text += f" The replies differ in length, and {leader}: {pace}."
    elif is_ahead:
        is_same = lanes[first].text == lanes[second].text
        tokens = f"{'the same' if is_same else 'its'} {counted(len(lanes[first].tokens), 'token')}"
        text += f" It wrote {tokens} at {pace}."
    has_one_prompt = len({run.request.prompt for run in lanes}) == 1
    return RaceResult(text, first if is_ahead else None, fastest, is_faster and has_one_prompt)


def _margin_text(ms: float) -> str:
    return f"{ms:.0f} ms" if ms < 100 else clock_text(ms)


def _pair(one: int, other: int) -> str:
    return f"{min(one, other) + 1} and {max(one, other) + 1}"
