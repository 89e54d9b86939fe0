"""How each origin looks and what it means. Every colour has a cue that survives greyscale."""

from dataclasses import dataclass

from PySide6.QtGui import QColor, QFont, QTextCharFormat

from ...core.events import Origin
from ..theme import Colours

Underline = QTextCharFormat.UnderlineStyle
# Neighbours alternate, which shows where one token ends and the next begins.
TINTS = (0.17, 0.29)


@dataclass(frozen=True)
class Look:
    name: str
    symbol: str
    meaning: str
    underline: Underline = Underline.NoUnderline
    boxed: bool = False


LOOKS: dict[Origin, Look] = {
    "accepted": Look(
        "Accepted", "✓", "Guessed, and kept by the target.", Underline.SingleUnderline
    ),
    "corrected": Look(
        "Corrected", "◆", "The target's token, in place of a wrong guess.", boxed=True
    ),
    "bonus": Look("Bonus", "+", "The target's token after a wholly kept draft.", Underline.DotLine),
    "plain": Look("Plain", "", "The target's token. No guess was checked."),
}


def origin_colour(colours: Colours, origin: Origin) -> str | None:
    return {
        "accepted": colours.accepted,
        "corrected": colours.corrected,
        "bonus": colours.bonus,
    }.get(origin)


def origin_format(colours: Colours, origin: Origin, shade: int = 0) -> QTextCharFormat:
    look, colour, style = LOOKS[origin], origin_colour(colours, origin), QTextCharFormat()
    if colour:
        style.setBackground(colours.tint(colour, TINTS[shade if origin == "accepted" else 1]))
        style.setUnderlineStyle(look.underline)
        style.setUnderlineColor(QColor(colour if origin == "accepted" else colours.text))
    if look.boxed:
        style.setFontWeight(QFont.Weight.Bold)
    return style
