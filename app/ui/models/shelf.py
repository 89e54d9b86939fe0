"""The library as the window knows it, refreshed off the UI thread."""

from collections.abc import Callable, Sequence
from pathlib import Path

from PySide6.QtCore import QObject, Signal

from ...core.errors import DraftscopeError
from ...models import library
from ...models.library import Entry
from ..task import Task


class Shelf(QObject):
    changed = Signal()
    failed = Signal(object)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.entries: list[Entry] = []
        self.folders: list[Path] = []
        self.task = Task(self)
        self.task.succeeded.connect(self._take)
        self.task.failed.connect(self.failed)

    @property
    def names(self) -> dict[str, str]:
        """Of the models that can run, by path."""
        return {entry.path: entry.name for entry in self.entries if entry.usable}

    def drafts_for(self, target: str | None) -> dict[str, str]:
        """The target's heads, then every model."""
        heads = [one for one in self.entries if not one.usable and target in one.pairs_with]
        return {head.path: head.name for head in heads} | self.names

    def refresh(self) -> None:
        self.task.start(lambda *_: (library.list_models(), library.added_folders()))

    def add(self, folders: Sequence[Path]) -> None:
        self._change(lambda: library.set_added_folders([*library.added_folders(), *folders]))

    def forget(self, folder: Path) -> None:
        self._change(
            lambda: library.set_added_folders([f for f in library.added_folders() if f != folder])
        )

    def delete(self, entry: Entry) -> None:
        self._change(lambda: library.delete_model(Path(entry.path)))

    def _change(self, action: Callable[[], None]) -> None:
        try:
            action()
        except DraftscopeError as error:
            self.failed.emit(error)
        self.refresh()

    def _take(self, found: tuple[list[Entry], list[Path]]) -> None:
        self.entries, self.folders = found
        self.changed.emit()
