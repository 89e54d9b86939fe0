"""A PDF's pages through PDFium: their text, whether they are scans, and their images."""

import io
import re
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager

import numpy as np
import PIL.Image
import pypdfium2 as pdfium
import pypdfium2.raw as raw

from ..protocol.errors import InputError
from ..protocol.requests import well_formed

SCAN_EDGE, SCAN_QUALITY = 1600, 85  # about 140 dpi on A4, at which small print is still legible
# All of these are guessed. A page is a scan if it has at most so many characters, and images cover
# at least this share of it. Stamps and page numbers are text, even on a scan.
SCANS = ((200, 0.5), (40, 0.1))
OUTLINED_TEXT_PATHS = 50  # some printer drivers draw each letter as a shape
PREVIEW_EDGE, INK_CONTRAST, LEAST_INK = 500, 40, 25  # in pixels, grey levels and pixels
# What a font without a table of its characters gives.
UNREADABLE = re.compile(r"[\x00\x01\x03-\x08\x0e-\x1f\ue000-\uf8ff\ufffd]")
MOST_UNREADABLE = 0.3

_pdfium = threading.Lock()  # it is not thread-safe, even across documents


class PdfPages:
    """Pages count from 1. Each object is closed under the lock, and none left to the collector."""

    def __init__(self, document: pdfium.PdfDocument) -> None:
        self._document = document

    def __len__(self) -> int:
        return len(self._document)

    def read(self, number: int) -> tuple[str, bool]:
        """Its text, and whether it is a scan."""
        with closing(self._document[number - 1]) as page:
            # What was typed into a form, or onto the page, becomes part of it once it is reloaded.
            if not raw.FPDFPage_GetAnnotCount(page) or not _flatten(page):
                return _read(page)
        with closing(self._document[number - 1]) as page:
            return _read(page)

    def jpeg_of(self, number: int) -> bytes:
        with closing(self._document[number - 1]) as page:
            _rendered(page, SCAN_EDGE).save(jpeg := io.BytesIO(), "JPEG", quality=SCAN_QUALITY)
        return jpeg.getvalue()


@contextmanager
def opened_pdf(content: bytes, name: str) -> Iterator[PdfPages]:
    """Raises InputError for one that is encrypted or damaged, also while its pages are read."""
    if not content:
        raise InputError(f"{name} is empty. Save or download it again.")
    with _pdfium:
        # PdfDocument's own loading cannot tell a file without pages from a damaged one.
        if not (handle := raw.FPDF_LoadMemDocument64(content, len(content), None)):
            is_locked = raw.FPDF_GetLastError() in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY)
            raise _encrypted(name) if is_locked else _damaged(name)
        try:
            with closing(pdfium.PdfDocument(handle)) as document:
                if not len(document):
                    raise InputError(f"{name} is empty: it has no pages. Choose another file.")
                document.init_forms()
                yield PdfPages(document)
        except pdfium.PdfiumError as error:
            raise _damaged(name) from error


def _encrypted(name: str) -> InputError:
    return InputError(
        f"{name} is encrypted. Open it with its password, and save or print a copy without one."
    )


def _damaged(name: str) -> InputError:
    return InputError(f"{name} is damaged, cut short or not a PDF. Save or download it again.")


def _flatten(page: pdfium.PdfPage) -> bool:
    return bool(raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY) == raw.FLATTEN_SUCCESS)


def _read(page: pdfium.PdfPage) -> tuple[str, bool]:
    with closing(page.get_textpage()) as text_page:
        text = well_formed(text_page.get_text_range())
    characters = len("".join(text.split()))
    if len(UNREADABLE.findall(text)) > MOST_UNREADABLE * characters:
        text, characters = "", 0
    return text, (not characters or _is_mostly_pictures(page, characters)) and _has_ink(page)


def _is_mostly_pictures(page: pdfium.PdfPage, characters: int) -> bool:
    shares = [share for most, share in SCANS if characters <= most]
    if not shares:
        return False
    covered, paths, outer_area = 0.0, 0, 0.0
    for part in page.get_objects():
        if part.level == 0:  # the bounds of a form's parts are in the form's own space
            left, bottom, right, top = part.get_bounds()
            outer_area = (right - left) * (top - bottom)
        if part.type == raw.FPDF_PAGEOBJ_IMAGE:
            covered, outer_area = covered + outer_area, 0.0
        elif part.type == raw.FPDF_PAGEOBJ_PATH:
            paths += 1
    is_drawn = len(shares) == len(SCANS) and paths >= OUTLINED_TEXT_PATHS
    return is_drawn or covered >= min(shares) * page.get_width() * page.get_height()


def _has_ink(page: pdfium.PdfPage) -> bool:
    """False also for the scan of a blank sheet, whatever its shade."""
    if not raw.FPDFPage_CountObjects(page):
        return False
    greys = np.asarray(_rendered(page, PREVIEW_EDGE).convert("L"), np.int16)
    return bool(np.count_nonzero(abs(greys - np.median(greys)) > INK_CONTRAST) >= LEAST_INK)


def _rendered(page: pdfium.PdfPage, edge: int) -> PIL.Image.Image:
    # Its size is rounded up, so half a pixel less gives exactly this edge.
    with closing(page.render((edge - 0.5) / max(page.get_size()))) as bitmap:
        pixels: PIL.Image.Image = bitmap.to_pil().convert("RGB")
    return pixels
