"""A list with columns, in which each row stands for an object."""

from collections.abc import Iterable, Sequence
from typing import Any

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QHeaderView, QStackedWidget, QTreeWidget, QTreeWidgetItem

from .basics import label, plain_tip


class ObjectTable(QStackedWidget):
    """Shows a sentence in place of no rows."""

    chosen = Signal(object)

    def __init__(self, name: str, columns: Sequence[str]) -> None:
        super().__init__()
        self.objects: list[Any] = []
        self.message = label(role="muted", wrap=True, centred=True)
        self.message.setMargin(16)
        self.view = QTreeWidget(rootIsDecorated=False, uniformRowHeights=True, accessibleName=name)
        self.view.setHeaderLabels(columns)
        self.view.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        header = self.view.header()
        header.setStretchLastSection(False)
        header.setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        header.setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self.view.itemSelectionChanged.connect(lambda: self.chosen.emit(self.current))
        self.addWidget(self.message)
        self.addWidget(self.view)

    @property
    def current(self) -> Any:
        selected = self.view.selectedItems()
        return self.objects[self.view.indexOfTopLevelItem(selected[0])] if selected else None

    def fill(self, rows: Iterable[tuple[object, Sequence[str]]], if_empty: str) -> None:
        self.view.clearSelection()
        self.view.clear()
        self.objects = []
        for subject, cells in rows:
            item = QTreeWidgetItem([" ".join(cell.split()) for cell in cells])
            item.setToolTip(0, plain_tip(cells[0]))
            self.view.addTopLevelItem(item)
            self.objects.append(subject)
        self.message.setText(if_empty)
        self.setCurrentWidget(self.view if self.objects else self.message)

    def choose(self, row: int) -> None:
        if item := self.view.topLevelItem(row):
            self.view.setCurrentItem(item)
