"""Text that arrives in pieces, for parsers that are written as generators."""

import json
import re
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from typing import TypeVar

from ..system.sequences import overlap
from .phrase import Phrase, PhraseMatch

Result = TypeVar("Result")
# What a parser yields: its output so far, or None to wait for more input.
Output = Iterator[str | None]
Waiting = Generator[None, None, Result]  # a step that has a result, and no output


class StreamedText:
    def __init__(self) -> None:
        self.unread = ""
        self.position = 0  # of `unread`, in all the text so far

    def take(self, count: int) -> str:
        taken, self.unread = self.unread[:count], self.unread[count:]
        self.position += len(taken)
        return taken

    def peek(self) -> Waiting[str]:
        while not self.unread:
            yield None
        return self.unread[0]

    def skip_space(self) -> Waiting[str]:
        """Returns the first other character, which stays unread."""
        while (yield from self.peek()).isspace():
            self.take(len(self.unread) - len(self.unread.lstrip()))
        return self.unread[0]

    def take_match(self, find: Callable[[str], re.Match[str] | None]) -> Waiting[re.Match[str]]:
        """Waits until `find` matches, and consumes the text up to the end of the match."""
        while not (found := find(self.unread)):
            yield None
        self.take(found.end())
        return found

    def take_phrase(
        self, phrases: Sequence[Phrase], names: Collection[str] = ()
    ) -> Waiting[tuple[Phrase | None, str]]:
        """Consumes the phrase that comes next, if any does. Returns it, and its tool's name."""
        while True:
            outcomes = [phrase.match(self.unread, 0, names) for phrase in phrases]
            for phrase, outcome in zip(phrases, outcomes, strict=True):
                if isinstance(outcome, PhraseMatch):
                    self.take(outcome.end)
                    return phrase, outcome.name
            if "undecided" not in outcomes:
                return None, ""
            yield None

    def read_until(self, end: Phrase) -> Generator[str | None, None, str]:
        """Yields the text before `end`, a phrase of one spelling, and returns `end` as found."""
        [beginning] = end.beginnings
        while True:
            if (start := self.unread.find(beginning)) < 0:
                yield self.take(len(self.unread) - overlap(self.unread, beginning))
                yield None
                continue
            yield self.take(start)
            while (outcome := end.match(self.unread)) == "undecided":
                yield None
            if isinstance(outcome, PhraseMatch):
                return self.take(outcome.end)
            yield self.take(1)

    def take_until(self, end: Phrase) -> Waiting[str]:
        return (yield from collected(self.read_until(end)))


def collected(output: Output) -> Waiting[str]:
    pieces = []
    for piece in output:
        if piece is None:
            yield None
        else:
            pieces.append(piece)
    return "".join(pieces)


def json_text(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def as_json_string(output: Output) -> Output:
    yield '"'
    for text in output:
        yield None if text is None else json_text(text)[1:-1]
    yield '"'
