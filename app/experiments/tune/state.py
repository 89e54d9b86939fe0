"""What a tune is asked, and what it has found so far. That is saved, so that it can resume."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec import Struct, field

from ... import __version__
from ...gguf.model_file import identify
from ...protocol.errors import DraftscopeError
from ...protocol.events import RunStarted
from ...protocol.requests import Setup
from ...protocol.settings import Options
from ...system import paths
from ...system.machine import hardware
from ...system.store import Stored
from ..configuration import BASELINE
from ..prompts import Prompt
from .other_tools import FixedSetting
from .ranking import Entrant


@dataclass(frozen=True)
class Tuning:
    setup: Setup
    options: Options
    prompts: list[Prompt]
    seconds: float
    drafts: list[str] | None = None  # None: those in the library
    system: str = ""

    @property
    def state_path(self) -> Path:
        models = [identify(Path(model)) for model in (self.setup.target, *(self.drafts or ()))]
        digest = hashlib.sha256(msgspec.json.encode([self, models, hardware(), __version__]))
        return paths.home() / "tunes" / f"{digest.hexdigest()[:16]}.json"


class Recorded(Struct):
    """A reply of the target alone."""

    started: RunStarted
    reply: list[int]


class TuneState(Stored, kw_only=True):
    IS_CACHE = True
    spent_seconds: float = 0.0
    max_tokens: int | None = None  # settled once the target has been timed
    recorded: list[Recorded] = []
    tried: list[str | None] = []  # the drafts that have a prediction, and None for lookup
    turn: int = 0  # the next prompt's index: for recording while `tried` is empty, then for racing
    baseline: Entrant = field(default_factory=lambda: Entrant(BASELINE, 1.0))
    entrants: list[Entrant] = []
    fixed: dict[str, FixedSetting] = {}  # the best for other tools, by drafter
    lookup_pays: bool = False
    notes: list[str] = []

    def try_to_save(self, path: Path) -> None:
        with suppress(DraftscopeError):  # a full disk must not end the tune as well
            self.save(path)
