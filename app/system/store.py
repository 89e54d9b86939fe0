"""Small versioned JSON files: settings, calibration, caches."""

import time
from contextlib import suppress
from pathlib import Path
from typing import ClassVar, Self

import msgspec

from ..protocol.errors import InputError, warn
from . import paths
from .writing import write_output


class Versioned(msgspec.Struct):
    format_version: int


def require_known_version(path: Path, version: int, newest: int) -> None:
    if version > newest:
        raise InputError(
            f"{path} was written by a newer Draftscope (format {version}; this one reads up to "
            f"{newest}). Update Draftscope to open it."
        )


class Stored(msgspec.Struct):
    """The default of `format_version` is the newest that a class reads. A new format raises it."""

    FILE: ClassVar[str]  # in the home folder
    IS_CACHE: ClassVar[bool] = False  # if so, a newer release's file is renamed, not refused
    format_version: int = 1

    @classmethod
    def load(cls) -> Self:
        return cls.load_from(paths.home() / cls.FILE) or cls()

    @classmethod
    def load_from(cls, path: Path) -> Self | None:
        """None where there is no usable file. A damaged one is renamed, never overwritten."""
        try:
            text = path.read_text("utf-8-sig")
            version = msgspec.json.decode(text, type=Versioned).format_version
            require_known_version(path, version, msgspec.structs.fields(cls)[0].default)
            return msgspec.json.decode(text, type=cls)
        except InputError:
            if not cls.IS_CACHE:
                raise
            _rename_aside(path, "newer")
        except (ValueError, RecursionError):
            if (aside := _rename_aside(path, "damaged")) and not cls.IS_CACHE:
                warn(f"{path} is damaged, so it starts afresh. What it held is in {aside.name}.")
        except OSError:
            pass
        return None

    def save(self, path: Path | None = None) -> None:
        content = msgspec.json.format(msgspec.json.encode(self), indent=1)
        write_output(path or paths.home() / self.FILE, content)


def _rename_aside(path: Path, reason: str) -> Path | None:
    with suppress(OSError):
        return path.rename(path.with_name(f"{path.name}.{reason}-{time.time_ns()}"))
    return None
