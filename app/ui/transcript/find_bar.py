"""Finds text in a transcript."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QTextCursor
from PySide6.QtWidgets import QApplication, QLineEdit, QTextEdit, QWidget

from ..state.theme import Theme
from ..widgets.basics import label, row
from ..widgets.icons import icon_button
from .view import Transcript

MOST_MATCHES = 999


class FindBar(QWidget):
    def __init__(self, transcript: Transcript, theme: Theme) -> None:
        super().__init__(visible=False)
        self._transcript, self._theme = transcript, theme
        self.matches: list[QTextCursor] = []
        self._current, self._has_jumped = 0, False
        self.words = QLineEdit(placeholderText="Find in this chat", accessibleName="Find")
        self.count = label(role="muted")
        earlier = icon_button("chevron-up", lambda: self.step(-1), "The match before")
        later = icon_button("chevron-down", lambda: self.step(1), "Next match")
        close = icon_button("x", self.dismiss, "Close the search")
        parts = (self.words, 1), self.count, earlier, later, close
        self.setLayout(row(*parts, spacing=4, margin=(10, 8, 6, 2)))
        self.words.textChanged.connect(self._start)
        self.words.returnPressed.connect(self._step_by_enter)
        transcript.written.connect(self._search)

    def open(self, words: str | None = None) -> None:
        """A transcript that is still being written is searched again when it is done."""
        self.show()
        self.words.setText(self.words.text() if words is None else words)
        self.words.selectAll()
        self.words.setFocus()
        self._start()

    def dismiss(self) -> None:
        self.hide()
        self.matches = []
        self._transcript.setExtraSelections([])

    def step(self, matches: int) -> None:
        if self.isHidden():
            self.open()
        elif self.matches:
            self._current, self._has_jumped = (self._current + matches) % len(self.matches), False
            self._show()

    def _step_by_enter(self) -> None:
        self.step(-1 if QApplication.keyboardModifiers() & Qt.KeyboardModifier.ShiftModifier else 1)

    def _start(self) -> None:
        self._current, self._has_jumped = 0, False
        self._search()

    def _search(self) -> None:
        if self.isHidden():
            return
        document, words, self.matches = self._transcript.document(), self.words.text(), []
        found = document.find(words, 0)
        while not found.isNull() and len(self.matches) < MOST_MATCHES:
            found.setKeepPositionOnInsert(True)
            self.matches.append(found)
            found = document.find(words, found.selectionEnd())
        self._current = min(self._current, max(0, len(self.matches) - 1))
        self._show()

    def _show(self) -> None:
        total = f"{MOST_MATCHES}+" if len(self.matches) == MOST_MATCHES else str(len(self.matches))
        self.count.setText(f"{self._current + 1} of {total}" if self.matches else "No match")
        self.count.setVisible(bool(self.words.text()))
        self._transcript.setExtraSelections(list(map(self._highlight, range(len(self.matches)))))
        if self.matches and not self._has_jumped:
            self._has_jumped = True
            self._transcript.reveal(self.matches[self._current].selectionStart())

    def _highlight(self, index: int) -> QTextEdit.ExtraSelection:
        colours, highlight = self._theme.colours, QTextEdit.ExtraSelection()
        is_current = index == self._current
        highlight.cursor = self.matches[index]
        highlight.format.setBackground(QColor(colours.match if is_current else colours.other_match))
        return highlight
