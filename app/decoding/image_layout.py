"""Where a prompt's images lie among its text.

The target's KV cache holds a cell for each token of text, and many for each image. Drafters, the
sampler and the reply see the text alone. So one place in a prompt has three numbers:

    text index   0  1  .  .  .  .  .  .  2      `.` is what the image adds: here two tokens
    index        0  1  2  3  4  5  6  7  8      that frame it, and 2 x 2 cells between them
    position     0  1  2  3  3  3  3  5  6      under M-RoPE; otherwise the same as the index
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple


class ImageSpan(NamedTuple):
    """The cells of one chunk of mtmd's: a whole image, or one tile of it."""

    start: int
    end: int
    positions: int  # how many it takes
    image: int  # which of the request's
    chunk: int  # which of that image's


@dataclass(frozen=True)
class Insertion:
    """All that one image adds to the text."""

    place: int  # it stands before the token with this text index
    # Each cell's is negative, and a hash of the image, so that no other image shares a prefix.
    tokens: Sequence[int]


class ImageLayout:
    def __init__(
        self, insertions: Sequence[Insertion] = (), spans: Sequence[ImageSpan] = ()
    ) -> None:
        self.spans, self._insertions = spans, insertions
        self._places = [insertion.place for insertion in insertions]
        # Both count what comes before each image or span, and their last entry counts all.
        self._added = [0, *accumulate(len(insertion.tokens) for insertion in insertions)]
        self._saved_positions = [0, *accumulate(s.end - s.start - s.positions for s in spans)]
        self._span_ends = [span.end for span in spans]

    @property
    def added_tokens(self) -> int:
        return self._added[-1]

    def expanded(self, text: Sequence[int]) -> list[int]:
        """The tokens as the target reads them."""
        tokens = list(text)
        for insertion in reversed(self._insertions):
            tokens[insertion.place : insertion.place] = insertion.tokens
        return tokens

    def index_of(self, text_index: int) -> int:
        return text_index + self._added[bisect_right(self._places, text_index)]

    def text_length(self, length: int) -> int:
        """How many of the first `length` tokens are the text's."""
        for insertion, added in zip(reversed(self._insertions), self._added[-2::-1], strict=True):
            if (beyond_start := length - insertion.place - added) > 0:
                return insertion.place + max(0, beyond_start - len(insertion.tokens))
        return length

    def next_span(self, index: int) -> ImageSpan | None:
        """The one that holds this index, or else the first after it."""
        number = bisect_right(self._span_ends, index)
        return self.spans[number] if number < len(self.spans) else None

    def span_at(self, index: int) -> ImageSpan | None:
        span = self.next_span(index)
        return span if span and span.start <= index else None

    def whole_spans(self, length: int) -> int:
        """The last point up to `length` that is inside no span."""
        return span.start if (span := self.span_at(length)) else length

    def position_of(self, index: int) -> int:
        """llama.cpp finds cells by position, and under M-RoPE that cannot part a span's cells.

        So they all count as coming after any index inside the span.
        """
        span = self.span_at(index)
        if span and span.positions != span.end - span.start:
            index = span.start
        return index - self._saved_positions[bisect_right(self._span_ends, index)]


NO_IMAGES = ImageLayout()
