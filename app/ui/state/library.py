"""The library as the window knows it, refreshed off the UI thread."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from PySide6.QtCore import QObject, Signal

from ...client.doctor import free_memory_quickly
from ...gguf.memory import FreeMemory
from ...gguf.profile import Profile
from ...models.advice import is_too_large_to_help
from ...models.library import (
    LibraryEntry,
    added_folders,
    delete_model,
    list_models,
    set_added_folders,
)
from ...protocol.errors import reported_to
from ...system.progress import Monitor
from .task import Task


class DraftNames(NamedTuple):
    """Each by path."""

    small: dict[str, str]
    too_large: dict[str, str]  # to help this target


class _Listing(NamedTuple):
    entries: list[LibraryEntry]
    folders: list[Path]
    free: FreeMemory | None  # not asked for an empty library, since that may start an engine


def _list(monitor: Monitor) -> _Listing:
    entries = list_models((), monitor)
    return _Listing(entries, added_folders(), free_memory_quickly(monitor) if entries else None)


class LiveLibrary(QObject):
    changed = Signal()
    failed = Signal(object)
    tried_again = Signal()  # an earlier failure no longer stands

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.entries: list[LibraryEntry] = []
        self.folders: list[Path] = []
        self.free: FreeMemory | None = None  # as of the last refresh
        self.is_listed = False
        self.task = Task(self, succeeded=self._take, failed=self.failed)

    @property
    def names(self) -> dict[str, str]:
        """Of the models that can run, by path."""
        return {entry.path: entry.name for entry in self.entries if entry.usable}

    def entry_at(self, path: str | None) -> LibraryEntry | None:
        return next((entry for entry in self.entries if entry.path == path), None)

    def drafts_for(self, target: str | None, profile: Profile | None) -> DraftNames:
        """The target's heads come first. `profile` is the target's, if it could be read."""
        heads = [entry for entry in self.entries if not entry.usable and target in entry.pairs_with]
        names = DraftNames({head.path: head.name for head in heads}, {})
        for entry in self.entries:
            if entry.usable and entry.profile and entry.path != target:
                is_too_large = profile and is_too_large_to_help(entry.profile, profile)
                (names.too_large if is_too_large else names.small)[entry.path] = entry.name
        return names

    def smaller_partners(self, target: str | None) -> list[str]:
        sizes = {entry.path: entry.profile.parameters for entry in self.entries if entry.profile}
        partners = (entry.path for entry in self.entries if target in entry.pairs_with)
        return [path for path in partners if sizes[path] < sizes[target or ""]]

    def refresh(self) -> None:
        self.tried_again.emit()
        self.task.start(_list)

    def add(self, folders: Sequence[Path]) -> None:
        self._change(lambda: set_added_folders([*added_folders(), *folders]))

    def forget(self, folder: Path) -> None:
        self._change(lambda: set_added_folders([f for f in added_folders() if f != folder]))

    def delete(self, entry: LibraryEntry) -> None:
        self._change(lambda: delete_model(Path(entry.path)))

    def _change(self, action: Callable[[], None]) -> None:
        self.tried_again.emit()
        with reported_to(self.failed.emit):
            action()
        self.task.start(_list)

    def _take(self, listing: _Listing) -> None:
        self.entries, self.folders, self.free = listing
        self.is_listed = True
        self.changed.emit()
