"""A PDF as a model reads it: its text, page by page, and an image of each scanned page."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from ..protocol.errors import InputError, warn
from ..protocol.images import Image
from .images import MAX_IMAGES, clean_image, image_format
from .reading import first_bytes
from .units import format_bytes

MAX_PDF_BYTES, MAX_PAGES, MAX_TEXT_BYTES = 100_000_000, 500, 2_000_000
HEADER_BYTES = 1024
HEADER = re.compile(rb"(\xef\xbb\xbf)?\s*%PDF-\d")
PAGE_MARK = re.compile(r"^\[Page (\d+)[^]\n]*\]$", re.MULTILINE)
LINE_END_HYPHEN = "\ufffe"  # PDFium's, in place of the hyphen and the line break
OTHER_LINE_END_HYPHENS = re.compile(r"\x02|[\xad\u2010]\r\n(?=\w)")  # browsers print U+2010
SPELLINGS = str.maketrans(
    {"ﬀ": "ff", "ﬁ": "fi", "ﬂ": "fl", "ﬃ": "ffi", "ﬄ": "ffl", "ﬅ": "st", "ﬆ": "st"}
    | {"\xad": "", "\xa0": " "}
)
BROKEN_WORD = re.compile(
    rf"(?P<earlier>-?)\b(?P<before>\w+){LINE_END_HYPHEN}\n?(?=(?P<after>\w*)(?P<later>-?))"
)
SHORT_TEXT = 40  # guessed, in characters: a page number, or a scanner's name


class PdfContent(NamedTuple):
    text: str
    scans: list[Image]


class CannotSeeScansError(InputError):
    """A PDF has nothing but scans, and the model cannot see."""


def is_pdf(start: bytes, name: str) -> bool:
    """By its first bytes or by its name, so that a damaged one is called a damaged PDF."""
    is_named = name.lower().endswith(".pdf") and not image_format(start)
    return is_named or bool(HEADER.match(start, 0, HEADER_BYTES))


def looks_like_pdf(path: Path) -> bool:
    return is_pdf(first_bytes(path, HEADER_BYTES), path.name)


def page_count(text: str) -> int:
    """Of the text that `read_pdf` gave."""
    return max(1, len(PAGE_MARK.findall(text)))


def read_pdf(content: bytes, name: str, *, can_see: bool) -> PdfContent:
    """Warns of scanned pages that are left out. Any thread may call it."""
    from .pdf_pages import opened_pdf  # PDFium and Pillow are slow to import

    with opened_pdf(content, name) as pdf:
        if len(pdf) > MAX_PAGES:
            raise InputError(
                f"{name} is too long: it has {len(pdf):,} pages, and the limit is {MAX_PAGES}. "
                "Print the pages that you need to a new PDF."
            )
        texts, scanned, size = list[str](), list[int](), 0
        for number in range(1, len(pdf) + 1):
            text, is_scan = pdf.read(number)
            texts.append(text)
            scanned += [number] if is_scan else []
            if (size := size + len(text.encode())) > MAX_TEXT_BYTES:
                raise InputError(
                    f"{name} is too long: its text is over the limit of "
                    f"{format_bytes(MAX_TEXT_BYTES)}. Print the pages that you need to a new PDF."
                )
            if can_see and len(scanned) > MAX_IMAGES and _has_only_scans(texts, scanned):
                raise InputError(
                    f"{name} is too long: it has over {MAX_IMAGES} scanned pages, which is the "
                    "limit. Print the pages that you need to a new PDF, or run OCR on it."
                )
        _check_there_is_something(name, texts, scanned, can_see=can_see)
        shown = scanned[:MAX_IMAGES] if can_see else []
        scans = [clean_image(pdf.jpeg_of(number), f"{name}, page {number}") for number in shown]
    notes = {number: " is blank" for number, text in enumerate(texts, 1) if not text.strip()}
    notes |= dict.fromkeys(shown, " is a scan, and is attached as an image")
    if left_out := scanned[len(shown) :]:
        cause = f"the limit is {MAX_IMAGES} images" if can_see else "this model cannot see"
        notes |= dict.fromkeys(left_out, f" is a scan, and was left out since {cause}")
        warn(f"{name} is attached without its scanned {_pages(left_out)}, since {cause}.")
    return PdfContent(_joined(texts, notes), scans)


def _has_only_scans(texts: Sequence[str], scanned: Iterable[int]) -> bool:
    is_scan = set(scanned).__contains__
    return all(
        len(text.strip()) < (SHORT_TEXT if is_scan(number) else 1)
        for number, text in enumerate(texts, 1)
    )


def _check_there_is_something(
    name: str, texts: Sequence[str], scanned: Sequence[int], *, can_see: bool
) -> None:
    if not scanned and not any(map(str.strip, texts)):
        raise InputError(f"{name} is empty: its pages are blank. Choose another file.")
    if scanned and not can_see and _has_only_scans(texts, scanned):
        raise CannotSeeScansError(
            f"{name} has no text, only the scanned {_pages(scanned)}, and this model cannot see. "
            "Choose a model that can, or run OCR on the file."
        )


def _pages(numbers: Sequence[int]) -> str:
    """Consecutive ones are given as a range."""
    ranges = []
    for _, pairs in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _, number in pairs)
        ranges.append(f"{first}–{rest[-1]}" if rest else str(first))
    return f"{'page' if len(numbers) == 1 else 'pages'} {', '.join(ranges)}"


def _joined(texts: Sequence[str], notes: dict[int, str]) -> str:
    pages = []
    for number, text in enumerate(texts, 1):
        mark = f"[Page {number}{notes.get(number, '')}]" if len(texts) > 1 or notes else ""
        spelt = OTHER_LINE_END_HYPHENS.sub(LINE_END_HYPHEN, text).translate(SPELLINGS)
        lines = (line.rstrip() for line in spelt.splitlines())
        pages.append("\n".join([mark, *lines]).strip("\n"))
    whole = re.sub(r"[\x00-\x08\x0e-\x1f]", "", "\n\n".join(pages))
    return _with_words_joined(whole) + "\n"


def _with_words_joined(text: str) -> str:
    """A line's last hyphen goes, unless its word is a name or a compound, here or elsewhere."""
    compounds = {word.lower() for word in re.findall(r"\b(?=(\w+-\w+))", text)}

    def hyphen(found: re.Match[str]) -> str:
        before, after = found["before"], found["after"]
        is_name = after[:1].isdigit() or (after[:1].isupper() and not before.isupper())
        has_more = found["earlier"] or found["later"]
        stays = is_name or has_more or f"{before}-{after}".lower() in compounds
        return f"{found['earlier']}{before}{'-' if stays else ''}"

    return BROKEN_WORD.sub(hyphen, text).replace(LINE_END_HYPHEN, "-")
