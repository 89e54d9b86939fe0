"""The data of unsent images, a file for each, so that typing never writes them again."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from ...protocol.errors import warn
from ...protocol.images import Image
from ...runs.attachments import ComposedMessage
from ...system import paths
from ...system.writing import write_output

FOLDER = "unsent"
LOST = "The unsent image “{name}” could not be restored. Attach it again."


def stored_apart(message: ComposedMessage) -> ComposedMessage:
    """Writes the images that have no file yet. Returns the message without their data."""
    for image in message.images:
        if not (path := _path_of(image)).exists():
            write_output(path, image.data)
    return replace(message, images=tuple(replace(image, data=b"") for image in message.images))


def restored(message: ComposedMessage) -> ComposedMessage:
    images = []
    for image in message.images:
        try:
            images.append(replace(image, data=_path_of(image).read_bytes()))
        except OSError:
            warn(LOST.format(name=image.name))
    return replace(message, images=tuple(images))


def delete_all_but(images: Iterable[Image]) -> None:
    for path in set((paths.home() / FOLDER).glob("[0-9a-f]*")) - set(map(_path_of, images)):
        with suppress(OSError):
            path.unlink()


def _path_of(image: Image) -> Path:
    """An id may come from a session that somebody has edited, so it is no safe name."""
    return paths.home() / FOLDER / hashlib.blake2b(image.id.encode(), digest_size=16).hexdigest()
