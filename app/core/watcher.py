"""How long work reports its progress and hears that it should stop."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

from .errors import CancelledError
from .events import Progress

Item = TypeVar("Item")
POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Watcher:
    report: Callable[[Progress], None] = lambda _progress: None
    cancel: threading.Event = field(default_factory=threading.Event)

    def check(self) -> None:
        if self.cancel.is_set():
            raise CancelledError

    def update(self, progress: Progress) -> None:
        self.check()
        self.report(progress)

    def wait_for(self, call: Callable[[], Item]) -> Item:
        """Makes a call that cannot be interrupted, and walks away from it on a cancel."""
        [result] = self.follow(lambda: [call()])
        return result

    def follow(self, produce: Callable[[], Iterable[Item]], ahead: int = 64) -> Iterator[Item]:
        """Iterates in a thread of its own, which is abandoned on a cancel."""
        items: queue.Queue[tuple[Item] | BaseException | None] = queue.Queue(ahead)
        abandoned = threading.Event()

        def pump() -> None:
            try:
                for item in produce():
                    items.put((item,))
                    if abandoned.is_set():
                        return
                items.put(None)
            except BaseException as error:
                items.put(error)

        threading.Thread(target=pump, name="abandonable", daemon=True).start()
        try:
            while True:
                self.check()
                with suppress(queue.Empty):
                    entry = items.get(timeout=POLL_SECONDS)
                    if entry is None:
                        return
                    if isinstance(entry, BaseException):
                        raise entry
                    yield entry[0]
        finally:
            abandoned.set()
            with suppress(queue.Empty):
                while True:  # makes room, so that a blocked pump sees the flag
                    items.get_nowait()
