"""The stored sessions, with enough of their text to search."""

import os
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import msgspec
from msgspec import Struct

from ..protocol.requests import Request
from ..system import paths
from ..system.files import explaining_write_errors

TITLE_CHARACTERS = 80


@dataclass(frozen=True)
class StoredSession:
    path: Path
    title: str
    changed: datetime
    folded_text: str

    def matches(self, query: str) -> bool:
        return all(word in self.folded_text for word in query.casefold().split())


class _Text(Struct):
    text: str


class _Line(Struct):
    """Any line of a journal, less the bulk that searching has no use for."""

    title: str = ""
    request: Request | None = None
    tokens: list[_Text] = []


class History:
    """Reads each file again only when it has changed."""

    def __init__(self) -> None:
        self._known: dict[tuple[Path, int, int], StoredSession] = {}

    def list(self) -> list[StoredSession]:
        """Newest first. A damaged file is listed too, so that opening it can say what is wrong."""
        known = {}
        for path in paths.sessions_folder().glob("*.jsonl"):
            with suppress(OSError):
                status = path.stat()
                key = path, status.st_size, status.st_mtime_ns
                known[key] = self._known.get(key) or _read(path, status)
        self._known = known
        return sorted(known.values(), key=lambda stored: stored.changed, reverse=True)


def delete_stored(path: Path) -> None:
    with explaining_write_errors(path):
        path.unlink(missing_ok=True)


def _read(path: Path, status: os.stat_result) -> StoredSession:
    decoder, title, parts = msgspec.json.Decoder(_Line), "", []
    with path.open("rb") as file:
        for raw in file:
            with suppress(ValueError, RecursionError):
                line = decoder.decode(raw)
                prompt = line.request.prompt if line.request else ""
                title = title or line.title or prompt
                parts += [f"\n{text}\n" for text in (line.title, prompt) if text]
                parts += [token.text for token in line.tokens]
    title = " ".join(title[: 4 * TITLE_CHARACTERS].split())[:TITLE_CHARACTERS] or path.stem
    return StoredSession(
        path, title, datetime.fromtimestamp(status.st_mtime), "".join(parts).casefold()
    )
