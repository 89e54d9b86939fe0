"""Reads what the user attaches, one thing after another, off the window's thread."""

from collections.abc import Callable, Sequence

from PySide6.QtCore import QObject, Signal

from ...protocol.errors import DraftscopeError
from ...protocol.images import Image
from ...runs.attachments import TextFile, read_attachment
from ..state.task import Task
from .pasting import Attachable, PastedImage

MOST_TOLD = 3

Attached = list[TextFile | Image]


class AttachmentReader(QObject):
    changed = Signal()  # `waiting` did
    failed = Signal(object)  # one DraftscopeError for all that has failed since it was last idle

    def __init__(self, parent: QObject, take: Callable[[Attached], None]) -> None:
        """`take` may refuse by raising a DraftscopeError."""
        super().__init__(parent)
        self.waiting: list[Attachable] = []  # the first is being read
        self._take, self._is_paused = take, False
        self._problems: list[str] = []
        self._when_read: Callable[[], object] | None = None
        self._task = Task(self, succeeded=self._end, failed=self._end)

    @property
    def is_awaited(self) -> bool:
        return self._when_read is not None

    def add(self, sources: Sequence[Attachable]) -> None:
        self.waiting += sources
        self._advance()

    def cancel(self) -> None:
        self._task.abandon()
        self.waiting, self._when_read = [], None
        self._advance()

    def when_read(self, action: Callable[[], object] | None) -> None:
        """Runs it now, or once all is read, but not after a failure. It replaces an earlier one."""
        self._when_read = action
        self._advance()

    def pause(self, is_paused: bool) -> None:
        """For while nothing could take a result. What was being read is read again."""
        if is_paused != self._is_paused:
            self._is_paused = is_paused
            self._task.abandon()
            self._advance()

    def _advance(self) -> None:
        action = None
        if not self.waiting:
            action = None if self._problems else self._when_read
            self._when_read, self._problems = None, []
        elif not (self._task.is_busy or self._is_paused):
            source = self.waiting[0]
            self._task.start(lambda _: _read(source))
        self.changed.emit()
        if action:
            action()

    def _end(self, outcome: Attached | DraftscopeError) -> None:
        del self.waiting[0]
        try:
            if isinstance(outcome, DraftscopeError):
                raise outcome
            self._take(outcome)
        except DraftscopeError as error:
            self._problems = list(dict.fromkeys([*self._problems, str(error)]))
            self.failed.emit(DraftscopeError(_summary(self._problems)))
        self._advance()


def _read(source: Attachable) -> Attached:
    """A PDF's scans are read for any target, since another may be chosen before it is sent."""
    if isinstance(source, PastedImage):
        return [source.read()]
    return read_attachment(source, can_see=True)


def _summary(problems: Sequence[str]) -> str:
    told, untold = problems[:MOST_TOLD], len(problems) - MOST_TOLD
    return "\n".join([*told, f"{untold:,} more could not be attached."] if untold > 0 else told)
