"""Asks where and how to export a session, and writes it in the background."""

import copy
from pathlib import Path

from PySide6.QtWidgets import QFileDialog, QWidget

from ...runs.export.formats import FORMATS, export_session, format_of
from ...runs.session import Session
from ...system.writing import Inputs
from ..state.task import Task


def ask_and_export(
    parent: QWidget, session: Session, name: str, inputs: Inputs, task: Task
) -> None:
    """The task's result is the path that was written."""
    filters = {f"{text} (*.{suffix})": suffix for suffix, text in FORMATS.items()}
    typed, chosen = QFileDialog.getSaveFileName(parent, "Export", name, ";;".join(filters))
    if not typed:
        return
    path = Path(typed)
    file_format = format_of(path) or filters.get(chosen, "json")
    if not format_of(path):
        path = _unused(path.with_name(f"{path.name}.{file_format}"))
    still = _as_it_stands(session)

    def write(*_: object) -> Path:
        export_session(still, file_format, path, inputs)
        return path

    task.start(write)


def _unused(path: Path) -> Path:
    """The dialog never saw this name, so nobody agreed to replace it."""
    names = (path.with_stem(f"{path.stem}-{n}") if n > 1 else path for n in range(1, 10**6))
    return next(name for name in names if not name.exists())


def _as_it_stands(session: Session) -> Session:
    """A reply may be growing while the export is written."""
    if all(run.finished for run in session.runs):
        still = copy.copy(session)
        still.runs = list(session.runs)
        return still
    still = Session(session.created_at, session.title)
    still.opened_from = session.opened_from
    for run in session.runs:
        for event in run.events():
            still.apply(event)
    return still
