"""The strip along the top: the name, the pages, and what can be done with a session."""

from PySide6.QtGui import QIcon
from PySide6.QtWidgets import QFrame, QPushButton, QTabBar

from .widgets import STRETCH, label, row

PAGES = ("Chat", "Models")


class Header(QFrame):
    def __init__(self, icon: QIcon, actions: list[QPushButton]) -> None:
        super().__init__(objectName="header")
        logo = label()
        logo.setPixmap(icon.pixmap(24))
        name = label("Draftscope", "title")
        name.setContentsMargins(0, 0, 18, 0)
        self.tabs = QTabBar(drawBase=False, expanding=False, accessibleName="Pages")
        for number, page in enumerate(PAGES, 1):
            self.tabs.setTabToolTip(self.tabs.addTab(page), f"Ctrl+{number}")
        layout = row(logo, name, self.tabs, STRETCH, *actions, spacing=6)
        layout.setContentsMargins(14, 6, 12, 6)
        self.setLayout(layout)
