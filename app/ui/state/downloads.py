"""Runs downloads one after another. What is unfinished at exit comes back paused."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from PySide6.QtCore import QObject, Signal

from ...models.downloads import DownloadRequest, StoredQueue, discard, download_model
from ...protocol.errors import CancelledError, DraftscopeError, reported_to
from ...protocol.events import Progress
from .task import Task

State = Literal["waiting", "running", "paused", "failed", "cancelled", "done"]


@dataclass(eq=False)
class Download:
    wanted: DownloadRequest
    state: State
    progress: Progress | None = None
    problem: str = ""
    path: Path | None = None


class DownloadQueue(QObject):
    changed = Signal()
    finished = Signal(object)
    failed = Signal(object)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.downloads = [Download(wanted, "paused") for wanted in StoredQueue.load().wanted]
        self._active: Download | None = None
        self._task = Task(self, succeeded=self._end, failed=self._end)
        self._task.progressed.connect(self._note_progress)

    def add(self, wanted: DownloadRequest) -> Download:
        download = next((known for known in self.downloads if _same(known.wanted, wanted)), None)
        if download is None:
            download = Download(wanted, "paused")
            self.downloads.append(download)
        self.resume(download)
        return download

    def resume(self, download: Download) -> None:
        if download.state != "running":
            self._set(download, "waiting")

    def pause(self, download: Download) -> None:
        self._set(download, "paused")

    def cancel(self, download: Download) -> None:
        self.downloads.remove(download)
        if download is not self._active:  # the active one is cleared away once it has stopped
            with reported_to(self.failed.emit):
                discard(download.wanted)
        self._set(download, "cancelled")

    def _set(self, download: Download, state: State) -> None:
        download.state = state
        if download is self._active:
            self._task.cancel()
        self._advance()

    def _advance(self) -> None:
        waiting = next((queued for queued in self.downloads if queued.state == "waiting"), None)
        if waiting and self._active is None:
            self._active, waiting.state = waiting, "running"
            self._task.start(lambda monitor: download_model(waiting.wanted, monitor))
        self._save()
        self.changed.emit()

    def _note_progress(self, progress: Progress) -> None:
        if self._active:
            first, self._active.progress = self._active.progress is None, progress
            if first:  # its file's name is settled now
                self._save()
            self.changed.emit()

    def _end(self, outcome: Path | DraftscopeError) -> None:
        download, self._active = self._active, None
        assert download
        if download.state == "cancelled":
            with reported_to(self.failed.emit):
                discard(download.wanted)
        elif isinstance(outcome, Path):
            download.state, download.path = "done", outcome
            self.downloads.remove(download)
            self.finished.emit(download)
        elif not isinstance(outcome, CancelledError):
            download.state, download.problem = "failed", str(outcome)
        self._advance()

    def _save(self) -> None:
        with reported_to(self.failed.emit):
            StoredQueue(wanted=[download.wanted for download in self.downloads]).save()


def _same(known: DownloadRequest, wanted: DownloadRequest) -> bool:
    by_file = wanted.file is not None and known.file == wanted.file
    by_quantisation = wanted.quantisation is not None and known.quantisation == wanted.quantisation
    is_alike = (known.repository, known.projector_for) == (wanted.repository, wanted.projector_for)
    return is_alike and (by_file or by_quantisation)
