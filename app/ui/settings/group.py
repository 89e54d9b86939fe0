"""A group of settings that folds away under its heading."""

from PySide6.QtCore import QRect, QSize, Qt
from PySide6.QtGui import QColor, QFont, QPainter, QPaintEvent
from PySide6.QtWidgets import QFrame, QPushButton, QWidget

from ..state.theme import current_colours
from ..widgets.basics import column, framed
from ..widgets.icons import ICON_SIZE, paint_icon

MARGIN, GAP = 16, 10
HEADING_PADDING = 12


class GroupHeading(QPushButton):
    """An icon, the title, whom the group's settings affect, and a chevron. Checked is open."""

    def __init__(self, title: str, icon_name: str, scope: str) -> None:
        super().__init__(objectName="group-heading", checkable=True, accessibleName=title)
        self.setAccessibleDescription(scope)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self._title, self._icon_name, self._scope = title, icon_name, scope

    def sizeHint(self) -> QSize:
        return QSize(0, self.fontMetrics().height() + 2 * HEADING_PADDING)

    def minimumSizeHint(self) -> QSize:
        return self.sizeHint()

    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        colours, top = current_colours(), (self.height() - ICON_SIZE) // 2
        first = QRect(MARGIN, top, ICON_SIZE, ICON_SIZE)
        last = QRect(self.width() - MARGIN - ICON_SIZE, top, ICON_SIZE, ICON_SIZE)
        words = QRect(first.right() + GAP, 0, last.left() - first.right() - 2 * GAP, self.height())
        bold, small = QFont(self.font()), QFont(self.font())
        bold.setWeight(QFont.Weight.DemiBold)
        small.setPointSizeF(small.pointSizeF() - 1)
        is_open = self.isChecked()
        with QPainter(self) as painter:
            paint_icon(
                painter, first, self._icon_name, colours.accent if is_open else colours.muted
            )
            paint_icon(painter, last, "chevron-down" if is_open else "chevron-right", colours.muted)
            for text, font, ink, side in (
                (self._title, bold, colours.text, Qt.AlignmentFlag.AlignLeft),
                (self._scope, small, colours.muted, Qt.AlignmentFlag.AlignRight),
            ):
                painter.setFont(font)
                painter.setPen(QColor(ink))
                painter.drawText(words, side | Qt.AlignmentFlag.AlignVCenter, text)


class SettingsGroup(QFrame):
    def __init__(self, title: str, icon_name: str, scope: str, parts: list[QWidget]) -> None:
        super().__init__(objectName="settings-group")
        self.heading = GroupHeading(title, icon_name, scope)
        body = framed(column(*parts, spacing=12, margin=(MARGIN, 2, MARGIN, MARGIN)), "bare")
        self.setLayout(column(self.heading, body, spacing=0))
        body.hide()
        self.heading.toggled.connect(body.setVisible)
