"""The two model pickers, and the verdict on the pair."""

from pathlib import Path

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QComboBox, QFileDialog, QWidget

from ...core.errors import DraftscopeError
from ...core.requests import Setup
from ...models.pairing import Verdict
from ...services.chat import check_setup
from ..preferences import Preferences
from ..task import Task
from ..widgets import STRETCH, label, plain_tip, row, select, set_tone

BROWSE = "\0browse"
VERDICTS = {"compatible": "✓ Compatible", "mapped": "✓ Compatible, ids mapped"}


def ask_for_model(parent: QWidget, role: str) -> str:
    filters = "GGUF models (*.gguf *.GGUF);;All files (*)"
    return QFileDialog.getOpenFileName(parent, f"Choose the {role} model", "", filters)[0]


class ModelPicker(QComboBox):
    picked = Signal(object)

    def __init__(self, role: str, none_text: str) -> None:
        super().__init__(accessibleName=f"{role.title()} model", minimumContentsLength=22)
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self._role, self._none_text = role, none_text
        self._chosen: str | None = None
        self.activated.connect(self._pick)

    def offer(self, names: dict[str, str], chosen: str | None) -> None:
        """`names` are by path."""
        self._chosen = chosen
        self.clear()
        self.addItem(self._none_text, None)
        for path, name in (({chosen: Path(chosen).stem} if chosen else {}) | names).items():
            self.addItem(name, path)
            self.setItemData(self.count() - 1, plain_tip(path), Qt.ItemDataRole.ToolTipRole)
        self.addItem("Choose a file…", BROWSE)
        select(self, chosen)

    def _pick(self) -> None:
        path = self.currentData()
        if path == BROWSE:
            select(self, self._chosen)
            path = ask_for_model(self, self._role) or self._chosen
        self.picked.emit(path)


class PairBar(QWidget):
    judged = Signal(object)  # why the pair cannot run, or None

    def __init__(self, preferences: Preferences) -> None:
        super().__init__()
        self._preferences = preferences
        self._names: dict[str, str] = {}
        self._shown: tuple[str | None, str | None] | None = None
        self.target = ModelPicker("target", "No target chosen")
        self.draft = ModelPicker("draft", "No draft model (lookup only)")
        self.verdict = label()
        self.target.picked.connect(lambda path: preferences.update(target=path))
        self.draft.picked.connect(lambda path: preferences.update(draft=path))
        pickers = (
            label("Target", "section"),
            (self.target, 2),
            label("Draft", "section"),
            (self.draft, 2),
        )
        self.setLayout(row(*pickers, self.verdict, STRETCH, spacing=10))
        self.task = Task(self)
        self.task.succeeded.connect(self._accept)
        self.task.failed.connect(self._refuse)
        preferences.changed.connect(self._follow)
        self._follow()

    def offer(self, names: dict[str, str]) -> None:
        self._names = names
        self.target.offer(names, self._preferences.now.target)
        self.draft.offer(names, self._preferences.now.draft)

    def _follow(self) -> None:
        pair = target, draft = self._preferences.now.target, self._preferences.now.draft
        if pair != self._shown:
            self._shown = pair
            self.offer(self._names)
            self._say("Checking…" if target else "", "", "")
            self.task.start(
                lambda *_: check_setup(Setup(target=target, draft=draft)) if target else False
            )

    def _accept(self, verdict: Verdict | bool | None) -> None:
        if isinstance(verdict, Verdict):
            self._say(VERDICTS[verdict.verdict], "good", verdict.reason)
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
