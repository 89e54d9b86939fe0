"""What outlasts a tune: the winners that were applied, by target, and the last findings."""

from pathlib import Path

from ...protocol.errors import InputError
from ...system.store import Stored
from ..configuration import Configuration
from .ranking import Findings


class LastTune(Stored, kw_only=True):
    FILE = "last-tune.json"
    findings: Findings | None = None


class Applied(Stored):
    FILE = "tuned.json"
    winners: dict[str, Configuration] = {}  # by the target's path


def tuned_for(target: str) -> Configuration | None:
    winner = Applied.load().winners.get(str(Path(target).resolve()))
    return winner if winner and (winner.draft is None or Path(winner.draft).exists()) else None


def required_tuning(target: str) -> Configuration:
    if (winner := tuned_for(target)) is None:
        raise InputError("Nothing is stored for this target. Run `draftscope tune --apply` first.")
    return winner


def apply(target: str, winner: Configuration) -> None:
    applied = Applied.load()
    applied.winners[str(Path(target).resolve())] = winner
    applied.save()


def forget(target: str) -> None:
    applied = Applied.load()
    applied.winners.pop(str(Path(target).resolve()), None)
    applied.save()
