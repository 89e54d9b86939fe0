"""Lists and tables in which each row stands for an object. Cells are computed on demand."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from PySide6.QtCore import (
    QAbstractTableModel,
    QModelIndex,
    QObject,
    QPersistentModelIndex,
    Qt,
    Signal,
)
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QHeaderView, QStackedWidget, QTreeView

from .basics import plain_tip
from .cards import Card, CardDelegate
from .guidance import EmptyView, NextStep

Cells = Callable[[Any], Sequence[str]]
AnyIndex = QModelIndex | QPersistentModelIndex
ROOT = QModelIndex()
FIRST_WIDTH, WIDEST_OTHER = 220, 240  # of columns, in pixels
SIZED_ROWS = 40  # a column's width is fitted to this many rows, starting with those in view


class Rows(QAbstractTableModel):
    def __init__(self, columns: Sequence[str], cells: Cells, parent: QObject) -> None:
        """If `cells` returns more than `columns` has, the last is the row's tooltip."""
        super().__init__(parent)
        self.objects: list[Any] = []
        self._columns, self._cells = columns, cells

    def replace(self, objects: Iterable[object]) -> None:
        self.beginResetModel()
        self.objects = list(objects)
        self.endResetModel()

    def append(self, objects: Sequence[object], most: int) -> None:
        """Drops the oldest rows beyond `most`, and keeps the selection."""
        if objects:
            self.beginInsertRows(ROOT, len(self.objects), len(self.objects) + len(objects) - 1)
            self.objects += objects
            self.endInsertRows()
        if (excess := len(self.objects) - most) > 0:
            self.beginRemoveRows(ROOT, 0, excess - 1)
            del self.objects[:excess]
            self.endRemoveRows()

    def rowCount(self, parent: AnyIndex = ROOT) -> int:
        return 0 if parent.isValid() else len(self.objects)

    def columnCount(self, parent: AnyIndex = ROOT) -> int:
        return len(self._columns)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = 0) -> object:
        return self._columns[section] if role == Qt.ItemDataRole.DisplayRole else None

    def data(self, index: AnyIndex, role: int = 0) -> object:
        if role == Qt.ItemDataRole.DisplayRole:
            return " ".join(self._cells(self.objects[index.row()])[index.column()].split())
        if role == Qt.ItemDataRole.ToolTipRole and index.column() == 0:
            cells = self._cells(self.objects[index.row()])
            return plain_tip(cells[-1 if len(cells) > len(self._columns) else 0])
        if role == Qt.ItemDataRole.AccessibleDescriptionRole and index.column() == 0:
            return " ".join(self._cells(self.objects[index.row()])[len(self._columns) :])
        return None


class ObjectTable(QStackedWidget):
    """A table that shows a message while it has no rows."""

    chosen = Signal(object)

    def __init__(
        self,
        name: str,
        columns: Sequence[str],
        cells: Cells,
        hideable: Sequence[str] = (),
        icon: str = "",
    ) -> None:
        """The `hideable` columns are hidden, in their order, until the first is wide enough.

        `icon` stands above the message.
        """
        super().__init__()
        self._hideable = [columns.index(column) for column in hideable]
        self.rows = Rows(columns, cells, self)
        self.empty = EmptyView(icon)
        self.message = self.empty.message
        self.view = QTreeView(rootIsDecorated=False, uniformRowHeights=True, accessibleName=name)
        self.view.setModel(self.rows)
        self.view.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        header = self.view.header()
        header.setStretchLastSection(False)
        header.setResizeContentsPrecision(SIZED_ROWS)
        # Not ResizeToContents, which measures every column again whenever one is shown or hidden.
        header.setSectionResizeMode(QHeaderView.ResizeMode.Fixed)
        header.setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self.view.selectionModel().selectionChanged.connect(lambda: self.chosen.emit(self.current))
        self.addWidget(self.empty)
        self.addWidget(self.view)
        for signal in (self.rows.modelReset, self.rows.rowsInserted):
            signal.connect(
                lambda: self.setCurrentWidget(self.view if self.rows.objects else self.empty)
            )
            signal.connect(self._fit_columns)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._fit_columns()

    def _fit_columns(self) -> None:
        view, others = self.view, range(1, self.rows.columnCount())
        for at in self._hideable:
            view.showColumn(at)  # or it would have no width to ask for
        widths = {}
        for at in others:
            wanted = max(view.sizeHintForColumn(at), view.header().sectionSizeHint(at))
            widths[at] = min(wanted, WIDEST_OTHER)
            view.setColumnWidth(at, widths[at])
        room = self.width() - sum(widths.values())
        for at in self._hideable:
            view.setColumnHidden(at, room < FIRST_WIDTH)
            room += widths[at] if room < FIRST_WIDTH else 0

    @property
    def current(self) -> Any:
        selected = self.view.selectionModel().selectedRows()
        return self.rows.objects[selected[0].row()] if selected else None

    def fill(
        self,
        objects: Iterable[object],
        if_empty: str,
        title: str = "",
        steps: Sequence[NextStep] = (),
    ) -> None:
        """The title and the steps go with the message."""
        self.view.clearSelection()
        self.empty.tell(if_empty, title, steps)
        self.rows.replace(objects)

    def refresh(self) -> None:
        """The objects have changed in place."""
        self.view.viewport().update()
        self._fit_columns()

    def choose(self, row: int) -> None:
        self.view.setCurrentIndex(self.rows.index(row, 0))


class CardTable(ObjectTable):
    """Each object is one card, in place of a row of cells."""

    def __init__(self, name: str, card_of: Callable[[Any], Card], icon: str = "") -> None:
        super().__init__(name, [name], self._title_and_words, icon=icon)
        self.card_of = card_of
        self.view.setHeaderHidden(True)
        self.view.header().setMaximumSectionSize(-1)
        self.view.setMouseTracking(True)
        self.view.setVerticalScrollMode(QTreeView.ScrollMode.ScrollPerPixel)
        self.view.setItemDelegate(CardDelegate(self._card_at, self))

    def resizeEvent(self, event: QResizeEvent) -> None:
        """Text beside it may have taken the room of the selected card."""
        self.view.scrollTo(self.view.currentIndex())

    def _card_at(self, row: int) -> Card:
        return self.card_of(self.rows.objects[row])

    def _title_and_words(self, item: object) -> list[str]:
        card = self.card_of(item)
        return [card.title, card.spoken]
