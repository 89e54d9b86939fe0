"""Lists the folders that hold models."""

import os
from collections.abc import Iterator
from pathlib import Path


def files_under(root: Path) -> Iterator[Path]:
    """Follows links, which people use to keep models on another disk, but never in a cycle."""
    visited = set()
    for folder, folders, files in os.walk(root, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if name not in (".git", ".no_exist"))
        yield from (Path(folder, name) for name in sorted(files))


def names_in(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def is_gguf_name(name: str) -> bool:
    """GPT4All marks unfinished files with a prefix, and macOS keeps metadata in ._ files."""
    return name.lower().endswith(".gguf") and not name.startswith(("incomplete-", "._"))


def stamp_of(path: Path) -> tuple[int, ...]:
    """Changes when the file does. Empty where there is none."""
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
