"""Applies the light or the dark colours to the whole application."""

from dataclasses import asdict
from string import Template

from PySide6.QtCore import QObject, Qt, Signal
from PySide6.QtGui import QColor, QPalette
from PySide6.QtWidgets import QApplication

from ...runs.colours import DARK, LIGHT, Colours
from ...system import paths
from .preferences import ThemeName


class Theme(QObject):
    changed = Signal()

    def __init__(self, name: ThemeName, parent: QObject) -> None:
        super().__init__(parent)
        self._name = name
        self.colours = LIGHT
        self._apply()
        QApplication.styleHints().colorSchemeChanged.connect(self._apply)

    def choose(self, name: ThemeName) -> None:
        if name != self._name:
            self._name = name
            self._apply()

    def _apply(self) -> None:
        system_is_dark = QApplication.styleHints().colorScheme() == Qt.ColorScheme.Dark
        dark = self._name == "dark" or (self._name == "system" and system_is_dark)
        self.colours = DARK if dark else LIGHT
        application = QApplication.instance()
        assert isinstance(application, QApplication)
        application.setPalette(_palette(self.colours))
        application.setProperty("is_dark", dark)
        files = sorted(paths.resource("styles").glob("*.qss"))  # base.qss comes first
        sheet = Template("\n".join(file.read_text("utf-8") for file in files))
        icons = paths.resource("icons").as_posix()
        application.setStyleSheet(sheet.substitute(asdict(self.colours), icons=icons))
        self.changed.emit()


def current_colours() -> Colours:
    """For what paints itself without holding the `Theme`, as an icon does."""
    application = QApplication.instance()
    return DARK if application and application.property("is_dark") else LIGHT


def _palette(colours: Colours) -> QPalette:
    palette, role = QPalette(QColor(colours.surface), QColor(colours.window)), QPalette.ColorRole
    for roles, colour in (
        ((role.Text, role.WindowText, role.ButtonText, role.ToolTipText), colours.text),
        ((role.Base, role.AlternateBase, role.ToolTipBase), colours.surface),
        ((role.PlaceholderText,), colours.muted),
        ((role.Highlight,), colours.primary),
        ((role.HighlightedText,), "white"),
    ):
        for colour_role in roles:
            palette.setColor(colour_role, QColor(colour))
    return palette
