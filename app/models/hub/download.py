"""Resumable, verified downloads: huggingface-hub neither resumes later nor checks hashes."""

import glob
import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import filelock

from ...protocol.events import Progress
from ...system.progress import Monitor
from ...system.writing import explaining_write_errors, move_into_place, require_free_space
from .connection import ConnectionLostError, HubError
from .repository import RemoteFile

BLOCK_BYTES = 2**20
ATTEMPTS_WITHOUT_PROGRESS = 3


def download(files: Sequence[RemoteFile], folder: Path, stage: str, monitor: Monitor) -> None:
    """A file takes its name only once it is whole and verified; until then it is a .part."""
    total_bytes, done_bytes = sum(file.size_bytes for file in files), 0
    with explaining_write_errors(folder):
        downloaded_bytes = sum(_downloaded_bytes(file, folder / file.name) for file in files)
        require_free_space(folder, total_bytes - downloaded_bytes)

        # Every shard gets its .part now, so that the library does not list a half-fetched model.
        for file in files:
            if not (folder / file.name).exists():
                (folder / file.name).parent.mkdir(parents=True, exist_ok=True)
                _part_path(file, folder / file.name).touch()

        def report(file_bytes: int) -> None:
            monitor.update(Progress(stage, done_bytes + file_bytes, total_bytes, "bytes"))

        for file in files:
            path = folder / file.name
            with exclusive_lock(path, monitor):
                if not _is_intact(file, path, monitor):
                    _fetch(file, path, monitor, report)
                _part_path(file, path).unlink(missing_ok=True)
            report(file.size_bytes)
            done_bytes += file.size_bytes


def discard_parts(path: Path) -> bool:
    """Deletes the file's .part files. Returns False instead if another process is fetching it."""
    try:
        with filelock.FileLock(_lock_path(path), blocking=False):
            for part in path.parent.glob(f"{glob.escape(path.name)}.*.part"):
                part.unlink()
    except filelock.Timeout:
        return False
    return True


@contextmanager
def exclusive_lock(path: Path, monitor: Monitor) -> Iterator[None]:
    lock = filelock.FileLock(_lock_path(path))
    with explaining_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        while not lock.is_locked:
            try:
                lock.acquire(timeout=0.2)
            except filelock.Timeout:
                monitor.update(Progress(f"Waiting for another Draftscope to finish {path.name}"))
    try:
        yield
    finally:
        lock.release()


def _lock_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.lock")


def _part_path(file: RemoteFile, path: Path) -> Path:
    """Named by content, so that a file that changed upstream never extends the old bytes."""
    version = hashlib.sha256((file.sha256 or file.commit).encode()).hexdigest()[:12]
    return path.with_name(f"{path.name}.{version}.part")


def _downloaded_bytes(file: RemoteFile, path: Path) -> int:
    held = [found.stat().st_size for found in (path, _part_path(file, path)) if found.exists()]
    return min(max(held, default=0), file.size_bytes)


def _is_intact(file: RemoteFile, path: Path, monitor: Monitor) -> bool:
    if not path.exists() or path.stat().st_size != file.size_bytes:
        return False
    with path.open("rb") as existing:
        return file.sha256 in (None, _digest_of(existing, file, monitor).hexdigest())


def _digest_of(content: BinaryIO, file: RemoteFile, monitor: Monitor) -> "hashlib._Hash":
    digest = hashlib.sha256()
    content.seek(0)
    while block := content.read(8 * BLOCK_BYTES):
        digest.update(block)
        monitor.update(Progress(f"Checking {file.name}", content.tell(), file.size_bytes, "bytes"))
    return digest


def _fetch(file: RemoteFile, path: Path, monitor: Monitor, report: Callable[[int], None]) -> None:
    part_path = _part_path(file, path)
    resumed = part_path.exists() and part_path.stat().st_size > 0
    with part_path.open("a+b") as part:
        digest, wasted_attempts = _digest_of(part, file, monitor), 0
        while (start := part.seek(0, os.SEEK_END)) < file.size_bytes:
            report(start)
            try:
                # In a thread of its own, so that hashing overlaps with the network.
                for offset, block in monitor.follow(lambda: file.blocks(start)):
                    if offset == 0:  # a fresh start, or a server that ignored Range
                        part.truncate(0)
                        digest = hashlib.sha256()
                    part.write(block)
                    digest.update(block)
                    report(offset + len(block))
            except ConnectionLostError:
                if part.seek(0, os.SEEK_END) <= start:
                    wasted_attempts += 1
                if wasted_attempts == ATTEMPTS_WITHOUT_PROGRESS:
                    raise
    if part_path.stat().st_size == file.size_bytes and file.sha256 in (None, digest.hexdigest()):
        move_into_place(part_path, path)
        return
    part_path.unlink()
    if not resumed:
        raise HubError(
            f"{file.name} arrived damaged: its SHA-256 checksum is not the Hub's. "
            "It was discarded; try again."
        )
    _fetch(file, path, monitor, report)  # the damage may have been in the old part
