"""The window's pages, with the settings beside them or, where both do not fit, over them."""

from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QStackedWidget, QWidget

from ..settings.panel import SettingsPanel
from ..widgets.basics import row

SETTINGS_WIDTH = 380


class WindowBody(QWidget):
    def __init__(self, pages: QStackedWidget, settings: SettingsPanel) -> None:
        super().__init__()
        self._pages, self._settings, self._row = pages, settings, row(pages)
        self.setLayout(self._row)
        settings.setParent(self)
        settings.hide()
        pages.currentChanged.connect(self._arrange)

    def show_settings(self, shown: bool) -> None:
        self._settings.setVisible(shown)
        self._settings.raise_()
        self._arrange()

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._arrange()

    def _arrange(self) -> None:
        left = self.width() - SETTINGS_WIDTH
        self._settings.setGeometry(left, 0, SETTINGS_WIDTH, self.height())
        is_beside = not self._settings.isHidden() and self._pages.minimumSizeHint().width() <= left
        self._row.setContentsMargins(0, 0, SETTINGS_WIDTH if is_beside else 0, 0)
