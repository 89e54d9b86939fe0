"""Asks where and how to export what a page holds, and writes it in the background."""

from pathlib import Path

from PySide6.QtCore import QBuffer
from PySide6.QtGui import QImage
from PySide6.QtWidgets import QFileDialog, QWidget

from ...system.writing import Inputs, write_output
from ..state.task import Task
from .page import Exportable


def ask_and_export(parent: QWidget, offer: Exportable, inputs: Inputs, task: Task) -> None:
    """The task's result is the path that was written."""
    filters = {f"{text} (*.{suffix})": suffix for suffix, text in offer.formats.items()}
    name = f"draftscope-{offer.name}"
    typed, chosen = QFileDialog.getSaveFileName(parent, "Export", name, ";;".join(filters))
    if not typed:
        return
    path = Path(typed)
    if (suffix := path.suffix[1:].lower()) not in offer.formats:
        suffix = filters.get(chosen, next(iter(offer.formats)))
        path = _unused(path.with_name(f"{path.name}.{suffix}"))

    def write(*_: object) -> Path:
        offer.write(suffix, path, inputs)
        return path

    task.start(write)


def exportable_picture(image: QImage) -> Exportable:
    def write(_suffix: str, path: Path, inputs: Inputs) -> None:
        image.save(buffer := QBuffer(), "PNG")
        write_output(path, bytes(buffer.data().data()), inputs)

    return Exportable("text", {"png": "PNG of the coloured text"}, write)


def _unused(path: Path) -> Path:
    """Numbers the name if it is taken. We added its suffix, so the dialog did not ask about it."""
    names = (path.with_stem(f"{path.stem}-{n}") if n > 1 else path for n in range(1, 10**6))
    return next(name for name in names if not name.exists())
