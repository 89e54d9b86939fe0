"""The server's runs on disk: a session for each, with the oldest deleted beyond a cap."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from ..protocol.events import RunFinished, RunStarted
from ..protocol.stored_request import StoredRequest
from ..system import cache_folder, paths
from .journal import Journal, new_path
from .session import Session

SUFFIX = "-served.jsonl"
MAX_SESSIONS = 1000


def is_served(path: Path) -> bool:
    return path.name.endswith(SUFFIX)


def served_sizes() -> dict[Path, int]:
    """Each served session's size in bytes, the oldest first."""
    found = []
    for path in paths.sessions_folder().glob(f"*{SUFFIX}"):
        with suppress(OSError):
            status = path.stat()
            found.append((status.st_mtime_ns, path, status.st_size))
    return {path: size for _, path, size in sorted(found)}


def served_requests() -> Iterator[StoredRequest]:
    """The stored requests that were answered to the end, the newest first."""
    for path in reversed(served_sizes()):
        with suppress(OSError, ValueError, RecursionError):
            _, started, *_, last = path.read_bytes().splitlines()
            if msgspec.json.decode(last, type=RunFinished).reason not in ("cancelled", "error"):
                yield msgspec.json.decode(started, type=RunStarted).request


class ServedStore:
    def __init__(self, *, is_on: bool, megabytes: int) -> None:
        self.is_on, self.megabytes = is_on, megabytes
        self._sizes, self._lock = served_sizes(), threading.Lock()

    @property
    def held(self) -> tuple[int, int]:
        """The number of stored sessions, and their total size in bytes."""
        with self._lock:
            return len(self._sizes), sum(self._sizes.values())

    def journal(self) -> Journal | None:
        return Journal(Session(), new_path(SUFFIX)) if self.is_on else None

    def add(self, path: Path) -> None:
        """Counts a finished session against the caps. A run that never started has no file."""
        with self._lock, suppress(OSError):
            self._sizes[path] = path.stat().st_size
            self._evict(MAX_SESSIONS)

    def clear(self) -> None:
        """Deletes the server's cached prompts too, since they hold the requests' text."""
        with self._lock:
            self._sizes = served_sizes()
            self._evict(0)
        cache_folder.clear(cache_folder.SERVED)

    def _evict(self, max_sessions: int) -> None:
        excess_bytes = sum(self._sizes.values()) - 1_000_000 * self.megabytes
        while self._sizes and (len(self._sizes) > max_sessions or excess_bytes > 0):
            excess_bytes -= self._sizes.pop(oldest := next(iter(self._sizes)))
            with suppress(OSError):
                oldest.unlink()
