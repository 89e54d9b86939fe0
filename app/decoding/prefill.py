"""Reads the part of a prompt that the target's cache lacks.

On our kernels any passes give the same bits. On others, large chunks are quickest, but round
differently from small passes. So that an exact run there never depends on what the cache held, its
text has one recipe: chunks up to a point that the conversation fixes, and then only passes of
sizes that round like single tokens.
"""

import sys
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from msgspec import Struct

from .image_layout import NO_IMAGES, ImageLayout
from .interfaces import LanguageModel


class Recipe(Struct, frozen=True):
    """The passes that fill a cache: chunks of `chunk` tokens, for the first `chunked` tokens."""

    chunk: int = 0  # 0 where the passes are not prescribed
    chunked: int = 0

    @property
    def is_fixed(self) -> bool:
        return self.chunk > 0

    def valid_length(self, cached: "Recipe") -> int:
        """How far a cache of that recipe has the bits that this one would give."""
        if not self.is_fixed or cached == self:
            return sys.maxsize
        return self._whole_chunks(min(self.chunked, cached.chunked))

    def resumable(self, length: int) -> int:
        """The last point up to `length` at which a pass may end."""
        return length if length >= self.chunked else self._whole_chunks(length)

    def up_to(self, length: int) -> "Recipe":
        """Whole chunks are the same in every recipe, so they are stored under one."""
        if self.is_fixed and length <= self._whole_chunks(self.chunked):
            return Recipe(self.chunk, self._whole_chunks(length + self.chunk - 1))
        return self

    def _whole_chunks(self, length: int) -> int:
        return length - length % self.chunk


ANY_PASSES = Recipe()


@dataclass
class Prefill:
    target: LanguageModel
    prompt: Sequence[int]
    chunk: int
    recipe: Recipe = ANY_PASSES
    exact_sizes: Collection[int] = (1,)  # for what follows a fixed recipe's chunks
    stops: Collection[int] = ()  # where passes must end, so that checkpoints can be saved
    images: ImageLayout = NO_IMAGES

    def read(self) -> Iterator[int]:
        """Reads all but the last token. Yields how many are cached, before each pass."""
        end = len(self.prompt) - 1
        chunked = self.recipe.chunked if self.recipe.is_fixed else end
        while (done := len(self.target.tokens)) < end:
            yield done
            room = min([end, *(stop for stop in self.stops if stop > done)]) - done
            if span := self.images.next_span(done):
                room = min(room, span.start - done)
            if span and span.start <= done:
                size = span.end - done
            elif done < chunked:
                # After an image, a fixed recipe returns to the multiples of its chunk.
                size = self.chunk - done % self.chunk if self.recipe.is_fixed else self.chunk
                size = min(size, chunked - done, room)
            else:
                size = next(pieces(room, self.exact_sizes))
            self.target.evaluate(self.prompt[done : done + size], 0)


def pieces(length: int, sizes: Collection[int]) -> Iterator[int]:
    """Splits a length into the largest of `sizes`, which must include 1."""
    while length:
        piece = max(size for size in sizes if size <= length)
        length -= piece
        yield piece
