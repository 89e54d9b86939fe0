"""The open chats, and what is asked of the engine for them. Views subscribe."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
from PySide6.QtCore import QObject, Signal

from ...client.service import EngineClient
from ...models.measured import remember_in_background
from ...protocol.errors import DraftscopeError
from ...protocol.events import RunFinished
from ...protocol.images import Image
from ...protocol.provenance import Provenance
from ...protocol.requests import Message, Request, Setup, messages_for
from ...protocol.settings import Options
from ...runs.attachments import ComposedMessage, TextFile
from ...runs.baseline import baseline_provenance, baseline_request, baseline_setup
from ...runs.continuation import Continuation
from ...runs.history import delete_stored
from ...runs.journal import Journal, rename_stored
from ...runs.revision import saved_edit, without
from ...runs.run import Run
from ...runs.session import Session
from ...system import cache_folder
from .chat_notes import note_target, set_pinned
from .engine import RunFeed
from .scans import CANNOT_SEE, optional_scans, without_images

FORCED_DRAFT_TOKENS = 3  # guessed: a usual length for other tools


class ReplyEdit(NamedTuple):
    run: Run
    text: str


@dataclass(frozen=True)
class Turn:
    """A message, and the conversation that it joins."""

    writing: ComposedMessage
    follows: Run | None
    earlier: tuple[Message, ...]
    continues: Run | None = None  # the reply to go on with
    edit: ReplyEdit | None = None  # the text to go on from
    is_typed: bool = False  # it came from the composer, and is nowhere else until it is taken

    def without_oldest(self) -> "Turn":
        """Drops the older half of the exchanges."""
        kept_exchanges = len(self.earlier) // 4
        return replace(
            self, earlier=self.earlier[len(self.earlier) - 2 * kept_exchanges :], continues=None
        )


@dataclass(eq=False)
class OpenChat:
    """The chat in view, or one whose reply is still being written."""

    session: Session
    journal: Journal
    last_turn: Turn | None = None
    is_waiting: bool = False  # the engine has not taken `last_turn` yet

    @property
    def waiting_turn(self) -> Turn | None:
        return self.last_turn if self.is_waiting else None

    @property
    def title(self) -> str:
        runs = self.session.runs
        first = ComposedMessage.of(runs[0].started.request) if runs else None
        first = first or (self.last_turn.writing if self.last_turn else ComposedMessage())
        attached: list[TextFile | Image] = [*first.files, *first.images]
        names = (first.text.strip(), *(item.name for item in attached))
        return self.session.title or next(filter(None, names), "New chat")


class Conversation(QObject):
    """`feed` has one run under way at most, and only ever one that belongs to `session`.

    A chat that is left during a reply gets a feed of its own, until the reply ends.
    """

    leaving = Signal()  # just before another chat comes into view
    replaced = Signal()  # another chat, or other turns of this one
    refused = Signal(object, object)  # an OpenChat, and its Turn that the engine never took
    failed_elsewhere = Signal(object, object)  # the OpenChat, and its DraftscopeError
    writing_changed = Signal()  # which chats are being written, or have an unread reply

    def __init__(self, client: EngineClient, parent: QObject) -> None:
        super().__init__(parent)
        self._client, self.feed = client, RunFeed(client, self)
        self.chat = _opened(Session())
        self.unread: set[Path] = set()  # of chats whose reply ended out of view
        self._elsewhere: dict[OpenChat, RunFeed] = {}
        self._follow(self.feed, lambda: self.chat)
        self.feed.busy_changed.connect(lambda _: self.writing_changed.emit())

    @property
    def session(self) -> Session:
        return self.chat.session

    @property
    def journal(self) -> Journal:
        return self.chat.journal

    @property
    def being_written(self) -> list[OpenChat]:
        return [*self._elsewhere, self.chat] if self.feed.is_busy else list(self._elsewhere)

    def chat_at(self, path: Path) -> OpenChat | None:
        return next((c for c in (self.chat, *self._elsewhere) if c.journal.path == path), None)

    def show(self, session: Session) -> None:
        self.return_to(_opened(session))

    def return_to(self, chat: OpenChat) -> None:
        if chat is self.chat:
            return
        self.leaving.emit()
        if self.feed.is_busy:
            self._write_elsewhere(self.chat)
        _save(self.chat)
        self.chat = chat
        self.unread.discard(chat.journal.path)
        if feed := self._elsewhere.pop(chat, None):
            feed.blockSignals(True)
            feed.hand_over(self.feed)
            feed.deleteLater()
        self.replaced.emit()

    def save(self) -> None:
        """Before quitting, when an edit that still waits for the engine will get no turn."""
        for chat in (self.chat, *self._elsewhere):
            if (turn := chat.waiting_turn) and turn.edit:
                _keep_edit(chat, turn.edit)
            _save(chat)

    def rename(self, path: Path, title: str) -> None:
        if chat := self.chat_at(path):
            chat.journal.rename(title)
        else:
            rename_stored(path, title)

    def delete(self, path: Path) -> None:
        """Deletes a stored chat, which may be open or being written. The engine forgets it."""
        if chat := self.chat_at(path):
            chat.journal.delete()  # first, so that a chat that cannot be deleted goes on
            self._elsewhere.get(chat, self.feed).abandon()
        delete_stored(path)
        self._client.forget_prompts(cache_folder.owner_of(path))
        if chat is self.chat:
            self.show(Session())
        set_pinned(path, False)

    def delete_message(self, run: Run) -> None:
        """Deletes a reply and its prompt: from the file, the prompt cache and later prompts."""
        if not self._can_follow(run):
            return
        revised = without(self.session, run)
        if not revised.runs:
            self.delete(self.journal.path)
            return
        owner = cache_folder.owner_of(self.journal.path)
        self.journal.rewrite(revised)
        self._client.forget_prompts(owner)
        self.session.take_runs_of(revised)
        self.chat.last_turn = None
        self.replaced.emit()

    def save_edit(self, run: Run, text: str) -> None:
        """Adds the user's text as a new version of the reply."""
        if self._can_follow(run):
            try:
                _add_edit(self.chat, run, text)
            finally:
                self.replaced.emit()

    def switch_to(self, run: Run) -> None:
        self.session.switch_to(run)
        self.replaced.emit()

    def next_turn(self, writing: ComposedMessage) -> Turn:
        last = next(reversed(self.session.turns), None)
        return Turn(writing, last, self.session.messages(last))

    def in_place_of(self, run: Run, writing: ComposedMessage | None = None) -> Turn:
        earlier = (m for m in run.request.messages[:-1] if m.role != "system")
        writing = writing or ComposedMessage.of(run.started.request)
        return Turn(writing, self.session.before(run), tuple(earlier))

    def files_before(self, run: Run) -> list[TextFile]:
        """All that were attached up to it, the oldest first."""
        turns = self.session.leading_to(run)
        return [file for turn in turns for file in ComposedMessage.of(turn.started.request).files]

    def send(
        self, turn: Turn, setup: Setup, options: Options, system_prompt: str, *, can_see: bool
    ) -> bool:
        """False if it was not taken."""
        if not self._can_follow(turn.follows):
            return False
        self.chat.last_turn, self.chat.is_waiting = turn, True
        if turn.continues:
            continuation = Continuation(turn.continues)
            request = continuation.request(options.max_tokens)
            self._submit(setup, request, continuation.provenance, continuation)
            return True
        system = system_prompt if system_prompt.strip() else ""
        writing = turn.writing
        if not can_see:
            writing = without_images(writing, optional_scans(writing), CANNOT_SEE)
        message, (_, attachments) = writing.message(), writing.rendered()
        request = Request(
            messages=messages_for(message.content, system, turn.earlier, message.images or ()),
            # A schema's grammar starts at the reply's start, and an edit is already past that.
            json_schema=msgspec.UNSET if turn.edit else turn.writing.json_schema,
            edited_reply=turn.edit.text if turn.edit else msgspec.UNSET,
            prediction=turn.writing.prediction,
            options=options,
            time_baseline=True,
            recall=True,
        )
        provenance = Provenance(
            follows=self.session.runs.index(turn.follows) if turn.follows else None,
            attachments=attachments or msgspec.UNSET,
        )
        self._submit(setup, request, provenance)
        return True

    def draft_anyway(self, run: Run, drafter: str, setup: Setup) -> None:
        """A new version with the same seed, so the same text, and the drafter in every round."""
        if self._can_follow(run):
            changed, request = msgspec.structs.replace, run.request
            options = changed(
                request.options, speculation=drafter, draft_tokens=FORCED_DRAFT_TOKENS
            )
            if run.finish_reason in ("cancelled", "error"):
                options = changed(options, max_tokens=len(run.tokens))
            self.chat.last_turn = None
            request = changed(request, options=options, time_baseline=True)
            provenance = changed(run.provenance, lane=msgspec.UNSET)
            self._submit(setup, request, provenance)

    def compare(self, run: Run, chosen: Setup) -> None:
        """Reruns it with the target alone, placed as it was then, whatever is chosen now."""
        if self._can_follow(run):
            setup, loaded, then = self._client.setup, self._client.loaded, run.started.engine
            alike = loaded and loaded.is_timed_like(then)
            if not (setup and loaded and alike and loaded.target.context >= then.target.context):
                setup = baseline_setup(run, chosen)
            self.chat.last_turn = None
            provenance = baseline_provenance(run, self.session.runs.index(run))
            self._submit(setup, baseline_request(run), provenance)

    def _submit(
        self,
        setup: Setup,
        request: Request,
        provenance: Provenance,
        continuation: Continuation | None = None,
    ) -> None:
        self.journal.choose_file()
        self.feed.submit(setup, request, self.journal, continuation, provenance)

    def _can_follow(self, run: Run | None) -> bool:
        return not self.feed.is_busy and (run is None or run in self.session.runs)

    def _follow(self, feed: RunFeed, chat: Callable[[], OpenChat]) -> None:
        feed.run_started.connect(lambda run: self._add(chat(), run))
        feed.run_changed.connect(lambda run: _remember(chat(), run))
        feed.ended.connect(lambda: self._note_refusal(chat()))

    def _write_elsewhere(self, chat: OpenChat) -> None:
        feed = self._elsewhere[chat] = RunFeed(self._client, self)
        self._follow(feed, lambda: chat)
        self.feed.hand_over(feed)
        feed.failed.connect(partial(self.failed_elsewhere.emit, chat))
        feed.busy_changed.connect(lambda _: self._close_elsewhere(chat))

    def _close_elsewhere(self, chat: OpenChat) -> None:
        self._elsewhere.pop(chat).deleteLater()
        _save(chat)
        self.unread.add(chat.journal.path)
        self.writing_changed.emit()

    def _add(self, chat: OpenChat, run: Run) -> None:
        chat.is_waiting = False
        if chat.last_turn:  # the chat holds its message now, even if the turn is tried again
            chat.last_turn = replace(chat.last_turn, is_typed=False)
        chat.session.add(run)
        self.writing_changed.emit()
        target, setup = run.started.engine.target.id, self._client.setup
        if setup and (loaded := self._client.loaded) and loaded.target.id == target:
            note_target(target, setup.target)

    def _note_refusal(self, chat: OpenChat) -> None:
        """What the user wrote is not lost: an edit is saved, and a message is handed back."""
        turn, chat.is_waiting = chat.waiting_turn, False
        if turn and not turn.edit:
            self.refused.emit(chat, turn)
        elif turn and turn.edit:
            _keep_edit(chat, turn.edit)
            if chat is self.chat:
                self.replaced.emit()


