"""Speed-ups by category and configuration. Each cell also gives its number."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QHeaderView, QTableWidget, QTableWidgetItem

from ..services.bench.summary import Table
from .theme import Theme

FIRST_RATIO = 2  # after the category and the count of trials
HOTTEST_TINT = 0.5


class HeatMap(QTableWidget):
    def __init__(self, theme: Theme) -> None:
        super().__init__(accessibleName="Speed-ups", tabKeyNavigation=False)
        self._theme = theme
        self._table: Table | None = None
        self.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
        self.setSelectionMode(QTableWidget.SelectionMode.SingleSelection)
        self.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        self.horizontalHeader().setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.verticalHeader().setMaximumWidth(160)
        theme.changed.connect(lambda: self.show_table(self._table))

    @property
    def chosen(self) -> tuple[str | None, str | None]:
        """The selected cell's category and configuration."""
        if self._table and (cells := self.selectedIndexes()):
            row, column = cells[0].row(), cells[0].column()
            return self._table.rows[row][0], self._table.header[FIRST_RATIO + column]
        return None, None

    def show_table(self, table: Table | None) -> None:
        if not table or not self._table or table.header != self._table.header:
            self.clearSelection()
        self._table, colours = table, self._theme.colours
        rows, names = (table.rows, table.header[FIRST_RATIO:]) if table else ([], [])
        self.setRowCount(len(rows))
        self.setColumnCount(len(names))
        self.setHorizontalHeaderLabels(names)
        self.setVerticalHeaderLabels([cells[0] for cells in rows])
        for row, cells in enumerate(rows):
            for column, text in enumerate(cells[FIRST_RATIO:]):
                heat = table.heat.get((row, FIRST_RATIO + column), 0.0) if table else 0.0
                colour = colours.accepted if heat > 0 else colours.corrected
                item = QTableWidgetItem(text)
                item.setTextAlignment(Qt.AlignmentFlag.AlignCenter)
                item.setBackground(QColor(colours.tint(colour, HOTTEST_TINT * abs(heat))))
                self.setItem(row, column, item)
