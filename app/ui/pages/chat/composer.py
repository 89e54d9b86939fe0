"""Where the user types and attaches files."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from msgspec import UNSET, UnsetType
from msgspec.structs import replace
from PySide6.QtCore import QMimeData, Qt, Signal
from PySide6.QtGui import QKeyEvent, QTextCursor
from PySide6.QtWidgets import QFileDialog, QPlainTextEdit, QPushButton, QWidget

from ....protocol.errors import InputError, reported_to
from ....protocol.requests import well_formed
from ....protocol.settings import SETTINGS
from ....runs.attachments import MAX_FILES, ComposedMessage, TextFile
from ....system.units import counted
from ...state.shared import WindowState
from ...widgets.basics import STRETCH, Choice, button, plain_tip, row, select

FEWEST_LINES, MOST_LINES = 2, 7
LONGEST_NAME = 180  # pixels
EXTRA_LABELS = {"json_schema": "JSON schema", "prediction": "Prediction"}


class Composer(QPlainTextEdit):
    submitted = Signal()
    extras_changed = Signal()  # the files, the schema or the prediction
    failed = Signal(object)

    def __init__(self) -> None:
        super().__init__(tabChangesFocus=True)
        self._extras = ComposedMessage()
        self.setAccessibleName("Message")
        self.setPlaceholderText("Write a message, or drop a text file. Enter sends.")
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

    def _fit(self) -> None:
        lines = min(max(int(self.document().size().height()), FEWEST_LINES), MOST_LINES)
        self.setFixedHeight(lines * self.fontMetrics().lineSpacing() + 24)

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


class AttachmentChips(QWidget):
    """A chip for each attached file, the schema and the prediction. A click removes that item."""

    def __init__(self, composer: Composer) -> None:
        super().__init__(visible=False, minimumWidth=1)
        self._composer, self._row = composer, row(STRETCH, spacing=4)
        self.buttons: list[QPushButton] = []
        self.setLayout(self._row)
        composer.extras_changed.connect(self._redraw)

    def _redraw(self) -> None:
        for old in self.buttons:
            old.hide()
            old.deleteLater()
        composer, self.buttons = self._composer, []
        for file in composer.files:
            about = f"{file.name}, {counted(file.line_count, 'line')}"
            self.buttons.append(self._button(file.name, about, partial(composer.detach, file)))
        for field, name in EXTRA_LABELS.items():
            if getattr(composer.writing, field):
                remove = partial(composer.update_extras, **{field: UNSET})
                self.buttons.append(self._button(name, name, remove))
        for place, new in enumerate(self.buttons):
            self._row.insertWidget(place, new)
        self.setVisible(bool(self.buttons))

    def _button(self, name: str, about: str, remove: Callable[[], None]) -> QPushButton:
        short = self.fontMetrics().elidedText(name, Qt.TextElideMode.ElideMiddle, LONGEST_NAME)
        tip = plain_tip(f"{about}. Click to remove it.")
        chip = button(f"{short.replace('&', '&&')}  ✕", remove, "chip", tip)
        chip.setAccessibleName(f"Remove {name}")
        chip.setMinimumWidth(1)
        return chip


class ReasoningSwitch(Choice):
    """Shown only for a target whose template has such a switch."""

    def __init__(self, state: WindowState) -> None:
        setting = SETTINGS["reasoning"].setting
        super().__init__(setting.label)
        self.setToolTip(setting.help)
        self._preferences, self._chat = state.preferences, state.chat_settings
        for _, value in setting.choices:
            self.addItem(f"Reasoning {value}", value)
        self.activated.connect(
            lambda: self._preferences.update_settings(reasoning=self.currentData())
        )
        self._preferences.changed.connect(self.follow)

    def follow(self) -> None:
        select(self, self._preferences.now.options.reasoning)
        self.setVisible(bool(self._chat.profile and self._chat.profile.has_reasoning_switch))
