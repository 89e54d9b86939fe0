"""The strip of pages at the window's left edge."""

from collections.abc import Mapping

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QFrame, QToolButton

from ..widgets.actions import PAGES
from ..widgets.basics import STRETCH, column

ICON_SIZE = 20


class PageRail(QFrame):
    def __init__(self, actions: Mapping[str, QAction]) -> None:
        super().__init__(objectName="rail", accessibleName="Pages")
        self.buttons = {name: _button(actions[name]) for name in (*PAGES, "settings")}
        *pages, settings = self.buttons.values()
        self.setLayout(column(*pages, STRETCH, settings, spacing=2, margin=(4, 8, 5, 8)))
        widest = max(button.sizeHint().width() for button in self.buttons.values())
        for button in self.buttons.values():
            button.setMinimumWidth(widest)


def _button(action: QAction) -> QToolButton:
    button = QToolButton(iconSize=QSize(ICON_SIZE, ICON_SIZE), objectName="place")
    button.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextUnderIcon)
    button.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    button.setDefaultAction(action)
    return button
