"""Predicts speed-ups by simulating fixed draft lengths on teacher-forced hits and pass costs."""

import math
import statistics
from collections.abc import Sequence
from itertools import takewhile

from ...protocol.pipe import DrafterHits

Hits = Sequence[bool | None]  # whether the guess at each position is right; None for no guess


def play_out(
    hits: Hits, length: int, guess_ms: float, pass_ms: dict[int, float], block: int = 1
) -> float:
    """The speed-up at reply draft length. One step of `guess_ms` drafts `block` tokens."""
    position, spent_ms = 0, 0.0
    while position < len(hits):
        drafted = 0 if hits[position] is None else min(length, len(hits) - position - 1)
        spent_ms += math.ceil(drafted / block) * guess_ms + pass_ms[drafted + 1]
        position += 1 + len(list(takewhile(bool, hits[position : position + drafted])))
    return len(hits) * pass_ms[1] / spent_ms if spent_ms else 1.0


def best_fixed(
    forced: Sequence[DrafterHits], drafter: str, pass_ms: dict[int, float], *, rereads: bool
) -> tuple[float, int]:
    """The best speed-up, and the draft length that gives it.

    With `rereads`, the drafter also evaluates each verified batch, as it does in llama.cpp.
    """
    block = forced[0].block.get(drafter)

    def speed_up(reply: DrafterHits, length: int) -> float:
        guess_ms, costs = reply.guess_ms[drafter], dict(pass_ms)
        if rereads:  # the drafter's cost is assumed to grow with the batch as the target's does
            for size in costs.keys() - {1}:
                costs[size] += guess_ms * pass_ms[size] / pass_ms[1]
        return play_out(reply.hits[drafter], length, guess_ms, costs, block or 1)

    lengths = range(1, max(pass_ms))
    if block is not None:  # a block drafter cannot draft past its block
        lengths = lengths[:block]
    return max(
        (statistics.geometric_mean(speed_up(reply, length) for reply in forced), length)
        for length in lengths
    )


def adaptive(
    forced: Sequence[DrafterHits], drafters: Sequence[str], pass_ms: dict[int, float]
) -> float:
    """Stands in for the controller: each prompt gets its own best drafter and length, or none."""
    return statistics.geometric_mean(
        max(1.0, *(best_fixed([reply], name, pass_ms, rereads=False)[0] for name in drafters))
        for reply in forced
    )
