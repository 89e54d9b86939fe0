"""Every turn repeats the earlier messages, so a file has an image's data only where it is new."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from ..protocol.events import RunStarted
from ..protocol.images import Image
from ..protocol.requests import images_in


class KnownImages:
    """The images that have come so far in one file, which is being written or read."""

    def __init__(self, images: Iterable[Image] = ()) -> None:
        self._data = {image.id: image.data for image in images if image.data}

    def left_out_of(self, started: RunStarted) -> RunStarted:
        """Without the data that has come before. The rest counts as known from now on."""

        def stored(image: Image) -> Image:
            # The data is compared, since an id may come from a file that somebody has edited.
            if image.data == self._data.get(image.id):
                return replace(image, data=b"")
            if image.data:
                self._data[image.id] = image.data
            return image

        return _with_images(started, stored)

    def put_back_into(self, started: RunStarted) -> RunStarted:
        """All uses of an image then share one copy of its data."""

        def whole(image: Image) -> Image:
            if image.data and image.data != self._data.get(image.id):
                self._data[image.id] = image.data
            return replace(image, data=self._data.get(image.id, b""))

        return _with_images(started, whole)


def _with_images(started: RunStarted, changed: Callable[[Image], Image]) -> RunStarted:
    if not images_in(started.request.messages):
        return started
    messages = tuple(
        replace(message, images=tuple(map(changed, message.images))) if message.images else message
        for message in started.request.messages
    )
    return replace(started, request=replace(started.request, messages=messages))
