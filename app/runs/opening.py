"""Opens a stored or exported session, whichever the file holds."""

import io
import re
from itertools import filterfalse
from pathlib import Path

from ..protocol.errors import InputError
from ..protocol.settings import MAX_DRAFT_TOKENS
from ..system import paths
from ..system.reading import decode_text, first_bytes, read_bytes
from .export.as_json import from_json
from .journal import read_journal
from .run import Run
from .served import is_served
from .session import MAX_SESSION_BYTES, Session, Source

JOURNAL_START = re.compile(r'(?<!\\)"type"\s*:\s*"session"')
OWN_JOURNAL_START = b'{"type":"session"'
LONGEST_HEADER = 100_000


def open_session(path: Path) -> Session:
    """`path` may also be the name of a stored session."""
    stored = paths.sessions_folder() / f"{path.name.removesuffix('.jsonl')}.jsonl"
    if not path.exists() and stored.exists():
        path = stored
    data = read_bytes(path, MAX_SESSION_BYTES)
    is_journal = data.startswith(OWN_JOURNAL_START)
    is_stored = is_journal and path.parent.resolve() == stored.parent.resolve()
    size, is_whole = len(data), data.endswith(b"}\n")
    # A crash can tear a journal's last line inside a character, which would hide its encoding.
    if is_journal and not data[-9:].rstrip().endswith(b"}"):
        data = data[: data.rfind(b"\n") + 1]
    try:
        session = _read_stored(path, data) if is_stored else _read_foreign(path, data)
        for run in session.runs:
            _check(run)
    except (ValueError, IndexError, RecursionError) as error:
        raise InputError(
            f"{path} is not a Draftscope session, or is damaged ({error}). Give a .jsonl file "
            "from the sessions folder or a JSON export."
        ) from error
    session.opened_from = path
    if session.is_comparison:
        lanes = session.replies
        for run in lanes:
            run.lanes = lanes
    # A chat must not append to a served session's file, which the storage cap may delete.
    if is_stored and path.suffix == ".jsonl" and not is_served(path):
        session.source = Source(stored, size, has_ended=is_whole and session.has_ended)
    return session


def _read_stored(path: Path, data: bytes) -> Session:
    """A journal of ours, so UTF-8. Decoding it whole would copy it thrice and stall the window."""
    lines = filterfalse(bytes.isspace, io.BytesIO(data))
    return read_journal(path, next(lines, b""), lines)


def _read_foreign(path: Path, data: bytes) -> Session:
    """A journal or an export from elsewhere, which an editor may have saved in any encoding."""
    text = decode_text(data, path)
    lines = filter(str.strip, text.split("\n"))
    if JOURNAL_START.search(first := next(lines, ""), 0, LONGEST_HEADER):
        return read_journal(path, first, lines)
    return from_json(path, text)


def looks_like_session(path: Path) -> bool:
    """By its first bytes, in any encoding that `open_session` takes."""
    return b'"format_version"' in first_bytes(path, 200).replace(b"\0", b"")


def _check(run: Run) -> None:
    """Raises ValueError for counts that would make a view index out of range."""
    for finished in run.rounds:
        if not 0 <= finished.accepted <= len(finished.drafted) <= MAX_DRAFT_TOKENS:
            raise ValueError("a round keeps more than it drafted")
    starts = [run.first_token_of(index) for index in range(len(run.rounds) + 1)]
    for index, token in enumerate(run.tokens):
        has_round = 0 <= token.round < len(run.rounds)
        if not (has_round and starts[token.round] <= index < starts[token.round + 1]):
            raise ValueError("a token belongs to no round")
