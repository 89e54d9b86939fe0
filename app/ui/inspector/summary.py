"""A reply's speed-up as a headline, over its three main figures."""

from itertools import islice

from PySide6.QtWidgets import QWidget

from ...runs.run import Run
from ...runs.verdict import Headline, headline
from ...runs.wording import part_lines
from ..widgets.basics import column, framed, label, row, set_tone, show_text

NOTHING = "–"
FIGURES = {
    "tokens/s": "How fast the reply was written, after its prompt was read",
    "accepted": "The share of all guesses that the target accepted",
    "tokens a pass": "Each round takes one pass of the target. Alone, a pass writes one token",
}


class SpeedSummary(QWidget):
    def __init__(self, *, compact: bool = False) -> None:
        """If `compact`, the first two figures take one line of small text."""
        super().__init__()
        self.headline = label(role="title" if compact else "headline", minimumWidth=1)
        self.against = label(role="small" if compact else "muted", wordWrap=True)
        self.figures = {name: label(role="figure") for name in FIGURES}
        self.parts = label(role="small", wordWrap=True)
        self._line = label(role="small", wordWrap=True)
        tiles = row(spacing=4, margin=(0, 8, 0, 0))
        for name, figure in self.figures.items():
            tile = framed(column(figure, label(name, "small"), spacing=0), "bare")
            tile.setToolTip(FIGURES[name])
            tiles.addWidget(tile, 1)
        box = framed(tiles, "bare")
        self.setLayout(column(self.headline, self._line, self.against, box, self.parts, spacing=0))
        self._shown_figures: QWidget = self._line if compact else box
        (box if compact else self._line).hide()
        self.show_run(None)

    def show_run(self, run: Run | None) -> None:
        stats, values = run.stats if run else None, [NOTHING] * 3
        if stats and stats.tokens_per_second:
            acceptance = NOTHING if stats.acceptance is None else f"{stats.acceptance:.0%}"
            values = [f"{stats.tokens_per_second:.1f}", acceptance, f"{stats.tokens_per_pass:.2f}"]
        for figure, value in zip(self.figures.values(), values, strict=True):
            figure.setText(value)
        named = (f"{value} {name}" for value, name in zip(values, FIGURES, strict=True))
        self._line.setText(" · ".join(text for text in islice(named, 2) if NOTHING not in text))
        # While a reply starts they keep their place, so that what is below them stays still.
        self._shown_figures.setVisible(values[0] != NOTHING or not (run and run.finished))
        show_text(self.parts, "\n".join(part_lines(run)) if run else "")
        shown = headline(run) if run else Headline("", "")
        self.headline.setText(shown.text)
        set_tone(self.headline, shown.tone)
        show_text(self.against, shown.detail)
        self.against.setToolTip(shown.source)
