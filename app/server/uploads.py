"""Reads a request's images and files from their base64. It fetches no address and opens no path."""

import base64
import hashlib
import io
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import PIL.Image

from ..chat.images import CANNOT_SEE, LEFT_OUT
from ..protocol.errors import CancelledError, InputError
from ..protocol.images import Image
from ..protocol.requests import MAX_PROMPT_BYTES
from ..runs.attachments import MAX_FILE_BYTES, ComposedMessage, TextFile
from ..system.images import clean_image, image_format
from ..system.pdfs import CannotSeeScansError, is_pdf, read_pdf
from ..system.pixels import MAX_PIXELS
from ..system.reading import decode_text
from ..system.units import counted, format_bytes
from .messages import note_in_place_of
from .refusals import TOO_LONG, RefusalError
from .turns import NO_READINGS, Reading, Readings, Upload, Uploads

# An agent's context is full before either: 200 screenshots in full HD have 415 megapixels.
MAX_UPLOADS, MAX_TOTAL_PIXELS = 200, 500_000_000
KEPT_BYTES, KEPT_UPLOADS = 128_000_000, 1000  # guessed: the images of a few agents' sessions
LONGEST_NAME = 100
NOT_DATA = (
    "It is not base64 data. The server fetches no address, opens no path and keeps no files, so "
    "send the content itself."
)
BLIND = "This model cannot see. Serve one that has a projector, or leave out the images."


class Outcome(NamedTuple):
    reading: Reading  # a note, if it was left out
    pixels: int = 0  # as it was sent
    problem: str = ""  # what is wrong with it
    is_unseen: bool = False  # nothing is, but the model cannot see

    @property
    def images(self) -> list[Image]:
        return [piece for piece in self.reading if isinstance(piece, Image)]

    @property
    def characters(self) -> int:
        return sum(len(piece) for piece in self.reading if isinstance(piece, str))

    @property
    def size_bytes(self) -> int:
        return self.characters + sum(len(image.data) for image in self.images)


UNSEEN = Outcome([LEFT_OUT], is_unseen=True)


class ReadUploads(NamedTuple):
    readings: Readings = NO_READINGS
    notices: Sequence[str] = ()  # for the user, of what was left out
    characters: int = 0  # that they add to the prompt


class UploadReader:
    """For any thread but the loop's. It remembers, since an agent resends all at every turn."""

    def __init__(self) -> None:
        self._kept: dict[bytes, tuple[Outcome, int]] = {}  # with sizes; the least recent first
        self._kept_bytes, self._lock = 0, threading.Lock()

    def read(self, uploads: Uploads, cancel: threading.Event, *, can_see: bool) -> ReadUploads:
        """The limits are checked from the images' headers, before any is decoded."""
        if uploads.needs_sight and not can_see:
            raise RefusalError(BLIND)
        wanted = [upload for upload in uploads.all if can_see or upload.kind != "image"]
        _check_count(len(wanted))
        keys = {upload: _key(upload, can_see) for upload in wanted}
        outcomes = dict.fromkeys(uploads.all, UNSEEN)
        known = {upload: self._recall(key) for upload, key in keys.items()}
        pixels = {
            upload: outcome.pixels if outcome else can_see and _pixels_in(upload)
            for upload, outcome in known.items()
        }
        _check_pixels(sum(pixels[upload] for upload in wanted))
        images = characters = 0
        for upload in wanted:
            if cancel.is_set():
                raise CancelledError
            if not (outcome := known[upload]):
                known[upload] = outcome = _read(upload, can_see)._replace(pixels=pixels[upload])
                self._keep(keys[upload], outcome)
            outcomes[upload] = outcome
            _check_count(images := images + len(outcome.images))  # a PDF may bring several
            _check_text(characters := characters + outcome.characters)
        for number, upload in enumerate(uploads.newest, 1):
            if problem := outcomes[upload].problem:
                raise RefusalError(f"{_subject(upload, number, uploads)} was refused. {problem}")
        readings = {upload: outcome.reading for upload, outcome in outcomes.items()}
        return ReadUploads(readings, _notices(list(outcomes.values())), characters)

    def _recall(self, key: bytes) -> Outcome | None:
        with self._lock:
            if key not in self._kept:
                return None
            self._kept[key] = self._kept.pop(key)
            return self._kept[key][0]

    def _keep(self, key: bytes, outcome: Outcome) -> None:
        with self._lock:
            if key not in self._kept:
                self._kept[key] = outcome, outcome.size_bytes
                self._kept_bytes += outcome.size_bytes
            while len(self._kept) > KEPT_UPLOADS or self._kept_bytes > KEPT_BYTES:
                self._kept_bytes -= self._kept.pop(next(iter(self._kept)))[1]


