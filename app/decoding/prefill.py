"""Reads a prompt into the target's cache, reusing what is already there.

Large chunks are quickest, but round differently from small passes. So that an exact run never
depends on what the cache held, its text has one layout: chunks up to a point that the
conversation fixes, then only passes of sizes that round like single tokens.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from .interfaces import Target, common_prefix


@dataclass
class CacheLayout:
    """What is known of the cache from run to run: where chunks end, and where exactness does."""

    chunked: int = 0
    exact_after_chunks: bool = True


@dataclass
class Prefill:
    target: Target
    layout: CacheLayout
    prompt: Sequence[int]
    chunk: int
    exact_sizes: Collection[int] | None = None  # None outside exact mode
    chunk_limit: int | None = None  # in exact mode, where chunks must end
    reuse_cache: bool = True
    checkpoint: int = 0  # where a pass must end, so that the target can save its state

    def keep_cached(self) -> int:
        kept = common_prefix(self.target.tokens, self.prompt[:-1]) if self.reuse_cache else 0
        while (kept := self._usable(kept)) != (reached := self.target.rewind(kept)):
            kept = reached
        self.layout.exact_after_chunks = self.exact_sizes is not None
        return kept

    def _usable(self, kept: int) -> int:
        layout, wanted = self.layout, self._chunked_length
        if not (layout.exact_after_chunks and layout.chunked == wanted <= kept):
            # Only whole chunks are the same in every layout.
            layout.chunked = min(kept, layout.chunked, wanted) // self.chunk * self.chunk
            if self.exact_sizes is not None:
                kept = layout.chunked
        return kept

    def read(self) -> Iterator[int]:
        """Reads all but the last token. Yields how many are cached, before each pass."""
        tokens = self.prompt[:-1]
        while (done := len(self.target.tokens)) < len(tokens):
            yield done
            room = (self.checkpoint if done < self.checkpoint else len(tokens)) - done
            size = min(self.chunk, self._chunked_length - done, room)
            chunked = size > 0
            if not chunked:
                size = next(pieces(room, self.exact_sizes or [1]))
            self.target.evaluate(tokens[done : done + size], 0)
            if chunked and done == self.layout.chunked and done % self.chunk == 0:
                self.layout.chunked += size

    @property
    def _chunked_length(self) -> int:
        return min(self.chunk_limit or len(self.prompt), len(self.prompt)) - 1


def pieces(length: int, sizes: Collection[int]) -> Iterator[int]:
    """Splits a length into the largest of `sizes`, which must include 1."""
    while length:
        piece = max(size for size in sizes if size <= length)
        length -= piece
        yield piece
