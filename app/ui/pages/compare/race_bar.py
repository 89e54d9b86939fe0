"""Below the lanes: the race's clock, its result and the next step."""

from collections.abc import Callable

from PySide6.QtWidgets import QFrame, QWidget

from ....runs.race import clock_text
from ...widgets.basics import ProgressView, button, column, label, row, show_text
from ...widgets.icons import with_icon

CLOCK_TIP = (
    "Each lane's time runs from its first token to its last. Reading the prompt is left out."
)


class RaceBar(QFrame):
    def __init__(self, progress: ProgressView, replay_button: QWidget) -> None:
        super().__init__(objectName="card")
        self.clock = label(role="headline", toolTip=CLOCK_TIP, objectName="clock")
        self.result = label(wordWrap=True)
        self._step: Callable[[], object] = lambda: None
        self.next_step = button("", lambda: self._step())
        self.next_step.setObjectName("nextStep")
        words = column(self.result, progress, spacing=0)
        parts = self.clock, (words, 1), replay_button, self.next_step
        self.setLayout(row(*parts, spacing=10, margin=(14, 6, 10, 6)))

    def show_clock(self, ms: float) -> None:
        self.clock.setText(clock_text(ms))

    def tell(self, text: str) -> None:
        show_text(self.result, text)
        self.next_step.hide()

    def offer(self, text: str, icon: str, step: Callable[[], object]) -> None:
        self._step = step
        self.next_step.setText(text)
        with_icon(self.next_step, icon, "accent").show()