def _key(upload: Upload, can_see: bool) -> bytes:
    digest = hashlib.sha256(repr((upload.kind, upload.name, can_see)).encode())
    digest.update(upload.source.encode())
    return digest.digest()


def _content_of(upload: Upload) -> bytes:
    """The media type is not trusted. Line breaks, missing padding and base64url are taken."""
    data = upload.source.encode()
    if data[:5].lower() == b"data:":
        header, _, data = data.partition(b",")
        data = data if header.lower().endswith(b";base64") else b""
    if data := data.translate(None, b" \t\r\n="):
        with suppress(ValueError):
            return base64.b64decode(data + b"=" * (-len(data) % 4), b"-_", validate=True)
    raise InputError(NOT_DATA)


def _pixels_in(upload: Upload) -> int:
    """0 for one that will not be decoded, so that a single bad image fails no request."""
    with suppress(Exception):  # Pillow raises all kinds, and reading it will say what is wrong
        content = _content_of(upload)
        with PIL.Image.open(io.BytesIO(content), formats=[image_format(content)]) as opened:
            pixels = opened.width * opened.height
            return pixels if pixels <= MAX_PIXELS else 0
    return 0


def _read(upload: Upload, can_see: bool) -> Outcome:
    if upload.is_unknown:
        problem = "Only text, images and files can be read. Leave it out."
        if upload.kind == "text":
            problem = 'It has no "text". Add that, or leave it out.'
        return Outcome([note_in_place_of(upload.kind)], problem=problem)
    # Agents give a file's whole path, and sessions get shared.
    name = "".join(filter(str.isprintable, PureWindowsPath(upload.name[-LONGEST_NAME:]).name))
    noun = "An image" if upload.kind == "image" else "A file"
    try:
        content = _content_of(upload)
        if upload.kind == "image" or image_format(content):
            return Outcome([clean_image(content, name)]) if can_see else UNSEEN
        return Outcome(_document(content, name, can_see))
    except CannotSeeScansError as error:
        return Outcome([f"[{noun} was left out here. {error}]"], is_unseen=True)
    except InputError as error:
        return Outcome([f"[{noun} was left out here. {error}]"], problem=str(error))


def _document(content: bytes, name: str, can_see: bool) -> Reading:
    """As the window attaches it: any scanned pages, and then the text under the file's name."""
    scans: list[Image] = []
    if is_pdf(content, name):
        name = name or "document.pdf"
        text, scans = read_pdf(content, name, can_see=can_see)
    else:
        name = name or "document"
        text = _text_in(content, name)
    rendered, _ = ComposedMessage(files=(TextFile(name, text),)).rendered()
    return [*scans, rendered.removesuffix("\n")]  # joining the parts adds that


def _text_in(content: bytes, name: str) -> str:
    if len(content) <= MAX_FILE_BYTES:
        with suppress(InputError):
            return decode_text(content, Path(name))
    raise InputError(
        f"{name} is not a PDF, an image, or a text of up to {format_bytes(MAX_FILE_BYTES)}. "
        "Save it as one of those."
    )


def _subject(upload: Upload, number: int, uploads: Uploads) -> str:
    if upload.is_unknown:
        return f"A part of type {upload.kind[:40]!r}"
    place = "multimodal_data" if uploads.needs_sight else "the user's last message"
    return f"{upload.kind.title()} {number} of {place}"


def _notices(outcomes: list[Outcome]) -> list[str]:
    notices = [CANNOT_SEE] if any(outcome.is_unseen for outcome in outcomes) else []
    if problems := [outcome.problem for outcome in outcomes if outcome.problem]:
        parts = counted(len(problems), "unreadable part")
        notices.append(f"The model read a note in the place of {parts}. {problems[-1]}")
    return notices


def _check_count(count: int) -> None:
    if count > MAX_UPLOADS:
        raise _too_much(f"{MAX_UPLOADS} images and files")


def _check_pixels(pixels: int) -> None:
    if pixels > MAX_TOTAL_PIXELS:
        raise _too_much(f"{MAX_TOTAL_PIXELS // 10**6} megapixels in all its images")


def _check_text(characters: int) -> None:
    if characters > MAX_PROMPT_BYTES:
        raise _too_much(f"{format_bytes(MAX_PROMPT_BYTES)} of text in its files")


def _too_much(limit: str) -> RefusalError:
    """Worded as a full context is, since an agent then compacts its history and goes on."""
    message = (
        f"The request is over the limit of {limit}. Leave out the oldest, or start a new chat."
    )
    return RefusalError(message, code=TOO_LONG)
