"""What the window remembers: as it is stored, and live, shared by all its parts."""

from typing import Any, Literal

import msgspec
from msgspec.structs import replace
from PySide6.QtCore import QObject, QTimer, Signal

from ...experiments.configuration import Configuration
from ...experiments.tune.applied import tuned_for
from ...protocol.drafters import uses_draft_file
from ...protocol.errors import DraftscopeError
from ...protocol.requests import Setup
from ...protocol.settings import Options, Placement, Sampling, assemble, flatten
from ...system.store import Stored

ThemeName = Literal["system", "light", "dark"]
Colouring = Literal["origin", "drafter", "confidence"]
Layout = Literal["formatted", "tokens", "rejected", "reading"]
SAVE_DELAY_MS = 500


class View(msgspec.Struct, frozen=True, kw_only=True):
    layout: Layout = "formatted"
    colouring: Colouring = "origin"
    reasoning: bool = True
    inspector: bool = True
    history: bool = True
    speed: bool = True
    zoom: int = 0  # points

    @property
    def is_coloured(self) -> bool:
        return self.layout != "reading"

    @property
    def is_formatted(self) -> bool:
        return self.layout in ("formatted", "reading")


class ChatDefaults(msgspec.Struct, frozen=True):
    system_prompt: str = ""
    sampling: Sampling = Sampling()


class Preferences(Stored, kw_only=True):
    FILE = "settings.json"
    target: str | None = None
    draft: str | None = None
    placement: Placement = Placement()
    options: Options = Options()
    system_prompt: str = ""
    theme: ThemeName = "system"
    view: View = View()
    geometry: bytes = b""
    # `options.sampling` and `system_prompt` are the open chat's. A new chat starts from these.
    usual: ChatDefaults | None = None  # None in older settings, where every chat shared one set
    by_model: dict[str, ChatDefaults] = {}
    defaults_from: str | None = None  # the target whose defaults the open chat started from


class LivePreferences(QObject):
    changed = Signal()
    save_failed = Signal(str)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.now = Preferences.load()
        self._save_timer = QTimer(self, singleShot=True, interval=SAVE_DELAY_MS, timeout=self.save)

    @property
    def setup(self) -> Setup | None:
        now = self.now
        if not now.target:
            return None
        setup = Setup(target=now.target, draft=now.draft, placement=now.placement)
        return setup.trimmed_for(now.options.speculation)

    def update(self, **changes: Any) -> None:
        updated = replace(self.now, **changes)
        if updated != self.now:
            self.now = updated
            self._save_timer.start()
            self.changed.emit()

    def choose_target(self, target: str | None) -> None:
        """Brings the set-up that Tune found for it, and drops the one for the last target."""
        was_tuned = self.now.target and tuned_for(self.now.target)
        winner = tuned_for(target) if target else None
        self.update(target=target)
        if winner or was_tuned:
            winner = winner or Configuration(draft=self.now.draft)
            untuned = replace(self.now.placement, threads=None, draft_threads=None)
            blank = Setup(target="", placement=untuned)
            setup, options = winner.applied_to(blank, self.now.options)
            self.update(draft=winner.draft, placement=setup.placement, options=options)

    def choose_draft(self, draft: str | None) -> None:
        """Whoever picks a draft means it to run."""
        self.update(draft=draft)
        if draft and not uses_draft_file(self.now.options.speculation):
            self.update_settings(speculation="auto")

    def update_settings(self, **changes: Any) -> None:
        options, placement = assemble(flatten(self.now.options, self.now.placement) | changes)
        self.update(options=options, placement=placement)

    def update_view(self, **changes: Any) -> None:
        self.update(view=replace(self.now.view, **changes))

    def save(self) -> None:
        self._save_timer.stop()
        try:
            self.now.save()
        except DraftscopeError as error:
            self.save_failed.emit(f"The settings were not saved. {error}")
