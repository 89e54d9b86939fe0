"""Reads the files that users bring."""

import os
import sys
from contextlib import nullcontext, suppress
from pathlib import Path

from ..protocol.errors import InputError, warn
from .units import format_bytes

STDIN = Path("-")
LEGACY = "windows-1252"
# UTF-16 without a byte-order mark can decode as UTF-8, and is then about half NULs.
LARGEST_NUL_SHARE = 1 / 3


def read_bytes(path: Path, limit_bytes: int) -> bytes:
    """`-` is standard input."""
    try:
        too_large = path != STDIN and path.stat().st_size > limit_bytes
        # read(n) allocates n bytes at once, so a regular file, whose size is known, gets read(-1).
        most = -1 if path != STDIN and path.is_file() else limit_bytes + 1
        with nullcontext(sys.stdin.buffer) if path == STDIN else path.open("rb") as file:
            content = b"" if too_large else file.read(most)
    except OSError as error:
        if path == STDIN:
            raise InputError("Standard input is closed. Pipe text in, or name a file.") from error
        raise InputError(f"Could not read {path}: {error.strerror}. Check the path.") from error
    if too_large or len(content) > limit_bytes:
        limit = format_bytes(limit_bytes)
        raise InputError(f"{named(path)} is larger than the limit of {limit}. Use a smaller file.")
    return content


def first_bytes(path: Path, count: int) -> bytes:
    """For sniffing a file's type. Empty if it is not a regular file, or cannot be read."""
    if os.path.isfile(path):
        with suppress(OSError), path.open("rb") as file:
            return file.read(count)
    return b""


def read_text(path: Path, limit_bytes: int) -> str:
    return decode_text(read_bytes(path, limit_bytes), path)


def decode_text(content: bytes, path: Path) -> str:
    """By its byte-order mark, or else as UTF-8, or else as Windows-1252. Lines end in \\n."""
    from bs4 import UnicodeDammit  # slow to import, and most commands read no text

    found = UnicodeDammit(content, user_encodings=["utf-8", LEGACY])
    text, encoding = found.unicode_markup, found.original_encoding
    if not text:
        return ""
    is_binary = text.count("\0") > (0 if encoding == LEGACY else 1 + LARGEST_NUL_SHARE * len(text))
    expected = [mark] if (mark := found.detector.sniffed_encoding) else ["utf-8", LEGACY]
    if is_binary or encoding not in expected or found.contains_replacement_characters:
        raise InputError(
            f"{named(path)} is not a text file, is damaged, or is not in UTF-8, Windows-1252 or "
            "UTF-16 with a byte-order mark. Save it as UTF-8 text and try again."
        )
    if encoding == LEGACY:
        warn(
            f"{named(path)} is not valid UTF-8, so it was read as Windows-1252. If that is not "
            "its encoding, save it as UTF-8."
        )
    return text.replace("\r\n", "\n").replace("\r", "\n")


def named(path: Path) -> str:
    return "Standard input" if path == STDIN else str(path)
