"""Where each piece of text sits in the transcript, so that hovering and copying find the source."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass

from ...core.run import Run

# Qt would drop these or give them a meaning. Each stand-in is as long as what it replaces.
STAND_INS = str.maketrans(
    {code: 0x2400 + code for code in range(32) if code not in (9, 10)}
    | dict.fromkeys((0x2028, 0x2029, 0xFDD0, 0xFDD1, 0xFFFC), 0xFFFD)
)
LINES = re.compile(r"\n|[^\n]{1,400}")


@dataclass(slots=True)
class Span:
    start: int  # in Qt's positions, which count UTF-16 units
    end: int
    source: str
    run: Run | None = None
    token: int | None = None


class Spans:
    def __init__(self) -> None:
        self._spans: list[Span] = []

    def add(self, span: Span) -> None:
        self._spans.append(span)

    def within(self, start: int, end: int) -> Iterator[Span]:
        first = bisect_right(self._spans, start, key=lambda span: span.end)
        for index in range(first, len(self._spans)):
            if self._spans[index].start >= end:
                return
            yield self._spans[index]

    def source_text(self, start: int, end: int) -> str:
        """The exact characters behind a selection, without labels or marks."""
        parts = []
        for span in self.within(start, end):
            units = span.source.encode("utf-16-le")
            if len(units) == 2 * (span.end - span.start):
                units = units[2 * max(0, start - span.start) : 2 * (end - span.start)]
            parts.append(units.decode("utf-16-le", "ignore"))
        return "".join(parts)
