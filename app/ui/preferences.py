"""The live settings, which every part of the window shares."""

from typing import Any

from msgspec.structs import replace
from PySide6.QtCore import QObject, QTimer, Signal

from ..core.errors import DraftscopeError
from ..core.requests import Setup
from ..services.chat import without_idle_drafters
from ..services.configuration import Configuration
from ..services.settings import Settings, save_settings
from ..services.tune.applied import tuned_for

SAVE_DELAY_MS = 500


class Preferences(QObject):
    changed = Signal()
    save_failed = Signal(str)

    def __init__(self, settings: Settings, parent: QObject) -> None:
        super().__init__(parent)
        self.now = settings
        self._save_timer = QTimer(self, singleShot=True, interval=SAVE_DELAY_MS)
        self._save_timer.timeout.connect(self.save)

    @property
    def setup(self) -> Setup | None:
        now = self.now
        if not now.target:
            return None
        setup = Setup(target=now.target, draft=now.draft, placement=now.placement)
        return without_idle_drafters(setup, now.options)

    def update(self, **changes: Any) -> None:
        updated = replace(self.now, **changes)
        if updated != self.now:
            self.now = updated
            self._save_timer.start()
            self.changed.emit()

    def choose_target(self, target: str | None) -> None:
        """With the set-up that Tune found for it, if one was applied."""
        self.update(target=target)
        if target and (winner := tuned_for(target)):
            self.use(winner)

    def use(self, winner: Configuration) -> None:
        setup = Setup(target=self.now.target or "", placement=self.now.placement)
        setup, options = winner.applied_to(setup, self.now.options)
        self.update(draft=winner.draft, placement=setup.placement, options=options)

    def update_options(self, **changes: Any) -> None:
        self.update(options=replace(self.now.options, **changes))

    def update_view(self, **changes: Any) -> None:
        self.update(view=replace(self.now.view, **changes))

    def save(self) -> None:
        self._save_timer.stop()
        try:
            save_settings(self.now)
        except DraftscopeError as error:
            self.save_failed.emit(f"The settings were not saved. {error}")
