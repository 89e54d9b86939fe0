"""The winners that were applied, by target."""

from pathlib import Path

from msgspec import Struct

from ...system import paths, store
from ..configuration import Configuration

FORMAT_VERSION = 1


class Applied(Struct):
    format_version: int = FORMAT_VERSION
    winners: dict[str, Configuration] = {}  # by the target's path


def _load() -> Applied:
    return store.load(paths.home() / "tuned.json", Applied, FORMAT_VERSION) or Applied()


def tuned_for(target: str) -> Configuration | None:
    winner = _load().winners.get(str(Path(target).resolve()))
    return winner if winner and (winner.draft is None or Path(winner.draft).exists()) else None


def apply(target: str, winner: Configuration) -> None:
    applied = _load()
    applied.winners[str(Path(target).resolve())] = winner
    store.save(paths.home() / "tuned.json", applied)
