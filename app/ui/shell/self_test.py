"""The dialog of Help's self-test."""

from pathlib import Path

import msgspec
from PySide6.QtWidgets import QDialog, QPlainTextEdit, QWidget

from ...experiments.selftest.report import report_text, verdict
from ...experiments.selftest.results import SelfTest
from ...experiments.selftest.runner import run_self_test
from ...system.writing import Inputs, write_output
from ..state.task import Task
from ..widgets.basics import (
    STRETCH,
    Notice,
    ProgressView,
    button,
    column,
    fixed_family,
    label,
    row,
    set_tone,
)
from ..widgets.copying import CopyButton
from ..widgets.exporting import ask_and_export
from ..widgets.page import Exportable

HEADING = "Does Draftscope work on this machine, and how fast?"
EXPLANATION = (
    "The self-test generates models of real shapes, checks the CPU and each GPU on them, and times "
    "them. It takes up to five minutes and 1.3 GB of temporary files, or 4.7 GB with a fast GPU. "
    "Other work, such as a reply, slows it and spoils its timings."
)
PRIVACY = "It uses no network. The report names your hardware, and holds nothing personal."
FORMATS = {"txt": "The report as text", "json": "The report as JSON"}


class SelfTestDialog(QDialog):
    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent, windowTitle="Self-test")
        self.found: SelfTest | None = None
        self.heading, self.progress, self.notice = label(HEADING, "title"), ProgressView(), Notice()
        self.report = QPlainTextEdit(
            readOnly=True,
            accessibleName="The self-test's report",
            placeholderText="The report will appear here.",
            lineWrapMode=QPlainTextEdit.LineWrapMode.NoWrap,
        )
        self.report.setStyleSheet(f"font-family: '{fixed_family()}'; font-size: 12px;")
        self.start_button = button("Start", self._start_or_stop, "primary")
        self.copy_button = CopyButton(self.report.toPlainText, "Copy the report")
        self.save_button = button("Save…", self._save)
        self.task = Task(
            self,
            progressed=self.progress.show_progress,
            succeeded=self._show_result,
            failed=self.notice.show_error,
            busy_changed=self._follow_task,
        )
        self._saving = Task(self, failed=self.notice.show_error)
        actions = (
            self.copy_button,
            self.save_button,
            button("Close", self.reject),
            self.start_button,
        )
        self.setLayout(
            column(
                self.heading,
                label(EXPLANATION, "muted", wordWrap=True),
                self.notice,
                self.progress,
                (self.report, 1),
                row(label(PRIVACY, "small"), STRETCH, *actions),
                spacing=10,
                margin=16,
            )
        )
        self.start_button.setDefault(True)
        self.finished.connect(self.task.cancel)
        self._follow_task(False)
        self.resize(820, 600)

    def _start_or_stop(self) -> None:
        if self.task.is_busy:
            self.task.cancel()
        else:
            self.notice.hide()
            self.task.start(run_self_test)

    def _follow_task(self, is_busy: bool) -> None:
        self.start_button.setText("Stop" if is_busy else "Run again" if self.found else "Start")
        self.progress.hide()
        for action in (self.copy_button, self.save_button):
            action.setEnabled(self.found is not None)

    def _show_result(self, found: SelfTest) -> None:
        self.found = found
        self.heading.setText(verdict(found))
        set_tone(self.heading, "good" if found.ok else "warning")
        self.report.setPlainText(report_text(found))
        self._follow_task(False)

    def _save(self) -> None:
        contents = {
            "txt": f"{self.report.toPlainText()}\n".encode(),
            "json": msgspec.json.format(msgspec.json.encode(self.found)),
        }

        def write(suffix: str, path: Path, inputs: Inputs) -> None:
            write_output(path, contents[suffix], inputs)

        ask_and_export(self, Exportable("self-test", FORMATS, write), (), self._saving)
