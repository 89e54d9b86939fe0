"""The example prompts, which range from easy to guess to hard."""

import msgspec

from ..core import paths


class Example(msgspec.Struct, frozen=True):
    category: str
    title: str
    prompt: str


def load_examples() -> list[Example]:
    return msgspec.json.decode(paths.resource("examples.json").read_bytes(), type=list[Example])
