"""Light and dark. Origins use Okabe and Ito's palette, which colour-blind readers tell apart."""

from dataclasses import asdict, dataclass
from string import Template

from PySide6.QtCore import QObject, Qt, Signal
from PySide6.QtGui import QColor, QPalette
from PySide6.QtWidgets import QApplication

from ..core import paths
from ..services.settings import ThemeName


@dataclass(frozen=True)
class Colours:
    window: str
    surface: str
    hover: str
    border: str
    selection: str
    text: str
    muted: str
    faint: str
    accent: str
    primary: str
    good: str
    warning: str
    warning_tint: str
    accepted: str
    corrected: str
    bonus: str

    def tint(self, colour: str, strength: float) -> QColor:
        """`colour` thinned with the surface, so that text on it keeps its contrast."""
        back, front = QColor(self.surface), QColor(colour)
        channels = (QColor.red, QColor.green, QColor.blue)
        red, green, blue = (round(c(back) + strength * (c(front) - c(back))) for c in channels)
        return QColor(red, green, blue)


LIGHT = Colours(
    window="#f3f5f8", surface="#ffffff", hover="#e9edf2", border="#d5dbe3", selection="#d7e9f7",
    text="#1a222d", muted="#586373", faint="#98a2b0", accent="#0072b2", primary="#0072b2",
    good="#00704f", warning="#9a4d00", warning_tint="#fff4e2",
    accepted="#0072b2", corrected="#e69f00", bonus="#cc79a7",
)  # fmt: skip
DARK = Colours(
    window="#12161c", surface="#1b2129", hover="#28303b", border="#333d4a", selection="#21405a",
    text="#e7ecf2", muted="#9ba7b6", faint="#667180", accent="#56b4e9", primary="#0f78b8",
    good="#4fd1a5", warning="#f2b04e", warning_tint="#33291a",
    accepted="#3d9be0", corrected="#e69f00", bonus="#cc79a7",
)  # fmt: skip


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
        sheet = Template(paths.resource("window.qss").read_text("utf-8"))
        icons = paths.resource("icons").as_posix()
        application.setStyleSheet(sheet.substitute(asdict(self.colours), icons=icons))
        self.changed.emit()


def _palette(colours: Colours) -> QPalette:
    palette, role = QPalette(QColor(colours.surface), QColor(colours.window)), QPalette.ColorRole
    for roles, colour in (
        ((role.Text, role.WindowText, role.ButtonText, role.ToolTipText), colours.text),
        ((role.Base, role.AlternateBase, role.ToolTipBase), colours.surface),
        ((role.PlaceholderText,), colours.muted),
        ((role.Highlight,), colours.primary),
        ((role.HighlightedText,), "white"),
    ):
        for one in roles:
            palette.setColor(one, QColor(colour))
    return palette
