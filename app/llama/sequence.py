"""One text in a target's or a draft model's cache, which can roll back on any architecture."""

from collections.abc import Callable, Sequence
from typing import Self

import numpy as np

from ..decoding.image_layout import ImageSpan
from ..decoding.interfaces import Logits
from ..gguf.memory import CHECKPOINTS, WINDOW_CHECKPOINTS
from ..protocol.errors import DraftscopeError
from .cells import KvSequence
from .checkpoints import Checkpoints
from .context import ON_DEVICE, PARTIAL, Bytes, ImageRows, SavedState, States
from .model import Model, Work

SPOILT = "A pass for other replies failed, and spoilt this one's state. Try again."


class RowsByPosition:
    """A row for each position, which a head reads. It grows with the text."""

    def __init__(self, width: int) -> None:
        self.array: States = np.zeros((0, width), np.float32)

    def write(self, start: int, rows: States) -> None:
        if (end := start + len(rows)) > len(self.array):
            grown = np.zeros((2 * end, self.array.shape[1]), np.float32)
            grown[: len(self.array)] = self.array
            self.array = grown
        self.array[start:end] = rows

    def clear(self) -> None:
        self.array = self.array[:0].copy()


class ModelSequence(KvSequence):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.hidden = RowsByPosition(model.ctx.width)
        self.features = RowsByPosition(len(model.feature_layers) * model.weights.file.profile.width)
        self.prompt_length = 0  # the scheduler reads the shortest prompt first
        # A prompt's passes end at these lengths, where the prompt cache wants a checkpoint.
        self.stops: set[int] = set()
        self.on_stop: Callable[[], object] = self.checkpoint
        self.rows_of: Callable[[ImageSpan], ImageRows] | None = None  # while `images` are read
        self._checkpoints = Checkpoints(CHECKPOINTS if model.is_recurrent else WINDOW_CHECKPOINTS)
        self._last_pass = self._last_pass_start = 0  # its number in the model, and its position
        self._state_since = 0  # the model's passes when its recurrent state was last written
        self._was_reading = False

    @property
    def text_length(self) -> int:
        """Without its images, as heads see it."""
        return self.images.text_length(len(self.tokens))

    def evaluate(self, tokens: Sequence[int], rows: int) -> Logits:
        self.model.weights.stop.check()
        if not rows:
            self.read(tokens)
            self._was_reading = True
            return np.empty((0, self.model.tokenizer.size), np.float32)
        start = len(self.tokens)
        stops = (stop - start for stop in self.stops if stop - start <= len(tokens) - rows)
        last_pass = max(0, len(tokens) - self.model.chunk, *stops)
        self.read(tokens[:last_pass])
        if self.model.is_recurrent and self.tokens and self._may_outrun_snapshots(rows):
            self._checkpoint_before_pass()
        self._was_reading = False
        logits = self._run(tokens[last_pass:], rows).logits
        assert logits is not None
        return logits

    def read(self, tokens: Sequence[int]) -> None:
        """Appends tokens without logits. The scheduler may take fewer at a time than a chunk."""
        start = len(self.tokens)
        while (done := len(self.tokens) - start) < len(tokens):
            stops = (stop - start for stop in self.stops if stop > len(self.tokens))
            end, span = min([len(tokens), *stops]), self.images.next_span(len(self.tokens))
            if span and span.start <= len(self.tokens):
                self._read_image(span, tokens[done : min(end, span.end - start)])
            else:
                end = min(end, span.start - start) if span else end
                self._run(tokens[done : min(end, done + self.model.chunk)], 0)
            if len(self.tokens) in self.stops:
                self.stops.remove(len(self.tokens))
                self.on_stop()

    def roll_back(self, length: int) -> None:
        if not self._drop_after(length):
            replay = self.tokens[:length]
            self._return_to_checkpoint()
            self.read(replay[len(self.tokens) :])

    def rewind(self, length: int) -> int:
        if not self._drop_after(length):
            self._return_to_checkpoint()
        return len(self.tokens)

    def checkpoint(self) -> SavedState:
        """Saves the recurrent state or the sliding window, as it is after all its tokens."""
        if (length := len(self.tokens)) not in self._checkpoints:
            self._checkpoints.add(length, self.model.ctx.save(self.id, PARTIAL))
        return self._checkpoints[length]

    def restore_checkpoint(self, length: int, state: SavedState) -> bool:
        """Goes back to `length`, where `state` was saved. If that fails, it is left empty."""
        if is_restored := self._restore(length, state, PARTIAL):
            self._checkpoints.add(length, state)
        return is_restored

    def go_idle(self) -> None:
        """The prompt cache has the checkpoints, and a fork must not share a recurrent state."""
        self.stops.clear()
        self.rows_of = None
        if self.model.needs_checkpoints and not self.model.pool.holds_one_sequence:
            self._checkpoints.forget_after(0)
            self.model.drop_recurrent_state(self.id)

    def take_over(self, other: Self) -> None:
        super().take_over(other)
        self.hidden, other.hidden = other.hidden, self.hidden
        self.features, other.features = other.features, self.features
        self._checkpoints, other._checkpoints = other._checkpoints, self._checkpoints

    def fork_from(self, other: Self, length: int) -> None:
        super().fork_from(other, length)
        for own, theirs in zip(self._stored_rows, other._stored_rows, strict=True):
            own.write(0, theirs.array[:length])

    def save_block(self, start: int, end: int) -> list[Bytes]:
        rows = (rows.array[start:end].flatten().view(np.uint8) for rows in self._stored_rows)
        return [*rows, *super().save_block(start, end)]

    def load_block(self, tokens: Sequence[int], parts: Sequence[Bytes]) -> bool:
        for rows, part in zip(self._stored_rows, parts, strict=False):
            rows.write(len(self.tokens), part.view(np.float32).reshape(len(tokens), -1))
        return super().load_block(tokens, parts[len(self._stored_rows) :])

    def close(self) -> None:
        super().close()
        self._checkpoints.forget_after(0)
        self._last_pass, self.rows_of = 0, None
        # At once, since `on_stop` makes a cycle, which may wait long for the garbage collector.
        self.hidden.clear()
        self.features.clear()

    @property
    def _stored_rows(self) -> list[RowsByPosition]:
        """Those that a head may have to catch up on."""
        hidden = [self.hidden] if self.model.keeps_every_hidden else []
        return [*hidden, self.features] if self.model.feature_layers else hidden

    def _may_outrun_snapshots(self, rows: int) -> bool:
        """Whether a rollback could undo this pass beyond llama.cpp's snapshots.

        A draft model has none. A target's cover a short draft, but not the whole of a pass, as
        when plain passes are timed after the prompt.
        """
        return not self.model.is_target or self._was_reading or rows > self.model.snapshots + 1

    def _checkpoint_before_pass(self) -> None:
        """The one after a prompt stays in RAM, where later ones do not replace it."""
        length, checkpoints = len(self.tokens), self._checkpoints
        if self._was_reading or not self.model.checkpoints_on_device:
            self.checkpoint()
        elif not (checkpoints.on_device and checkpoints.on_device[0] == length):
            checkpoints.on_device = length, self.model.ctx.save(self.id, PARTIAL | ON_DEVICE)

    def _read_image(self, span: ImageSpan, tokens: Sequence[int]) -> None:
        assert self.rows_of
        self.is_reading = True  # so that a request with the same image waits for these cells
        try:
            rows = self.rows_of(span).after(len(self.tokens) - span.start)
        finally:
            self.is_reading = False
        self._run(tokens[: self.model.chunk] if rows.is_causal else tokens, 0, rows)
        self._last_pass = 0  # snapshots count in positions, which an image's cells may share

    def _remove_from(self, length: int) -> bool:
        return self.remove_cells_from(self.position_of(length))

    def _run(self, tokens: Sequence[int], rows: int, image: ImageRows | None = None) -> Work:
        start = len(self.tokens)
        work = Work(self.id, tokens, self.position_of(start), rows, image=image)
        work.prompt_left = self.prompt_length - start
        self.is_reading = not rows
        try:
            self.model.submit(work)
        except DraftscopeError:
            # A pass that broke off leaves its cells behind, and a recurrent state half updated.
            if work.broke_off:
                del self.tokens[(start := self.images.whole_spans(start)) :]
                if self.model.is_recurrent or not self._remove_from(start):
                    self._return_to_checkpoint()
            raise
        finally:
            self.is_reading = False
        if start and self.model.last_spoilt_pass > self._state_since:
            self._cut(0)
            raise DraftscopeError(SPOILT)
        self._last_pass = self._state_since = self.model.passes
        self._last_pass_start = start
        self.tokens += work.tokens
        self.pin_cells()
        if work.hidden is not None:
            self.hidden.write(len(self.tokens) - len(work.hidden), work.hidden)
        if work.features is not None:
            self.features.write(start, work.features)
        return work

    def _drop_after(self, length: int) -> bool:
        """False where that takes a checkpoint."""
        if length >= len(self.tokens):
            return True
        model, position = self.model, self.position_of(length)
        self._checkpoints.forget_after(length)
        is_in_last_pass = self._last_pass == model.passes and length >= self._last_pass_start
        if length and not is_in_last_pass:
            # The next pass moves the snapshots, and may overwrite cells that have left the window.
            first_needed = max(0, position + 1 - model.window)
            if model.is_recurrent or (
                model.window and model.ctx.first_position(self.id) > first_needed
            ):
                return False
        if length and model.journal and not model.journal.roll_back(self.id, position):
            return False
        if not self.remove_cells_from(position):  # the pass was too long to leave snapshots
            return False
        del self.tokens[length:]
        return True

    def _return_to_checkpoint(self) -> None:
        """The latest one, or else an empty cache."""
        on_device = self._checkpoints.on_device
        if on_device and on_device[0] >= self._checkpoints.latest:
            self._restore(*on_device, PARTIAL | ON_DEVICE)
        elif length := self._checkpoints.latest:
            self.restore_checkpoint(length, self._checkpoints[length])
        else:
            self._cut(0)

    def _restore(self, length: int, state: SavedState, flags: int) -> bool:
        is_restored = self.model.restore(self.id, state, flags) and self._remove_from(length)
        self._cut(length if is_restored else 0)
        return is_restored

    def _cut(self, length: int) -> None:
        if not length:
            self.remove_cells_from(0)
        del self.tokens[length:]
        self._checkpoints.forget_after(length)
        self._last_pass, self._state_since = 0, self.model.passes
