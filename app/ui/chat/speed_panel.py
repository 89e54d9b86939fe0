"""The verdict on a run: its speed against the target alone, and what lies behind that."""

from PySide6.QtCore import QTimer, Signal
from PySide6.QtWidgets import QFrame

from ...core.run import Run, Stats
from ...core.sameness import compare
from ...core.units import format_duration, format_speed_up
from ..theme import Theme
from ..widgets import button, column, framed, label, row, set_tone
from .speed_chart import SpeedChart

# On a CPU every moment spent drawing is taken from the model, whose threads move in step.
REDRAW_INTERVAL_MS = 700
NOTHING = "–"
SOURCES = {"rerun": "in a full rerun", "passes": "timed after this prompt"}


class SpeedPanel(QFrame):
    compare_requested = Signal(object)

    def __init__(self, theme: Theme) -> None:
        super().__init__(objectName="card")
        self.setMinimumWidth(330)
        self.run: Run | None = None
        self._stale = False
        self._may_compare = False
        self.headline = label(role="headline")
        self.against = label(role="muted", wrap=True)
        self.figures = {
            name: label(role="figure") for name in ("tokens/s", "accepted", "tokens a pass")
        }
        tiles = [
            (framed(column(figure, label(name, "muted"), spacing=0, margin=8), "tile"), 1)
            for name, figure in self.figures.items()
        ]
        self.chart = SpeedChart(theme)
        self._times = label(role="muted", wrap=True)
        self.sameness = label(wrap=True)
        self.compare_button = button(
            "Compare with the target alone",
            lambda: self.compare_requested.emit(self.run),
            tip="Reruns the prompt without speculation, for the speed and the text (Ctrl+B)",
        )
        top = column(self.headline, self.against, spacing=0)
        parts = (top, row(*tiles, spacing=6), (self.chart, 1), self._times, self.sameness)
        self.setLayout(column(*parts, self.compare_button, spacing=10, margin=14))
        self._timer = QTimer(self, singleShot=True, interval=REDRAW_INTERVAL_MS)
        self._timer.timeout.connect(self._catch_up)
        self.show_run(None)

    def show_run(self, run: Run | None) -> None:
        live = run and not (run.rerun or run).finished
        self._stale = bool(live and run is self.run and self._timer.isActive())
        self.run = run
        if not self._stale:
            self._redraw()
            self._timer.start()

    def allow_compare(self, allowed: bool) -> None:
        self._may_compare = allowed
        self.compare_button.setEnabled(
            allowed and self.run is not None and len(self.run.rounds) > 1
        )

    def _catch_up(self) -> None:
        if self._stale:
            self.show_run(self.run)

    def _redraw(self) -> None:
        run = self.run
        stats = run.stats if run else None
        self._show_verdict(stats)
        values = [NOTHING] * 3
        if stats and stats.tokens_per_second:
            acceptance = NOTHING if stats.acceptance is None else f"{stats.acceptance:.0%}"
            values = [f"{stats.tokens_per_second:.1f}", acceptance, f"{stats.tokens_per_pass:.2f}"]
        for figure, value in zip(self.figures.values(), values, strict=True):
            figure.setText(value)
        self.chart.show_run(run)
        self._times.setText(_times(stats))
        self.sameness.setText(_sameness(run))
        self.sameness.setVisible(bool(self.sameness.text()))
        self.allow_compare(self._may_compare)

    def _show_verdict(self, stats: Stats | None) -> None:
        headline, detail, tone = "Speed", "Send a prompt to see it against the target alone.", ""
        if stats and stats.speed_up and stats.baseline:
            headline = format_speed_up(stats.speed_up)
            tone = "good" if stats.speed_up > 1.02 else "warning" if stats.speed_up < 0.98 else ""
            alone, source = stats.baseline.tokens_per_second, SOURCES[stats.baseline.source]
            detail = f"Target alone: {alone:.1f} tokens/s, {source}."
        elif stats and stats.tokens_per_second:
            headline = f"{stats.tokens_per_second:.1f} tokens/s"
            detail = "No baseline has been measured, so no speed-up is claimed."
        elif stats:
            detail = "There are not yet enough tokens to time."
        self.headline.setText(headline)
        set_tone(self.headline, tone)
        self.against.setText(detail)


def _times(stats: Stats | None) -> str:
    if not stats or not stats.generation_ms:
        return ""
    draft, verify = (part / stats.generation_ms for part in (stats.draft_ms, stats.verify_ms))
    return (
        f"Drafting {draft:.0%} · target {verify:.0%} · other {max(0, 1 - draft - verify):.0%}\n"
        f"The prompt took {format_duration(stats.prompt_ms / 1000)}, counted apart."
    )


def _sameness(run: Run | None) -> str:
    if not run or not run.rerun:
        return ""
    if not run.rerun.finished:
        return f"The target alone: {len(run.rerun.tokens):,} of {len(run.tokens):,} tokens…"
    return compare(run, run.rerun).sentence()
