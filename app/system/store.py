"""Small versioned JSON files: settings, calibration, caches."""

import time
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from ..protocol.errors import InputError
from .files import write_bytes

Stored = TypeVar("Stored", bound=msgspec.Struct)


class Versioned(msgspec.Struct):
    format_version: int


def require_known_version(path: Path, version: int, newest: int) -> None:
    if version > newest:
        raise InputError(
            f"{path} was written by a newer Draftscope (format {version}; this one reads up to "
            f"{newest}). Update Draftscope to open it."
        )


def load(path: Path, kind: type[Stored], newest: int) -> Stored | None:
    """None where there is no usable file. A damaged one is set aside, never overwritten."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    try:
        text = content.decode("utf-8-sig")
        version = msgspec.json.decode(text, type=Versioned).format_version
        require_known_version(path, version, newest)
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError):
        with suppress(OSError):
            path.rename(path.with_name(f"{path.name}.damaged-{time.time_ns()}"))
        return None


def save(path: Path, value: msgspec.Struct) -> None:
    write_bytes(path, msgspec.json.format(msgspec.json.encode(value), indent=1))
