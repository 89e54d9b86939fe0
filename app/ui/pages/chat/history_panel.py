"""The stored sessions and the bundled recordings, with search, rename and delete."""

from datetime import date, datetime
from pathlib import Path

from PySide6.QtCore import QLocale, QRect, QSize, Qt, Signal
from PySide6.QtGui import QColor, QFont, QFontMetrics, QPainter
from PySide6.QtWidgets import (
    QFrame,
    QInputDialog,
    QLineEdit,
    QListView,
    QStyle,
    QStyledItemDelegate,
    QStyleOptionViewItem,
)

from ....protocol.errors import reported_to
from ....protocol.requests import well_formed
from ....runs.history import History, StoredSession
from ....runs.journal import rename_stored
from ....runs.replay import RECORDINGS, recording_path
from ...state.conversation import Conversation
from ...state.task import Task
from ...state.theme import Theme
from ...widgets.actions import action_button, add_actions
from ...widgets.basics import NO_BAR, button, column, confirm, row
from ...widgets.table import AnyIndex, Rows

WIDTH, PADDING = 190, 6
RECORDED = [
    StoredSession(recording_path(name), opening=title) for name, title in RECORDINGS.items()
]


def _cells(entry: StoredSession) -> tuple[str, str]:
    if entry in RECORDED:
        return entry.title, "A recording of a real run. It needs no model."
    return entry.title, f"{entry.title}\n{entry.changed:%x %H:%M}"


def caption(entry: StoredSession) -> str:
    if entry in RECORDED:
        return "Recording"
    day = _day(entry.changed)
    return f"{day} · Compare" if entry.has_lanes else day


def _day(when: datetime) -> str:
    if name := {0: "Today", 1: "Yesterday"}.get((date.today() - when.date()).days):
        return f"{name} {when:%H:%M}"
    month = QLocale().monthName(when.month, QLocale.FormatType.ShortFormat)
    return f"{when.day} {month} {when.year}"


class EntryPainter(QStyledItemDelegate):
    """A title above its date and, during a search, above the text around the match."""

    def __init__(self, rows: Rows, search: QLineEdit, theme: Theme) -> None:
        super().__init__(rows)
        self._rows, self._search, self._theme = rows, search, theme

    def sizeHint(self, option: QStyleOptionViewItem, index: AnyIndex) -> QSize:
        lines = 3 if self._search.text().strip() else 2
        return QSize(1, lines * option.fontMetrics.height() + 2 * PADDING)

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: AnyIndex) -> None:
        entry, colours = self._rows.objects[index.row()], self._theme.colours
        option.widget.style().drawPrimitive(
            QStyle.PrimitiveElement.PE_PanelItemViewItem, option, painter, option.widget
        )
        small = QFont(option.font)
        small.setPointSize(small.pointSize() - 1)
        bold = QFont(small)
        bold.setBold(True)
        before, match, after = entry.snippet(self._search.text().strip())
        lines = (
            [(entry.title, option.font, colours.text)],
            [(caption(entry), small, colours.muted)],
            [
                (before, small, colours.muted),
                (match, bold, colours.text),
                (after, small, colours.muted),
            ],
        )
        inner, height = option.rect.adjusted(PADDING, PADDING, -2, 0), option.fontMetrics.height()
        painter.save()
        for number, pieces in enumerate(lines):
            box = QRect(inner.left(), inner.top() + number * height, inner.width(), height)
            for text, font, ink in pieces:
                metrics = QFontMetrics(font)
                shown = metrics.elidedText(text, Qt.TextElideMode.ElideRight, max(0, box.width()))
                painter.setFont(font)
                painter.setPen(QColor(ink))
                painter.drawText(box, Qt.AlignmentFlag.AlignVCenter, shown)
                box.setLeft(box.left() + metrics.horizontalAdvance(shown))
        painter.restore()


class HistoryPanel(QFrame):
    open_wanted = Signal(object, str)  # a path, and the text to find in it
    failed = Signal(object)
    dismissed = Signal()

    def __init__(self, conversation: Conversation, theme: Theme) -> None:
        super().__init__(objectName="card")
        self.setFixedWidth(WIDTH)
        self._conversation, self._history = conversation, History()
        self._stored: list[StoredSession] = []
        self.search = QLineEdit(placeholderText="Search chats", accessibleName="Search chats")
        self.rows = Rows(["Chat"], _cells, self)
        self.list = QListView(accessibleName="Chats", uniformItemSizes=True)
        self.list.setModel(self.rows)
        self.list.setItemDelegate(EntryPainter(self.rows, self.search, theme))
        self.list.setHorizontalScrollBarPolicy(NO_BAR)
        self.named_actions = add_actions(
            self.list, {"rename": self._rename, "delete": self._ask_to_delete}
        )
        buttons = [action_button(action, "small") for action in self.named_actions.values()]
        actions = row(*buttons, spacing=0)
        close = button("✕", self.dismissed.emit, "small", "Close the history")
        top = row((self.search, 1), close, spacing=2)
        self.setLayout(column(top, (self.list, 1), actions, spacing=6, margin=8))

        self.task = Task(self, succeeded=self._take)
        self.search.textChanged.connect(self._fill)
        self.list.selectionModel().currentChanged.connect(self._update_actions)
        for signal in (self.list.clicked, self.list.activated):
            signal.connect(lambda index: self._open(index.row()))
        self.search.returnPressed.connect(lambda: self._open(0))
        conversation.feed.busy_changed.connect(self._follow_run)
        conversation.replaced.connect(self._fill)
        self.refresh()

    def refresh(self) -> None:
        self.task.start(lambda _: self._history.list())

    def _open(self, place: int) -> None:
        if 0 <= place < len(self.rows.objects):
            entry = self.rows.objects[place]
            self.open_wanted.emit(entry.path, entry.snippet(self.search.text().strip())[1])

    def _follow_run(self, busy: bool) -> None:
        self.setEnabled(not busy)
        if not busy:
            self.refresh()

    def _take(self, stored: list[StoredSession]) -> None:
        self._stored = stored
        self._fill()

    def _fill(self) -> None:
        query, open_path = self.search.text().strip(), self._conversation.journal.path
        shown = [entry for entry in self._stored if entry.matches(query)] + (
            [] if query else RECORDED
        )
        self.rows.replace(shown)
        place = next((at for at, entry in enumerate(shown) if entry.path == open_path), -1)
        self.list.setCurrentIndex(self.rows.index(place, 0))
        self._update_actions()

    @property
    def _current(self) -> StoredSession | None:
        index = self.list.currentIndex()
        entry = self.rows.objects[index.row()] if index.isValid() else None
        return None if entry in RECORDED else entry

    def _update_actions(self) -> None:
        for action in self.named_actions.values():
            action.setEnabled(self._current is not None)

    def _rename(self) -> None:
        if not (stored := self._current):
            return
        title, agreed = QInputDialog.getText(self, "Rename", "Title", text=stored.title)
        journal, title = self._conversation.journal, well_formed(title.strip())
        with reported_to(self.failed.emit):
            if agreed and stored.path == journal.path:
                journal.rename(title)
            elif agreed:
                rename_stored(stored.path, title)
        self.refresh()

    def _ask_to_delete(self) -> None:
        if stored := self._current:
            question = (
                f"Delete the chat “{stored.title}” and its cached prompts? This cannot be undone."
            )
            confirm(self, question, lambda: self._delete(stored.path))

    def _delete(self, path: Path) -> None:
        with reported_to(self.failed.emit):
            self._conversation.delete(path)
        self.refresh()
