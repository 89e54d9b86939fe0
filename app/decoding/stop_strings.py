"""Gives tokens their text, and cuts the reply at its first stop string."""

import codecs
from collections.abc import Iterator, Sequence
from itertools import takewhile

from ..chat.parts import ReplyParser
from ..protocol.events import Token
from ..system.sequences import overlap


class TextAssembler:
    """Holds a token back while its text may still change."""

    def __init__(
        self, stops: Sequence[str], turn_end: str = "", parser: ReplyParser | None = None
    ) -> None:
        """With a `parser`, `stops` count only in the answer, and never in reasoning or a call.

        `turn_end` counts anywhere.
        """
        self._stops, self._turn_end = stops, turn_end
        self._all_stops = [*stops, turn_end] if turn_end else stops
        self._parser = parser if stops else None
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held: list[Token] = []
        self._held_from = parser.length if parser else 0  # as an offset in the parser's text

    def add(self, token: Token, piece: bytes, *, is_last: bool = False) -> str:
        """Sets the token's text. Returns any stop string that it completes, which is cut off."""
        token.text = self._decoder.decode(piece)
        self._held.append(token)
        if not self._all_stops:
            return ""
        text = self._held_text()
        found = [(text.find(self._turn_end), self._turn_end)] if self._turn_end else []
        if self._parser:
            self._parser.feed(token.text, is_last=is_last or self._ends_turn(text))
        for start, end in self._stoppable_ranges(len(text)):
            found += [(text.find(stop, start, end), stop) for stop in self._stops]
        start, stop = min((match for match in found if match[0] >= 0), default=(0, ""))
        if stop:
            self._cut(start)
        return stop

    def release(self) -> list[Token]:
        """The tokens whose text is certain."""
        text = self._held_text()
        safe_length = len(text) - overlap(text, self._turn_end)
        if self._parser:  # it has not yet said which part the text after its last span is of
            spans = self._parser.spans
            text = text[: max(0, spans[-1].end - self._held_from) if spans else 0]
        partial_stop = max((overlap(text, stop) for stop in self._stops), default=0)
        safe_length = min(safe_length, len(text) - partial_stop)
        # If the run ends inside a character, the last token must take the replacement mark.
        candidates = self._held[:-1] if self._decoder.getstate()[0] else self._held
        count = 0
        for token in candidates:
            safe_length -= len(token.text)
            if safe_length < 0:
                break
            count += 1
            self._held_from += len(token.text)
        released, self._held = self._held[:count], self._held[count:]
        return released

    def finish(self) -> list[Token]:
        if self._held:
            self._held[-1].text += self._decoder.decode(b"", final=True)
        released, self._held = self._held, []
        return released

    def _ends_turn(self, text: str) -> bool:
        return bool(self._turn_end) and self._turn_end in text

    def _stoppable_ranges(self, length: int) -> Iterator[tuple[int, int]]:
        """Those of the held text in which a stop string counts."""
        if not self._parser:
            yield 0, length
            return
        held_from = self._held_from
        for span in takewhile(lambda span: span.end > held_from, reversed(self._parser.spans)):
            if span.part == "answer":
                yield max(0, span.start - held_from), span.end - held_from

    def _held_text(self) -> str:
        return "".join(token.text for token in self._held)

    def _cut(self, length: int) -> None:
        self._decoder.reset()
        for token in self._held:
            token.text = token.text[:length]
            length -= len(token.text)
