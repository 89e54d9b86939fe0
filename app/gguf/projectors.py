"""Finds the projector (mmproj) by which a model sees images."""

from contextlib import suppress
from pathlib import Path

from ..protocol.requests import AUTO_PROJECTOR
from .header import HeaderError, read_header


def projector_bytes(path: Path) -> int:
    """The memory that it takes once an image has come. 0 for a file that cannot be read."""
    with suppress(OSError):
        return path.stat().st_size
    return 0


def chosen_projector(target: Path, choice: str | None) -> Path | None:
    """`choice` is a set-up's: a path, AUTO_PROJECTOR or None."""
    if choice == AUTO_PROJECTOR:
        return projector_beside(target)
    return Path(choice) if choice else None


def projector_beside(target: Path) -> Path | None:
    path = target.with_name(f"mmproj-{target.name}")
    with suppress(OSError, ValueError, HeaderError):
        if read_header(path).number("clip.has_vision_encoder"):
            return path
    return None
