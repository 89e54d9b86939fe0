"""A sequence's cells in its model's KV cache: shared with others, saved and loaded by the block."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Self

from ..decoding.image_layout import NO_IMAGES
from .context import Bytes, SavedState
from .model import Model


class KvSequence:
    """What the prompt cache keeps: the base of a model's sequence and of a head's."""

    cell_offset = 0  # cell p holds token p + cell_offset

    def __init__(self, model: Model) -> None:
        self.model, self.context = model, model.context
        self.tokens: list[int] = []
        self.images = NO_IMAGES  # of the prompt that `tokens` begin; only a target's has any
        self.is_reading = False  # it waits for a pass over a prompt
        self._id: int | None = None
        self._pinned = 0  # cells before this position also belong to its twin

    @property
    def id(self) -> int:
        """Taken when first needed, since it may instead take over an idle sequence's."""
        if self._id is None:
            self._id = self.model.take_id()
        return self._id

    def rewind(self, length: int) -> int:
        """Goes back to `length`, or to a checkpoint before it, with no pass. Returns where."""
        self.keep_cells(length)
        return len(self.tokens)

    def keep_cells(self, length: int) -> None:
        """Of the first tokens. With a recurrent state or a window, a checkpoint must follow."""
        if length < len(self.tokens):
            self.remove_cells_from(self.position_of(length))
            del self.tokens[length:]

    def go_idle(self) -> None:
        """Drops whatever no later prompt can use."""

    def take_over(self, other: Self) -> None:
        """Goes on where an idle sequence left off, which is then empty."""
        self._id, self.tokens, self._pinned = other._id, other.tokens, other._pinned
        other._id, other.tokens, other._pinned = None, [], 0

    def fork_from(self, other: Self, length: int) -> None:
        """Shares the other's first cells. A recurrent state must then come from a checkpoint."""
        self.model.ctx.share(other.id, self.id, 0, self.position_of(length))
        self.model.drop_recurrent_state(self.id)
        self.tokens = other.tokens[:length]
        self.pin_cells()

    def save_block(self, start: int, end: int) -> list[Bytes]:
        """The cells of these tokens, without any recurrent state.

        Under M-RoPE an image's cells all go with the block in which it ends.
        """
        model = self.model
        parts: list[Bytes] = []
        for first, last in self._slices(start, end):
            model.ctx.share(self.id, model.scratch_id, first, last)
            model.drop_recurrent_state(model.scratch_id)
            try:
                parts += model.ctx.save(model.scratch_id)
            finally:
                model.ctx.remove_from(model.scratch_id, 0)
        return parts

    def load_block(self, tokens: Sequence[int], parts: Sequence[Bytes]) -> bool:
        """Appends what `save_block` gave. False, with nothing appended, if there is no room."""
        model, start, seq_id = self.model, len(self.tokens), self.id
        for state in map(SavedState, parts[::2], parts[1::2]):
            if not model.restore(model.scratch_id, state):
                self.remove_cells_from(self.position_of(start))
                return False
            model.ctx.share(model.scratch_id, seq_id, 0, -1)
            model.ctx.remove_from(model.scratch_id, 0)
            # The block may reach beyond this prompt, into another image, so llama.cpp is asked.
            self._pin_up_to(model.ctx.next_position(seq_id))
        self.tokens += tokens
        return True

    def close(self) -> None:
        """Frees its cells and its id. It can be used again, from empty."""
        if self._id is not None:
            self.remove_cells_from(0)
            self.model.free_id(self._id)
        self._id, self.tokens = None, []

    def remove_cells_from(self, cell: int) -> bool:
        if cell < self._pinned:
            self.model.ctx.remove_from(self.model.twin_of(self.id), cell)
            self._pinned = cell
        return self.model.ctx.remove_from(self.id, cell)

    def pin_cells(self) -> None:
        """Must follow each addition to `tokens`."""
        self._pin_up_to(self.position_of(len(self.tokens)))

    def _pin_up_to(self, end: int) -> None:
        """A cell leaves the window only after the length has passed a multiple of the window."""
        window = self.model.pinned_window
        if window and end // window > self._pinned // window:
            self.model.ctx.share(self.id, self.model.twin_of(self.id), self._pinned, end)
            self._pinned = end

    def position_of(self, token_index: int) -> int:
        return max(0, self.images.position_of(token_index) - self.cell_offset)

    def _slices(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        """llama.cpp saves only a sequence's last window, so no slice may be longer than one."""
        first, last = self.position_of(start), self.position_of(end)
        window = self.model.pinned_window
        cuts = range(first - first % window + window, last, window) if window else ()
        return pairwise([first, *cuts, last])
