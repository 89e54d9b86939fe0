"""Where each piece sits in the document, so that painting, hovering and copying find its source."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import groupby
from typing import Literal

from msgspec import Struct

from ...core.run import Run


class Span(Struct, gc=False):
    """Either characters of one UTF-16 unit each, or a single character of two."""

    start: int
    end: int
    run: Run
    part: Literal["prompt", "reply", "guess", "toggle"]
    source: int  # an offset in the prompt or the reply; for a guess, its token
    characters: int

    def offset_at(self, position: int) -> int:
        return self.source + max(0, min(position - self.start, self.characters))

    def position_at(self, offset: int) -> int:
        if offset >= self.source + self.characters:
            return self.end
        return self.start + max(0, offset - self.source)


class Spans(list[Span]):
    def within(self, start: int, end: int) -> list[Span]:
        first = bisect_right(self, start, key=lambda span: span.end)
        return self[first : bisect_left(self, end, key=lambda span: span.start)]

    def tokens_within(self, start: int, end: int) -> Iterator[tuple[Run, int, int, int]]:
        """Each token that shows there, with its positions."""
        found: tuple[Run, int, int, int] | None = None
        for span in self.within(start, end):
            if span.part != "reply":
                continue
            run = span.run
            last = run.token_at(max(span.source, span.offset_at(end) - 1))
            for index in range(run.token_at(span.offset_at(start)), min(last + 1, len(run.tokens))):
                left, right = map(span.position_at, run.offsets[index : index + 2])
                if found and found[:2] == (run, index) and found[3] == left:
                    found = run, index, found[2], right
                elif left < right:
                    yield from [found] if found else ()
                    found = run, index, left, right
        yield from [found] if found else ()

    def position_of(self, run: Run, token: int) -> int | None:
        """Or of what follows it, if the formatted view hides it."""
        offset, nearest = run.offsets[token], None
        for span in self:
            if span.run is run and span.part == "reply":
                nearest = span.position_at(offset)
                if span.source + span.characters > offset:
                    break
        return nearest

    def source_text(self, start: int, end: int) -> str:
        """The exact characters behind a selection, with the markup that lies inside it."""
        texts = []
        written = (span for span in self.within(start, end) if span.part in ("prompt", "reply"))
        for (run, part), group in groupby(written, key=lambda span: (span.run, span.part)):
            spans = list(group)
            text = run.text if part == "reply" else run.started.request.prompt
            own = [span for span in self if (span.run, span.part) == (run, part)]
            first = 0 if start < own[0].start else spans[0].offset_at(start)
            last = len(text) if end > own[-1].end else spans[-1].offset_at(end)
            texts.append(text[first:last])
        return "\n\n".join(texts)
