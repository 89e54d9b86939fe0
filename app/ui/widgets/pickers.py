"""Pickers that several pages use: of a model, of a prompt set, and of how replies are shown."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import get_args

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QComboBox, QFileDialog, QPlainTextEdit, QWidget

from ...experiments.prompts import CATEGORIES, Prompt, read_prompts, typed_prompts, workload_prompts
from ...gguf.model_file import model_name
from ...protocol.requests import well_formed
from ..state.preferences import Colouring, LivePreferences
from ..state.shared import WindowState
from .actions import ACTIONS
from .basics import Choice, choice, column, plain_tip, row, select

BROWSE, TYPED = "\0browse", "\0typed"
TYPING_HINT = "One prompt to a line. For longer ones, put a line of --- between them."
FILTERS = "Prompts (*.txt *.csv *.tsv *.json *.jsonl);;All files (*)"
MODEL_FILTERS = "GGUF models (*.gguf *.GGUF);;All files (*)"
LAYOUTS = {
    "Formatted": "formatted",
    "Tokens": "tokens",
    "With rejections": "rejected",
    "Reading": "reading",
}
COLOURINGS = {f"By {name}": name for name in get_args(Colouring)}


class ModelPicker(Choice):
    picked = Signal(object)

    def __init__(self, role: str, none_text: str) -> None:
        super().__init__(f"{role.title()} model", least_characters=12)
        self._role, self._none_text = role, none_text
        self._chosen: str | None = None
        self.activated.connect(self._pick)

    def offer(self, names: dict[str, str], chosen: str | None) -> None:
        """`names` are by path."""
        self._chosen = chosen
        self.clear()
        self.addItem(self._none_text, None)
        for path, name in (({chosen: model_name(Path(chosen))} if chosen else {}) | names).items():
            self.addItem(name, path)
            self.setItemData(self.count() - 1, plain_tip(path), Qt.ItemDataRole.ToolTipRole)
        self.addItem("Choose a file…", BROWSE)
        select(self, chosen)
        self.setToolTip(plain_tip(self.currentText()))

    def _pick(self) -> None:
        path = self.currentData()
        if path == BROWSE:
            select(self, self._chosen)
            title = f"Choose the {self._role} model"
            path = QFileDialog.getOpenFileName(self, title, "", MODEL_FILTERS)[0] or self._chosen
        self.picked.emit(path)


class TargetPicker(ModelPicker):
    """The one target that all pages share."""

    def __init__(self, state: WindowState) -> None:
        super().__init__("target", "No target chosen")
        self._library, self._preferences = state.library, state.preferences
        self.picked.connect(state.preferences.choose_target)
        for signal in (state.library.changed, state.preferences.changed):
            signal.connect(self._follow)
        self._follow()

    def _follow(self) -> None:
        self.offer(self._library.names, self._preferences.now.target)


class PromptPicker(QWidget):
    def __init__(self, state: WindowState, page: str) -> None:
        super().__init__()
        self._desk, self._page = state.desk, page
        offers = {workload.title(): workload for workload in CATEGORIES}
        own = {"The server's requests": "served", "Typed or pasted": TYPED, "From a file…": BROWSE}
        self.sets = choice("Prompts", offers | own, least_characters=12)
        self.typed = QPlainTextEdit(state.desk.now.prompts.get(page, ""), tabChangesFocus=True)
        self.typed.setAccessibleName("Typed prompts")
        self.typed.setPlaceholderText(TYPING_HINT)
        self.typed.setFixedHeight(4 * self.fontMetrics().lineSpacing() + 20)
        self.setLayout(column(self.sets, self.typed, spacing=4))
        select(self.sets, TYPED if self._text else None)
        self._show_editor()
        self.sets.currentIndexChanged.connect(self._show_editor)
        self.sets.activated.connect(self._browse)
        self.typed.textChanged.connect(self._keep)

    def reader(self) -> Callable[[], list[Prompt]]:
        """A function that reads the prompts. Call it in the background: a file may be long."""
        if (chosen := self.sets.currentData()) == TYPED:
            return partial(typed_prompts, self._text)
        return partial(read_prompts if isinstance(chosen, Path) else workload_prompts, chosen)

    @property
    def _text(self) -> str:
        return well_formed(self.typed.toPlainText())

    def _keep(self) -> None:
        self._desk.update(prompts=self._desk.now.prompts | {self._page: self._text})

    def _show_editor(self) -> None:
        self.typed.setVisible(self.sets.currentData() == TYPED)

    def _browse(self, index: int) -> None:
        if self.sets.itemData(index) == BROWSE:
            if name := QFileDialog.getOpenFileName(self, "Choose prompts", "", FILTERS)[0]:
                self.sets.insertItem(index, Path(name).name, Path(name))
            self.sets.setCurrentIndex(index if name else 0)


class ViewBar(QWidget):
    def __init__(self, preferences: LivePreferences) -> None:
        super().__init__()
        self._preferences = preferences
        self.layouts, self.colourings = choice("View", LAYOUTS), choice("Colouring", COLOURINGS)
        self.layouts.setToolTip(f"How replies are shown ({ACTIONS['layout'].keys})")
        self.colourings.setToolTip("What the colours stand for")
        self.setLayout(row(self.layouts, self.colourings, spacing=6))
        self._follow()
        preferences.changed.connect(self._follow)
        for name, box in (("layout", self.layouts), ("colouring", self.colourings)):
            box.currentIndexChanged.connect(partial(self._store, name, box))

    def _store(self, name: str, box: QComboBox, _index: int) -> None:
        self._preferences.update_view(**{name: box.currentData()})

    def _follow(self) -> None:
        view = self._preferences.now.view
        select(self.layouts, view.layout)
        select(self.colourings, view.colouring)
        self.colourings.setEnabled(view.is_coloured)
