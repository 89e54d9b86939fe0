"""The stored sessions, with enough of their text to search."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import takewhile
from pathlib import Path

import msgspec
from msgspec import UNSET, Struct

from ..protocol.stored_request import StoredRequest
from ..system import cache_folder, paths
from ..system.writing import explaining_write_errors
from .attachments import ComposedMessage
from .served import is_served

TITLE_CHARACTERS = 80
SNIPPET_BEFORE, SNIPPET_AFTER = 10, 80  # characters around a match


@dataclass(frozen=True)
class StoredSession:
    path: Path
    header: bytes = b""  # its first line, which a rename changes
    stamp: tuple[int, int] = (0, 0)  # its size and its time, in ns
    read_bytes: int = 0  # up to the end of its last whole line
    opening: str = ""  # its title, or else its first prompt
    text: str = ""
    folded_text: str = ""
    has_lanes: bool = False

    @property
    def title(self) -> str:
        words = self.opening[: 4 * TITLE_CHARACTERS].split()
        return " ".join(words)[:TITLE_CHARACTERS] or self.path.stem

    @property
    def changed(self) -> datetime:
        return datetime.fromtimestamp(self.stamp[1] / 1e9)

    def matches(self, query: str) -> bool:
        return all(word in self.folded_text for word in query.casefold().split())

    def snippet(self, query: str) -> tuple[str, str, str]:
        """The text before, of and after the first match: of the whole query, or else a word."""
        for words in (query, *query.split()):
            if words and (found := re.search(re.escape(words), self.text, re.IGNORECASE)):
                before = self.text[max(0, found.start() - SNIPPET_BEFORE) : found.start()]
                after = self.text[found.end() : found.end() + SNIPPET_AFTER]
                _, break_, rest = before.rpartition("\n")
                is_cut = len(before) == SNIPPET_BEFORE and not break_
                return f"…{rest}" if is_cut else rest, found[0], re.sub(r"\s+", " ", after)
        return "", "", ""


class _Text(Struct):
    text: str


class _Line(Struct):
    """Any line of a journal, less the bulk that searching has no use for."""

    title: str = ""
    request: StoredRequest | None = None
    tokens: list[_Text] = []


_DECODER = msgspec.json.Decoder(_Line)


class History:
    """Each line is read once, unless a rename or a deletion has rewritten the journal."""

    def __init__(self) -> None:
        self._known: dict[Path, StoredSession] = {}

    def list(self) -> list[StoredSession]:
        """Newest first. A damaged file is listed too, so that opening it can say what is wrong."""
        known = {}
        for path in paths.sessions_folder().glob("*.jsonl"):
            with suppress(OSError):
                if not is_served(path):  # an editor's requests would bury the chats
                    known[path] = _caught_up(self._known.get(path) or StoredSession(path))
        self._known = known
        return sorted(known.values(), key=lambda stored: stored.stamp[1], reverse=True)


def delete_stored(path: Path) -> None:
    """Deletes its cached prompts too, since they hold its text."""
    with explaining_write_errors(path):
        path.unlink(missing_ok=True)
    cache_folder.clear(cache_folder.owner_of(path))


def _caught_up(known: StoredSession) -> StoredSession:
    status = known.path.stat()
    stamp = status.st_size, status.st_mtime_ns
    with known.path.open("rb") as file:
        header = file.readline()
        if (header, stamp) == (known.header, known.stamp):
            return known
        if header != known.header or stamp[0] <= known.stamp[0]:
            known = StoredSession(known.path)
        done, opening, parts = file.seek(known.read_bytes), known.opening, []
        has_lanes = known.has_lanes
        for raw in takewhile(lambda raw: raw.endswith(b"\n"), file):
            done += len(raw)
            with suppress(ValueError, RecursionError):
                line = _DECODER.decode(raw)
                texts = [line.title]
                if request := line.request:
                    writing = ComposedMessage.of(request)
                    texts += [writing.text, *(attached.name for attached in writing.files)]
                    texts += [image.name for image in writing.images]
                    texts.append(request.edited_reply or "")
                    has_lanes = request.lane is not UNSET
                opening = opening or next(filter(None, texts), "")
                parts += [f"\n{text}\n" for text in texts if text]
                parts += [token.text for token in line.tokens]
    added = "".join(parts)
    text, folded = known.text + added, known.folded_text + added.casefold()
    return StoredSession(known.path, header, stamp, done, opening, text, folded, has_lanes)
