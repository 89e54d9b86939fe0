"""Turns the images that people have into upright, opaque ones of a bounded size.

The work on pixels is in pixels.py, which is imported late: Pillow is slow to import.
"""

import hashlib
import re
import threading
from pathlib import Path, PurePath

from ..protocol.errors import InputError, PromptError
from ..protocol.images import Image
from ..protocol.requests import well_formed
from .reading import STDIN, first_bytes, read_bytes
from .units import format_bytes

MAX_IMAGE_BYTES = 64_000_000
MAX_IMAGES = 20  # that a user may attach to one message
SIGNATURE_BYTES = 1024

# By Pillow's names for them. No other decoder runs.
SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG",
    "WEBP": rb"RIFF....WEBP",
    "GIF": rb"GIF8[79]a",
    "BMP": rb"BM.{13}\0\0\0",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
}
UNREAD_SIGNATURES = {
    "an AVIF image": rb"....ftypavi[fs]",
    "a HEIC image": rb"....ftyp(he[iv][cxms]|m[is]f1)",
    "a JPEG XL image": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "a JPEG 2000 image": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "a Photoshop file": rb"8BPS\0",
    "an icon file": rb"\0\0\x01\0[^\0]\0",
}
SVG_START = rb"(\xef\xbb\xbf)?\s*(<[?!].*)?<svg\b"
SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".webp", ".gif", ".bmp", ".tif", ".tiff")
# Most of these are TIFF files, whose first image is only a thumbnail.
RAW_SUFFIXES = (".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2")
MEDIA_TYPES = {"PNG": "image/png", "JPEG": "image/jpeg"}  # what a cleaned image can be
CONVERT = "Save it as a PNG or a JPEG, or take a screenshot of it."

_decoding = threading.Semaphore(2)  # the largest image takes about 1 GB meanwhile


def looks_like_image(path: Path) -> bool:
    """Also one that `read_image` will refuse with a remedy. An SVG is not: it attaches as text."""
    start = first_bytes(path, SIGNATURE_BYTES)
    is_known = image_format(start) or _match(UNREAD_SIGNATURES, start)
    return bool(is_known) or path.suffix.lower() in SUFFIXES + RAW_SUFFIXES


def read_image(path: Path) -> Image:
    """`-` is standard input."""
    return clean_image(read_bytes(path, MAX_IMAGE_BYTES), "" if path == STDIN else path.name)


def clean_image(content: bytes, name: str = "") -> Image:
    """Raises InputError for one that is broken or over a limit. Any thread may call it."""
    from .pixels import cleaned

    name = " ".join(well_formed(name).split())
    kind = _checked_format(content, name)
    with _decoding:
        data, (width, height) = cleaned(content, kind, name or "The image")
    image_id = hashlib.sha256(data).hexdigest()[:32]
    return Image(id=image_id, width=width, height=height, name=name, data=data)


def rgb_of(image: Image) -> bytes:
    """Three bytes for each pixel, row by row. Raises InputError for damaged data."""
    from .pixels import decoded_rgb

    kind = image_format(image.data)
    if kind in MEDIA_TYPES and (rgb := decoded_rgb(image.data, kind, (image.width, image.height))):
        return rgb
    raise PromptError(
        f"{image.name or 'An image'} is damaged or missing in this session. Edit its message, "
        "and attach it again."
    )


def media_type(image: Image) -> str | None:
    """None for data that is missing, or that somebody has put into a session's file."""
    return MEDIA_TYPES.get(image_format(image.data))


def image_format(content: bytes) -> str:
    """Empty unless it begins as one that can be read."""
    return _match(SIGNATURES, content)


def _checked_format(content: bytes, name: str) -> str:
    subject = name or "The image"
    if len(content) > MAX_IMAGE_BYTES:
        limit = format_bytes(MAX_IMAGE_BYTES)
        raise InputError(f"{subject} is larger than the limit of {limit}. Use a smaller image.")
    if not content:
        raise InputError(f"{subject} is empty. Save it again, or choose another image.")
    kind = image_format(content)
    if kind in ("TIFF", "") and PurePath(name).suffix.lower() in RAW_SUFFIXES:
        raise InputError(f"{subject} is a camera's raw file, which cannot be read. {CONVERT}")
    if kind:
        return kind
    if other := _match(UNREAD_SIGNATURES | {"an SVG drawing": SVG_START}, content):
        raise InputError(f"{subject} is {other}, which cannot be read as an image. {CONVERT}")
    raise InputError(f"{subject} is not a PNG, JPEG, WebP, GIF, BMP or TIFF image. {CONVERT}")


def _match(signatures: dict[str, bytes], content: bytes) -> str:
    start = content[:SIGNATURE_BYTES]
    return next((name for name, sign in signatures.items() if re.match(sign, start, re.DOTALL)), "")
