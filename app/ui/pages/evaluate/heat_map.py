"""Speed-ups by kind of prompt and by set-up, tinted where they are clear."""

from collections.abc import Mapping

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QHeaderView, QTableWidget, QTableWidgetItem

from ....experiments.bench.summary import EVERYTHING, ReportTable
from ...state.theme import Theme
from ...widgets.basics import CENTRE, plain_tip

FIRST_RATIO = 2  # after the category and the count of trials
HOTTEST_TINT = 0.5
NARROWEST_COLUMN, WIDEST_CATEGORY = 130, 140  # in pixels


def category_heading(category: str) -> str:
    return "all prompts" if category == EVERYTHING else category


class HeatMap(QTableWidget):
    def __init__(self, theme: Theme) -> None:
        super().__init__(accessibleName="Speed-ups", tabKeyNavigation=False)
        self._theme = theme
        self._table: ReportTable | None = None
        self._titles: Mapping[str, str] = {}
        self.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
        self.setSelectionMode(QTableWidget.SelectionMode.SingleSelection)
        top, side = self.horizontalHeader(), self.verticalHeader()
        top.setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        top.setMinimumSectionSize(NARROWEST_COLUMN)
        top.setDefaultAlignment(CENTRE | Qt.AlignmentFlag(Qt.TextFlag.TextWordWrap.value))
        two_lines = 2 * self.fontMetrics().lineSpacing()
        top.setFixedHeight(two_lines + 14)
        side.setMaximumWidth(WIDEST_CATEGORY)
        side.setSectionResizeMode(QHeaderView.ResizeMode.Fixed)
        side.setDefaultSectionSize(two_lines + 6)
        theme.changed.connect(self._fill)

    @property
    def chosen(self) -> tuple[str | None, str | None]:
        """The selected cell's category and contender."""
        if self._table and (cells := self.selectedIndexes()):
            row, column = cells[0].row(), cells[0].column()
            return self._table.rows[row][0], self._table.header[FIRST_RATIO + column]
        return None, None

    def show_table(self, table: ReportTable, titles: Mapping[str, str]) -> None:
        old = self._table
        if not old or (table.header, len(table.rows)) != (old.header, len(old.rows)):
            self.clearSelection()
        self._table, self._titles = table, titles
        self._fill()

    def _fill(self) -> None:
        if (table := self._table) is None:
            return
        colours, names = self._theme.colours, table.header[FIRST_RATIO:]
        self.setRowCount(len(table.rows))
        self.setColumnCount(len(names))
        for x, name in enumerate(names):
            heading = QTableWidgetItem(self._titles[name])
            heading.setToolTip(plain_tip(heading.text()))
            self.setHorizontalHeaderItem(x, heading)
        self.setVerticalHeaderLabels([category_heading(cells[0]) for cells in table.rows])
        for y, cells in enumerate(table.rows):
            for x, text in enumerate(cells[FIRST_RATIO:]):
                heat = table.heat.get((y, FIRST_RATIO + x), 0.0)
                colour = colours.accepted if heat > 0 else colours.corrected
                item = QTableWidgetItem(text.replace(" (", "\n("))
                item.setTextAlignment(CENTRE)
                item.setBackground(QColor(colours.tint(colour, HOTTEST_TINT * abs(heat))))
                self.setItem(y, x, item)
