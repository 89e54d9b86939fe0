"""The first-run screen. Nothing touches the network until the user asks for a download."""

from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtGui import QIcon
from PySide6.QtWidgets import QFrame, QGridLayout, QLabel, QPushButton

from ....models import starter
from ....protocol.errors import CancelledError, DraftscopeError
from ....protocol.events import Progress
from ....system import paths
from ....system.units import counted, format_bytes
from ...state.shared import WindowState
from ...state.task import Task
from ...widgets.basics import (
    CENTRE,
    STRETCH,
    ProgressView,
    button,
    column,
    framed,
    label,
    row,
    scrolling,
)
from ...widgets.guidance import IconView
from ...widgets.page import Page

CONTENT_WIDTH, LOGO_SIZE, ICON_SIZE = 800, 48, 26
PROMISE = "Chat with models on your own computer, and see what speeds them up"
IDEA = (
    "A small draft model guesses the next few tokens, and your model, the target, checks them all "
    "in one pass.\nThe text is still the target's own."
)
STARTER = "SmolLM2 1.7B, with a tiny draft model. A pair this small gains most on code."
TOUR = "Follow one round of guessing and checking, in two minutes. It needs no model."
RECORDING = "See a real reply race the target alone. It needs no model and no network."


class WelcomePage(Page):
    pair_ready = Signal()
    own_models_wanted = Signal()
    recording_wanted = Signal()

    def __init__(self, state: WindowState) -> None:
        super().__init__(state)
        self.task, self.progress = Task(self), ProgressView()
        self.starter_button = button("", self._fetch_or_cancel, "primary")
        self.found = label(role="muted", wordWrap=True)
        self.own_button = button("Choose a model", self.own_models_wanted.emit)
        self.tour_button = button("Take the tour", state.navigation.tour_wanted.emit)
        self.recording_button = button("Watch the race", self.recording_wanted.emit)
        missing = starter.absent_models() or [starter.TARGET, starter.DRAFT]
        self._size = format_bytes(sum(model.gguf_bytes for model in missing))
        converted = format_bytes(sum(model.checkpoint_bytes for model in missing))
        self.starter_button.setToolTip(
            f"If no ready file can be had, {converted} is fetched and converted."
        )
        cards = QGridLayout(spacing=12)
        for place, card in enumerate(
            (
                _card("download", "Get the starter pair", STARTER, self.starter_button),
                _card("boxes", "Use another model", self.found, self.own_button),
                _card("graduation-cap", "See how it works", TOUR, self.tour_button),
                _card("circle-play", "Watch a recording", RECORDING, self.recording_button),
            )
        ):
            cards.addWidget(card, *divmod(place, 2))
            cards.setColumnStretch(place % 2, 1)
        logo = label()
        logo.setPixmap(QIcon(str(paths.resource("icons/draftscope.svg"))).pixmap(LOGO_SIZE))
        name = row(STRETCH, logo, label("Draftscope", "headline"), STRETCH, spacing=12)
        promise = label(PROMISE, "title", alignment=CENTRE, wordWrap=True)
        words = column(promise, label(IDEA, "muted", alignment=CENTRE, wordWrap=True), spacing=6)
        content = framed(column(name, words, cards, self.progress, self.notice, spacing=18), "bare")
        content.setMaximumWidth(CONTENT_WIDTH)
        middle = column(STRETCH, row(STRETCH, (content, 100), STRETCH), STRETCH, margin=14)
        self.setLayout(column(scrolling(middle)))
        self.task.progressed.connect(self.progress.show_progress)
        self.task.busy_changed.connect(self._show_busy)
        self.task.succeeded.connect(self._use_pair)
        self.task.failed.connect(self._show_failure)
        self._show_busy(False)
        state.library.changed.connect(self._show_library)
        self._show_library()

    def _show_library(self) -> None:
        entries = self.state.library.entries
        if usable := sum(entry.usable for entry in entries):
            found = counted(usable, "model")
            self.found.setText(f"This computer has {found} already. You can also download others.")
        else:
            self.found.setText("Download one that fits this computer, or add your own GGUF files.")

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


def _card(icon: str, title: str, text: QLabel | str, action: QPushButton) -> QFrame:
    words = label(text, "muted", wordWrap=True) if isinstance(text, str) else text
    body = column(label(title, "title"), words, STRETCH, row(action, STRETCH), spacing=6)
    return framed(row(column(IconView(icon, ICON_SIZE), STRETCH), (body, 1), spacing=14, margin=16))
