"""Finds the projector (mmproj) by which a model sees images."""

from contextlib import suppress
from pathlib import Path

from ..protocol.requests import AUTO_PROJECTOR
from .header import HeaderError, read_header

# The most cells of an image, where they all attend to each other (mtmd_decode_use_non_causal).
# They are mtmd's defaults, by the projector's type.
NON_CAUSAL_CELLS = {
    "deepseek4v": 512, "gemma3": 256, "gemma4uv": 1120, "gemma4v": 1120, "sensenova_u1": 4096,
}  # fmt: skip


def largest_non_causal_image(path: Path) -> int:
    """The cells that one pass of the target must have room for; 0 if an image may be split."""
    with suppress(OSError, ValueError):
        header = read_header(path)
        kind = header.text("clip.projector_type") or header.text("clip.vision.projector_type")
        return NON_CAUSAL_CELLS.get(kind, 0)
    return 0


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
