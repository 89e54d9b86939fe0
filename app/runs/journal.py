"""A session on disk: JSON Lines, appended as events arrive, so a crash loses a line at most."""

import os
import secrets
import threading
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ..protocol.errors import InputError
from ..protocol.events import RunEvent, RunStarted
from ..protocol.requests import images_in
from ..system import paths
from ..system.reading import read_bytes
from ..system.store import Versioned, require_known_version
from ..system.writing import explaining_write_errors, write_output
from .session import FORMAT_VERSION, MAX_SESSION_BYTES, Session, SessionStarted, Source
from .stored_images import KnownImages


class Journal:
    """Records a session. A stored one goes on in its file, or in a copy if another writer may."""

    def __init__(self, session: Session, path: Path | None = None) -> None:
        self._session = session
        source = session.source or Source(path or new_path(), size=0, has_ended=True)
        self.path, self._size, self._may_append = source
        self._unwritten, self._is_deleted = bytearray(), False
        messages = (message for run in session.runs for message in run.request.messages)
        self._images = KnownImages(images_in(messages))  # those in the file, or on their way there
        self._lock = threading.Lock()  # the client's thread appends while the window's renames

    def append(self, event: RunEvent) -> None:
        """What a full disk refuses is kept, and goes out with the next event."""
        with self._lock:
            if self._is_deleted:
                return
            if isinstance(event, RunStarted):
                self._choose_file()
                if not self._size:
                    self._images = KnownImages()
                    self._unwritten = bytearray(journal_bytes(self._session, self._images))
                event = self._images.left_out_of(event)
            elif self._size and not os.path.isfile(self.path):
                return  # the rest of a run, with no header, would make a damaged file
            self._unwritten += _line(event)
            self._write()

    def choose_file(self) -> None:
        """Settles `path` for the next run, whose cached prompts are kept under that name."""
        with self._lock:
            self._choose_file()

    def catch_up(self) -> None:
        """Tries again to write what was refused."""
        with self._lock:
            if self._unwritten and (self._is_current() or not self._size):
                self._write()

    def _write(self) -> None:
        """All or nothing, so that a full disk leaves no torn line and no empty session."""
        with explaining_write_errors(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            file = self.path.open("ab")
            start = file.tell()
            try:
                with file:
                    file.write(self._unwritten)
            except OSError:
                os.truncate(self.path, start) if start else self.path.unlink()
                raise
        self._size += len(self._unwritten)
        self._unwritten.clear()

    def rename(self, title: str) -> None:
        with self._lock:
            current = self._is_current()
            self._session.title = title
            if self._size:  # else its first event will write the title
                size = rename_stored(self.path, title)
                self._size = size if current else self._size

    def rewrite(self, revised: Session) -> None:
        """Replaces the file, all or nothing. No run may be under way."""
        with self._lock:
            content = journal_bytes(revised, images := KnownImages())
            path = new_path() if self._size and not self._is_current() else self.path
            with explaining_write_errors(path):
                path.parent.mkdir(parents=True, exist_ok=True)
            write_output(path, content)
            self.path, self._size, self._unwritten = path, len(content), bytearray()
            self._images = images
            if revised.has_ended:
                self._may_append = True

    def delete(self) -> None:
        """Deletes the file. The end of a reply that is under way does not bring it back."""
        with self._lock:
            with explaining_write_errors(self.path):
                self.path.unlink(missing_ok=True)
            self._is_deleted, self._unwritten = True, bytearray()

    def _is_current(self) -> bool:
        return os.path.isfile(self.path) and self.path.stat().st_size == self._size

    def _choose_file(self) -> None:
        if self._size and not (self._may_append and self._is_current()):
            self.path, self._size, self._may_append = new_path(), 0, True
            self._unwritten = bytearray()  # the new file gets the whole session


def journal_bytes(session: Session, images: KnownImages | None = None) -> bytes:
    """`images` learns of those that the result holds."""
    images = images or KnownImages()
    events = (
        images.left_out_of(event) if isinstance(event, RunStarted) else event
        for run in session.runs
        for event in run.events()
    )
    return b"".join(map(_line, (session.header, *events)))


def rename_stored(path: Path, title: str) -> int:
    """Returns the file's new size. Its time stays, and so its place in the history."""
    first, _, rest = read_bytes(path, MAX_SESSION_BYTES).partition(b"\n")
    try:
        header = msgspec.json.decode(first, type=SessionStarted)
    except msgspec.DecodeError as error:
        raise InputError(f"{path} is damaged, so it cannot be renamed. Export it.") from error
    require_known_version(path, header.format_version, FORMAT_VERSION)
    content = _line(replace(header, title=title)) + rest
    status = path.stat()
    write_output(path, content)
    with suppress(OSError):
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    return len(content)


def new_path(suffix: str = ".jsonl") -> Path:
    stamp = datetime.now().strftime("%Y%m%d-%H%M%S")
    return paths.sessions_folder() / f"{stamp}-{secrets.token_hex(3)}{suffix}"


def _line(event: RunEvent | SessionStarted) -> bytes:
    return msgspec.json.encode(event) + b"\n"


def read_journal(path: Path, first: str | bytes, lines: Iterator[str | bytes]) -> Session:
    """Raises ValueError for damage anywhere but in the last line."""
    version = msgspec.json.decode(first, type=Versioned).format_version
    require_known_version(path, version, FORMAT_VERSION)
    header = msgspec.json.decode(first, type=SessionStarted)
    session, decoder = Session(header.created_at, header.title), msgspec.json.Decoder(RunEvent)
    images = KnownImages()
    for number, line in enumerate(lines, start=2):
        try:
            event = decoder.decode(line)
            session.apply(images.put_back_into(event) if isinstance(event, RunStarted) else event)
        except (msgspec.DecodeError, IndexError) as error:
            if next(lines, None):
                raise ValueError(f"line {number}: {error}") from error
    return session
