"""The rows of the list of chats: their order, their headings, and how they are painted."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from PySide6.QtCore import QAbstractListModel, QLocale, QObject, QRect, QSize, Qt, Signal
from PySide6.QtGui import QColor, QFont, QFontMetrics, QPainter
from PySide6.QtWidgets import QStyle, QStyledItemDelegate, QStyleOptionViewItem, QWidget

from ....runs.history import StoredSession
from ....runs.replay import RECORDINGS, recording_path
from ...state.theme import Theme
from ...widgets.basics import plain_tip
from ...widgets.icons import ICON_SIZE, paint_icon
from ...widgets.table import ROOT, AnyIndex

PADDING, HEADING_HEIGHT = 7, 28
RECORDED = [
    StoredSession(recording_path(name), opening=title) for name, title in RECORDINGS.items()
]
# What a row's icon says, by Lucide's name for the icon.
MARKS = {
    "pencil-line": "A reply is being written.",
    "dot": "It has a new reply.",
    "columns-2": "A comparison.",
    "circle-play": "A recording of a real run. It needs no model.",
}


@dataclass(frozen=True)
class ChatRow:
    entry: StoredSession
    section: str
    mark: str = ""  # a key of MARKS

    @property
    def is_recording(self) -> bool:
        return self.entry in RECORDED


def chat_rows(
    entries: Iterable[StoredSession],
    pinned: Collection[str],
    being_written: Collection[Path],
    unread: Collection[Path],
) -> list[ChatRow]:
    """The pinned come first. `entries` are newest first, with any recordings at their end."""
    rows = []
    for entry in sorted(entries, key=lambda entry: entry.path.name not in pinned):
        if entry in RECORDED:
            rows.append(ChatRow(entry, "Recordings", "circle-play"))
            continue
        mark = "columns-2" if entry.has_lanes else ""
        if entry.path in being_written:
            mark = "pencil-line"
        elif entry.path in unread:
            mark = "dot"
        section = "Pinned" if entry.path.name in pinned else _period(entry.changed.date())
        rows.append(ChatRow(entry, section, mark))
    return rows


def _period(day: date) -> str:
    days = (date.today() - day).days
    if days < 7:
        return "Today" if days < 1 else "Yesterday" if days == 1 else "The last 7 days"
    return f"{QLocale().standaloneMonthName(day.month)} {day.year}"


class ChatRows(QAbstractListModel):
    renamed = Signal(object, str)  # a ChatRow, and the title that was typed

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.rows: list[ChatRow] = []

    def replace(self, rows: list[ChatRow]) -> None:
        self.beginResetModel()
        self.rows = rows
        self.endResetModel()

    def heading_at(self, place: int) -> str:
        """The section that begins with this row, if one does."""
        section = self.rows[place].section
        return section if place == 0 or self.rows[place - 1].section != section else ""

    def rowCount(self, parent: AnyIndex = ROOT) -> int:
        return 0 if parent.isValid() else len(self.rows)

    def flags(self, index: AnyIndex) -> Qt.ItemFlag:
        return super().flags(index) | Qt.ItemFlag.ItemIsEditable

    def data(self, index: AnyIndex, role: int = 0) -> object:
        chat = self.rows[index.row()]
        if role in (Qt.ItemDataRole.DisplayRole, Qt.ItemDataRole.EditRole):
            return chat.entry.title
        if role == Qt.ItemDataRole.ToolTipRole:
            when = "" if chat.is_recording else f"{chat.entry.changed:%x %H:%M}"
            return plain_tip(
                "\n".join(filter(None, (chat.entry.title, when, MARKS.get(chat.mark))))
            )
        return None

    def setData(self, index: AnyIndex, value: object, role: int = 0) -> bool:
        if value != (chat := self.rows[index.row()]).entry.title:
            self.renamed.emit(chat, value)
        return True


class ChatRowPainter(QStyledItemDelegate):
    """A title, under its section's heading. In a search, the text around the match follows."""

    def __init__(self, rows: ChatRows, theme: Theme, open_paths: Callable[[], list[Path]]) -> None:
        super().__init__(rows)
        self._rows, self._theme, self._open_paths = rows, theme, open_paths
        self.query = ""

    def body(self, whole: QRect, index: AnyIndex) -> QRect:
        """The row without the heading above it."""
        return whole.adjusted(0, HEADING_HEIGHT if self._rows.heading_at(index.row()) else 0, 0, 0)

    def menu_button(self, whole: QRect, index: AnyIndex) -> QRect:
        body, side = self.body(whole, index), ICON_SIZE + 2 * PADDING
        return QRect(body.right() - side + 1, body.top(), side, side)

    def sizeHint(self, option: QStyleOptionViewItem, index: AnyIndex) -> QSize:
        heading = HEADING_HEIGHT if self._rows.heading_at(index.row()) else 0
        lines = 2 if self.query else 1
        return QSize(1, heading + lines * option.fontMetrics.height() + 2 * PADDING)

    def updateEditorGeometry(
        self, editor: QWidget, option: QStyleOptionViewItem, index: AnyIndex
    ) -> None:
        editor.setGeometry(self.body(option.rect, index))

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: AnyIndex) -> None:
        chat, colours = self._rows.rows[index.row()], self._theme.colours
        body, height = self.body(option.rect, index), option.fontMetrics.height()
        small, bold = QFont(option.font), QFont(option.font)
        for font in (small, bold):
            font.setPointSize(font.pointSize() - 1)
        bold.setBold(True)
        is_hovered = bool(option.state & QStyle.StateFlag.State_MouseOver)
        painter.save()
        self._paint_background(painter, option, body, chat)
        if heading := self._rows.heading_at(index.row()):
            box = QRect(PADDING, body.top() - height - 3, body.width(), height)
            _write(painter, box, [(heading, small, colours.muted)])
        line = QRect(PADDING, body.top() + PADDING, body.width() - 2 * PADDING, height)
        if self.query:
            before, match, after = chat.entry.snippet(self.query)
            pieces = [(before, small, colours.muted), (match, bold, colours.text)]
            _write(painter, line.translated(0, height), [*pieces, (after, small, colours.muted)])
        if mark := "ellipsis" if is_hovered and not chat.is_recording else chat.mark:
            box = self.menu_button(option.rect, index).adjusted(*[PADDING] * 2, *[-PADDING] * 2)
            self._paint_mark(painter, box, mark)
            line.setRight(box.left() - 4)
        _write(painter, line, [(chat.entry.title, option.font, colours.text)])
        painter.restore()

    def _paint_background(
        self, painter: QPainter, option: QStyleOptionViewItem, body: QRect, chat: ChatRow
    ) -> None:
        colours, states = self._theme.colours, QStyle.StateFlag
        is_open = chat.entry.path in self._open_paths()
        if is_open or option.state & (states.State_MouseOver | states.State_HasFocus):
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(QColor(colours.selection if is_open else colours.hover))
            painter.drawRoundedRect(body, 7, 7)

    def _paint_mark(self, painter: QPainter, box: QRect, mark: str) -> None:
        colours = self._theme.colours
        if mark == "dot":  # Lucide's is a speck at this size
            box = box.adjusted(-12, -12, 12, 12)
        ink = colours.accent if mark in ("pencil-line", "dot") else colours.muted
        paint_icon(painter, box, mark, ink)


def _write(painter: QPainter, line: QRect, pieces: list[tuple[str, QFont, str]]) -> None:
    """Each piece is a text, its font and its colour. What does not fit the line is elided."""
    box = QRect(line)
    for text, font, ink in pieces:
        metrics = QFontMetrics(font)
        shown = metrics.elidedText(text, Qt.TextElideMode.ElideRight, max(0, box.width()))
        painter.setFont(font)
        painter.setPen(QColor(ink))
        painter.drawText(box, Qt.AlignmentFlag.AlignVCenter, shown)
        box.setLeft(box.left() + metrics.horizontalAdvance(shown))
