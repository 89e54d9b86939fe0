"""The models on this computer."""

from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QFileDialog, QWidget

from ...core.units import counted
from ...models.library import ADDED, Entry, is_ours
from ..widgets import STRETCH, button, column, confirm, label, row
from .shelf import Shelf
from .table import Table

COLUMNS = ("Model", "Architecture", "Params", "Quant", "Size", "Context", "Source")
EMPTY = (
    "No models yet. Drop a folder or a GGUF file on this window, or look under Suggested pairs.\n"
    "Models from LM Studio, Ollama, Jan, GPT4All and the Hugging Face cache appear by themselves."
)


class LibraryTab(QWidget):
    chosen = Signal(object)

    def __init__(self, shelf: Shelf) -> None:
        super().__init__()
        self._shelf = shelf
        self.table = Table("Models on this computer", COLUMNS)
        self.partners = label(role="muted", wrap=True)
        self.delete_button = button("Delete…", self._ask_to_delete)
        self.forget_button = button(
            "Forget its folder", self._forget, tip="The files stay where they are."
        )
        actions = (button("Add a folder…", self._ask_for_folder), button("Refresh", shelf.refresh))
        footer = row(*actions, STRETCH, self.forget_button, self.delete_button)
        self.setLayout(column((self.table, 1), self.partners, footer))
        self.table.fill([], "Looking for models…")
        self.table.chosen.connect(self._show_choice)
        shelf.changed.connect(self._fill)
        self._show_choice(None)

    def _fill(self) -> None:
        entries, before = self._shelf.entries, self.table.current
        if entries != self.table.objects or not entries:
            self.table.fill([(entry, entry.cells()) for entry in entries], EMPTY)
            paths = [entry.path for entry in entries]
            if before and before.path in paths:
                self.table.choose(paths.index(before.path))

    def _show_choice(self, entry: Entry | None) -> None:
        self.delete_button.setEnabled(entry is not None and is_ours(Path(entry.path)))
        self.forget_button.setVisible(entry is not None and entry.source == ADDED)
        names = [
            other.name for other in self._shelf.entries if entry and other.path in entry.pairs_with
        ]
        more = f" and {counted(len(names) - 4, 'other')}" if len(names) > 4 else ""
        self.partners.setText(f"Pairs with {', '.join(names[:4])}{more}." if names else "")
        self.chosen.emit(entry)

    def _ask_for_folder(self) -> None:
        if name := QFileDialog.getExistingDirectory(self, "Add a folder of models"):
            self._shelf.add([Path(name)])

    def _forget(self) -> None:
        path = Path(self.table.current.path)
        for folder in self._shelf.folders:
            if path.is_relative_to(folder):
                self._shelf.forget(folder)

    def _ask_to_delete(self) -> None:
        entry = self.table.current
        question = f"Delete {entry.name} from the disk? This cannot be undone."
        confirm(self, question, lambda: self._shelf.delete(entry))
