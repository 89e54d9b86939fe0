"""Where the user types and attaches files and images."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import UnsetType
from msgspec.structs import replace
from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QFocusEvent, QKeyEvent, QTextCursor
from PySide6.QtWidgets import QFileDialog, QPlainTextEdit

from ....protocol.errors import InputError
from ....protocol.images import Image
from ....protocol.requests import well_formed
from ....runs.attachments import MAX_FILES, ComposedMessage, TextFile
from ....system.images import MAX_IMAGES
from ...state.scans import scans_of, without_images
from ...widgets.attachment_reader import Attached, AttachmentReader
from ...widgets.pasting import Attachable, AttachingEdit

MOST_LINES = 8
IN_ANOTHER = "Send the rest in another."


class Composer(AttachingEdit):
    submitted = Signal()
    extras_changed = Signal()  # the files, the images, the schema or the prediction
    focus_changed = Signal(bool)

    def __init__(self) -> None:
        super().__init__(tabChangesFocus=True)
        self._extras = ComposedMessage()
        self.reader = AttachmentReader(self, self._take)
        self.attach_wanted.connect(self.attach)
        self.setAccessibleName("Message")
        self.setPlaceholderText("Write a message, or drop images and files")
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

    def hold(self, is_held: bool) -> None:
        """While its message waits for the engine. What is attached meanwhile is for the next."""
        self.setReadOnly(is_held)
        self.reader.pause(is_held)

    def ask_to_attach(self) -> None:
        self.attach(list(map(Path, QFileDialog.getOpenFileNames(self, "Attach files")[0])))

    def attach(self, sources: Sequence[Attachable]) -> None:
        """One that cannot be read is reported, and the others are still attached."""
        self.reader.add(sources)
        self.setFocus()

    def detach(self, item: TextFile | Image) -> None:
        """A PDF takes its scanned pages with it."""
        extras = self._extras
        if isinstance(item, Image):
            self._set_extras(without_images(extras, [item]))
        else:
            others = replace(extras, files=tuple(file for file in extras.files if file != item))
            self._set_extras(without_images(others, scans_of(item, extras.images).values()))
        self.setFocus()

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

    def _take(self, attached: Attached) -> None:
        files = [item for item in attached if isinstance(item, TextFile)]
        images = [item for item in attached if isinstance(item, Image)]
        extras = replace(
            self._extras,
            files=tuple(dict.fromkeys([*self._extras.files, *files])),
            images=tuple(dict.fromkeys([*self._extras.images, *images])),
        )
        if files and len(extras.files) > MAX_FILES:
            raise InputError(f"A message holds at most {MAX_FILES} files. {IN_ANOTHER}")
        surplus = extras.images[max(MAX_IMAGES, len(self._extras.images)) :]
        self._set_extras(without_images(extras, surplus))
        if surplus:
            raise InputError(f"A message holds at most {MAX_IMAGES} images. {IN_ANOTHER}")

    def _set_extras(self, writing: ComposedMessage) -> None:
        self._extras = writing
        self.extras_changed.emit()


def typed_text(edit: QPlainTextEdit) -> str:
    """toPlainText would turn no-break spaces into plain ones."""
    return well_formed(edit.document().toRawText().replace("\u2029", "\n"))
