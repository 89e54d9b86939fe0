"""An image in a message. Sessions, the pipe and the JSON export share this shape."""

from typing import Annotated

from msgspec import Meta, Struct

IMAGE_CELL = -1  # in a recorded prompt's tokens, for each KV cell that an image fills
Edge = Annotated[int, Meta(ge=1, le=2**15)]  # in pixels; decoding enforces it


class Image(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An upright, opaque PNG or JPEG."""

    id: str  # a hash of `data`
    width: Edge
    height: Edge
    name: str = ""  # its file's, without the folder, since sessions get shared
    at: int = 0  # it stands before this character of its message's content
    # Every turn repeats the earlier messages, so a file has the data only where the id first comes.
    data: bytes = b""
