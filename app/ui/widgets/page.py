"""The base classes of pages: `Page`, and `JobPage` for those that run an experiment."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from PySide6.QtCore import Signal
from PySide6.QtGui import QImage
from PySide6.QtWidgets import QFormLayout, QLayout, QWidget

from ...protocol.events import Progress
from ...protocol.requests import Setup
from ...system.writing import Inputs
from ..state.shared import WindowState
from ..state.task import Task, Work
from .basics import Item, Notice, ProgressView, button, column, framed, label, row
from .pickers import PromptPicker, TargetPicker

FORM_WIDTH = 320
NO_TARGET = "Choose a target model first. The Models page can fetch one."


class Exportable(NamedTuple):
    name: str
    formats: Mapping[str, str]  # what each is, by its suffix; the first is the default
    write: Callable[[str, Path, Inputs], object]  # called off the window's thread


class Page(QWidget):
    content_changed = Signal()  # `can_export` may have changed

    def __init__(self, state: WindowState) -> None:
        super().__init__()
        self.state, self.notice = state, Notice()
        state.preferences.changed.connect(self._withdraw_request_for_target)

    @property
    def can_export(self) -> bool:
        return False

    def exportable(self) -> Exportable:
        raise NotImplementedError

    def picture(self) -> QImage | None:
        """A picture of the page's coloured text, if it has any."""
        return None

    def _withdraw_request_for_target(self) -> None:
        if self.state.preferences.now.target:
            self.notice.withdraw(NO_TARGET)

    @property
    def is_busy(self) -> bool:
        """Whether it has something for Esc to stop."""
        return False

    def stop(self) -> None:
        raise NotImplementedError


class JobPage(Page):
    """Sets up an experiment on the left, and shows its results on the right."""

    def __init__(self, state: WindowState, name: str) -> None:
        super().__init__(state)
        self.task, self.progress = Task(self), ProgressView()
        self.prompts = PromptPicker(state, name)
        self.start_button = button("Start", self._start_or_stop, "primary")
        self.form = QFormLayout(verticalSpacing=8)
        self.form.addRow("Target", TargetPicker(state))
        self.form.addRow("Prompts", self.prompts)
        self.task.progressed.connect(self.progress.show_progress)
        self.task.failed.connect(self.notice.show_error)
        self.task.busy_changed.connect(self._show_busy)

    @property
    def is_busy(self) -> bool:
        return self.task.is_busy

    def stop(self) -> None:
        self.task.cancel()

    def lay_out(self, title: str, purpose: str, below_form: Item, results: QLayout) -> None:
        words = label(title, "figure"), label(purpose, "muted", wordWrap=True)
        parts = *words, self.form, below_form, self.start_button
        left = framed(column(*parts, spacing=8, margin=14))
        left.setFixedWidth(FORM_WIDTH)
        right = framed(column((results, 1), self.progress, spacing=10, margin=14))
        self.setLayout(column(self.notice, (row(left, (right, 1)), 1), margin=10))

    def work_for(self, setup: Setup) -> Work:
        raise NotImplementedError

    def _start_or_stop(self) -> None:
        now = self.state.preferences.now
        if self.task.is_busy:
            self.task.cancel()
        elif now.target:
            self.notice.hide()
            self.task.start(self.work_for(Setup(target=now.target, placement=now.placement)))
            self.progress.show_progress(Progress("Starting"))
        else:
            self.notice.tell(NO_TARGET)

    def _show_busy(self, busy: bool) -> None:
        self.start_button.setText("Stop" if busy else "Start")
        self.progress.setVisible(busy)
