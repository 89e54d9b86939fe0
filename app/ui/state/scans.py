"""A PDF's scanned pages. A message keeps their images whatever the target, which may change."""

import re
from collections.abc import Collection

from msgspec.structs import replace

from ...protocol.images import Image
from ...runs.attachments import ComposedMessage, TextFile
from ...system.pdfs import PAGE_MARK, SHORT_TEXT

SCAN_NAME = re.compile(r"(.*), page (\d+)")
CANNOT_SEE = " since this model cannot see"


def scans_of(file: TextFile, images: Collection[Image]) -> dict[int, Image]:
    """By their pages' numbers."""
    names = (file.name, file.name.removesuffix(".pdf")) if file.is_pdf else ()
    named = ((SCAN_NAME.fullmatch(image.name), image) for image in images)
    return {int(found[2]): image for found, image in named if found and found[1] in names}


def optional_scans(message: ComposedMessage) -> list[Image]:
    """Those of PDFs that have text too, which a model that cannot see can read without them."""
    return [
        scan
        for file in message.files
        if (scans := scans_of(file, message.images)) and _has_text(file, scans)
        for scan in scans.values()
    ]


def needs_sight(message: ComposedMessage) -> bool:
    return len(message.images) > len(optional_scans(message))


def without_images(
    message: ComposedMessage, gone: Collection[Image], cause: str = ""
) -> ComposedMessage:
    """A PDF's text then names each scanned page that went as left out."""
    files = tuple(_naming_left_out(file, scans_of(file, gone), cause) for file in message.files)
    images = tuple(image for image in message.images if image not in gone)
    return replace(message, files=files, images=images)


def _naming_left_out(file: TextFile, pages: Collection[int], cause: str) -> TextFile:
    def mark(found: re.Match[str]) -> str:
        is_gone = int(found[1]) in pages
        return f"[Page {found[1]} is a scan, and was left out{cause}]" if is_gone else found[0]

    return replace(file, text=PAGE_MARK.sub(mark, file.text)) if pages else file


def _has_text(file: TextFile, scanned: Collection[int]) -> bool:
    _, *parts = PAGE_MARK.split(file.text)
    pages = zip(map(int, parts[::2]), parts[1::2], strict=True)
    return any(len(text.strip()) >= (SHORT_TEXT if page in scanned else 1) for page, text in pages)
