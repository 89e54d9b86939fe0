"""A token drawn as a chip, and the text around it, for the round inspector and the tour."""

from typing import Literal

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QColor, QFont, QFontMetricsF, QPainter, QPen
from PySide6.QtWidgets import QWidget

from ...protocol.events import Candidate, GuessOutcome, Origin
from ...runs.colours import Colours
from ...runs.wording import VISIBLE
from ..transcript.lines import PLACEHOLDERS

ChipKind = Origin | GuessOutcome | Literal["waiting"]
LEFT = Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter
RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
MIDDLE = Qt.AlignmentFlag.AlignCenter
LONGEST_LABEL = 14
OUTCOME_ICONS = {"accepted": ("check", "good"), "rejected": ("x", "warning")}  # with their inks
# A colour, how strongly it fills the chip, and the outline, which tells them apart in greyscale.
CHIPS: dict[ChipKind, tuple[str, float, Qt.PenStyle]] = {
    "accepted": ("accepted", 0.2, Qt.PenStyle.NoPen),
    "corrected": ("corrected", 0.2, Qt.PenStyle.SolidLine),
    "bonus": ("bonus", 0.2, Qt.PenStyle.DotLine),
    "plain": ("faint", 0.15, Qt.PenStyle.NoPen),
    "rejected": ("faint", 0.15, Qt.PenStyle.NoPen),
    "unchecked": ("faint", 0.0, Qt.PenStyle.DashLine),
    "waiting": ("faint", 0.0, Qt.PenStyle.SolidLine),
}


def chip_label(text: str) -> str:
    shown = text.translate(VISIBLE).translate(PLACEHOLDERS)
    return shown if len(shown) <= LONGEST_LABEL else f"{shown[: LONGEST_LABEL - 1]}…"


class ChipPainter(QPainter):
    """An ink is a field of `Colours`."""

    def __init__(self, widget: QWidget, colours: Colours) -> None:
        super().__init__(widget)
        self.colours = colours
        self.setRenderHint(QPainter.RenderHint.Antialiasing)

    def write(
        self, box: QRectF, text: str, font: QFont, ink: str = "text", align: Qt.AlignmentFlag = LEFT
    ) -> None:
        shown = QFontMetricsF(font).elidedText(text, Qt.TextElideMode.ElideRight, box.width() + 1)
        self.setFont(font)
        self.setPen(QColor(getattr(self.colours, ink)))
        self.drawText(box, align | Qt.TextFlag.TextDontClip, shown)

    def fill(
        self, box: QRectF, ink: str, strength: float, outline: Qt.PenStyle = Qt.PenStyle.NoPen
    ) -> None:
        colour, radius = getattr(self.colours, ink), min(10.0, box.height() / 5)
        self.setPen(QPen(QColor(colour), 1.2, outline))
        self.setBrush(QColor(self.colours.tint(colour, strength)))
        self.drawRoundedRect(box, radius, radius)

    def chip(self, box: QRectF, label: str, kind: ChipKind, font: QFont) -> None:
        self.fill(box, *CHIPS[kind])
        font = QFont(font)
        font.setStrikeOut(kind == "rejected")
        ink = "muted" if kind in ("rejected", "unchecked") else "text"
        self.write(box, chip_label(label), font, ink, MIDDLE)

    def candidate(self, box: QRectF, candidate: Candidate, font: QFont, *, is_chosen: bool) -> None:
        """One of a model's likeliest tokens, over a bar as long as its probability."""
        bar = box.adjusted(0, 1, (candidate.probability - 1) * box.width(), -1)
        self.fill(bar, "accepted" if is_chosen else "faint", 0.25)
        font = QFont(font)
        font.setBold(is_chosen)
        inner = box.adjusted(4, 0, -4, 0)
        room = inner.adjusted(0, 0, -QFontMetricsF(font).horizontalAdvance(" 100%"), 0)
        self.write(room, chip_label(candidate.label), font)
        self.write(inner, f"{candidate.probability:.0%}", font, align=RIGHT)
