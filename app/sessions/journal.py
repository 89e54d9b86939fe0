"""A session on disk: JSON Lines, appended as events arrive, so a crash loses a line at most."""

import secrets
from datetime import datetime
from pathlib import Path

import msgspec

from ..core import paths
from ..core.events import RunEvent
from ..core.files import explaining_write_errors
from ..core.store import Versioned, require_known_version
from .session import FORMAT_VERSION, Session, SessionStarted


class Journal:
    """Records a session. A session that was opened from a file continues in a new one."""

    def __init__(self, session: Session) -> None:
        stamp = datetime.now().strftime("%Y%m%d-%H%M%S")
        self.path = paths.sessions_folder() / f"{stamp}-{secrets.token_hex(3)}.jsonl"
        header = SessionStarted(format_version=FORMAT_VERSION, created_at=session.created_at)
        self._unwritten = bytearray(_line(header))
        for run in session.runs:
            self._unwritten += b"".join(map(_line, run.events()))

    def append(self, event: RunEvent) -> None:
        """What a full disk refuses is kept, and goes out with the next event."""
        self._unwritten += _line(event)
        with explaining_write_errors(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab", buffering=0) as file:
                while self._unwritten:
                    del self._unwritten[: file.write(self._unwritten)]


def _line(event: RunEvent | SessionStarted) -> bytes:
    return msgspec.json.encode(event) + b"\n"


def read_journal(path: Path, lines: list[str]) -> Session:
    """Raises ValueError or IndexError for damage anywhere but in the last line."""
    version = msgspec.json.decode(lines[0], type=Versioned).format_version
    require_known_version(path, version, FORMAT_VERSION)
    session = Session(msgspec.json.decode(lines[0], type=SessionStarted).created_at)
    decoder = msgspec.json.Decoder(RunEvent)
    for number, line in enumerate(lines[1:], start=2):
        try:
            session.apply(decoder.decode(line))
        except (msgspec.DecodeError, IndexError) as error:
            if number < len(lines):
                raise ValueError(f"line {number}: {error}") from error
    return session
