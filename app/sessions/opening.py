"""Opens a stored or exported session, whichever the file holds."""

import json
from pathlib import Path

import msgspec

from ..core import paths
from ..core.errors import InputError
from ..core.files import read_bytes
from .export_json import from_json
from .journal import read_journal
from .session import MAX_SESSION_BYTES, Session


class FirstLine(msgspec.Struct):
    type: str = ""


def open_session(path: Path) -> Session:
    """`path` may also be the name of a stored session."""
    stored = paths.sessions_folder() / f"{path.name.removesuffix('.jsonl')}.jsonl"
    if not path.exists() and stored.exists():
        path = stored
    data = read_bytes(path, MAX_SESSION_BYTES)
    content = data.decode(json.detect_encoding(data), "replace")  # a crash can tear a character
    lines = [line for line in content.split("\n") if line.strip()]
    try:
        session = read_journal(path, lines) if _is_journal(lines) else from_json(path, content)
        for run in session.runs:
            if any(not 0 <= token.round < len(run.rounds) for token in run.tokens):
                raise ValueError("a token belongs to no round")
    except (ValueError, IndexError, RecursionError) as error:
        raise InputError(
            f"{path} is not a Draftscope session, or is damaged ({error}). Give a .jsonl file "
            "from the sessions folder or a JSON export."
        ) from error
    return session


def _is_journal(lines: list[str]) -> bool:
    try:
        return msgspec.json.decode(lines[0], type=FirstLine).type == "session"
    except (msgspec.DecodeError, IndexError):
        return False
