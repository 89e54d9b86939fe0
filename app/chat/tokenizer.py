"""All that the chat format needs from a model's tokenizer."""

from collections.abc import Iterable
from typing import Protocol

MOST_CHARACTERS_PER_TOKEN = 16  # more than any text has, on average


class ChatTokenizer(Protocol):
    size: int
    bos: int
    eos: int
    wants_bos: bool

    @property
    def controls(self) -> dict[str, int]:
        """The control tokens, by their text."""

    @property
    def user_defined(self) -> set[str]:
        """The texts that become their own token wherever they stand."""

    @property
    def fim(self) -> dict[str, int]:
        """The fill-in-the-middle tokens that it has, of "pre", "suf", "mid", "rep" and "sep"."""

    def piece(self, token: int) -> bytes:
        """What the token adds to the text; nothing for a control token."""

    def label(self, token: int) -> str:
        """A readable name, for control tokens and parts of characters too."""

    def spelling(self, token: int) -> bytes:
        """Its piece, or a control token's name."""

    def is_end(self, token: int) -> bool: ...

    def encode(self, text: str) -> list[int]:
        """Anything that looks like a control token stays text."""

    def encode_special(self, text: str) -> list[int]:
        """The text of a control token becomes that token."""

    def encode_continuation(self, text: str, kept: Iterable[str] = ()) -> list[int]:
        """As `encode_special`, with no space added in front. Those in `kept` stay text."""

    def marked(self, text: str, kept: Iterable[str], mark: str) -> str:
        """Breaks each of `kept` with `mark`, so that neither a template nor encoding finds it."""

    def encode_marked(self, text: str, mark: str) -> list[int]:
        """As `encode_special`, except where the text has been `marked`."""
