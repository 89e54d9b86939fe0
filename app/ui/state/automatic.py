"""The automatic draft as the window keeps it, and the offer of a draft where there is none."""

from collections.abc import Callable
from pathlib import Path

from PySide6.QtCore import QObject, Signal

from ...models.automatic import NO_DRAFT, DraftChoice, choose_draft
from ...protocol.errors import DraftscopeError
from ...protocol.settings import Placement
from .conversation import Conversation
from .downloads import Download, DownloadQueue
from .library import LiveLibrary
from .preferences import LivePreferences
from .task import Task


class AutomaticDraft(QObject):
    """It chooses again for another target, placement, library or chat, and never between turns."""

    changed = Signal()

    def __init__(
        self,
        preferences: LivePreferences,
        library: LiveLibrary,
        conversation: Conversation,
        downloads: DownloadQueue,
    ) -> None:
        super().__init__(preferences)
        self._preferences, self._library = preferences, library
        self._conversation, self._downloads = conversation, downloads
        self.choice: DraftChoice | None = None  # for the current target
        self.download: Download | None = None  # of its suggested draft
        self._question: tuple[str, Placement, str] | None = None
        self._entries, self._session = library.entries, conversation.session
        self._fetched: str | None = None
        self._waiting: list[Callable[[], object]] = []
        self.task = Task(self, succeeded=self._take, failed=self._give_up)
        preferences.changed.connect(self._follow_preferences)
        library.changed.connect(self._follow_library)
        conversation.replaced.connect(self._follow_session)
        downloads.changed.connect(self._follow_download)
        self._follow_preferences()

    def when_chosen(self, action: Callable[[], object]) -> None:
        """Runs it now, or once the choice that is under way is made."""
        if self.task.is_busy and self._preferences.now.automatic_draft:
            self._waiting.append(action)
        else:
            action()

    def fetch_suggestion(self) -> None:
        if self.choice and self.choice.suggestion:
            self.download = self._downloads.add(self.choice.suggestion.wanted)
            self.changed.emit()

    def cancel_download(self) -> None:
        if self.download:
            self._downloads.cancel(self.download)

    def _follow_preferences(self) -> None:
        now, question = self._preferences.now, None
        if now.target and (now.automatic_draft or self._preferences.may_offer_draft):
            question = now.target, now.placement, now.options.speculation
        if question != self._question:
            if not (question and self._question and question[0] == self._question[0]):
                self.choice = self.download = self._fetched = None
            self._question = question
            self._choose()
            self.changed.emit()
        elif now.automatic_draft and self.choice and not self.task.is_busy:
            self._preferences.update(draft=self.choice.path)

    def _follow_library(self) -> None:
        if self._library.entries != self._entries:
            self._entries = self._library.entries
            self._choose()

    def _follow_session(self) -> None:
        if self._conversation.session is not self._session:
            self._session = self._conversation.session
            self._choose()

    def _follow_download(self) -> None:
        if not (download := self.download):
            return
        if download.state in ("done", "cancelled"):
            self.download = None
        if download.path:
            self._fetched = str(download.path)
            self._choose()
            self._preferences.choose_automatic_draft()
        self.changed.emit()

    def _choose(self) -> None:
        if self._question is None:
            self.task.abandon()
            self._release()
            return
        target, placement, speculation = self._question
        in_use = self._preferences.now.draft
        self.task.start(
            lambda monitor: choose_draft(Path(target), placement, monitor, speculation, in_use)
        )

    def _take(self, choice: DraftChoice) -> None:
        self.choice, fetched, self._fetched = choice, self._fetched, None
        if fetched and not choice.draft:  # the user asked for it, whatever its header now says
            self._preferences.choose_draft(fetched)
        elif self._preferences.now.automatic_draft:
            self._preferences.update(draft=choice.path)
        self.changed.emit()
        self._release()

    def _give_up(self, error: DraftscopeError) -> None:
        """The pair's verdict tells of a bad target."""
        self._take(DraftChoice(None, NO_DRAFT, str(error)))

    def _release(self) -> None:
        actions, self._waiting = self._waiting, []
        for action in actions:
            action()
