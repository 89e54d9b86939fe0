"""The live settings, which every part of the window shares."""

from typing import Any

from msgspec.structs import replace
from PySide6.QtCore import QObject, QTimer, Signal

from ..core.errors import DraftscopeError
from ..core.requests import Setup
from ..services.settings import Settings, save_settings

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
        return (
            Setup(target=now.target, draft=now.draft, placement=now.placement)
            if now.target
            else None
        )

    def update(self, **changes: Any) -> None:
        updated = replace(self.now, **changes)
        if updated != self.now:
            self.now = updated
            self._save_timer.start()
            self.changed.emit()

    def update_options(self, **changes: Any) -> None:
        self.update(options=replace(self.now.options, **changes))

    def save(self) -> None:
        self._save_timer.stop()
        try:
            save_settings(self.now)
        except DraftscopeError as error:
            self.save_failed.emit(f"The settings were not saved. {error}")
