"""The prompt cache on disk: its cap, its size, and a button that clears it."""

from PySide6.QtCore import QTimer
from PySide6.QtGui import QHideEvent, QShowEvent
from PySide6.QtWidgets import QWidget

from ...protocol.settings import SETTINGS
from ...system import cache_folder
from ...system.units import format_bytes
from ..state.shared import WindowState
from ..state.task import Task
from .basics import button, column, confirm, label, row
from .fields import NumberField

CAP_NAME = "prompt_cache_mb"
CAP_WIDTH = 96
MEASURE_INTERVAL_MS = 2000
QUESTION = (
    "Clear the prompt cache? Your chats and stored requests stay, but the next reply to each "
    "must read its whole prompt again."
)


class PromptCacheForm(QWidget):
    """Measures the folder off the window's thread, and only while it is shown."""

    def __init__(self, state: WindowState) -> None:
        super().__init__()
        self._client, self._preferences = state.client, state.preferences
        setting = SETTINGS[CAP_NAME].setting
        self._shown_cap = state.preferences.now.placement.prompt_cache_mb
        self.cap = NumberField(setting, self._shown_cap)
        self.cap.setFixedWidth(CAP_WIDTH)
        self.held = label(role="muted")
        self.clear_button = button("Clear…", self._ask_to_clear, "chip", "Clear the prompt cache")
        self.clear_button.setEnabled(False)
        cap = row((label(setting.label), 1), self.cap)
        held = row((self.held, 1), self.clear_button)
        self.setLayout(column(cap, label(setting.help, "small", wordWrap=True), held, spacing=6))
        self._measuring = Task(self, succeeded=self._show_size)
        self._clearing = Task(self, succeeded=self._measure)
        self._timer = QTimer(self, interval=MEASURE_INTERVAL_MS, timeout=self._measure)
        # Not at each key: on the way to 8000, a request would evict all but 8 MB.
        self.cap.editingFinished.connect(self.apply)
        state.preferences.changed.connect(self._show_cap)

    def apply(self) -> None:
        self._preferences.update_settings(prompt_cache_mb=self.cap.value())

    def showEvent(self, event: QShowEvent) -> None:
        self._measure()
        self._timer.start()

    def hideEvent(self, event: QHideEvent) -> None:
        self._timer.stop()

    def _measure(self) -> None:
        if not self._measuring.is_busy:
            self._measuring.start(lambda _: cache_folder.size_bytes())

    def _show_size(self, size_bytes: int) -> None:
        self.held.setText(f"{format_bytes(size_bytes)} cached" if size_bytes else "None cached")
        self.clear_button.setEnabled(size_bytes > 0)

    def _show_cap(self) -> None:
        """Follows a change that was made elsewhere, and else leaves what is being typed."""
        cap = self._preferences.now.placement.prompt_cache_mb
        if cap != self._shown_cap:
            self._shown_cap = cap
            self.cap.set_value(cap)

    def _ask_to_clear(self) -> None:
        confirm(self, QUESTION, self._clear, "Clear")

    def _clear(self) -> None:
        self._clearing.start(lambda _: self._client.forget_prompts())
