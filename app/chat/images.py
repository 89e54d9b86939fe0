"""Carries a conversation's images through a chat template, which knows only text.

As in llama-server, the template never learns of an image. A sign stands in its place in the text,
and mtmd later supplies the tokens that frame the image for that model.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import count, repeat

from msgspec import UNSET
from msgspec.structs import replace

from ..protocol.requests import Message, images_in

IMAGE_LABEL = "<image>"  # in a rendered prompt, for people to read
LEFT_OUT = "[An image was left out here, since this model cannot see.]"
CANNOT_SEE = "This model cannot see, so it read a note in the place of each image."


class ImageSigns:
    """An image's sign is its number between two of a character that the input does not contain."""

    def __init__(self, messages: Sequence[Message], character: str) -> None:
        """`character` is empty where there are no images."""
        self.images, numbers = images_in(messages), count()
        self.messages = tuple(
            _with_images_as(message, (f"{character}{n}{character}" for n in numbers))
            for message in messages
        )
        self._sign = re.compile(f"{character}([^{character}]*){character}" if character else "(?!)")

    def encode(self, text: str, encode: Callable[[str], list[int]]) -> list[int]:
        """Image n becomes the token -1 - n. As in mtmd, each stretch of text is encoded alone."""
        first, *rest = self._sign.split(text)
        tokens = encode(first)
        for number, after in zip(rest[::2], rest[1::2], strict=True):
            # Escaping may have put its own marks among the digits.
            tokens += [-1 - int(re.sub("[^0-9]", "", number)), *encode(after)]
        return tokens

    def take_out(self, encoded: list[int]) -> tuple[list[int], list[tuple[int, int]]]:
        """The text's tokens; and for each image the index of the next token, and its number."""
        if not self.images:
            return encoded, []
        tokens, places = list[int](), []
        for token in encoded:
            if token < 0:
                places.append((len(tokens), -1 - token))
            else:
                tokens.append(token)
        return tokens, places

    def labelled(self, text: str) -> str:
        return self._sign.sub(IMAGE_LABEL, text) if self.images else text


def with_notes_for_images(messages: Iterable[Message]) -> tuple[Message, ...]:
    """An error would end an agent's session, since every later turn holds the image too."""
    return tuple(_with_images_as(message, repeat(f"{LEFT_OUT}\n")) for message in messages)


def _with_images_as(message: Message, stand_ins: Iterable[str]) -> Message:
    if not message.images:
        return message
    content, done = "", 0
    for image, stand_in in zip(message.images, stand_ins, strict=False):
        content += message.content[done : max(done, image.at)] + stand_in
        done = max(done, image.at)
    return replace(message, content=content + message.content[done:], images=UNSET)
