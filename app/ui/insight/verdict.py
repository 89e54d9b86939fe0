"""A run's speed against the target alone, and its three main figures."""

from PySide6.QtWidgets import QWidget

from ...core.run import Run, Stats
from ...core.units import format_speed_up
from ..widgets import column, framed, label, row, set_tone

NOTHING = "–"
SOURCES = {"rerun": "in a full rerun", "passes": "timed briefly"}


class Verdict(QWidget):
    def __init__(self, idle_text: str) -> None:
        super().__init__()
        self._idle_text = idle_text
        self.headline, self.against = label(role="headline"), label(role="muted", wrap=True)
        names = ("tokens/s", "accepted", "per pass")
        self.figures = {name: label(role="figure") for name in names}
        tiles = [
            (framed(column(figure, label(name, "muted"), spacing=0, margin=6), "tile"), 1)
            for name, figure in self.figures.items()
        ]
        top = column(self.headline, self.against, spacing=0)
        self.setLayout(column(top, row(*tiles, spacing=6)))
        self.show_run(None)

    def show_run(self, run: Run | None) -> None:
        stats, values = run.stats if run else None, [NOTHING] * 3
        if stats and stats.tokens_per_second:
            acceptance = NOTHING if stats.acceptance is None else f"{stats.acceptance:.0%}"
            values = [f"{stats.tokens_per_second:.1f}", acceptance, f"{stats.tokens_per_pass:.2f}"]
        for figure, value in zip(self.figures.values(), values, strict=True):
            figure.setText(value)
        headline, detail, tone = self._words(run, stats)
        self.headline.setText(headline)
        self.against.setText(detail)
        set_tone(self.headline, tone)

    def _words(self, run: Run | None, stats: Stats | None) -> tuple[str, str, str]:
        if not run or not stats:
            return "Speed", self._idle_text, ""
        if not stats.tokens_per_second:
            return "Speed", "There are not yet enough tokens to time.", ""
        if run.started.request.options.speculation == "off":
            return "Target alone", "One token a pass, with no guesses.", ""
        if not stats.speed_up or not stats.baseline:
            speed = f"{stats.tokens_per_second:.1f} tokens/s"
            return speed, "With no baseline, no speed-up is claimed.", ""
        tone = "good" if stats.speed_up > 1.02 else "warning" if stats.speed_up < 0.98 else ""
        alone, source = stats.baseline.tokens_per_second, SOURCES[stats.baseline.source]
        return (
            format_speed_up(stats.speed_up),
            f"Target alone: {alone:.1f} tokens/s, {source}.",
            tone,
        )
