"""A request's whole prompt as the model read it, with the part that was cached shaded."""

from PySide6.QtGui import QColor, QFont, QShowEvent, QTextCharFormat, QTextCursor
from PySide6.QtWidgets import QPlainTextEdit

from ....runs.run import Run
from ...state.theme import Theme
from ...widgets.basics import fixed_family

CACHED_TINT = 0.14


class PromptView(QPlainTextEdit):
    """An agent's prompt is long, so it is laid out only while it is in view."""

    def __init__(self, theme: Theme) -> None:
        super().__init__(readOnly=True, tabChangesFocus=True, undoRedoEnabled=False)
        self.setAccessibleName("The whole prompt")
        self.setObjectName("bare")
        self.setFont(QFont(fixed_family(), self.font().pointSize() - 1))
        self._theme = theme
        self._run: Run | None = None
        self._shown: object = None
        theme.changed.connect(self._draw)

    def show_run(self, run: Run | None) -> None:
        self._run = run
        self._draw()

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        self._draw()

    def _draw(self) -> None:
        run, colours = self._run, self._theme.colours
        read = run.prompt_read if run else None
        if not self.isVisible() or (run, read, colours) == self._shown:
            return
        self._shown = run, read, colours
        text = run.started.rendered_prompt if run else ""
        cached = (read and read.cached_characters) or 0
        shaded = QTextCharFormat()
        shaded.setBackground(QColor(colours.tint(colours.good, CACHED_TINT)))
        self.clear()
        cursor = QTextCursor(self.document())
        cursor.insertText(text[:cached], shaded)
        first_read = cursor.position()
        cursor.insertText(text[cached:], QTextCharFormat())
        cursor.setPosition(first_read)
        self.setTextCursor(cursor)
        self.centerCursor()
