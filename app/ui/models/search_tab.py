"""Searching the Hub."""

from collections.abc import Callable

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QLineEdit, QWidget

from ...core.watcher import Watcher
from ...models.hub.reference import Reference, parse_reference
from ..task import Task
from ..widgets import button, column, row
from .table import Table


class SearchTab(QWidget):
    chosen = Signal(object)  # a Reference, or None

    def __init__(self) -> None:
        super().__init__()
        self.words = QLineEdit(placeholderText="A model's name, a repository id or a Hub address")
        self.words.setAccessibleName("Search the Hub")
        self.table = Table(
            "Search results", ("Repository", "Params", "Downloads", "Licence", "Access")
        )
        self.table.fill([], "Nothing is sent to huggingface.co until you search.")
        self.setLayout(
            column(row((self.words, 1), button("Search", self._search)), (self.table, 1))
        )
        self._pasted: Reference | None = None
        self.task = Task(self)
        self.task.succeeded.connect(self._show_hits)
        self.task.failed.connect(lambda error: self.table.fill([], str(error)))
        self.words.returnPressed.connect(self._search)
        self.table.chosen.connect(
            lambda hit: self.chosen.emit(hit and (self._pasted or Reference(hit.id)))
        )

    def _search(self) -> None:
        words = self.words.text()

        def work(watcher: Watcher, _emit: Callable[[object], None]) -> object:
            from ...models.hub.search import search  # slow to import, so off the UI thread

            return [(hit, hit.cells()) for hit in search(words, watcher)]

        if words.strip():
            self._pasted = parse_reference(words)
            self.table.fill([], "Searching…")
            self.task.start(work)

    def _show_hits(self, rows: list[tuple[object, list[str]]]) -> None:
        self.table.fill(rows, "Nothing on the Hub matches. Try fewer words.")
        if self._pasted:
            self.table.choose(0)
