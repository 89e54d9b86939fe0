"""The base classes of pages: `Page`, and `JobPage` for those that run an experiment."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QImage
from PySide6.QtWidgets import QFormLayout, QLayout, QWidget

from ...experiments.configuration import Configuration
from ...experiments.tune import applied
from ...protocol.errors import DraftscopeError, InputError, reported_to
from ...protocol.events import Progress
from ...protocol.requests import Setup
from ...system.writing import Inputs
from ..state.shared import WindowState
from ..state.task import Task, Work
from .basics import (
    STRETCH,
    Item,
    Notice,
    ProgressView,
    button,
    column,
    framed,
    label,
    row,
    show_text,
)
from .guidance import EmptyView, NextStep, NextSteps
from .icons import with_icon
from .pickers import PromptPicker, TargetPicker

FORM_WIDTH = 290
PAGE_MARGIN = (20, 14, 16, 14)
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
    """Sets up an experiment on the left. On the right are its answer, next steps and results."""

    def __init__(self, state: WindowState, name: str, icon: str) -> None:
        super().__init__(state)
        self.task, self.progress = Task(self), ProgressView()
        self.prompts = PromptPicker(state, name)
        self.start_button = button("", self._start_or_stop)
        self.forecast = label(role="small", wordWrap=True)
        self.form = QFormLayout(verticalSpacing=8)
        self.form.addRow("Target", TargetPicker(state))
        self.form.addRow("Prompts", self.prompts)
        self.verdict = label(role="title", wordWrap=True, minimumWidth=1)
        self.verdict.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.basis = label(role="muted", wordWrap=True, minimumWidth=1)
        self.steps, self.empty, self._results = NextSteps(), EmptyView(icon), QWidget()
        self.has_news = False  # whether the job that was last started has results yet
        self._failure: str | None = None  # what the banner says of the last attempt
        self._last_choices = self._shared_choices
        self.task.progressed.connect(self.progress.show_progress)
        self.task.failed.connect(self.fail)
        self.task.busy_changed.connect(self._follow_task)
        self.prompts.changed.connect(self.follow_choices)
        state.preferences.changed.connect(self._follow_preferences)

    @property
    def is_busy(self) -> bool:
        return self.task.is_busy

    def stop(self) -> None:
        self.task.cancel()

    def lay_out(self, heading: QLayout, results: QWidget, *below_form: Item) -> None:
        left = QWidget()
        left.setLayout(column(self.form, *below_form, self.start_button, self.forecast, STRETCH))
        left.setFixedWidth(FORM_WIDTH)
        self._results.setLayout(column(self.verdict, self.basis, self.steps, (results, 1)))
        parts = (self.empty, 1), (self._results, 1), self.progress
        body = row(left, (framed(column(*parts, spacing=10, margin=16)), 1), spacing=16)
        self.setLayout(column(heading, self.notice, (body, 1), spacing=12, margin=PAGE_MARGIN))

    def show_verdict(self, verdict: str, basis: str, steps: Sequence[NextStep]) -> None:
        """Without a verdict, the empty view shows. While the job runs there is no next step."""
        is_busy = self.task.is_busy
        if is_busy and not self.has_news:  # the verdict is an earlier job's
            verdict = ""
        self.empty.setVisible(not verdict)
        self._results.setVisible(bool(verdict))
        self.forecast.setVisible(bool(verdict))  # the empty view has it too
        self.verdict.setText(verdict)
        show_text(self.basis, basis)
        self.steps.offer([] if is_busy else steps)
        is_primary = not (is_busy or steps)
        self.start_button.setText("Stop" if is_busy else "Start")
        self.start_button.setProperty("role", "primary" if is_primary else "")
        self.start_button.style().polish(self.start_button)
        with_icon(self.start_button, "square" if is_busy else "play")
        self.content_changed.emit()

    def show_results(self) -> None:
        """Calls `show_verdict`."""
        raise NotImplementedError

    def work_for(self, setup: Setup) -> Work:
        raise NotImplementedError

    def follow_choices(self) -> None:
        """A failure was that of the earlier choices, so its banner goes."""
        self.notice.withdraw(self._failure)

    def fail(self, error: DraftscopeError) -> None:
        self._failure = str(error)
        self.notice.show_error(error)

    def start(self, work: Work) -> None:
        self.notice.hide()
        self.has_news = False
        self.task.start(work)
        self.progress.show_progress(Progress("Starting"))

    def go_to(self, page: str) -> None:
        self.state.navigation.page_wanted.emit(page)

    def use_set_up(self, target: str, configuration: Configuration, *, chat: bool) -> None:
        """It is stored for this target, and so returns whenever the target is chosen."""
        with reported_to(self.fail):
            for path in filter(None, (target, configuration.draft)):
                if not os.path.exists(path):
                    raise InputError(f"{path} is gone. Start again, with the models that you have.")
            applied.apply(target, configuration)
            self.state.preferences.choose_target(target)
            self.notice.withdraw(self._failure)
            if chat:
                self.go_to("Chat")
        self.show_results()

    @property
    def finding_a_draft(self) -> NextStep:
        return NextStep("Find a draft model", partial(self.go_to, "Models"), "search")

    @property
    def _shared_choices(self) -> object:
        now = self.state.preferences.now
        return now.target, now.placement, now.options, now.system_prompt

    def _follow_preferences(self) -> None:
        if self._shared_choices != self._last_choices:
            self._last_choices = self._shared_choices
            self.follow_choices()

    def _start_or_stop(self) -> None:
        now = self.state.preferences.now
        if self.task.is_busy:
            self.stop()
        elif now.target:
            self.start(self.work_for(Setup(target=now.target, placement=now.placement)))
        else:
            self.notice.tell(NO_TARGET, {"Open Models": partial(self.go_to, "Models")})

    def _follow_task(self, is_busy: bool) -> None:
        self.progress.setVisible(is_busy)
        self.show_results()
