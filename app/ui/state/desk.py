"""What was left lying open, half typed or chosen. It comes back after a restart or a crash."""

from contextlib import suppress
from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from PySide6.QtCore import QObject, QTimer

from ...experiments.configuration import Configuration
from ...protocol.errors import DraftscopeError
from ...runs.attachments import ComposedMessage
from ...system.store import Stored
from .unsent_images import delete_all_but, restored, stored_apart

SAVE_DELAY_MS = 300


class PromptChoice(Struct, frozen=True):
    source: str = ""  # a workload's name, "typed" or "file"
    file: bytes = b""  # the last that was chosen; its path need not be UTF-8


class TuneChoices(Struct, frozen=True):
    seconds: int = 180
    program: str = ""  # whose settings are shown


class SetUpTick(Struct, frozen=True):
    configuration: Configuration
    is_ticked: bool


class EvaluateChoices(Struct, frozen=True):
    repeats: int | None = None
    max_tokens: int | None = None
    set_ups: dict[str, list[SetUpTick]] = {}  # those that the user added or clicked, by target


class Desk(Stored, kw_only=True):
    FILE = "desk.json"
    session: bytes = b""  # the open chat's path, which need not be UTF-8
    unsent: ComposedMessage = ComposedMessage()
    # What was typed before an edit of an earlier message began.
    set_aside: ComposedMessage = ComposedMessage()
    prompts: dict[str, str] = {}  # those typed into Tune and Evaluate, by page
    prompt_choices: dict[str, PromptChoice] = {}  # by page
    tune: TuneChoices = TuneChoices()
    evaluate: EvaluateChoices = EvaluateChoices()


class LiveDesk(QObject):
    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        stored = Desk.load()
        self.now = replace(
            stored, unsent=restored(stored.unsent), set_aside=restored(stored.set_aside)
        )
        self._timer = QTimer(self, singleShot=True, interval=SAVE_DELAY_MS, timeout=self._write)

    def update(self, **changes: Any) -> None:
        """The timer is not put back, so typing without a pause is saved too."""
        if (updated := replace(self.now, **changes)) != self.now:
            self.now = updated
            if not self._timer.isActive():
                self._timer.start()

    def save(self) -> None:
        if self._timer.isActive():
            self._timer.stop()
            self._write()

    def _write(self) -> None:
        with suppress(DraftscopeError):  # the chat and the settings tell of a full disk
            unsent, set_aside = stored_apart(self.now.unsent), stored_apart(self.now.set_aside)
            replace(self.now, unsent=unsent, set_aside=set_aside).save()
            delete_all_but([*unsent.images, *set_aside.images])
