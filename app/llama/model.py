"""A model with one context, whose pool of KV cells and whose passes its sequences share."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

import llama_cpp
import numpy as np
from msgspec.structs import replace

from ..decoding.interfaces import LARGEST_PASS, Logits
from ..gguf.memory import SNAPSHOTS, chunk_for
from ..protocol.errors import DraftscopeError
from .context import PARTIAL, BatchSpan, CacheFullError, Context, SavedState, States
from .journal import StateJournal, can_journal
from .shortlist import SMALLEST_VOCABULARY, VocabularyShortlist
from .weights import Weights

Result = TypeVar("Result")


@dataclass(eq=False)
class Work(BatchSpan):
    """A span that waits for a pass, and then holds what the pass gave."""

    layer: int = 0  # which of an MTP head's layers runs
    prompt_left: int = 0  # the tokens of its prompt that are still to be read, these included
    broke_off: bool = False  # its pass began, and failed or was aborted
    logits: Logits | None = None
    hidden: States | None = None  # the last layer's: for every token, or for those with logits
    features: States | None = None  # for every token: some layers' inputs, side by side


class Model:
    def __init__(
        self, weights: Weights, *, is_target: bool, largest_image: int = 0, **settings: Any
    ) -> None:
        """`settings` are fields of llama_context_params, which only a head has.

        `largest_image` is in cells, for a model that must read each image in one pass.
        """
        self.weights, self.info, self.tokenizer = weights, weights.info, weights.tokenizer
        self.is_target, is_head = is_target, "ctx_other" in settings
        self.is_recurrent = weights.is_recurrent and not is_head
        self.pool, self.context = weights.pool, self.info.context
        chunk = chunk_for(weights.file.profile, self.info.gpu_layers, is_target=is_target)
        self.chunk = min(chunk, self.pool.cells)  # as llama.cpp cuts it
        trained_window: int = llama_cpp.llama_model_n_swa(weights.handle)
        keeps_window_only = (
            self.info.cache.window and is_target and trained_window + self.chunk < self.context
        )
        # The size of a window-sized cache, whose older cells get overwritten; or else 0.
        self.window = trained_window if keeps_window_only else 0
        self.needs_checkpoints = self.is_recurrent or self.window > 0
        # llama.cpp overwrites cells that have left the window even in a full-size cache, unless
        # they belong to two sequences. So there each sequence has a twin id, which pins them.
        can_pin = not (self.needs_checkpoints or self.pool.holds_one_sequence)
        self.pinned_window = trained_window if can_pin else 0
        self._free_ids = set(range(self.pool.sequences))
        # One more id holds cells on their way to or from the prompt cache's store.
        self.scratch_id = self.pool.sequences * (2 if self.pinned_window else 1)
        kernels = weights.runtime.kernels_for(weights.kernels)
        rolls_back_state = is_target and self.is_recurrent
        has_journal = kernels and rolls_back_state and can_journal(weights)
        # A long draft needs a checkpoint in every round, which would cross the bus or the network.
        # A draft model rolls back over several passes, so the one on a device would not do for it.
        self.checkpoints_on_device = rolls_back_state and bool(
            self.info.gpu_layers and not trained_window
        )
        defaults = {
            "n_seq_max": 1 if self.pool.holds_one_sequence else self.scratch_id + 1,
            "n_rs_seq": SNAPSHOTS if rolls_back_state and not has_journal else 0,
            "swa_full": not keeps_window_only,
        }
        self.ctx = Context(weights, max(self.chunk, largest_image), **defaults | settings)
        self.journal = StateJournal(kernels, self.ctx) if kernels and has_journal else None
        if kernels and not is_target and self.tokenizer.size >= SMALLEST_VOCABULARY:
            self.ctx.shortlist = VocabularyShortlist(kernels, self.tokenizer.size)
        # How many of a pass's tokens a recurrent state can drop without reading any again.
        self.snapshots: int = (
            LARGEST_PASS if self.journal else llama_cpp.llama_n_rs_seq(self.ctx.handle)
        )
        self._no_state = self.ctx.save(0, PARTIAL) if self.is_recurrent else None
        self.passes = 0  # how many it has run
        # A shared pass also moves other sequences' recurrent states, so its failure spoils them.
        self.last_spoilt_pass = 0
        self.keeps_hidden = self.keeps_every_hidden = False
        self.feature_layers: Sequence[int] = ()
        # The scheduler takes over the first of these, and the prompt cache the second.
        self.submit: Callable[[Work], None] = lambda work: self.run([work])
        self.make_room: Callable[[], bool] = lambda: False

    @property
    def has_free_id(self) -> bool:
        return bool(self._free_ids)

    def expert_bytes(self) -> int:
        """Of experts' weights, that the CPU has read for any model. 0 without our library."""
        kernels = self.weights.runtime.kernels
        return kernels.expert_bytes() if kernels else 0

    def take_id(self) -> int:
        while not self._free_ids:
            if not self.make_room():
                raise DraftscopeError(f"{self.info.file} has no room for another sequence.")
        self._free_ids.remove(seq_id := min(self._free_ids))
        return seq_id

    def free_id(self, seq_id: int) -> None:
        self._free_ids.add(seq_id)

    def twin_of(self, seq_id: int) -> int:
        return seq_id + self.pool.sequences

    def can_share_pass(self, batch: Sequence[Work], work: Work) -> bool:
        """llama.cpp would split a recurrent model's pass in which the spans differ in length."""
        if not (self.is_recurrent and batch):
            return True
        # With no attention at all, it also wants consecutive ids.
        is_adjacent = any(abs(other.seq_id - work.seq_id) == 1 for other in batch)
        has_attention = self.weights.file.profile.cache_bytes_per_token > 0
        return len(work.tokens) == len(batch[0].tokens) and (has_attention or is_adjacent)

    def run(self, batch: Sequence[Work]) -> None:
        """One pass. Its logits are valid until the next, and so is what it gives for heads."""
        batch = sorted(batch, key=lambda work: work.seq_id)
        self.passes += 1
        try:
            with self.journal.recording(batch) if self.journal else nullcontext():
                self.with_room(lambda: self.ctx.process(batch))
        except DraftscopeError as error:
            for work in batch:
                work.broke_off = not isinstance(error, CacheFullError)
            if self.is_recurrent and len(batch) > 1 and batch[0].broke_off:
                self.last_spoilt_pass = self.passes
            raise
        tokens, rows = sum(len(work.tokens) for work in batch), sum(work.rows for work in batch)
        logits = self.ctx.logits(rows)
        hidden_rows = tokens if self.keeps_every_hidden else rows
        hidden = self.ctx.states(hidden_rows) if self.keeps_hidden and hidden_rows else None
        features = self._features(tokens) if self.feature_layers else None
        token = row = 0
        for work in batch:
            own_tokens, own_rows = (
                slice(token, token + len(work.tokens)),
                slice(row, row + work.rows),
            )
            # A drafter keeps its rows from one step to the next, while others run theirs.
            work.logits = logits[own_rows] if self.is_target else logits[own_rows].copy()
            if hidden is not None:
                work.hidden = hidden[own_tokens if self.keeps_every_hidden else own_rows]
            if features is not None:
                work.features = features[own_tokens]
            token, row = own_tokens.stop, own_rows.stop

    def with_room(self, action: Callable[[], Result]) -> Result:
        """Evicts idle sequences until `action` finds enough free cells."""
        while True:
            try:
                return action()
            except CacheFullError:
                if not self.make_room():
                    raise

    def restore(self, seq_id: int, state: SavedState, flags: int = 0) -> bool:
        while not self.ctx.restore(seq_id, state, flags):
            if not self.make_room():
                return False
        return True

    def drop_recurrent_state(self, seq_id: int) -> None:
        """Keeps the sequence's KV cells. No call does only this, but an empty state has none."""
        if self._no_state:
            self.ctx.restore(seq_id, self._no_state, PARTIAL)

    def keep_features(self, layers: Sequence[int]) -> None:
        """The inputs of these layers. One past the last stands for the last one's output."""
        count = self.weights.file.profile.layers
        for layer in {*self.feature_layers, *layers} - {count}:
            self.ctx.keep_layer_input(layer, layer in layers)
        self.feature_layers = layers
        if count in layers:
            self.keep_hidden(every_token=True)

    def keep_hidden(self, *, every_token: bool) -> None:
        """Keeping them all stops llama.cpp from skipping Gemma 4's last layers in a prompt."""
        self.ctx.keep_states(outputs_only=not every_token)
        self.keeps_hidden, self.keeps_every_hidden = True, every_token

    def note_likely(self, text: Iterable[int], runners_up: Iterable[int]) -> None:
        """A drafter with a shortlist scores these tokens from now on."""
        if self.ctx.shortlist:
            self.ctx.shortlist.note(text, runners_up)

    def set_threads(self, threads: int) -> None:
        self.ctx.set_threads(threads)
        self.info = replace(self.info, threads=threads)

    def close(self) -> None:
        if self.journal:
            self.journal.close()
        self.ctx.close()
        self.weights.close()

    def _features(self, tokens: int) -> States:
        output = self.weights.file.profile.layers
        return np.hstack([
            self.ctx.states(tokens) if layer == output else self.ctx.layer_input(layer, tokens)
            for layer in self.feature_layers
        ])  # fmt: skip
