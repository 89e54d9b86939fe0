"""Steps through a run round by round."""

from PySide6.QtCore import QSignalBlocker, Qt, QTimer, Signal
from PySide6.QtGui import QHideEvent, QResizeEvent, QShowEvent
from PySide6.QtWidgets import QFrame, QSlider

from ...runs.run import Run
from ...runs.wording import round_times, what_happened, why_it_stopped
from ..state.navigation import Navigation
from ..state.selection import Selection
from ..state.theme import Theme
from ..widgets.actions import action_button, add_actions
from ..widgets.basics import Actions, column, label, row
from ..widgets.icons import icon_button, with_icon
from .buttons import corner_buttons
from .round_strip import RoundStrip

PLAY_INTERVAL_MS = 800
TIMES_WIDTH = 700  # a narrower inspector has the round's times in a tooltip alone
ICONS = {"earlier round": "chevron-left", "play": "play", "later round": "chevron-right"}


class Inspector(QFrame):
    dismissed = Signal()

    def __init__(self, selection: Selection, theme: Theme, navigation: Navigation) -> None:
        super().__init__(objectName="card", accessibleName="Round inspector")
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self._selection = selection
        self.title, self.outcome = label(role="strong"), label(minimumWidth=1)
        self.reason, self.times = label(role="small", wordWrap=True), label(role="small")
        self.strip = RoundStrip(theme)
        self.slider = QSlider(Qt.Orientation.Horizontal, accessibleName="Round")
        self.slider.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self._player = QTimer(self, interval=PLAY_INTERVAL_MS, timeout=self._advance)
        slots: Actions = {
            "earlier round": lambda: self.step(-1),
            "play": self.toggle_play,
            "later round": lambda: self.step(1),
            "rejection": self.next_rejection,
            "earlier token": lambda: selection.choose(selection.run, self._token - 1),
            "later token": lambda: selection.choose(selection.run, self._token + 1),
            "first round": lambda: self.show_round(0),
            "last round": lambda: self.show_round(self.slider.maximum()),
        }
        self.named_actions = actions = add_actions(self, slots)
        self._controls = {
            name: icon_button(icon, actions[name].trigger, actions[name].toolTip())
            for name, icon in ICONS.items()
        }
        self._rejection = action_button(actions["rejection"], "small")
        corner = corner_buttons("round inspector", navigation.tour_wanted.emit, self.dismissed.emit)
        controls = row(*self._controls.values(), self._rejection, corner, spacing=0)
        top = row(self.title, (self.slider, 1), controls, spacing=10)
        words = column(self.outcome, row((self.reason, 1), self.times), spacing=0)
        self.setLayout(column(top, self.strip, words, spacing=4, margin=(14, 4, 8, 8)))
        self.slider.valueChanged.connect(self.show_round)
        self.strip.token_chosen.connect(lambda token: selection.choose(selection.run, token))
        selection.changed.connect(self._redraw)

    def showEvent(self, event: QShowEvent) -> None:
        self._redraw()

    def resizeEvent(self, event: QResizeEvent) -> None:
        self.times.setVisible(self.width() >= TIMES_WIDTH)

    def hideEvent(self, event: QHideEvent) -> None:
        self._set_playing(False)

    def show_round(self, number: int) -> None:
        """Selects the round's last token: the target's correction or bonus."""
        if run := self._selection.run:
            number = max(0, min(number, len(run.rounds) - 1))
            self._selection.choose(run, run.first_token_of(number + 1) - 1 if run.rounds else None)

    def step(self, rounds: int) -> None:
        self.show_round(self._round + rounds)

    def next_rejection(self) -> None:
        rounds = self._selection.run.rounds if self._selection.run else []
        after = self._round
        order = (*range(after + 1, len(rounds)), *range(min(after + 1, len(rounds))))
        if (found := next((n for n in order if rounds[n].rejected), None)) is not None:
            self.show_round(found)

    def toggle_play(self) -> None:
        self._set_playing(not self._player.isActive())
        if self._player.isActive() and self._round == self.slider.maximum():
            self.show_round(0)

    def _set_playing(self, playing: bool) -> None:
        self._player.start() if playing else self._player.stop()
        with_icon(self._controls["play"], "pause" if playing else "play")

    def _advance(self) -> None:
        self.step(1)
        if self._round == self.slider.maximum():
            self._set_playing(False)

    @property
    def _token(self) -> int:
        run, token = self._selection.run, self._selection.token
        if token is not None:
            return token
        return len(run.tokens) - 1 if run else -1

    @property
    def _round(self) -> int:
        run = self._selection.run
        return run.tokens[self._token].round if run and run.tokens else 0

    def _redraw(self) -> None:
        if not self.isVisible():
            return
        run, number = self._selection.run, self._round
        with QSignalBlocker(self.slider):
            self.slider.setMaximum(run.tokens[-1].round if run and run.tokens else 0)
            self.slider.setValue(number)
        for control in (self.slider, *self._controls.values(), self._rejection):
            control.setEnabled(bool(run and run.tokens))
        self.strip.setVisible(not run or bool(run.tokens) or not run.finished)
        if not run or not run.tokens:
            self._show_no_round(run)
            return
        finished, reason = run.rounds[number], why_it_stopped(run, number)
        if run.prefill and not number:
            reason = "You wrote the reply's start, and the target went on from there."
        self.title.setText(f"Round {number + 1:,} of {len(run.rounds):,}")
        self.strip.show_token(run, self._token)
        self.outcome.setText(what_happened(run, number))
        self.times.setText(round_times(finished))
        self.strip.setToolTip(round_times(finished))
        self.reason.setText(reason)

    def _show_no_round(self, run: Run | None) -> None:
        self.strip.clear()
        is_edited = run and run.prefill and run.finished
        self.title.setText("No rounds" if run and run.finished else "No round yet")
        self.outcome.setText("You wrote this reply, so nothing was guessed." if is_edited else "")
        self.times.clear()
        self.strip.setToolTip("")
        self.reason.clear()
