"""The choice of how replies are laid out and coloured."""

from PySide6.QtWidgets import QWidget

from ..preferences import Preferences
from ..widgets import choice, row, select

LAYOUTS: dict[str, object] = {
    "Formatted": "formatted",
    "Tokens": "tokens",
    "Tokens and rejections": "rejected",
}
COLOURINGS: dict[str, object] = {
    "Colour by origin": "origin",
    "Colour by drafter": "drafter",
    "Colour by confidence": "confidence",
}


class ViewBar(QWidget):
    def __init__(self, preferences: Preferences) -> None:
        super().__init__()
        self._preferences = preferences
        self.layouts, self.colourings = choice("View", LAYOUTS), choice("Colouring", COLOURINGS)
        self.layouts.setToolTip("Ctrl+T")
        self.setLayout(row(self.layouts, self.colourings))
        self._follow()
        preferences.changed.connect(self._follow)
        self.layouts.currentIndexChanged.connect(
            lambda: preferences.update_view(layout=self.layouts.currentData())
        )
        self.colourings.currentIndexChanged.connect(
            lambda: preferences.update_view(colouring=self.colourings.currentData())
        )

    def next_layout(self) -> None:
        self.layouts.setCurrentIndex((self.layouts.currentIndex() + 1) % self.layouts.count())

    def _follow(self) -> None:
        select(self.layouts, self._preferences.now.view.layout)
        select(self.colourings, self._preferences.now.view.colouring)
