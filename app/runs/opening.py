"""Opens a stored or exported session, whichever the file holds."""

import re
from pathlib import Path

from ..protocol.errors import InputError
from ..protocol.settings import MAX_DRAFT_TOKENS
from ..system import paths
from ..system.reading import decode_text, first_bytes, read_bytes
from .export.as_json import from_json
from .journal import read_journal
from .run import Run
from .session import MAX_SESSION_BYTES, Session

JOURNAL_START = re.compile(r'(?<!\\)"type"\s*:\s*"session"')
OWN_JOURNAL_START = b'{"type":"session"'
LONGEST_HEADER = 100_000


def open_session(path: Path) -> Session:
    """`path` may also be the name of a stored session."""
    stored = paths.sessions_folder() / f"{path.name.removesuffix('.jsonl')}.jsonl"
    if not path.exists() and stored.exists():
        path = stored
    data = read_bytes(path, MAX_SESSION_BYTES)
    # A crash can tear a journal's last line inside a character, which would hide its encoding.
    is_torn = data.startswith(OWN_JOURNAL_START) and not data[-9:].rstrip().endswith(b"}")
    text = decode_text(data[: data.rfind(b"\n") + 1] if is_torn else data, path)
    lines = filter(str.strip, text.split("\n"))
    try:
        first = next(lines, "")
        if JOURNAL_START.search(first, 0, LONGEST_HEADER):
            session = read_journal(path, first, lines)
        else:
            session = from_json(path, text)
        for run in session.runs:
            _check(run)
    except (ValueError, IndexError, RecursionError) as error:
        raise InputError(
            f"{path} is not a Draftscope session, or is damaged ({error}). Give a .jsonl file "
            "from the sessions folder or a JSON export."
        ) from error
    session.opened_from = path
    for run in (lanes := session.replies if session.is_comparison else []):
        run.lanes = lanes
    whole = data[:1] == b"{" and data.endswith(b"}\n") and all(r.finished for r in session.runs)
    whole = whole and len(text.encode()) == len(data)  # or what we append would not match it
    if whole and path.suffix == ".jsonl" and path.parent.resolve() == stored.parent.resolve():
        session.source = stored, len(data)
    return session


def looks_like_session(path: Path) -> bool:
    """By its first bytes, in any encoding that `open_session` takes."""
    return b'"format_version"' in first_bytes(path, 200).replace(b"\0", b"")


def _check(run: Run) -> None:
    """Views index by these numbers."""
    for finished in run.rounds:
        if not 0 <= finished.accepted <= len(finished.drafted) <= MAX_DRAFT_TOKENS:
            raise ValueError("a round keeps more than it drafted")
    for index, token in enumerate(run.tokens):
        if not 0 <= token.round < len(run.rounds) or not (
            run.first_token_of(token.round) <= index < run.first_token_of(token.round + 1)
        ):
            raise ValueError("a token belongs to no round")
