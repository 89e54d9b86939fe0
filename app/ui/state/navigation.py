"""How one part of the window sends the user to another, which it may not import."""

from PySide6.QtCore import QObject, Signal


class Navigation(QObject):
    page_wanted = Signal(str)  # one of PAGES
    settings_wanted = Signal(str)  # the name of the setting to bring into view, or ""
    tour_wanted = Signal()
