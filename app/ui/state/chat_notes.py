"""What the window knows about chats that their files do not say: pins, and where models are."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from ...gguf.model_file import identify
from ...protocol.errors import DraftscopeError
from ...protocol.events import ModelId
from ...system.store import Stored


class ChatNotes(Stored, kw_only=True):
    FILE = "chats.json"
    pinned: list[str] = []  # names of files in the sessions folder
    # By fingerprint. A session names no folder, and a target need not be in the library.
    target_paths: dict[str, bytes] = {}


def set_pinned(path: Path, pinned: bool) -> None:
    notes = ChatNotes.load()
    others = [name for name in notes.pinned if name != path.name]
    if (names := [*others, path.name] if pinned else others) != notes.pinned:
        replace(notes, pinned=names).save()


def note_target(model: ModelId, path: str) -> None:
    with suppress(DraftscopeError):  # the chat's own file tells of a full disk
        notes, place = ChatNotes.load(), {model.fingerprint: os.fsencode(path)}
        if model.fingerprint and not place.items() <= notes.target_paths.items():
            replace(notes, target_paths=notes.target_paths | place).save()


def find_target(wanted: ModelId, candidates: Iterable[str]) -> str | None:
    """The first of these paths that holds the model, or else the one where it last ran."""
    last_seen = os.fsdecode(ChatNotes.load().target_paths.get(wanted.fingerprint, b""))
    for path in filter(os.path.isfile, [*candidates, last_seen]):
        with suppress(DraftscopeError):
            if identify(Path(path)).matches(wanted):
                return path
    return None
