"""The server's runs on disk: a session for each, with the oldest deleted beyond a cap."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from ..protocol.errors import warn
from ..protocol.events import RunFinished, RunStarted
from ..protocol.stored_request import StoredRequest
from ..system import cache_folder, paths
from .journal import Journal, new_path
from .session import Session
from .stored_images import KnownImages

SUFFIX = "-served.jsonl"
MAX_SESSIONS = 1000
TOO_LARGE = "A request was not kept, since it alone is over the cap of {:,} MB (--store-mb)."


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
                event = msgspec.json.decode(started, type=RunStarted)
                yield KnownImages().put_back_into(event).request


class ServedStore:
    """Several servers may share one home, so the folder itself is counted against the caps."""

    def __init__(self, *, is_on: bool, megabytes: int) -> None:
        self.is_on, self.megabytes = is_on, megabytes
        self._sizes, self._lock = served_sizes(), threading.Lock()
        self._unfinished: set[Path] = set()

    @property
    def held(self) -> tuple[int, int]:
        """The number of stored sessions, and their total size in bytes."""
        with self._lock:
            return len(self._sizes), sum(self._sizes.values())

    def journal(self) -> Journal | None:
        if not self.is_on:
            return None
        self._unfinished.add(path := new_path(SUFFIX))
        return Journal(Session(), path)

    def add(self, path: Path) -> None:
        """Applies the caps once a session has finished. A run that never started has no file."""
        with self._lock:
            self._unfinished.discard(path)
            self._count()
            # Deleting older ones would make no room for one that is over the cap by itself.
            for too_large in [file for file, size in self._sizes.items() if size > self._cap_bytes]:
                self._delete(too_large)
                warn(TOO_LARGE.format(self.megabytes))
            self._evict(MAX_SESSIONS)

    def clear(self) -> None:
        """Deletes the server's cached prompts too, since they hold the requests' text."""
        with self._lock:
            self._count()
            self._evict(0)
        cache_folder.clear(cache_folder.SERVED)

    @property
    def _cap_bytes(self) -> int:
        return 1_000_000 * self.megabytes

    def _count(self) -> None:
        sizes = served_sizes().items()
        self._sizes = {path: size for path, size in sizes if path not in self._unfinished}

    def _evict(self, max_sessions: int) -> None:
        excess_bytes = sum(self._sizes.values()) - self._cap_bytes
        while self._sizes and (len(self._sizes) > max_sessions or excess_bytes > 0):
            excess_bytes -= self._delete(next(iter(self._sizes)))

    def _delete(self, path: Path) -> int:
        """Returns its size."""
        with suppress(OSError):
            path.unlink()
        return self._sizes.pop(path)
