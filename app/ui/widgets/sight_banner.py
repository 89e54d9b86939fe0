"""A line that says the target cannot see, with a button that chooses or fetches one that can."""

from typing import NamedTuple

from PySide6.QtWidgets import QFrame

from ...models.sight import Blindness, can_see, why_blind
from ...protocol.errors import DraftscopeError
from ...protocol.events import Progress
from ..state.downloads import Download
from ..state.shared import WindowState
from ..state.task import Task
from .basics import ProgressView, button, label, plain_tip, row, set_tone
from .icons import icon_button


class UnseenImages(NamedTuple):
    """What comes of some images while the target cannot see."""

    consequence: str
    stops_sending: bool = False


class SightBanner(QFrame):
    """It goes with its cause: the images, or the target."""

    def __init__(self, state: WindowState) -> None:
        super().__init__(objectName="notice", visible=False)
        self._state = state
        self._unseen: UnseenImages | None = None
        self._blind_target: str | None = None  # set while there are images that it cannot see
        self._blindness: Blindness | None = None  # that target's, once it is known
        self._download: Download | None = None
        self._is_dismissed = False
        self.message, self.progress = label(wordWrap=True), ProgressView()
        self.accept_button = button("", self._accept, "chip")
        self.cancel_button = button("Cancel", self._cancel_download, "small")
        self.dismiss_button = icon_button("x", self._dismiss, "Keep the chosen target")
        buttons = self.accept_button, self.cancel_button, self.dismiss_button
        parts = (self.message, 1), (self.progress, 1), *buttons
        self.setLayout(row(*parts, spacing=6, margin=(12, 5, 6, 5)))
        self._task = Task(self, succeeded=self._take, failed=self._give_up)
        state.preferences.changed.connect(self._follow_target)
        state.library.changed.connect(self._follow_library)
        state.downloads.changed.connect(self._follow_download)

    def show_unseen(self, unseen: UnseenImages | None) -> None:
        if unseen != self._unseen:
            self._unseen, self._is_dismissed = unseen, False
        self._follow_target()

    def _follow_target(self) -> None:
        target = self._state.preferences.now.target
        blind = target if self._unseen and target and not can_see(target) else None
        if blind != self._blind_target:
            self._blind_target, self._is_dismissed = blind, False
            self._blindness = self._download = None
            self._ask_why()
        self._show()

    def _follow_library(self) -> None:
        """It may have gained a model that can see, or this one's projector."""
        self._follow_target()
        self._ask_why()

    def _ask_why(self) -> None:
        if target := self._blind_target:
            self._task.start(lambda monitor: why_blind(target, monitor))
        else:
            self._task.abandon()

    def _take(self, blindness: Blindness) -> None:
        self._blindness = blindness
        self._show()

    def _give_up(self, error: DraftscopeError) -> None:
        self._take(Blindness("This model cannot see images.", str(error)))

    def _show(self) -> None:
        unseen, blindness, download = self._unseen, self._blindness, self._download
        self.setVisible(bool(unseen and self._blind_target) and not self._is_dismissed)
        if not (unseen and self._blind_target):
            return
        cause = blindness.cause if blindness else "This model cannot see images."
        words = [cause, blindness.remedy if blindness else "", unseen.consequence]
        if download and download.state in ("failed", "paused"):
            words = [download.problem or f"The download of {download.wanted.name} is paused."]
        is_fetching = download is not None and download.state in ("waiting", "running")
        set_tone(self, "" if unseen.stops_sending else "hint")
        self.message.setText(" ".join(filter(None, words)))
        self.message.setVisible(not is_fetching)
        self.accept_button.setText(self._offer())
        self.accept_button.setToolTip(plain_tip(blindness.remedy if blindness else ""))
        self.accept_button.setVisible(blindness is not None and not is_fetching)
        self.cancel_button.setVisible(download is not None)
        self.dismiss_button.setVisible(not (unseen.stops_sending or download))
        self.progress.setVisible(is_fetching)
        if download and is_fetching:
            self.progress.show_progress(download.progress or Progress("Asking the Hub"))

    def _offer(self) -> str:
        blindness = self._blindness
        if self._download:
            return "Retry" if self._download.state == "failed" else "Resume"
        if blindness and blindness.alternative:
            return "Use that model"
        if blindness and blindness.wanted:
            return "Download the projector" if blindness.lacks_projector else "Download and use"
        return "Open Models"

    def _accept(self) -> None:
        state, blindness = self._state, self._blindness
        if self._download:
            state.downloads.resume(self._download)
        elif blindness and blindness.alternative:
            state.preferences.choose_target(blindness.alternative.path)
        elif blindness and blindness.wanted:
            self._download = state.downloads.add(blindness.wanted)
            self._show()
        else:
            state.navigation.page_wanted.emit("Models")

    def _cancel_download(self) -> None:
        if self._download:
            self._state.downloads.cancel(self._download)

    def _follow_download(self) -> None:
        if download := self._download:
            if download.state in ("done", "cancelled"):
                self._download = None
            if download.path:
                self._state.preferences.choose_target(str(download.path))
                self._follow_target()
            self._show()

    def _dismiss(self) -> None:
        self._is_dismissed = True
        self._show()
