"""The strip along the top: the name, the pages, and what can be done with a session."""

from PySide6.QtGui import QIcon
from PySide6.QtWidgets import QFrame, QTabBar

from .widgets import STRETCH, Actions, button, label, row

PAGES = ("Chat", "Compare", "Tune", "Evaluate", "Models")
KEYS = {
    "History": "Ctrl+Y",
    "New chat": "Ctrl+N",
    "Open…": "Ctrl+O",
    "Replay": "Ctrl+P",
    "Export…": "Ctrl+E",
    "Settings": "Ctrl+,",
}


class Header(QFrame):
    def __init__(self, icon: QIcon, actions: Actions) -> None:
        super().__init__(objectName="header")
        logo = label()
        logo.setPixmap(icon.pixmap(24))
        name = label("Draftscope", "title")
        name.setContentsMargins(0, 0, 18, 0)
        self.tabs = QTabBar(drawBase=False, expanding=False, accessibleName="Pages")
        for number, page in enumerate(PAGES, 1):
            self.tabs.setTabToolTip(self.tabs.addTab(page), f"Ctrl+{number}")
        self.buttons = {
            text: button(text, actions[text], "flat", key) for text, key in KEYS.items()
        }
        for toggle in ("History", "Settings"):
            self.buttons[toggle].setCheckable(True)
        layout = row(logo, name, self.tabs, STRETCH, *self.buttons.values(), spacing=4)
        layout.setContentsMargins(14, 5, 10, 5)
        self.setLayout(layout)
