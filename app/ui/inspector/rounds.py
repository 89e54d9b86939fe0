"""Steps through a run round by round."""

from PySide6.QtCore import QSignalBlocker, Qt, QTimer, Signal
from PySide6.QtWidgets import QFrame, QSlider

from ...runs.wording import round_line, why_it_stopped
from ..state.selection import Selection
from ..state.theme import Theme
from ..widgets.actions import action_button, add_actions
from ..widgets.basics import Actions, button, column, label, row
from .round_strip import RoundStrip

PLAY_INTERVAL_MS = 800


class Inspector(QFrame):
    dismissed = Signal()

    def __init__(self, selection: Selection, theme: Theme) -> None:
        super().__init__(objectName="card", accessibleName="Round inspector")
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self._selection = selection
        self.title, self.reason = label(role="section"), label(role="muted", wordWrap=True)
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
        self.named_actions = add_actions(self, slots)
        controls = [
            action_button(action, "small") for action in list(self.named_actions.values())[:4]
        ]
        close = button("✕", self.dismissed.emit, "small", "Close the round inspector")
        top = row(self.title, (self.slider, 1), row(*controls, close, spacing=0), spacing=6)
        self.setLayout(column(top, self.strip, self.reason, spacing=3, margin=(14, 6, 10, 6)))
        self.slider.valueChanged.connect(self.show_round)
        self.strip.token_chosen.connect(lambda token: selection.choose(selection.run, token))
        selection.changed.connect(self._redraw)

    def show_round(self, number: int) -> None:
        """Selects the round's last token: the target's correction or bonus."""
        if run := self._selection.run:
            number = max(0, min(number, len(run.rounds) - 1))
            self._selection.choose(run, run.first_token_of(number + 1) - 1 if run.rounds else None)

    def step(self, rounds: int) -> None:
        self.show_round(self.slider.value() + rounds)

    def next_rejection(self) -> None:
        rounds = self._selection.run.rounds if self._selection.run else []
        after = self.slider.value()
        order = (*range(after + 1, len(rounds)), *range(min(after + 1, len(rounds))))
        if (found := next((n for n in order if rounds[n].rejected), None)) is not None:
            self.show_round(found)

    def toggle_play(self) -> None:
        if self._player.isActive():
            self._player.stop()
        else:
            self._player.start()
            if self.slider.value() == self.slider.maximum():
                self.show_round(0)
        self.named_actions["play"].setText("Pause" if self._player.isActive() else "Play")

    def _advance(self) -> None:
        self.step(1)
        if self.slider.value() == self.slider.maximum():
            self.toggle_play()

    @property
    def _token(self) -> int:
        run, token = self._selection.run, self._selection.token
        if token is not None:
            return token
        return len(run.tokens) - 1 if run else -1

    def _redraw(self) -> None:
        run = self._selection.run
        if not run or not run.tokens:
            self.strip.columns = []
            self.strip.update()
            self.title.setText("No round yet")
            self.reason.clear()
            return
        number = run.tokens[self._token].round
        with QSignalBlocker(self.slider):
            self.slider.setMaximum(run.tokens[-1].round)
            self.slider.setValue(number)
        self.title.setText(f"Round {number + 1:,} of {len(run.rounds):,}")
        self.strip.show_token(run, self._token)
        self.reason.setText(why_it_stopped(run.rounds[number]))
        self.strip.setToolTip(round_line(run.rounds[number]))
