"""Qt's formats for lines and pieces. They own the font and the ink; tokens own the background."""

from PySide6.QtGui import (
    QColor,
    QFont,
    QFontDatabase,
    QTextBlockFormat,
    QTextCharFormat,
    QTextFormat,
)

from ...core.colours import Colours
from .lines import Line

LINE_HEIGHT_PERCENT = 126
GAP, INDENT = 7, 18


def fixed_family() -> str:
    return QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont).family()


class Styles:
    def __init__(self, colours: Colours) -> None:
        self.colours = colours
        self._inks = {
            "keyword": colours.keyword,
            "literal": colours.literal,
            "faint": colours.faint,
        } | dict.fromkeys(("comment", "quote", "quiet", "label", "rejected"), colours.muted)
        self._characters: dict[str, QTextCharFormat] = {}

    def characters(self, style: str) -> QTextCharFormat:
        if style not in self._characters:
            words, made = set(style.split()), QTextCharFormat()
            if words & {"code", "tokens"}:
                made.setFontFamilies([fixed_family(), "monospace"])
            if words & {"bold", "heading", "definition", "label"}:
                made.setFontWeight(QFont.Weight.DemiBold)
            if "heading" in words:
                made.setProperty(QTextFormat.Property.FontSizeAdjustment, 1)
            made.setFontItalic(bool(words & {"italic", "comment"}))
            made.setFontStrikeOut("rejected" in words)
            for word in style.split():
                if word in self._inks:
                    made.setForeground(QColor(self._inks[word]))
            self._characters[style] = made
        return self._characters[style]

    def block(self, line: Line) -> QTextBlockFormat:
        made = QTextBlockFormat()
        made.setTopMargin(GAP * line.gap)
        made.setLeftMargin(
            INDENT * max(line.indent, line.kind == "quote") + 8 * (line.kind == "code")
        )
        kind = QTextBlockFormat.LineHeightTypes.ProportionalHeight.value
        made.setLineHeight(LINE_HEIGHT_PERCENT, kind)
        return made
