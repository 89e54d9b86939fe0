"""The two model pickers, and the verdict on the pair."""

import re
from functools import partial
from itertools import accumulate
from pathlib import Path

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QComboBox, QPushButton, QWidget

from ....gguf.model_file import open_model
from ....gguf.pairing import OWN_HEAD, check_setup
from ....models.advice import SAME_MODEL, pair_warnings
from ....models.automatic import AUTO, NO_DRAFT, STILL_GUESSES
from ....protocol.errors import DraftscopeError
from ....protocol.requests import Setup
from ...state.shared import WindowState
from ...state.task import Task
from ...widgets.basics import STRETCH, label, plain_tip, row, set_tone
from ...widgets.icons import with_icon
from ...widgets.pickers import DraftPicker, TargetPicker

VERDICTS = {"compatible": "Compatible", "mapped": "Compatible", "translated": "Other tokenizer"}
Words = tuple[str, str, str]  # a verdict, its tone and its reason
NO_WORDS, CHECKING = ("", "", ""), ("Checking…", "", "")
TONE_ICONS = {"good": "circle-check", "warning": "triangle-alert", "": "info"}
LEAST_PICKER, WIDEST_PICKER, PICKER_FRAME = 90, 320, 42  # pixels; the frame holds the arrow
# Left out of a model's name, in this order, where there is no room. Its size matters most.
DISPENSABLE = (
    re.compile(r"[-_.](instruct|chat|it)\b", re.IGNORECASE),
    re.compile(r"[-_.](UD-)?(I?Q\d\w*|B?F(16|32)|MXFP4)$", re.IGNORECASE),
    re.compile(r"(?<=^Auto)matic(?=:)"),
    re.compile(r"^Auto: "),
)


def shorter_names(name: str) -> list[str]:
    return list(accumulate(DISPENSABLE, lambda text, part: part.sub("", text), initial=name))


class PairVerdict(QPushButton):
    """An icon and a few words. A click asks for the reason."""

    def __init__(self) -> None:
        super().__init__()
        self.setProperty("role", "small")
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.words, self.reason, self._is_compact = "", "", False

    def say(self, words: str, tone: str, reason: str) -> None:
        self.words, self.reason = words, reason
        with_icon(self, TONE_ICONS[tone], tone)
        set_tone(self, tone)
        self.setAccessibleName(words)
        self.setToolTip(plain_tip(f"{words}. {reason}" if reason else ""))
        self.setVisible(bool(words))
        self.set_compact(self._is_compact)

    def set_compact(self, compact: bool) -> None:
        self._is_compact = compact
        self.setText("" if compact else f" {self.words}")


class PairBar(QWidget):
    judged = Signal(object)  # why the pair cannot run, or None

    def __init__(self, state: WindowState) -> None:
        super().__init__()
        self._preferences, self._automatic = state.preferences, state.automatic
        self._shown: tuple[str | None, str | None, bool] | None = None
        self._words, self._can_run = NO_WORDS, False
        self.target = TargetPicker(state)
        self.draft = DraftPicker(state, NO_DRAFT)
        self.verdict = PairVerdict()
        self.draft.picked.connect(self._pick)
        bold = self.target.font()
        bold.setBold(True)
        self.target.setFont(bold)
        for picker in (self.target, self.draft):
            picker.forms_of = shorter_names
            picker.currentTextChanged.connect(partial(_fit, picker))
            _fit(picker, picker.currentText())
        self.draft_label = draft = label("Draft", "muted", indent=10)
        parts = (self.target, 100), draft, (self.draft, 90), self.verdict, STRETCH
        self.setLayout(row(*parts, spacing=2))
        self.task = Task(self, succeeded=self._accept, failed=self._refuse)
        state.library.changed.connect(self._offer_drafts)
        state.preferences.changed.connect(self._follow)
        state.automatic.changed.connect(self._offer_drafts)
        state.automatic.changed.connect(self._say)
        self._follow()

    def _pick(self, draft: str | None) -> None:
        if draft == AUTO:
            self._preferences.choose_automatic_draft()
        else:
            self._preferences.choose_draft(draft)

    def _offer_drafts(self) -> None:
        now, choice = self._preferences.now, self._automatic.choice
        is_automatic = now.automatic_draft or not (now.target or now.draft)
        text = "Automatic"
        if is_automatic and choice and choice.draft:  # shortened, so that it fits a small window
            text += f": {choice.draft.name.removesuffix(f'-{choice.draft.profile.quantisation}')}"
        elif is_automatic and choice:
            text += ": no draft model"
        self.draft.offer_drafts(AUTO if is_automatic else now.draft, text)

    def _follow(self) -> None:
        now = self._preferences.now
        if (now.target, now.draft, now.automatic_draft) != self._shown:
            self._shown = now.target, now.draft, now.automatic_draft
            target, draft = now.target, None if now.automatic_draft else now.draft
            self._offer_drafts()
            self._words, self._can_run = CHECKING if target else NO_WORDS, False
            self._say()
            self.task.start(lambda _: _judge(target, draft) if target else NO_WORDS)

    def _accept(self, words: Words) -> None:
        self._words, self._can_run = words, True
        self._say()
        self.judged.emit(None)

    def _refuse(self, error: DraftscopeError) -> None:
        self._words = "Cannot run", "warning", str(error)
        self._say()
        self.judged.emit(error)

    def _say(self) -> None:
        """An automatic draft's verdict is the reason for its choice."""
        (text, tone, reason), choice = self._words, self._automatic.choice
        if self._can_run and self._preferences.now.automatic_draft and self._preferences.now.target:
            text, tone, reason = (choice.summary, "", choice.sentence) if choice else CHECKING
            if choice and choice.draft:
                tone = "good"
        self.verdict.say(text, tone, reason)


def _fit(picker: QComboBox, text: str) -> None:
    """No wider than its text, so that the arrow stands beside that."""
    width = min(WIDEST_PICKER, picker.fontMetrics().horizontalAdvance(text) + PICKER_FRAME)
    picker.setMinimumWidth(min(LEAST_PICKER, width))
    picker.setMaximumWidth(width)


def _judge(target: str, draft: str | None) -> Words:
    verdict = check_setup(Setup(target=target, draft=draft))
    if verdict is None or draft is None:
        return NO_DRAFT, "", STILL_GUESSES
    if verdict == OWN_HEAD:
        return "Its own head", "good", verdict.reason
    warnings = pair_warnings(*(open_model(Path(model)).profile for model in (target, draft)))
    if Path(target).samefile(draft):
        return "Same model", "warning", SAME_MODEL
    tone = "warning" if warnings else "good"
    return VERDICTS[verdict.verdict], tone, " ".join([verdict.reason, *warnings])
