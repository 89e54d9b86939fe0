"""A list of the library's models, with a way to choose any other file."""

from pathlib import Path

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QComboBox, QFileDialog, QWidget

from .models.shelf import Shelf
from .preferences import Preferences
from .widgets import plain_tip, select

BROWSE = "\0browse"


def ask_for_model(parent: QWidget, role: str) -> str:
    filters = "GGUF models (*.gguf *.GGUF);;All files (*)"
    return QFileDialog.getOpenFileName(parent, f"Choose the {role} model", "", filters)[0]


class ModelPicker(QComboBox):
    picked = Signal(object)

    def __init__(self, role: str, none_text: str) -> None:
        super().__init__(accessibleName=f"{role.title()} model", minimumContentsLength=12)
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


class TargetPicker(ModelPicker):
    """The one target that all pages share."""

    def __init__(self, shelf: Shelf, preferences: Preferences) -> None:
        super().__init__("target", "No target chosen")
        self._shelf, self._preferences = shelf, preferences
        self.picked.connect(preferences.choose_target)
        shelf.changed.connect(self._follow)
        preferences.changed.connect(self._follow)
        self._follow()

    def _follow(self) -> None:
        self.offer(self._shelf.names, self._preferences.now.target)
