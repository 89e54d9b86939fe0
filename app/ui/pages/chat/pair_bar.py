"""The two model pickers, and the verdict on the pair."""

from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from ....gguf.model_file import open_model
from ....gguf.pairing import OWN_HEAD, check_setup
from ....models.advice import SAME_MODEL, pair_warnings
from ....protocol.errors import DraftscopeError
from ....protocol.requests import Setup
from ...state.shared import WindowState
from ...state.task import Task
from ...widgets.basics import label, plain_tip, row, set_tone
from ...widgets.pickers import ModelPicker, TargetPicker

VERDICTS = {"compatible": "✓ Compatible", "mapped": "✓ Ids mapped", "translated": "≈ Through text"}


class PairBar(QWidget):
    judged = Signal(object)  # why the pair cannot run, or None

    def __init__(self, state: WindowState) -> None:
        super().__init__()
        self._library, self._preferences = library, preferences = state.library, state.preferences
        self._shown: tuple[str | None, str | None] | None = None
        self.target = TargetPicker(state)
        self.draft = ModelPicker("draft", "No draft model (lookup only)")
        self.verdict = label()
        self.draft.picked.connect(preferences.choose_draft)
        target = label("Target", "section"), (self.target, 2)
        draft = label("Draft", "section"), (self.draft, 2)
        self.setLayout(row(*target, *draft, self.verdict, spacing=8))
        self.task = Task(self, succeeded=self._accept, failed=self._refuse)
        library.changed.connect(self._offer_drafts)
        preferences.changed.connect(self._follow)
        self._follow()

    def _offer_drafts(self) -> None:
        now = self._preferences.now
        self.draft.offer(self._library.drafts_for(now.target), now.draft)

    def _follow(self) -> None:
        pair = target, draft = self._preferences.now.target, self._preferences.now.draft
        if pair != self._shown:
            self._shown = pair
            self._offer_drafts()
            self._say("Checking…" if target else "", "", "")
            self.task.start(lambda _: _judge(target, draft) if target else ("", "", ""))

    def _accept(self, words: tuple[str, str, str]) -> None:
        self._say(*words)
        self.judged.emit(None)

    def _refuse(self, error: DraftscopeError) -> None:
        self._say("✗ Cannot run", "warning", str(error))
        self.judged.emit(error)

    def _say(self, text: str, tone: str, reason: str) -> None:
        self.verdict.setText(text)
        self.verdict.setToolTip(plain_tip(reason))
        set_tone(self.verdict, tone)


def _judge(target: str, draft: str | None) -> tuple[str, str, str]:
    """The verdict, its tone and its reason."""
    verdict = check_setup(Setup(target=target, draft=draft))
    if verdict is None or draft is None:
        return "Lookup only", "", "Guesses are copied from earlier in the conversation."
    if verdict == OWN_HEAD:
        return "✓ Its own head", "good", verdict.reason
    warnings = pair_warnings(*(open_model(Path(model)).profile for model in (target, draft)))
    if Path(target).samefile(draft):
        return "✗ Same model", "warning", SAME_MODEL
    tone = "good" if verdict.shares_tokenizer and not warnings else "warning"
    return VERDICTS[verdict.verdict], tone, " ".join([verdict.reason, *warnings])
