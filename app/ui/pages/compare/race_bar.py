"""Below the lanes: the race's clock, its result and the next step."""

from PySide6.QtWidgets import QFrame, QWidget

from ....runs.race import clock_text
from ...widgets.basics import ProgressView, column, label, row, show_text
from ...widgets.guidance import NextStep, NextSteps

CLOCK_TIP = (
    "Each lane's time runs from its first token to its last. Reading the prompt is left out."
)


class RaceBar(QFrame):
    def __init__(self, progress: ProgressView, replay_button: QWidget) -> None:
        super().__init__(objectName="card")
        self.clock = label(role="headline", toolTip=CLOCK_TIP, objectName="clock")
        self.result = label(wordWrap=True)
        self.steps = NextSteps()
        words = column(self.result, progress, spacing=0)
        parts = self.clock, (words, 1), replay_button, self.steps
        self.setLayout(row(*parts, spacing=10, margin=(14, 6, 10, 6)))

    def show_clock(self, ms: float) -> None:
        self.clock.setText(clock_text(ms))

    def tell(self, text: str, step: NextStep | None = None) -> None:
        show_text(self.result, text.replace("/", "/\N{WORD JOINER}"))  # or tokens/s may break
        self.steps.offer([step] if step else [], "step")
