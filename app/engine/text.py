"""Turns tokens into text: whole characters only, and nothing of a stop string."""

import codecs
from collections.abc import Sequence

from ..core.events import Token


class TextAssembler:
    """Holds a token back while its text may still change."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = stops
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held: list[Token] = []

    def add(self, token: Token, piece: bytes) -> bool:
        """Sets the token's text. True if it completes a stop string, which is then cut off."""
        token.text = self._decoder.decode(piece)
        self._held.append(token)
        if not self._stops:
            return False
        text = self._held_text()
        starts = [start for stop in self._stops if (start := text.find(stop)) >= 0]
        if starts:
            self._cut(min(starts))
        return bool(starts)

    def release(self) -> list[Token]:
        """The tokens whose text is certain."""
        text = self._held_text()
        safe_length = len(text) - max((_overlap(text, stop) for stop in self._stops), default=0)
        # If the run ends inside a character, the last token must take the replacement mark.
        candidates = self._held[:-1] if self._decoder.getstate()[0] else self._held
        count = 0
        for token in candidates:
            safe_length -= len(token.text)
            if safe_length < 0:
                break
            count += 1
        released, self._held = self._held[:count], self._held[count:]
        return released

    def finish(self) -> list[Token]:
        if self._held:
            self._held[-1].text += self._decoder.decode(b"", final=True)
        released, self._held = self._held, []
        return released

    def _held_text(self) -> str:
        return "".join(token.text for token in self._held)

    def _cut(self, length: int) -> None:
        self._decoder.reset()
        for token in self._held:
            token.text = token.text[:length]
            length -= len(token.text)


def _overlap(text: str, stop: str) -> int:
    """The length of the longest end of `text` that begins `stop`."""
    lengths = range(min(len(text), len(stop) - 1), 0, -1)
    return next((length for length in lengths if text.endswith(stop[:length])), 0)