def _opened(session: Session) -> OpenChat:
    return OpenChat(session, Journal(session))


def _save(chat: OpenChat) -> None:
    """A last chance for a chat that the disk refused. That refusal has been told already."""
    with suppress(DraftscopeError):
        chat.journal.catch_up()


def _keep_edit(chat: OpenChat, edit: ReplyEdit) -> None:
    """Saves an edit that no model went on from, unless a version already begins with it."""
    kept = (version.prefill.rstrip(" ") for version in chat.session.versions(edit.run))
    if edit.text not in kept:
        with suppress(DraftscopeError):  # the journal keeps the lines, and tries again
            _add_edit(chat, *edit)


def _add_edit(chat: OpenChat, run: Run, text: str) -> None:
    """If the disk refuses it, the journal keeps the lines, and the error is raised afterwards."""
    events = saved_edit(run, text), RunFinished("end")
    try:
        with suppress(DraftscopeError):
            chat.journal.append(events[0])
        chat.journal.append(events[1])
    finally:
        for event in events:
            chat.session.apply(event)


def _remember(chat: OpenChat, run: Run) -> None:
    """A continued reply holds rounds that were counted already."""
    if run.finished and not (chat.last_turn and chat.last_turn.continues):
        repeated = run.provenance.baseline_for
        remember_in_background(run if repeated is None else chat.session.runs[repeated])
