"""The prompt cache's folder. Its names alone tell each file's owner, so no engine need be asked."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from . import paths

SERVED = "served"  # the owner of the server's prompts; a chat's are owned by its session's name


def folder() -> Path:
    return paths.home() / "prompt-cache"


def owner_of(session: Path) -> str:
    """Empty for a session outside our folder, whose deletion we would not see."""
    return session.stem if session.parent == paths.sessions_folder() else ""


def owner_exists(owner: str) -> bool:
    return owner == SERVED or os.path.isfile(paths.sessions_folder() / f"{owner}.jsonl")


def suffix_for(owner: str) -> str:
    """Owners that share an entry each have a hard link to it, which differs only in this."""
    return f".{hashlib.blake2b(os.fsencode(owner), digest_size=6).hexdigest()}"


def files() -> Iterator[tuple[Path, os.stat_result]]:
    """Another process may be evicting or clearing meanwhile."""
    for parent, _, names in os.walk(folder()):
        for name in names:
            with suppress(OSError):
                yield (path := Path(parent, name)), path.stat()


def size_bytes() -> int:
    return sum({path.stem: status.st_size for path, status in files()}.values())


def remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
        path.parent.rmdir()  # only if that was its last file


def clear(owner: str | None = None) -> None:
    """One owner's files, or all."""
    for path, _ in list(files()):
        if owner is None or path.suffix == suffix_for(owner):
            remove(path)


def remove_orphans() -> None:
    """Those of sessions that were deleted by hand, or by an older release."""
    owners = [SERVED, *(path.stem for path in paths.sessions_folder().glob("*.jsonl"))]
    suffixes = set(map(suffix_for, owners))
    for path, _ in list(files()):
        if path.suffix not in suffixes:
            remove(path)
