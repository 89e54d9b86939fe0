"""The messages of `generate`: a prompt or a conversation, with its files and images."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec import UNSET
from msgspec.structs import replace

from ..models import sight, starter
from ..models.library import find_model
from ..protocol.errors import InputError
from ..protocol.images import Image
from ..protocol.provenance import Provenance
from ..protocol.requests import MAX_PROMPT_BYTES, Message, images_in, messages_for, well_formed
from ..runs.attachments import MAX_FILES, ComposedMessage, TextFile, read_attachment
from ..system.images import MAX_IMAGES, image_format, read_image
from ..system.pdfs import MAX_PDF_BYTES, CannotSeeScansError, is_pdf, looks_like_pdf, read_pdf
from ..system.reading import STDIN, decode_text, named, read_bytes
from .flags import CommonFlags
from .messages import read_messages
from .terminal import monitored

ONE_WAY = "Give the prompt in one way: --prompt TEXT, --prompt-file FILE or --messages FILE."


@dataclass(frozen=True)
class PromptFlags:
    prompt: str | None
    prompt_file: Path | None
    messages_file: Path | None
    attached: Sequence[Path]
    images: Sequence[Path]

    @property
    def paths(self) -> list[Path]:
        return [*filter(None, (self.prompt_file, self.messages_file)), *self.attached, *self.images]

    def read(self, system: str, *, can_see: bool) -> tuple[tuple[Message, ...], Provenance]:
        """Files and images go before the last message's text."""
        ways = 3 - [self.prompt, self.prompt_file, self.messages_file].count(None)
        if ways > 1 or not (ways or self.attached or self.images):
            raise InputError(ONE_WAY)
        if len(self.attached) > MAX_FILES:
            raise InputError(f"A message takes at most {MAX_FILES} files. Attach fewer.")
        _check_image_count(len(self.images))
        parts: list[TextFile | Image] = [_image(path) for path in self.images]
        parts += [part for path in self.attached for part in read_attachment(path, can_see=can_see)]
        if self.messages_file:
            *earlier, last = read_messages(self.messages_file, system, can_see=can_see)
        else:
            text, scans = self._prompt(can_see=can_see)
            *earlier, last = messages_for(text, system)
            parts += scans
        files = tuple(part for part in parts if isinstance(part, TextFile))
        images = [part for part in parts if isinstance(part, Image)]
        _check_image_count(len(images))
        content, attachments = ComposedMessage(last.content, files).rendered()
        added = len(content) - len(last.content)
        images += [replace(image, at=image.at + added) for image in last.images or ()]
        last = replace(last, content=content, images=tuple(images) or UNSET)
        return (*earlier, last), Provenance(attachments=attachments or UNSET)

    def _prompt(self, *, can_see: bool) -> tuple[str, list[Image]]:
        if not (path := self.prompt_file):
            return self.prompt or "", []
        content = read_bytes(path, MAX_PDF_BYTES if looks_like_pdf(path) else MAX_PROMPT_BYTES)
        if is_pdf(content, path.name):
            name = named(path) if path == STDIN else well_formed(path.name)
            return read_pdf(content, name, can_see=can_see)
        if image_format(content):
            raise InputError(f"{named(path)} is an image, not a text file. Give it with --image.")
        return decode_text(content, path), []


def prompt_for_target(
    given: PromptFlags, flags: CommonFlags
) -> tuple[tuple[Message, ...], Provenance]:
    """Refuses images for a target that cannot see, before anything is fetched or loaded."""
    target = find_model(flags.target) if flags.target else starter.TARGET.path
    can_see = sight.can_see(target, flags.projector_choice())
    try:
        messages, provenance = given.read(well_formed(flags.system or ""), can_see=can_see)
    except CannotSeeScansError as error:
        raise InputError(f"{error} {_why_blind(target)}") from error
    if images_in(messages) and not can_see:
        raise InputError(_why_blind(target))
    return messages, provenance


def _image(path: Path) -> Image:
    if looks_like_pdf(path):
        raise InputError(f"{path} is a PDF, not an image. Give it with --attach.")
    return read_image(path)


def _why_blind(target: Path) -> str:
    if sight.can_see(target):
        return "With --projector none, the target cannot see images. Leave that out."
    with monitored() as (monitor, _):
        return sight.why_blind(target, monitor).sentence_for_terminal


def _check_image_count(count: int) -> None:
    if count > MAX_IMAGES:
        raise InputError(
            f"A message takes at most {MAX_IMAGES} images, and this one has {count}, counting "
            "scanned pages. Attach fewer."
        )
