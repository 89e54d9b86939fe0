"""Where the user types and attaches files."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import UnsetType
from msgspec.structs import replace
from PySide6.QtCore import QMimeData, Qt, Signal
from PySide6.QtGui import QFocusEvent, QKeyEvent, QTextCursor
from PySide6.QtWidgets import QFileDialog, QPlainTextEdit

from ....protocol.errors import InputError, reported_to
from ....protocol.requests import well_formed
from ....runs.attachments import MAX_FILES, ComposedMessage, TextFile

MOST_LINES = 8


class Composer(QPlainTextEdit):
    submitted = Signal()
    extras_changed = Signal()  # the files, the schema or the prediction
    failed = Signal(object)
    focus_changed = Signal(bool)

    def __init__(self) -> None:
        super().__init__(tabChangesFocus=True)
        self._extras = ComposedMessage()
        self.setAccessibleName("Message")
        self.setPlaceholderText("Write a message, or drop a text file")
        self.document().documentLayout().documentSizeChanged.connect(self._fit)
        self._fit()

    def text(self) -> str:
        return typed_text(self)

    @property
    def files(self) -> tuple[TextFile, ...]:
        return self._extras.files

    @property
    def writing(self) -> ComposedMessage:
        return replace(self._extras, text=self.text())

    def show_writing(self, writing: ComposedMessage) -> None:
        self.setPlainText(writing.text)
        self.moveCursor(QTextCursor.MoveOperation.End)
        self._set_extras(writing)

    def update_extras(self, **changes: str | UnsetType) -> None:
        """Sets or clears `json_schema` and `prediction`."""
        self._set_extras(replace(self._extras, **changes))
        self.setFocus()

    def ask_to_attach(self) -> None:
        self.attach(list(map(Path, QFileDialog.getOpenFileNames(self, "Attach text files")[0])))

    def attach(self, paths: Sequence[Path]) -> None:
        """A file that cannot be read is reported, and the others are still attached."""
        for path in paths:
            if len(self.files) == MAX_FILES:
                self.failed.emit(InputError(f"A message holds at most {MAX_FILES} files."))
                break
            with reported_to(self.failed.emit):
                self._set_files(tuple(dict.fromkeys([*self.files, TextFile.read(path)])))
        self.setFocus()

    def detach(self, file: TextFile) -> None:
        self._set_files(tuple(other for other in self.files if other != file))
        self.setFocus()

    def canInsertFromMimeData(self, source: QMimeData) -> bool:
        return bool(local_paths(source)) or super().canInsertFromMimeData(source)

    def insertFromMimeData(self, source: QMimeData) -> None:
        if paths := local_paths(source):
            self.attach(paths)
        else:
            super().insertFromMimeData(source)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        composing = self.textCursor().block().layout().preeditAreaText()
        if event.key() not in (Qt.Key.Key_Return, Qt.Key.Key_Enter) or composing:
            super().keyPressEvent(event)
        elif not event.modifiers() & Qt.KeyboardModifier.ShiftModifier:
            self.submitted.emit()
        elif not self.isReadOnly():
            self.insertPlainText("\n")

    def focusInEvent(self, event: QFocusEvent) -> None:
        super().focusInEvent(event)
        self.focus_changed.emit(True)

    def focusOutEvent(self, event: QFocusEvent) -> None:
        super().focusOutEvent(event)
        self.focus_changed.emit(False)

    def _fit(self) -> None:
        lines = min(max(int(self.document().size().height()), 1), MOST_LINES)
        self.setFixedHeight(lines * self.fontMetrics().lineSpacing() + 12)

    def _set_files(self, files: tuple[TextFile, ...]) -> None:
        self._set_extras(replace(self._extras, files=files))

    def _set_extras(self, writing: ComposedMessage) -> None:
        self._extras = writing
        self.extras_changed.emit()


def typed_text(edit: QPlainTextEdit) -> str:
    """toPlainText would turn no-break spaces into plain ones."""
    return well_formed(edit.document().toRawText().replace("\u2029", "\n"))


def local_paths(data: QMimeData) -> list[Path]:
    return [Path(url.toLocalFile()) for url in data.urls() if url.isLocalFile()]
