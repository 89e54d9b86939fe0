"""A page that sets up a long job on the left, and shows its results on the right."""

from PySide6.QtWidgets import QFormLayout, QLayout, QWidget

from ...protocol.events import Progress
from ...protocol.requests import Setup
from ..state.engine import SharedEngine
from ..state.library import LiveLibrary
from ..state.preferences import LivePreferences
from ..state.task import Work
from .basics import Item, Notice, ProgressView, button, column, framed, label, row
from .pickers import PromptPicker, TargetPicker

FORM_WIDTH = 340


class JobPage(QWidget):
    def __init__(
        self, engine: SharedEngine, library: LiveLibrary, preferences: LivePreferences
    ) -> None:
        super().__init__()
        self._engine, self._library, self._preferences = engine, library, preferences
        self.task = engine.task(self)
        self.notice, self.progress, self.prompts = Notice(), ProgressView(), PromptPicker()
        self.start_button = button("Start", self._start_or_stop, "primary")
        self.form = QFormLayout(verticalSpacing=8)
        self.form.addRow("Target", TargetPicker(library, preferences))
        self.form.addRow("Prompts", self.prompts)
        self.task.progressed.connect(self.progress.show_progress)
        self.task.failed.connect(self.notice.show_error)
        engine.busy_changed.connect(self._show_busy)
        self._show_busy()

    def lay_out(self, title: str, purpose: str, below_form: Item, results: QLayout) -> None:
        words = label(title, "figure"), label(purpose, "muted", wrap=True)
        left = framed(
            column(*words, self.form, below_form, self.start_button, spacing=12, margin=14)
        )
        left.setFixedWidth(FORM_WIDTH)
        right = framed(column((results, 1), self.progress, spacing=10, margin=14))
        self.setLayout(column(self.notice, (row(left, (right, 1)), 1), margin=10))

    def work_for(self, setup: Setup) -> Work:
        raise NotImplementedError

    def _start_or_stop(self) -> None:
        now = self._preferences.now
        if self.task.is_busy:
            self.task.cancel()
        elif now.target:
            self.notice.hide()
            self.task.start(self.work_for(Setup(target=now.target, placement=now.placement)))
            self.progress.show_progress(Progress("Starting"))
        else:
            self.notice.tell("Choose a target first. The Models page can fetch one.")

    def _show_busy(self) -> None:
        self.start_button.setText("Stop" if self.task.is_busy else "Start")
        self.start_button.setEnabled(self.task.is_busy or not self._engine.is_busy)
        self.progress.setVisible(self.task.is_busy)
