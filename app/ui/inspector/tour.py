"""A two-minute tour of one round, on a bundled recording. It needs no model and no network."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtGui import QKeySequence, QResizeEvent, QShortcut
from PySide6.QtWidgets import QDialog, QPushButton, QStackedWidget, QWidget

from ...runs.opening import open_session
from ...runs.replay import RECORDINGS, recording_path
from ...runs.session import Session
from ...runs.wording import MEANINGS
from ..state.preferences import View
from ..state.shared import WindowState
from ..transcript.looks import Legend
from ..transcript.view import Transcript
from ..widgets.basics import STRETCH, button, column, framed, label, row
from ..widgets.icons import icon_button, with_icon
from .tour_script import choose_round, slides_for
from .tour_stage import TourStage

WIDTH, HEIGHT = 920, 570
TITLE_PIXELS, TEXT_PIXELS, KEY_PIXELS, TEXT_HEIGHT = 24, 16, 14, 70  # at that size
KEYS = {"Left": -1, "PgUp": -1, "Right": 1, "PgDown": 1}  # a presenter's clicker sends the pages


class TourDialog(QDialog):
    def __init__(self, state: WindowState, parent: QWidget) -> None:
        super().__init__(parent, windowTitle="A tour of one round", objectName="tour")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._state = state
        self.shown = choose_round(open_session(recording_path(n)).turns[-1] for n in RECORDINGS)
        self.slides, self.place = slides_for(self.shown), 0
        self.title = label(minimumWidth=1)
        self.text = label(wordWrap=True, alignment=Qt.AlignmentFlag.AlignTop)
        self._count = label(role="muted")
        self.stage = TourStage(self.shown, state.theme)
        self.transcript = Transcript(state.theme, prompts=False, footers=False)
        self._colours, self._pictures = self._colours_page(), QStackedWidget()
        self._pictures.addWidget(self.stage)
        self._pictures.addWidget(self._colours)
        self.next_steps = self._next_steps()
        self.back_button = with_icon(button("Back", partial(self.step, -1)), "chevron-left")
        self.next_button = button("Next", self._go_on, "primary")
        self.next_button.setMinimumWidth(96)
        full_screen = icon_button("maximize", self._toggle_full_screen, "Full screen (F11)")
        parts = self._count, STRETCH, *self.next_steps.values(), self.back_button, self.next_button
        top, margin = row((self.title, 1), full_screen), (30, 18, 30, 16)
        self.setLayout(column(top, self.text, (self._pictures, 1), row(*parts), margin=margin))
        for control in self.findChildren(QPushButton):
            control.setAutoDefault(True)
        self.next_button.setDefault(True)
        self.next_button.setFocus()
        for key, slides in KEYS.items():
            QShortcut(QKeySequence(key), self).activated.connect(partial(self.step, slides))
        QShortcut(QKeySequence("F11"), self).activated.connect(self._toggle_full_screen)
        self.resize(WIDTH, HEIGHT)
        self.step(0)

    def _colours_page(self) -> QWidget:
        """The chat's own view and legend, so that the tour shows what the chat will."""
        self.transcript.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        legend = Legend(self._state.theme)
        legend.show_run(self.shown.run, "origin")
        meanings = column(spacing=12)
        for origin, meaning in MEANINGS.items():
            name, words = label(origin.title(), "strong"), label(meaning, wordWrap=True)
            meanings.addLayout(column(name, words, spacing=0))
        reply = framed(column((self.transcript, 1), legend, margin=12))
        self._meanings = framed(column(meanings, STRETCH), "bare")
        return framed(row((reply, 5), (self._meanings, 2), spacing=20), "bare")

    def _next_steps(self) -> dict[str, QPushButton]:
        go_to = self._state.navigation.page_wanted.emit
        steps: dict[str, tuple[str, Callable[[], object]]] = {
            "Step through this reply": ("scan-search", self._open_the_reply),
            "See a race in Compare": ("columns-2", partial(go_to, "Compare")),
            "Try it in the chat": ("message-square", partial(go_to, "Chat")),
        }
        buttons = {}
        for text, (icon, action) in steps.items():
            buttons[text] = with_icon(
                button(text, partial(self._leave_for, action), "step"), icon, "accent"
            )
        return buttons

    def step(self, slides: int) -> None:
        place = max(0, min(self.place + slides, len(self.slides) - 1))
        if slides and place == self.place:
            return
        self.place, slide = place, self.slides[place]
        self.title.setText(slide.title)
        self.text.setText(slide.text)
        self._count.setText(f"{place + 1} of {len(self.slides)}")
        self.back_button.setEnabled(place > 0)
        self.next_button.setText("Close" if self._is_at_end else "Next")
        for next_step in self.next_steps.values():
            next_step.setVisible(self._is_at_end)
        if slide.scene == "colours":
            self._pictures.setCurrentWidget(self._colours)
            run = self.shown.run
            self.transcript.show_runs([run])
            self.transcript.select(run, run.first_token_of(self.shown.number + 1) - 1)
        else:
            self._pictures.setCurrentWidget(self.stage)
            self.stage.show_scene(slide.scene)
            self.stage.setAccessibleName(slide.title)

    def resizeEvent(self, event: QResizeEvent) -> None:
        """The words grow with the window, as the stage does."""
        scale = max(1.0, min(self.width() / WIDTH, self.height() / HEIGHT))
        # A font that is set directly would be lost at a change of theme.
        self.title.setStyleSheet(f"font-size: {TITLE_PIXELS * scale:.0f}px; font-weight: 600")
        self.text.setStyleSheet(f"font-size: {TEXT_PIXELS * scale:.0f}px")
        self._meanings.setStyleSheet(f"font-size: {KEY_PIXELS * scale:.0f}px")
        self.text.setMinimumHeight(round(TEXT_HEIGHT * scale))
        self.transcript.set_view(View(zoom=round((scale - 1) * self.font().pointSize()) + 1))

    @property
    def _is_at_end(self) -> bool:
        return self.place == len(self.slides) - 1

    def _go_on(self) -> None:
        self.accept() if self._is_at_end else self.step(1)

    def _toggle_full_screen(self) -> None:
        self.setWindowState(self.windowState() ^ Qt.WindowState.WindowFullScreen)

    def _leave_for(self, action: Callable[[], object]) -> None:
        self.accept()
        action()

    def _open_the_reply(self) -> None:
        preferences = self._state.preferences
        self._state.conversation.show(Session.of([self.shown.run]))
        if not preferences.now.view.is_coloured:
            preferences.update_view(layout="formatted")
        preferences.update_view(inspector=True)
        self._state.navigation.page_wanted.emit("Chat")
