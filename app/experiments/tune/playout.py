"""Predicts speed-ups by playing fixed draft lengths out on recorded hits and measured costs."""

import math
import statistics
from collections.abc import Sequence
from itertools import takewhile

from ...protocol.pipe import DrafterHits

Hits = Sequence[bool | None]


def play_out(
    hits: Hits, length: int, guess_ms: float, pass_ms: dict[int, float], block: int = 1
) -> float:
    position, spent_ms = 0, 0.0
    while position < len(hits):
        drafted = 0 if hits[position] is None else min(length, len(hits) - position - 1)
        spent_ms += math.ceil(drafted / block) * guess_ms + pass_ms[drafted + 1]
        position += 1 + len(list(takewhile(bool, hits[position : position + drafted])))
    return len(hits) * pass_ms[1] / spent_ms if spent_ms else 1.0


def best_fixed(
    forced: Sequence[DrafterHits], drafter: str, pass_ms: dict[int, float], *, rereads: bool
) -> tuple[float, int]:
    """The speed-up and its length. llama.cpp `rereads` each checked batch with the draft."""

    block = forced[0].block.get(drafter)

    def speed_up(one: DrafterHits, length: int) -> float:
        extra_ms = one.guess_ms[drafter] * rereads
        costs = {size: ms + extra_ms * (size > 1) * ms / pass_ms[1] for size, ms in pass_ms.items()}
        return play_out(one.hits[drafter], length, one.guess_ms[drafter], costs, block or 1)

    return max(
        (statistics.geometric_mean(speed_up(one, length) for one in forced), length)
        for length in range(1, max(pass_ms))[:block]
    )


def adaptive(
    forced: Sequence[DrafterHits], drafters: Sequence[str], pass_ms: dict[int, float]
) -> float:
    """Stands in for the controller: each prompt gets its own best drafter and length, or none."""
    return statistics.geometric_mean(
        max(1.0, *(best_fixed([one], name, pass_ms, rereads=False)[0] for name in drafters))
        for one in forced
    )
