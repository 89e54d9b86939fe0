"""A session's images as the web page and Markdown embed them: each once, as a data URL."""

import base64
from typing import NamedTuple

from ...protocol.images import Image
from ...protocol.requests import images_in
from ...system.images import media_type
from ..run import Run


class ExportedImage(NamedTuple):
    name: str
    width: int
    height: int
    number: int | None  # within the export; None where a damaged session lacks its data
    url: str  # empty where the export has shown it before


class ImageSheet:
    def __init__(self) -> None:
        self._numbers: dict[bytes, int] = {}
        self.urls: list[str] = []  # by number, from 1

    def shown_with(self, run: Run) -> list[ExportedImage]:
        """Its prompt's; and those of earlier messages, if the export has no turns for them."""
        messages = run.request.messages
        own = messages if run.provenance.follows is None else messages[-1:]
        return [self._shown(image) for image in images_in(own)]

    def _shown(self, image: Image) -> ExportedImage:
        url = ""
        if (kind := media_type(image)) and image.data not in self._numbers:
            self.urls.append(url := f"data:{kind};base64,{base64.b64encode(image.data).decode()}")
            self._numbers[image.data] = len(self.urls)
        number = self._numbers.get(image.data)
        return ExportedImage(image.name or "Image", image.width, image.height, number, url)
