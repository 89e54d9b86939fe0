"""Where the user types, and how that becomes a turn, with a way on when one fails."""

from functools import partial
from pathlib import Path

from PySide6.QtCore import QObject, Qt, Signal
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QComboBox, QPlainTextEdit

from ....gguf.model_file import identify
from ....protocol.errors import DraftscopeError, EngineDiedError, PromptTooLongError
from ....protocol.settings import DEFAULT_CONTEXT, MAX_CONTEXT, SETTINGS
from ....runs.run import Run
from ....runs.session import Session
from ...state.conversation import Turn
from ...state.shared import WindowState
from ...widgets.basics import Actions, Notice, select

FEWEST_LINES, MOST_LINES = 2, 7


class Composer(QPlainTextEdit):
    submitted = Signal()

    def __init__(self) -> None:
        super().__init__(tabChangesFocus=True)
        self.setAccessibleName("Message")
        self.setPlaceholderText("Write a message. Enter sends; Shift+Enter starts a new line.")
        self.document().documentLayout().documentSizeChanged.connect(self._fit)
        self._fit()

    def text(self) -> str:
        """As typed: toPlainText would turn no-break spaces into plain ones."""
        return self.document().toRawText().replace("\u2029", "\n")

    def keyPressEvent(self, event: QKeyEvent) -> None:
        composing = self.textCursor().block().layout().preeditAreaText()
        if event.key() not in (Qt.Key.Key_Return, Qt.Key.Key_Enter) or composing:
            super().keyPressEvent(event)
        elif not event.modifiers() & Qt.KeyboardModifier.ShiftModifier:
            self.submitted.emit()
        elif not self.isReadOnly():
            self.insertPlainText("\n")

    def _fit(self) -> None:
        lines = min(max(int(self.document().size().height()), FEWEST_LINES), MOST_LINES)
        self.setFixedHeight(lines * self.fontMetrics().lineSpacing() + 24)


class ReasoningSwitch(QComboBox):
    """Shown only for a target whose template has such a switch."""

    def __init__(self, state: WindowState) -> None:
        setting = SETTINGS["reasoning"].setting
        super().__init__(accessibleName=setting.label, toolTip=setting.help)
        self._preferences, self._chat = state.preferences, state.chat_settings
        for _, value in setting.choices:
            self.addItem(f"Reasoning {value}", value)
        self.activated.connect(
            lambda: self._preferences.update_settings(reasoning=self.currentData())
        )
        self._preferences.changed.connect(self.follow)

    def follow(self) -> None:
        select(self, self._preferences.now.options.reasoning)
        self.setVisible(bool(self._chat.profile and self._chat.profile.has_reasoning_switch))


class Messenger(QObject):
    def __init__(self, state: WindowState, composer: Composer, notice: Notice) -> None:
        super().__init__(composer)
        self._conversation, self._preferences = state.conversation, state.preferences
        self._composer, self._notice = composer, notice
        self._edited: Run | None = None
        self._told: tuple[Run, int] | None = None  # how many of its dropped drafters were
        self._typed_before_edit = ""
        self._is_sending_typed = False  # until the engine takes the composer's text, or refuses it
        composer.submitted.connect(self.send)
        feed = state.conversation.feed
        state.conversation.replaced.connect(self._forget_session)
        feed.run_started.connect(self._note_start)
        feed.run_changed.connect(self._note_end)
        feed.busy_changed.connect(lambda: self._hold_typed(False))
        for signal in (feed.failed, state.engine.died):
            signal.connect(self._show_error)

    def send(self) -> None:
        """The text stays in the composer until the engine takes it, so a refusal loses nothing."""
        text, conversation = self._composer.text(), self._conversation
        if text.strip() and self._edited:
            self._send(conversation.in_place_of(self._edited, text))
        elif text.strip():
            self._send(conversation.next_turn(text))

    def send_text(self, text: str) -> None:
        if not self._conversation.feed.is_busy:
            self._composer.setPlainText(text)
            self.send()

    def edit(self, run: Run) -> None:
        if not self._edited:
            self._typed_before_edit = self._composer.text()
        self._edited = run
        self._composer.setPlainText(run.started.request.prompt)
        self._composer.setFocus()
        self._notice.tell(
            "Editing an earlier message. Sending starts a new version, and keeps the old one.",
            {"Cancel the edit": self._end_edit},
        )

    def regenerate(self, run: Run) -> None:
        self._send(self._conversation.in_place_of(run, run.started.request.prompt))

    def compare(self, run: Run) -> None:
        setup, wanted = self._preferences.setup, run.started.engine.target.id
        if setup and identify(Path(setup.target)).matches(wanted):
            self._conversation.compare(run, setup)
        else:
            self._notice.tell(f"To compare, choose this reply's target: {wanted.file}.")

    def _send(self, turn: Turn) -> None:
        if (setup := self._preferences.setup) is None:
            self._notice.tell("Choose a target model above, then send again.")
        elif self._conversation.send(turn, setup, self._preferences.now):
            self._hold_typed(turn.text == self._composer.text())

    def _hold_typed(self, held: bool) -> None:
        self._is_sending_typed = held
        self._composer.setReadOnly(held)

    def _forget_session(self) -> None:
        """An edit, and the ways on that a notice offers, belong to the session that was open."""
        self._end_edit()
        if self._notice.buttons:
            self._notice.hide()

    def _end_edit(self) -> None:
        if self._edited:
            self._edited = None
            self._composer.setPlainText(self._typed_before_edit)

    def _note_start(self, run: Run) -> None:
        if self._is_sending_typed:
            self._composer.clear()
            self._hold_typed(False)
            self._end_edit()
        if run.started.notices and run.started.request.baseline_for is None:
            self._notice.tell(" ".join(run.started.notices))

    def _note_end(self, run: Run) -> None:
        if run.finished and run.finished.error:
            self._notice.tell(run.finished.error)
        elif run.finished and run.finish_reason == "context":
            ways = self._ways_to_room()
            self._notice.tell("The context is full, so the reply was cut short.", ways)
        elif run.dropped and self._told != (run, len(run.dropped)):
            self._told = run, len(run.dropped)
            self._notice.tell(" ".join(run.dropped))

    def _show_error(self, error: DraftscopeError) -> None:
        setup = self._preferences.setup
        if isinstance(error, EngineDiedError) and setup:
            reload: Actions = {"Reload the models": partial(self._conversation.feed.submit, setup)}
            self._notice.tell(str(error), reload, error.log_tail)
        elif isinstance(error, PromptTooLongError):
            self._notice.tell(f"{str(error).partition('. ')[0]}.", self._ways_to_room())
        else:
            self._notice.tell(str(error))

    def _ways_to_room(self) -> Actions:
        turn = self._conversation.last_turn
        if turn is None:
            return {}
        ways: Actions = {"Double the context": partial(self._send_with_more_room, turn)}
        if turn.earlier:
            ways["Leave out the oldest turns"] = partial(self._send, turn.without_oldest())
            ways["New chat"] = lambda: self._conversation.show(Session())
        return ways

    def _send_with_more_room(self, turn: Turn) -> None:
        context = self._preferences.now.placement.context or DEFAULT_CONTEXT
        self._preferences.update_settings(context=min(2 * context, MAX_CONTEXT))
        self._send(turn)
