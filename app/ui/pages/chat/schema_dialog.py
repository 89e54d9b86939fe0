"""The dialog in which a message gets a JSON schema or a prediction."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from msgspec import UNSET
from PySide6.QtCore import Qt
from PySide6.QtGui import QFont
from PySide6.QtWidgets import QDialog, QFileDialog, QMenu, QPlainTextEdit, QWidget

from ....protocol.errors import reported_to
from ....runs.attachments import TextFile
from ....runs.schemas import EXAMPLE, checked_schema
from ...widgets.basics import STRETCH, Notice, button, column, fixed_family, label, row
from .composer import Composer, typed_text

SCHEMA = "The reply must follow it, until you remove it. Tell the model what you want, too."
PREDICTION = "A text that the next reply will resemble. It changes the speed, and never the reply."


class TextBox(QWidget):
    def __init__(self, title: str, purpose: str, text: str, notice: Notice) -> None:
        super().__init__()
        self._title, self._notice = title, notice
        self.edit = QPlainTextEdit(text, accessibleName=title, tabChangesFocus=True)
        self.edit.setFont(QFont(fixed_family(), self.font().pointSize()))
        self.sources, fill = QMenu(self), button("Take from", lambda: None, "chip")
        self.sources.addAction("A file…", self._ask_for_file)
        fill.setMenu(self.sources)
        heading = row(
            label(title, "section"), STRETCH, fill, button("Clear", self.edit.clear, "chip")
        )
        self.setLayout(
            column(heading, label(purpose, "muted", wordWrap=True), (self.edit, 1), spacing=4)
        )

    def _ask_for_file(self) -> None:
        if name := QFileDialog.getOpenFileName(self, self._title)[0]:
            with reported_to(self._notice.show_error):
                self.edit.setPlainText(TextFile.read(Path(name)).text)


class SchemaDialog(QDialog):
    def __init__(self, composer: Composer, suggestions: Mapping[str, str]) -> None:
        """`suggestions` are texts to offer as the prediction, by the name to show for each."""
        super().__init__(composer.window(), windowTitle="Schema and prediction")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._composer, writing, self.notice = composer, composer.writing, Notice()
        self.schema = TextBox("JSON schema", SCHEMA, writing.json_schema or "", self.notice)
        self.schema.edit.setPlaceholderText(EXAMPLE)
        self.prediction = TextBox("Prediction", PREDICTION, writing.prediction or "", self.notice)
        for name, text in suggestions.items():
            fill: Callable[[], None] = partial(self.prediction.edit.setPlainText, text)
            self.prediction.sources.addAction(name.replace("&", "&&"), fill)
        self.done_button = button("Done", self._apply, "primary")
        footer = row(STRETCH, button("Cancel", self.reject), self.done_button)
        parts = (self.schema, 1), (self.prediction, 1), self.notice, footer
        self.setLayout(column(*parts, spacing=12, margin=14))
        self.resize(composer.window().size() * 0.75)

    def _apply(self) -> None:
        schema, prediction = typed_text(self.schema.edit), typed_text(self.prediction.edit)
        with reported_to(self.notice.show_error):
            checked = checked_schema(schema, "The schema", indent=2) if schema.strip() else UNSET
            self._composer.update_extras(
                json_schema=checked, prediction=prediction if prediction.strip() else UNSET
            )
            self.accept()
