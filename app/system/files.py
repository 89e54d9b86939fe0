"""Reading and writing files, so that a failure is explained and loses nothing."""

import csv
import errno
import io
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import charset_normalizer

from ..protocol.errors import DraftscopeError, InputError
from .units import format_bytes

ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]
FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")


@contextmanager
def explaining_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno == errno.ENOSPC:
            raise DraftscopeError(
                f"The disk is full, so {path} could not be written. Free some space and try again."
            ) from error
        raise DraftscopeError(
            f"Could not write {path}: {error.strerror or error}. "
            "Choose a folder that you can write to."
        ) from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path that becomes `path` on success, so an earlier file stays whole."""
    path = path.resolve()
    scratch = path.with_name(f".{secrets.token_hex(6)}.tmp")
    with explaining_write_errors(path):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            yield scratch
            os.replace(scratch, path)
        finally:
            with suppress(OSError):
                scratch.unlink()


def write_bytes(path: Path, content: bytes) -> None:
    if path.is_char_device() or path.is_fifo():  # /dev/stdout must be written, never replaced
        with explaining_write_errors(path):
            path.write_bytes(content)
        return
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def check_output_file(path: Path) -> None:
    """Refuses a hopeless destination before any long work is spent on it."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file to write.")
    if not path.absolute().parent.is_dir():
        raise InputError(f"The folder {path.parent} does not exist. Create it or choose another.")


def require_free_space(folder: Path, needed_bytes: int) -> None:
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    free_bytes = shutil.disk_usage(existing).free
    if free_bytes < needed_bytes:
        raise DraftscopeError(
            f"The disk is too full: this needs {format_bytes(needed_bytes)} in {folder}, and "
            f"{format_bytes(free_bytes)} is free. Free some space, or set DRAFTSCOPE_HOME to a "
            "folder on another disk."
        )


def read_bytes(path: Path, limit_bytes: int) -> bytes:
    try:
        too_large = path.stat().st_size > limit_bytes
        with path.open("rb") as file:
            content = b"" if too_large else file.read(limit_bytes + 1)
    except OSError as error:
        raise InputError(f"Could not read {path}: {error.strerror}. Check the path.") from error
    if too_large or len(content) > limit_bytes:
        raise InputError(
            f"{path} is larger than the limit of {format_bytes(limit_bytes)}. Use a smaller file."
        )
    return content


def read_text(path: Path, limit_bytes: int) -> str:
    """Line ends come back as \\n."""
    content = read_bytes(path, limit_bytes)
    found = charset_normalizer.from_bytes(content, cp_isolation=ENCODINGS).best()
    if found is None:
        raise InputError(f"{path} is not a text file. Save it as UTF-8 text and try again.")
    return str(found).replace("\r\n", "\n").replace("\r", "\n")


def csv_bytes(rows: Iterable[Sequence[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([_inert(cell) for cell in row] for row in rows)
    return text.getvalue().encode()


def _inert(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    runs = cell.startswith(("\t", "\r")) or cell.lstrip().startswith(FORMULA_STARTS)
    return ("'" if runs else "") + cell.replace("\0", "\u2400")
