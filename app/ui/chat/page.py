"""Lays out the chat, and connects its views to the conversation."""

from pathlib import Path

from PySide6.QtWidgets import QSplitter, QStackedWidget, QWidget

from ...core.errors import DraftscopeError, EngineDiedError
from ...core.events import Progress
from ...core.run import Run
from ..preferences import Preferences
from ..theme import Theme
from ..widgets import STRETCH, Notice, ProgressView, button, column, framed, row
from .composer import Composer
from .conversation import Conversation
from .drawer import Drawer
from .examples import Examples
from .legend import Legend
from .pair_bar import PairBar
from .speed_panel import SpeedPanel
from .transcript import Transcript


class ChatPage(QWidget):
    def __init__(self, conversation: Conversation, preferences: Preferences, theme: Theme) -> None:
        super().__init__()
        self._conversation, self._preferences = conversation, preferences
        self.pair_bar, self.notice, self.progress = PairBar(preferences), Notice(), ProgressView()
        self.examples, self.transcript, self.legend = Examples(), Transcript(theme), Legend(theme)
        self.composer, self.panel, self.drawer = Composer(), SpeedPanel(theme), Drawer(preferences)
        self.send_button = button("Send", self._send_or_stop, "primary")
        self.send_button.setMinimumWidth(96)
        self._views = QStackedWidget()
        self._pair_problem: str | None = None
        self._lay_out()
        self._connect()
        self._show_session()

    def _lay_out(self) -> None:
        self._views.addWidget(self.examples)
        self._views.addWidget(self.transcript)
        self.legend.setContentsMargins(14, 4, 4, 8)
        reading = framed(column((self._views, 1), self.legend, spacing=0, margin=2))
        writing = row((self.composer, 1), column(STRETCH, self.send_button))
        splitter = QSplitter(childrenCollapsible=False, handleWidth=10)
        splitter.addWidget(framed(column((reading, 1), self.progress, writing, spacing=10), "bare"))
        splitter.addWidget(self.panel)
        splitter.setStretchFactor(0, 1)
        splitter.setSizes([800, 380])
        self.drawer.hide()
        body = row((splitter, 1), self.drawer, spacing=10)
        self.setLayout(column(self.pair_bar, self.notice, (body, 1), spacing=10, margin=12))

    def _connect(self) -> None:
        conversation = self._conversation
        conversation.replaced.connect(self._show_session)
        conversation.run_started.connect(self._begin_run)
        conversation.run_changed.connect(self._show_growth)
        conversation.failed.connect(self._show_error)
        conversation.task.progressed.connect(self.progress.show_progress)
        conversation.task.busy_changed.connect(self._show_busy)
        self.pair_bar.judged.connect(self._show_pair_problem)
        self.examples.chosen.connect(self.send_text)
        self.composer.submitted.connect(self.send)
        self.transcript.run_clicked.connect(self._show_run)
        self.panel.compare_requested.connect(self.compare)

    def send_text(self, text: str) -> None:
        if not self._conversation.is_busy:
            self.composer.setPlainText(text)
            self.send()

    def send(self) -> None:
        """The text stays in the composer until the engine takes it, so a refusal loses nothing."""
        setup, text = self._preferences.setup, self.composer.text()
        if self._conversation.is_busy or not text.strip():
            return
        if setup is None:
            self.notice.tell("Choose a target model above, then send again.")
            return
        self.composer.setReadOnly(True)
        self._conversation.send(text, setup, self._preferences.now)

    def stop(self) -> None:
        if self._conversation.is_busy:
            self._conversation.task.cancel()
            self.send_button.setText("Stopping…")

    def compare(self, run: Run | None) -> None:
        setup = self._preferences.setup
        if run is None or not self.panel.compare_button.isEnabled():
            return
        if setup and Path(setup.target).name == run.started.engine.target.file:
            self._conversation.compare(run, setup)
        else:
            self.notice.tell(
                f"To compare, choose this reply's target: {run.started.engine.target.file}."
            )

    def _send_or_stop(self) -> None:
        if self._conversation.is_busy:
            self.stop()
        else:
            self.send()

    def _show_session(self) -> None:
        turns = self._conversation.session.turns
        self.transcript.show_session(self._conversation.session)
        self._views.setCurrentWidget(self.transcript if turns else self.examples)
        self._show_run(turns[-1] if turns else None)
        self.panel.allow_compare(True)

    def _begin_run(self, run: Run) -> None:
        if run.started.request.baseline_for is None:
            self.composer.clear()
            self.composer.setReadOnly(False)
            self._views.setCurrentWidget(self.transcript)
            if run.started.notices:
                self.notice.tell(" ".join(run.started.notices))

    def _show_growth(self, run: Run) -> None:
        repeated = run.started.request.baseline_for
        if repeated is None:
            self.transcript.show_growth(run)
        if run.rounds:
            self.progress.hide()
        self._show_run(run if repeated is None else self._conversation.session.runs[repeated])
        if run.finished and run.finished.error:
            self.notice.tell(run.finished.error)
        elif run.finished and run.finish_reason == "context":
            self.notice.tell(
                "The context is full. Start a new chat, or raise the context in Settings."
            )

    def _show_run(self, run: Run | None) -> None:
        self.panel.show_run(run)
        self.legend.show_run(run)

    def _show_busy(self, busy: bool) -> None:
        self.send_button.setText("Stop" if busy else "Send")
        self.panel.allow_compare(not busy)
        if busy:
            self.notice.hide()
            self.progress.show_progress(Progress("Starting"))
        else:
            self.progress.hide()
            self.composer.setReadOnly(False)

    def _show_error(self, error: DraftscopeError) -> None:
        setup = self._preferences.setup
        if isinstance(error, EngineDiedError) and setup:
            reload = ("Reload the models", lambda: self._conversation.reload(setup))
            self.notice.tell(str(error), reload, error.log_tail)
        else:
            self.notice.tell(str(error))

    def _show_pair_problem(self, error: DraftscopeError | None) -> None:
        if error:
            self.notice.tell(str(error))
        elif self.notice.message.text() == self._pair_problem:
            self.notice.hide()
        self._pair_problem = str(error) if error else None
