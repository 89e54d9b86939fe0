"""The window's pages, with the settings beside them or, where both do not fit, over them."""

from PySide6.QtCore import QEvent, QSize
from PySide6.QtWidgets import QStackedWidget, QWidget

from ..settings.panel import SettingsPanel

SETTINGS_WIDTH = 380


class WindowBody(QWidget):
    """Placed by hand: a layout would widen the window for the widest page, even a hidden one."""

    def __init__(self, pages: QStackedWidget, settings: SettingsPanel) -> None:
        super().__init__()
        self._pages, self._settings = pages, settings
        pages.setParent(self)
        settings.setParent(self)
        settings.hide()
        pages.currentChanged.connect(self._arrange)

    def show_settings(self, shown: bool) -> None:
        self._settings.setVisible(shown)
        self._arrange()

    def minimumSizeHint(self) -> QSize:
        return self._pages.minimumSizeHint()

    def event(self, event: QEvent) -> bool:
        if event.type() == QEvent.Type.LayoutRequest:  # a page's least size has changed
            self.updateGeometry()
        if event.type() in (QEvent.Type.LayoutRequest, QEvent.Type.Resize):
            self._arrange()
        return super().event(event)

    def _arrange(self) -> None:
        left = self.width() - SETTINGS_WIDTH
        self._settings.setGeometry(left, 0, SETTINGS_WIDTH, self.height())
        page = self._pages.currentWidget()
        has_room = page is not None and page.minimumSizeHint().width() <= left
        is_beside = has_room and not self._settings.isHidden()
        self._pages.setGeometry(0, 0, left if is_beside else self.width(), self.height())
