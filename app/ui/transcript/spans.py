"""Maps between positions in Qt's document and offsets in the runs' texts."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import Literal

from msgspec import Struct

from ...runs.markdown.tree import Formula
from ...runs.markdown.typesetting import Typeset
from ...runs.run import Run
from .lines import ShownImage

OPENING_MARKS = re.compile(r"(?:[*_~`\[]|!\[)+\Z")
CLOSING_MARKS = re.compile(r"(?:[*_~`]|\]\([^\s)]*\))+")
LONGEST_OPENING = 10


class Span(Struct, gc=False):
    """The positions `start` to `end` show `characters` characters of a run's text.

    If those are as many, each position is one character. Otherwise the span stands for them as a
    whole: a formula, an entity, or a character that takes two of Qt's UTF-16 units.
    """

    start: int
    end: int
    run: Run
    part: Literal["prompt", "reply", "guess", "image"]
    source: int  # an offset in the prompt or the reply; for a guess, its token
    characters: int
    style: str = ""
    link: str = ""
    formula: Formula | None = None
    typeset: Typeset | None = None  # None until the formula has been near the view
    image: ShownImage | None = None

    @property
    def is_verbatim(self) -> bool:
        return self.end - self.start == self.characters

    @property
    def source_end(self) -> int:
        return self.source + self.characters

    def offset_at(self, position: int) -> int:
        if position >= self.end:
            return self.source_end
        return self.source + (max(0, position - self.start) if self.is_verbatim else 0)

    def position_at(self, offset: int) -> int:
        if offset >= self.source_end:
            return self.end
        return self.start + (max(0, offset - self.source) if self.is_verbatim else 0)


class Spans(list[Span]):
    def within(self, start: int, end: int) -> list[Span]:
        first = bisect_right(self, start, key=lambda span: span.end)
        return self[first : bisect_left(self, end, key=lambda span: span.start)]

    def drop_from(self, position: int) -> None:
        del self[bisect_right(self, position, key=lambda span: span.end) :]

    def tokens_within(self, start: int, end: int) -> Iterator[tuple[Run, int, int, int]]:
        """Yields each token in that range, but for formulas': its run, index, start and end."""
        found: tuple[Run, int, int, int] | None = None
        for span in self.within(start, end):
            if span.part != "reply" or span.formula:
                continue
            run = span.run
            first = max(0, run.token_at(span.offset_at(start)))
            last = run.token_at(max(span.source, span.offset_at(end) - 1))
            edges = map(span.position_at, run.offsets[first : last + 2])
            for index, (left, right) in enumerate(pairwise(edges), first):
                if found and found[:2] == (run, index) and found[3] == left:
                    found = run, index, found[2], right
                elif left < right:
                    if found:
                        yield found
                    found = run, index, left, right
        if found:
            yield found

    def position_of(self, run: Run, token: int) -> int | None:
        """For a token that the formatted view hides, such as "**", the position of the next."""
        offset, nearest = run.offsets[token], None
        for span in self:
            if span.run is run and span.part == "reply":
                nearest = span.position_at(offset)
                if span.source_end > offset:
                    break
        return nearest

    def source_text(self, start: int, end: int) -> str:
        """The exact characters behind a selection, with the markup that lies inside it."""
        texts = []
        written = (span for span in self.within(start, end) if span.part in ("prompt", "reply"))
        for (run, part), group in groupby(written, key=lambda span: (span.run, span.part)):
            spans = list(group)
            text = run.text if part == "reply" else run.request.prompt
            own = [span for span in self if span.run is run and span.part == part]
            first = 0 if start < own[0].start else spans[0].offset_at(start)
            last = len(text) if end > own[-1].end else spans[-1].offset_at(end)
            if part == "reply":
                first, last = _with_outer_marks(text, first, last, own)
            texts.append(text[first:last])
        return "\n\n".join(texts)


def _with_outer_marks(text: str, first: int, last: int, spans: list[Span]) -> tuple[int, int]:
    """Widens a selection over the hidden marks at its ends, if it holds their counterparts.

    Several lines take their outer marks, such as a table's pipes, and "a** b" becomes "**a** b".
    """

    def shown(start: int, end: int) -> int:
        return sum(max(0, min(end, span.source_end) - max(start, span.source)) for span in spans)

    if shown(first, last) == last - first:
        return first, last
    opening = OPENING_MARKS.search(text, max(0, first - LONGEST_OPENING), first)
    closing = CLOSING_MARKS.match(text, last)
    starts = [opening.start(), first] if opening else [first]
    ends = [closing.end(), last] if closing else [last]
    if "\n" in text[first:last]:
        starts.insert(0, text.rfind("\n", 0, first) + 1)
        ends.insert(0, f"{text}\n".find("\n", last))
    return (
        next(start for start in starts if not shown(start, first)),
        next(end for end in ends if not shown(last, end)),
    )
