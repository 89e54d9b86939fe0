"""The first-run screen. Nothing touches the network until the user asks for a download."""

from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QFrame, QLabel, QPushButton

from ....models import starter
from ....protocol.errors import CancelledError, DraftscopeError
from ....protocol.events import Progress
from ....system.units import counted, format_bytes
from ...state.shared import WindowState
from ...state.task import Task
from ...transcript.looks import Legend
from ...widgets.basics import CENTRE, STRETCH, ProgressView, button, column, framed, label, row
from ...widgets.page import Page

CONTENT_WIDTH = 900


class WelcomePage(Page):
    pair_ready = Signal()
    own_models_wanted = Signal()
    recording_wanted = Signal()

    def __init__(self, state: WindowState) -> None:
        super().__init__(state)
        self.task, self.progress = Task(self), ProgressView()
        self.starter_button = button("", self._fetch_or_cancel, "primary")
        self.found = label(role="muted", wordWrap=True)
        self.own_button = button("Choose models", self.own_models_wanted.emit)
        self.recording_button = button("Watch", self.recording_wanted.emit)
        missing = starter.absent_models() or [starter.TARGET, starter.DRAFT]
        self._size = format_bytes(sum(model.gguf_bytes for model in missing))
        converted = format_bytes(sum(model.checkpoint_bytes for model in missing))
        cards = row(
            _card(
                "Get the starter pair",
                "SmolLM2 1.7B, with SmolLM2 135M as its draft. If no ready file can be had, "
                f"{converted} is fetched and converted. A pair this small gains most on code.",
                self.starter_button,
            ),
            _card("Use my models", self.found, self.own_button),
            _card(
                "Watch a recording",
                "See a real run race the target alone, then step through its guesses. It needs "
                "no model and no network.",
                self.recording_button,
            ),
            spacing=14,
        )
        title = label(
            "Watch a small model speed up a large one", "headline", alignment=CENTRE, wordWrap=True
        )
        idea = label(
            "A draft model guesses the next few tokens; the target checks them in one pass.\n"
            "The text is the target's own, and each token shows where it came from.",
            "muted",
            alignment=CENTRE,
            wordWrap=True,
        )
        key = row(STRETCH, Legend(state.theme), STRETCH)
        parts = title, idea, key, cards, self.progress, self.notice
        content = framed(column(*parts, spacing=18), "bare")
        content.setMaximumWidth(CONTENT_WIDTH)
        middle = column(STRETCH, row(STRETCH, (content, 100), STRETCH), STRETCH, margin=14)
        self.setLayout(middle)
        self.task.progressed.connect(self.progress.show_progress)
        self.task.busy_changed.connect(self._show_busy)
        self.task.succeeded.connect(self._use_pair)
        self.task.failed.connect(self._show_failure)
        self._show_busy(False)
        state.library.changed.connect(self._show_library)
        self._show_library()

    def _show_library(self) -> None:
        entries = self.state.library.entries
        pairs = sum(len(entry.pairs_with) for entry in entries) // 2
        models = counted(sum(entry.usable for entry in entries), "model")
        found = f"{models} and {counted(pairs, 'pair')} were found on this computer. "
        hint = "Pick any GGUF as the target, and see which drafts work with it."
        self.found.setText(found + hint if entries else hint)

    def _fetch_or_cancel(self) -> None:
        if self.task.is_busy:
            self.task.cancel()
        else:
            self.task.start(starter.fetch_starter)

    def _show_busy(self, busy: bool) -> None:
        self.starter_button.setText("Cancel" if busy else f"Download ({self._size})")
        self.progress.hide()
        if busy:
            self.notice.hide()
            self.progress.show_progress(Progress("Asking the Hub"))

    def _use_pair(self, pair: tuple[Path, Path]) -> None:
        self.state.preferences.choose_pair(str(pair[0]), str(pair[1]))
        self.pair_ready.emit()

    def _show_failure(self, error: DraftscopeError) -> None:
        resumes = "Cancelled. The download will resume where it stopped."
        self.notice.tell(resumes if isinstance(error, CancelledError) else str(error))


def _card(title: str, text: QLabel | str, action: QPushButton) -> tuple[QFrame, int]:
    words = label(text, "muted", wordWrap=True) if isinstance(text, str) else text
    return framed(column(label(title, "title"), words, STRETCH, action, spacing=10, margin=18)), 1
