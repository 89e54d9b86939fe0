"""The key to the token colours, with a count of each."""

from PySide6.QtWidgets import QWidget

from ...core.run import Run
from ..theme import Theme
from ..widgets import STRETCH, label, row
from .origins import LOOKS, TINTS, origin_colour

CUES = {
    "accepted": "border-bottom: 1px solid {colour};",
    "corrected": "border: 1px solid {colour}; font-weight: bold;",
    "bonus": "border-bottom: 1px dotted {text};",
    "plain": "",
}


class Legend(QWidget):
    def __init__(self, theme: Theme) -> None:
        super().__init__()
        self._theme = theme
        self._samples = {
            origin: label(f"{look.symbol} {look.name}".strip()) for origin, look in LOOKS.items()
        }
        self.counts = {origin: label(role="muted") for origin in LOOKS}
        for origin, sample in self._samples.items():
            sample.setToolTip(LOOKS[origin].meaning)
            self.counts[origin].setMinimumWidth(self.fontMetrics().horizontalAdvance("0000"))
        entries = [row(self._samples[origin], self.counts[origin], spacing=5) for origin in LOOKS]
        self.setLayout(row(*entries, STRETCH))
        theme.changed.connect(self._paint)
        self._paint()

    def show_run(self, run: Run | None) -> None:
        for origin, count in self.counts.items():
            count.setText(f"{run.origins[origin]:,}" if run else "")

    def _paint(self) -> None:
        colours = self._theme.colours
        for origin, sample in self._samples.items():
            colour = origin_colour(colours, origin)
            tint = colours.tint(colour, TINTS[1]).name() if colour else "transparent"
            cue = CUES[origin].format(colour=colour, text=colours.text)
            sample.setStyleSheet(f"QLabel {{ background: {tint}; padding: 1px 4px; {cue} }}")
