"""Tune's findings: the ranked table, and the verdict on it."""

import statistics
from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct

from ...runs.speed_up import UNCLEAR
from ..configuration import Configuration
from ..intervals import Ratio, mean_ratio
from .other_tools import Commands

WORTHWHILE = 1.03  # guessed: a smaller speed-up is not worth a draft's memory
TOO_CLOSE = "Too close to call"
Status = Literal["measured", "dropped", "predicted"]
HEADER = ("set-up", "speed-up (95% interval)", "tokens/s", "trials", "status")


@dataclass(eq=False)
class Entrant:
    """A candidate configuration, with its predicted speed-up and its measured speeds."""

    configuration: Configuration
    predicted: float
    speeds: list[float] = field(default_factory=list)  # by trial
    dropped: bool = False  # it was clearly slower than the leader, or its draft failed
    tokens_per_pass: list[float] = field(default_factory=list)  # none in an older tune's trials

    def against(self, other: "Entrant") -> Ratio | None:
        pairs = zip(self.speeds, other.speeds, strict=False)
        return mean_ratio([ours / theirs for ours, theirs in pairs])

    def speed_up(self, baseline: "Entrant") -> Ratio | None:
        ratio, ceilings = self.against(baseline), self.tokens_per_pass
        return ratio.capped(statistics.mean(ceilings)) if ratio and ceilings else ratio


class RankedEntrant(Struct, frozen=True, kw_only=True):
    name: str
    configuration: Configuration
    status: Status
    speed_up: float
    interval: tuple[float, float] | None
    tokens_per_second: float | None
    trials: int

    @property
    def ratio(self) -> Ratio:
        return Ratio(self.speed_up, *self.interval or ())

    def cells(self) -> list[str]:
        speed = f"{self.tokens_per_second:.1f}" if self.tokens_per_second else "–"
        return [self.name, self.ratio.as_speed_up(), speed, str(self.trials), self.status]


class Findings(Struct, frozen=True, kw_only=True):
    target: str
    verdict: str
    winner: Configuration | None
    ranking: list[RankedEntrant]
    commands: Commands | None
    notes: list[str]
    seconds: float

    @property
    def clear_winner(self) -> RankedEntrant | None:
        """The winner's row, if it is the target alone or its gain is more than noise."""
        for row in self.ranking:
            is_clear = row.ratio.is_surely_above_one or row.configuration.speculation == "off"
            if row.configuration == self.winner and is_clear:
                return row
        return None

    @property
    def is_settled(self) -> bool:
        return self.clear_winner is not None and not self.verdict.startswith(TOO_CLOSE)


def ranked(entrants: list[Entrant], baseline: Entrant) -> list[Entrant]:
    """What was measured to the end comes before what was dropped or only predicted."""

    def key(entrant: Entrant) -> tuple[bool, bool, float]:
        measured = entrant.speed_up(baseline)
        return not measured, entrant.dropped, -(measured.mean if measured else entrant.predicted)

    return sorted([baseline, *entrants], key=key)


def row_of(entrant: Entrant, baseline: Entrant) -> RankedEntrant:
    ratio = entrant.speed_up(baseline)
    low, high = (ratio.low, ratio.high) if ratio and entrant is not baseline else (None, None)
    status: Status = "predicted"
    if ratio:
        status = "dropped" if entrant.dropped else "measured"
    return RankedEntrant(
        name=entrant.configuration.name,
        configuration=entrant.configuration,
        status=status,
        speed_up=round(ratio.mean if ratio else entrant.predicted, 3),
        interval=(round(low, 3), round(high, 3)) if low and high else None,
        tokens_per_second=round(statistics.geometric_mean(entrant.speeds), 2)
        if entrant.speeds
        else None,
        trials=len(entrant.speeds),
    )


def verdict(order: list[Entrant], baseline: Entrant) -> tuple[str, Configuration | None]:
    gain = order[0].speed_up(baseline)
    if gain is None and len(order) == 1:
        return "Nothing could be measured in the time. Give it longer.", None
    if gain and gain.low is not None and gain.mean < WORTHWHILE:
        alone = baseline.configuration
        return "No draft helps here: nothing was clearly faster than the target alone.", alone
    return _describe_leader(order, gain), order[0].configuration


def _describe_leader(order: list[Entrant], gain: Ratio | None) -> str:
    best, name = order[0], order[0].configuration.title
    if gain is None:
        predicted = f"The prediction favours {name}, at {best.predicted:.2f}×."
        return f"There was no time to confirm anything. {predicted}"
    if gain.low is None:
        return f"Too few trials to be sure; so far {name} leads, at {gain.mean:.2f}×."
    if not gain.is_surely_above_one:
        return f"{UNCLEAR} from the target alone: {name} leads, at {gain}."
    speed = f"{gain.mean:.2f}× the speed of the target alone"
    second = order[1].configuration.title
    if (lead := best.against(order[1])) and not lead.is_surely_above_one:
        return f"{TOO_CLOSE} between {name} and {second}; the first runs at {speed}."
    return f"Fastest: {name}, at {speed}."
