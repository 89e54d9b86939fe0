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
        """Brings the set-up that Tune found for it, and drops the one for the last target."""
        was_tuned = self.now.target and tuned_for(self.now.target)
        winner = tuned_for(target) if target else None
        self.update(target=target)
        if winner or was_tuned:
            winner = winner or Configuration(draft=self.now.draft)
            untuned = replace(self.now.placement, threads=None, draft_threads=None)
            setup, options = winner.applied_to(
                Setup(target="", placement=untuned), self.now.options
            )
            self.update(draft=winner.draft, placement=setup.placement, options=options)

    def choose_draft(self, draft: str | None) -> None:
        """Whoever picks a draft means it to run."""
        self.update(draft=draft)
        if draft and self.now.options.speculation in ("off", "lookup"):
            self.update_options(speculation="auto")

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
