"""Text that arrives in pieces, for parsers that are written as generators."""

import json
import re
from collections.abc import Callable, Generator, Iterator

from ..system.sequences import overlap

# What a parser yields: its output so far, or None to wait for more input.
Output = Iterator[str | None]


class StreamedText:
    def __init__(self) -> None:
        self.unread = ""

    def take(self, count: int) -> str:
        taken, self.unread = self.unread[:count], self.unread[count:]
        return taken

    def take_match(
        self, find: Callable[[str], re.Match[str] | None]
    ) -> Generator[None, None, re.Match[str]]:
        """Waits until `find` matches, and consumes the text up to the end of the match."""
        while not (found := find(self.unread)):
            yield None
        self.take(found.end())
        return found

    def read_until(self, end: str) -> Output:
        """Yields the text before `end`, and consumes `end` too."""
        while (position := self.unread.find(end)) < 0:
            yield self.take(len(self.unread) - overlap(self.unread, end))
            yield None
        yield self.take(position + len(end))[:position]

    def read_as_json_string(self, end: str) -> Output:
        """As `read_until`, but quoted and escaped."""
        yield '"'
        for text in self.read_until(end):
            yield None if text is None else json.dumps(text, ensure_ascii=False)[1:-1]
        yield '"'
