"""Writes every output file: atomically, never over an input, and with a remedy on failure."""

import csv
import errno
import io
import os
import re
import secrets
import shutil
import stat
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ..protocol.errors import DraftscopeError, InputError
from . import paths
from .reading import STDIN
from .units import format_bytes

FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")
DESCRIPTOR = re.compile(r"/(?:dev|proc/\d+(?:/task/\d+)?)/fd/(\d+)")
MOST_LINKS = 40  # as in Linux
FREE_SPACE = "Free some space and try again."
CAUSES = {
    errno.ENOSPC: f"the disk is full. {FREE_SPACE}",
    errno.EDQUOT: f"your disk quota is used up. {FREE_SPACE}",
    errno.EFBIG: "it would pass the limit on a file's size. Raise `ulimit -f`, or use a disk that "
    "is not FAT32.",
    errno.EMFILE: "too many files are open. Raise `ulimit -n`.",
    errno.ENAMETOOLONG: "its name is too long. Choose a shorter one.",
    errno.EPIPE: "the program that was reading it has ended. Check that program.",
    errno.EBADF: "it is closed. Redirect it to a file, or to /dev/null.",
}
# Windows lets nobody replace or delete an open file. Its "access denied" can mean that too.
IN_USE_CODES, IN_USE_TRIES, IN_USE_SECONDS = (5, 32, 33), 20, 0.05
IN_USE = "it is open in another program, loaded, or not yours to change. Close it and try again."
Inputs = Sequence[Path]


@contextmanager
def explaining_write_errors(path: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        otherwise = f"{error.strerror or error}. Choose a place that you can write to."
        cause = IN_USE if _is_in_use(error) else CAUSES.get(error.errno or 0, otherwise)
        raise DraftscopeError(f"Could not write {path}: {cause}") from error


def _is_in_use(error: OSError) -> bool:
    return getattr(error, "winerror", None) in IN_USE_CODES


def move_into_place(scratch: Path, path: Path) -> None:
    """On Windows, retries while another program, such as an antivirus, has the file open."""
    for tries_left in reversed(range(IN_USE_TRIES)):
        try:
            scratch.replace(path)
            return
        except OSError as error:
            if not (tries_left and _is_in_use(error)):
                raise
            time.sleep(IN_USE_SECONDS)


def write_output(path: Path, content: bytes | Path, inputs: Inputs = ()) -> None:
    """`content` may be a finished file in `scratch_parent(path)`, which is then moved.

    A file is replaced atomically, through any link, and keeps its mode. A pipe, a device or an
    open descriptor is written to directly, so `>>` appends.
    """
    protect(path, inputs)
    with explaining_write_errors(path):
        if not is_stream(path):
            _replace(Path(os.path.realpath(path)), content)
            return
        source = content.open("rb") if isinstance(content, Path) else io.BytesIO(content)
        with source, _open_stream(path) as stream:
            shutil.copyfileobj(source, stream)


def check_output(path: Path, inputs: Inputs) -> None:
    """Refuses a hopeless destination before any long work is spent on it."""
    protect(path, inputs)
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder. Give the name of a file to write.")
    if not os.path.isdir(path.absolute().parent):
        raise InputError(f"The folder {path.parent} does not exist. Create it or choose another.")


def protect(path: Path, inputs: Inputs) -> None:
    """Refuses a read-only path, or one of the inputs. Inodes are compared, to see through links."""
    if not os.path.isfile(path):
        return
    for source in inputs:
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(0) if source == STDIN else source.stat()):
                alias = "" if source in (path, STDIN) else f" ({source})"
                raise InputError(
                    f"{path} is one of the inputs{alias}, and writing would overwrite it. Choose "
                    "another name for the output."
                )
    if not is_stream(path) and not os.access(path, os.W_OK):
        raise InputError(f"{path} is read-only. Make it writable, or choose another name.")


def is_stream(path: Path) -> bool:
    is_special = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    return is_special or descriptor_of(path) is not None


def descriptor_of(path: Path) -> int | None:
    """The descriptor that a path stands for, such as 1 for /dev/stdout.

    Opening such a path by name would truncate the file that the descriptor appends to.
    """
    for _ in range(MOST_LINKS):
        path = Path(os.path.realpath(path.parent), path.name)
        if found := DESCRIPTOR.fullmatch(path.as_posix()):
            return int(found[1])
        if not os.path.islink(path):
            break
        path = path.parent / path.readlink()
    return None


def scratch_parent(path: Path) -> Path:
    """The output's own folder, so that the last step is a rename, which a mapped model survives."""
    return paths.home() if is_stream(path) else Path(os.path.realpath(path)).parent


def _open_stream(path: Path) -> BinaryIO:
    descriptor = descriptor_of(path)
    return path.open("wb") if descriptor is None else os.fdopen(os.dup(descriptor), "wb")


def _replace(path: Path, content: bytes | Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    earlier = path.stat() if path.exists() else None
    scratch = path.with_name(f".{secrets.token_hex(6)}.tmp")
    try:
        if isinstance(content, Path):
            scratch = content
        else:
            scratch.touch(0o600 if earlier else 0o666, exist_ok=False)
            scratch.write_bytes(content)
        if earlier:
            with suppress(OSError, AttributeError):  # only root may give a file away
                os.chown(scratch, earlier.st_uid, earlier.st_gid)
            with suppress(OSError):  # FAT has no modes
                scratch.chmod(stat.S_IMODE(earlier.st_mode))
        move_into_place(scratch, path)
    finally:
        with suppress(OSError):
            scratch.unlink()


def require_free_space(folder: Path, needed_bytes: int, move: str = "write to") -> None:
    """`move` says how the user chooses another folder, unless this one is Draftscope's own."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if (free_bytes := shutil.disk_usage(existing).free) < needed_bytes:
        is_ours = folder.resolve().is_relative_to(paths.home().resolve())
        move = "set DRAFTSCOPE_HOME to" if is_ours else move
        raise DraftscopeError(
            f"The disk is too full: this needs {format_bytes(needed_bytes)} in {folder}, and "
            f"{format_bytes(free_bytes)} is free. Free some space, or {move} a folder on another "
            "disk."
        )


def csv_bytes(rows: Iterable[Sequence[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([_escape_formula(cell) for cell in row] for row in rows)
    return text.getvalue().encode()


def _escape_formula(cell: object) -> object:
    """Guards against CSV injection: a spreadsheet would run a cell such as "=1+1"."""
    if not isinstance(cell, str):
        return cell
    is_formula = cell.startswith(("\t", "\r")) or cell.lstrip().startswith(FORMULA_STARTS)
    return ("'" if is_formula else "") + cell.replace("\0", "\u2400")
