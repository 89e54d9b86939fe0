"""Pickers that several pages use: of a model, of a prompt set, and of how replies are shown."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import get_args

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QComboBox, QFileDialog, QWidget

from ...experiments.prompts import CATEGORIES, Prompt, read_prompts, workload_prompts
from ...gguf.model_file import model_name
from ..state.preferences import Colouring, LivePreferences
from ..state.shared import WindowState
from .actions import add_actions
from .basics import SHRINKS, choice, plain_tip, row, select

BROWSE = "\0browse"
FILTERS = "Prompts (*.txt *.csv *.tsv *.json *.jsonl);;All files (*)"
MODEL_FILTERS = "GGUF models (*.gguf *.GGUF);;All files (*)"
LAYOUTS = {"Formatted": "formatted", "Tokens": "tokens", "Tokens and rejections": "rejected"}
COLOURINGS = {f"Colour by {name}": name for name in get_args(Colouring)}


class ModelPicker(QComboBox):
    picked = Signal(object)

    def __init__(self, role: str, none_text: str) -> None:
        super().__init__(accessibleName=f"{role.title()} model", minimumContentsLength=12)
        self.setSizeAdjustPolicy(SHRINKS)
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


class PromptPicker(QComboBox):
    def __init__(self) -> None:
        super().__init__(accessibleName="Prompts", minimumContentsLength=12)
        self.setSizeAdjustPolicy(SHRINKS)
        for workload in CATEGORIES:
            self.addItem(workload.title(), workload)
        self.addItem("My own prompts…")
        self.activated.connect(self._browse)

    def reader(self) -> Callable[[], list[Prompt]]:
        """For a background thread, since a file may be long or bad."""
        chosen = self.currentData()
        return partial(read_prompts if isinstance(chosen, Path) else workload_prompts, chosen)

    def _browse(self, index: int) -> None:
        if self.itemData(index) is None:
            if name := QFileDialog.getOpenFileName(self, "Choose prompts", "", FILTERS)[0]:
                self.insertItem(index, Path(name).name, Path(name))
            self.setCurrentIndex(index if name else 0)


class ViewBar(QWidget):
    def __init__(self, preferences: LivePreferences) -> None:
        super().__init__()
        self._preferences = preferences
        self.layouts, self.colourings = choice("View", LAYOUTS), choice("Colouring", COLOURINGS)
        keyed = add_actions(self, {"layout": self._next_layout})
        self.layouts.setToolTip(keyed["layout"].toolTip())
        self.setLayout(row(self.layouts, self.colourings))
        self._follow()
        preferences.changed.connect(self._follow)
        for name, box in (("layout", self.layouts), ("colouring", self.colourings)):
            box.currentIndexChanged.connect(partial(self._store, name, box))

    def _store(self, name: str, box: QComboBox, _index: int) -> None:
        self._preferences.update_view(**{name: box.currentData()})

    def _next_layout(self) -> None:
        self.layouts.setCurrentIndex((self.layouts.currentIndex() + 1) % self.layouts.count())

    def _follow(self) -> None:
        select(self.layouts, self._preferences.now.view.layout)
        select(self.colourings, self._preferences.now.view.colouring)
