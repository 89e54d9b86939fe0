"""The two model pickers, and the verdict on the pair."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from ....gguf.pairing import OWN_HEAD, Verdict, check_setup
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
        self.setLayout(row(*target, *draft, self.verdict, spacing=10))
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
            self.task.start(
                lambda _: check_setup(Setup(target=target, draft=draft)) if target else False
            )

    def _accept(self, verdict: Verdict | bool | None) -> None:
        if isinstance(verdict, Verdict):
            text = "✓ Its own head" if verdict == OWN_HEAD else VERDICTS[verdict.verdict]
            self._say(text, "good" if verdict.shares_tokenizer else "warning", verdict.reason)
        elif verdict is None:
            self._say("Lookup only", "", "Guesses are copied from earlier in the conversation.")
        self.judged.emit(None)

    def _refuse(self, error: DraftscopeError) -> None:
        self._say("✗ Cannot run", "warning", str(error))
        self.judged.emit(error)

    def _say(self, text: str, tone: str, reason: str) -> None:
        self.verdict.setText(text)
        self.verdict.setToolTip(plain_tip(reason))
        set_tone(self.verdict, tone)
