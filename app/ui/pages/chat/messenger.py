"""How what the user wrote becomes a turn, with a way on when one fails."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from textwrap import shorten

from msgspec import UNSET
from PySide6.QtCore import QObject, Signal

from ....chat.images import CANNOT_SEE
from ....models.sight import can_see
from ....protocol.errors import DraftscopeError, EngineDiedError, PromptTooLongError, reported_to
from ....protocol.requests import Setup
from ....protocol.settings import MAX_CONTEXT
from ....runs.analysis import left_out
from ....runs.attachments import ComposedMessage
from ....runs.run import Run
from ....runs.session import Session
from ...state.conversation import OpenChat, ReplyEdit, Turn
from ...state.scans import needs_sight
from ...state.shared import WindowState
from ...widgets.basics import Actions, Notice
from ...widgets.page import NO_TARGET
from .composer import Composer
from .own_model import path_of_target

LONGEST_TITLE = 40
NOTHING = ComposedMessage()


class Messenger(QObject):
    editing_changed = Signal(bool)
    refused_unseen = Signal()  # a message has images, and the target cannot see

    def __init__(self, state: WindowState, composer: Composer, notice: Notice) -> None:
        super().__init__(composer)
        self._conversation, self._preferences = state.conversation, state.preferences
        self._composer, self._notice, self._desk = composer, notice, state.desk
        self._state, self._automatic = state, state.automatic
        self._notice_shown: tuple[str, object] | None = None  # ours, and the models it was about
        self.edited: Run | None = None
        self._told: tuple[Run, int] | None = None  # how many of its dropped drafters were
        # What returns to the composer once that holds neither an edit nor a waiting message.
        self._set_aside = NOTHING
        self._is_sending_typed = False  # until the engine takes the composer's text, or refuses it
        self._restore()
        conversation = state.conversation
        composer.submitted.connect(self.send)
        composer.reader.failed.connect(notice.show_error)
        for signal in (composer.textChanged, composer.extras_changed, conversation.writing_changed):
            signal.connect(self._keep)
        feed = conversation.feed
        conversation.leaving.connect(self._let_typed_go)
        conversation.replaced.connect(self._forget_session)
        conversation.refused.connect(self._take_back)
        conversation.failed_elsewhere.connect(self._show_error_elsewhere)
        state.preferences.changed.connect(self._withdraw_outdated_notice)
        feed.run_started.connect(self._note_start)
        feed.run_changed.connect(self._note_end)
        feed.ended.connect(self._release_typed)
        for signal in (feed.failed, state.engine.died):
            signal.connect(self._show_error)

    def send(self) -> None:
        self._composer.reader.when_read(self._send_typed)

    def _send_typed(self) -> None:
        """The text stays in the composer until the engine takes it, so a refusal loses nothing."""
        writing, conversation = self._composer.writing, self._conversation
        if not writing.is_blank and self.edited:
            self._send(replace(conversation.in_place_of(self.edited, writing), is_typed=True))
        elif not writing.is_blank:
            self._send(replace(conversation.next_turn(writing), is_typed=True))

    def send_text(self, text: str) -> None:
        """Whatever is half typed stays."""
        if not self._conversation.feed.is_busy:
            if self._composer.writing == NOTHING:
                self._composer.show_writing(ComposedMessage(text))
                self.send()
            else:
                self._send(self._conversation.next_turn(ComposedMessage(text)))

    def edit(self, run: Run) -> None:
        self._leave_edit()
        self._composer.reader.when_read(None)
        self.edited, self._set_aside = run, self._composer.writing
        self._composer.show_writing(ComposedMessage.of(run.started.request))
        self._composer.setFocus()
        self.editing_changed.emit(True)

    def end_edit(self) -> None:
        """Discards it, at the user's wish."""
        if self.edited and not self._is_sending_typed:
            self._composer.reader.cancel()
            self._free_composer()

    def regenerate(self, run: Run) -> None:
        self._send(self._conversation.in_place_of(run))

    def go_on(self, run: Run) -> None:
        if run.prefill and not run.tokens:  # a saved edit, which any model can go on with
            self.go_on_from_edit(run, run.prefill)
        elif self._setup_with_target_of(run, self.go_on):
            self._send(replace(self._conversation.in_place_of(run), continues=run))

    def save_edit(self, run: Run, text: str) -> None:
        with reported_to(self._notice.show_error):
            self._conversation.save_edit(run, text)

    def go_on_from_edit(self, run: Run, text: str) -> None:
        """A word's token holds the space before it, so a space at the end would mislead."""
        edit = ReplyEdit(run, text.rstrip(" "))
        if self._preferences.setup:
            # It waits for no automatic draft, since nothing would hold the text meanwhile.
            turn = replace(self._conversation.in_place_of(run), edit=edit)
            self._send_now(turn, self._conversation.session)
        else:
            self.save_edit(run, text)
            self._ask_for_target()

    def compare(self, run: Run) -> None:
        if setup := self._setup_with_target_of(run, self.compare):
            self._conversation.compare(run, setup)

    def draft_anyway(self, run: Run) -> None:
        if (drafter := left_out(run)) and self._setup_with_target_of(run, self.draft_anyway):
            now = self._preferences.now  # the draft too, even if the settings now leave it out
            setup = Setup(target=now.target or "", draft=now.draft, placement=now.placement)
            self._conversation.draft_anyway(run, drafter, setup)

    def _setup_with_target_of(self, run: Run, again: Callable[[Run], None]) -> Setup | None:
        """If another target is chosen, it offers the reply's own, and then calls `again`."""
        wanted = run.started.engine.target.id
        path, name = path_of_target(self._state, wanted), wanted.file.removesuffix(".gguf")
        if path and path == self._preferences.now.target:
            return self._preferences.setup

        def use_it() -> None:
            self._preferences.choose_target(path)
            self._automatic.when_chosen(partial(again, run))

        need = f"That needs the model that wrote this reply, {name}"
        if path:
            self._tell(f"{need}.", {"Use that model": use_it})
        else:
            self._tell(f"{need}, which is not in the library.", {"Open Models": self._open_models})
        return None

    def _send(self, turn: Turn) -> None:
        self._automatic.when_chosen(partial(self._send_now, turn, self._conversation.session))

    def _send_now(self, turn: Turn, session: Session) -> None:
        if session is not self._conversation.session:  # another was opened during the wait
            return
        if (setup := self._preferences.setup) is None:
            self._ask_for_target()
            return
        if not (sees := can_see(setup.target)) and needs_sight(turn.writing):
            self.refused_unseen.emit()
            return
        options, system_prompt = (
            self._state.chat_settings.options,
            self._preferences.now.system_prompt,
        )
        if self._conversation.send(turn, setup, options, system_prompt, can_see=sees):
            self._hold_typed(turn.is_typed and turn.writing == self._composer.writing)

    def _ask_for_target(self) -> None:
        self._tell(NO_TARGET, {"Open Models": self._open_models})

    def _open_models(self) -> None:
        self._state.navigation.page_wanted.emit("Models")

    def _let_typed_go(self) -> None:
        """A message that waits for the engine stays with its chat, and frees the composer."""
        if self._is_sending_typed:
            self._free_composer()

    def _release_typed(self) -> None:
        """The engine refused the composer's text, which can be changed again."""
        if self._is_sending_typed and self.edited:
            self._hold_typed(False)
        elif self._is_sending_typed:
            self._free_composer(self._composer.writing)

    def _take_back(self, chat: OpenChat, turn: Turn) -> None:
        if not turn.is_typed or self._is_in_composer(chat):
            return
        if self.edited or self._is_sending_typed:
            self._set_aside = _joined([self._set_aside, turn.writing])
        else:
            self._composer.show_writing(_joined([self._composer.writing, turn.writing]))

    def _is_in_composer(self, chat: OpenChat) -> bool:
        """Whether the composer holds the message that this chat waits with."""
        return chat is self._conversation.chat and self._is_sending_typed

    def _leave_edit(self) -> None:
        """An edit that the user neither sent nor cancelled stays, as plain text, if it changed."""
        if self.edited and not self._is_sending_typed:
            writing = self._composer.writing
            is_changed = writing != ComposedMessage.of(self.edited.started.request)
            self._free_composer(writing if is_changed else NOTHING)

    def _free_composer(self, kept: ComposedMessage = NOTHING) -> None:
        """Ends an edit or a wait. The composer gets what was set aside, and then `kept`."""
        writing = _joined([self._set_aside, kept])
        self.edited, self._set_aside = None, NOTHING
        self._hold_typed(False)
        self._composer.show_writing(writing)
        self.editing_changed.emit(False)

    def _tell(self, message: str, ways_on: Actions | None = None, details: str = "") -> None:
        self._notice.tell(message, ways_on, details)
        self._notice_shown = message, self._models

    @property
    def _models(self) -> object:
        now = self._preferences.now
        return now.target, now.placement, None if now.automatic_draft else now.draft

    def _withdraw_outdated_notice(self) -> None:
        if self._notice_shown and self._notice_shown[1] != self._models:
            self._notice.withdraw(self._notice_shown[0])

    def _hold_typed(self, held: bool) -> None:
        self._is_sending_typed = held
        self._composer.hold(held)
        self._keep()

    def _keep(self) -> None:
        """With the messages that wait in other chats, since no file holds those yet."""
        waiting = [
            turn.writing
            for chat in self._conversation.being_written
            if (turn := chat.waiting_turn) and turn.is_typed and not self._is_in_composer(chat)
        ]
        aside = _joined([self._set_aside, *waiting])
        self._desk.update(unsent=self._composer.writing, set_aside=aside)

    def _restore(self) -> None:
        """An unfinished edit comes back as plain text, after what was typed before it."""
        self._composer.show_writing(_joined([self._desk.now.set_aside, self._desk.now.unsent]))

    def _forget_session(self) -> None:
        """An edit, and a notice about a reply, belong to the chat that was open."""
        self._composer.reader.when_read(None)
        self._leave_edit()
        if self._notice_shown:
            self._notice.withdraw(self._notice_shown[0])
        turn = self._conversation.chat.waiting_turn
        if turn and turn.is_typed and self._composer.writing == NOTHING:
            self._hold_typed(True)
            self._composer.show_writing(turn.writing)  # as it was when the user left

    def _note_start(self, run: Run) -> None:
        if self._is_sending_typed:
            # A schema stays for the next message, but that of an earlier one ends with its edit.
            schema = UNSET if self.edited else run.request.json_schema
            self._free_composer(ComposedMessage(json_schema=schema))
        # The line above the composer has said that already, with a way out.
        notices = [notice for notice in run.started.notices if notice != CANNOT_SEE]
        if notices and run.provenance.baseline_for is None:
            self._tell(" ".join(notices))

    def _note_end(self, run: Run) -> None:
        if run.finished and run.finished.error:
            self._tell(run.finished.error)
        elif run.finished and run.finish_reason == "context":
            ways = self._ways_to_room(run.started.engine.target.context, run)
            self._tell("The context is full, so the reply was cut short.", ways)
        elif run.dropped and self._told != (run, len(run.dropped)):
            self._told = run, len(run.dropped)
            self._tell(" ".join(run.dropped))

    def _show_error(self, error: DraftscopeError) -> None:
        setup = self._preferences.setup
        if isinstance(error, EngineDiedError) and setup:
            reload: Actions = {"Reload the models": partial(self._conversation.feed.submit, setup)}
            self._tell(str(error), reload, error.log_tail)
        elif isinstance(error, PromptTooLongError):
            self._tell(f"{str(error).partition('. ')[0]}.", self._ways_to_room(error.context))
        else:
            self._tell(str(error))

    def _show_error_elsewhere(self, chat: OpenChat, error: DraftscopeError) -> None:
        title = shorten(chat.title, LONGEST_TITLE, placeholder="…")
        self._notice.tell(f"In the chat “{title}”: {error}")

    def _ways_to_room(self, context: int, cut: Run | None = None) -> Actions:
        """`context` is the loaded one, which the engine chose if the settings name none."""
        turn = self._conversation.chat.last_turn
        if turn is None:
            return {}
        again = replace(turn, continues=cut or turn.continues)
        ways: Actions = {"Double the context": partial(self._send_with_more_room, again, context)}
        if turn.earlier:
            ways["Leave out the oldest messages"] = partial(self._send, turn.without_oldest())
            ways["New chat"] = lambda: self._conversation.show(Session())
        return ways

    def _send_with_more_room(self, turn: Turn, context: int) -> None:
        self._preferences.update_settings(context=min(2 * context, MAX_CONTEXT))
        self._send(turn)


def _joined(parts: Sequence[ComposedMessage]) -> ComposedMessage:
    """Their texts, files and images one after another, with the last schema and prediction."""
    return ComposedMessage(
        "\n\n".join(part.text for part in parts if part.text),
        tuple(dict.fromkeys(file for part in parts for file in part.files)),
        next((part.json_schema for part in reversed(parts) if part.json_schema), UNSET),
        next((part.prediction for part in reversed(parts) if part.prediction), UNSET),
        tuple(dict.fromkeys(image for part in parts for image in part.images)),
    )
