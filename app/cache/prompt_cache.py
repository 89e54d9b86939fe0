"""Gives each prompt its longest cached prefix, and alone decides what is kept and evicted.

A finished sequence stays in its model's KV cache, idle, where a later one can share its cells.
When it is evicted, or the engine has nothing to do, its blocks go to the store.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from ..llama.cells import KvSequence
from ..llama.context import SavedState
from ..llama.model import Model
from ..llama.sequence import ModelSequence
from ..system.machine import available_bytes
from ..system.sequences import common_prefix
from .identity import root_key
from .matching import Match, longest_match
from .residents import Resident, Terms, distinct_tokens
from .saving import FEWEST_STORED, list_unsaved, save_checkpoint, set_aside, write_next
from .stops import NEAR, fork_stop
from .store import Store

IDLE_SHARE = 0.3  # guessed: of the memory that they could have, the most that idle sequences take


class PromptCache:
    def __init__(self) -> None:
        self.store = Store()
        self._residents: dict[KvSequence, Resident] = {}  # the least recently used first

    def manage(self, model: Model) -> None:
        model.make_room = partial(self._evict_one, model)

    def acquire(self, sequence: KvSequence, prompt: Sequence[int], terms: Terms) -> Iterator[int]:
        """Fills an empty sequence with the longest usable prefix of the prompt.

        Yields how far it has got after each stored block. `release` must follow in any case.
        """
        resident = Resident(sequence, root_key(sequence.model), terms, prompt)
        match = longest_match(resident, self._residents_of(sequence.model), self.store)
        self._residents[sequence] = resident
        self._clear_the_way(resident, match.source)
        if match.source:
            self._start_from(match.source, resident, match.from_source)
        for block in match.blocks:
            parts = self.store.read(block)
            if parts is None or not sequence.load_block(block.tokens, parts):
                break
            yield min(len(sequence.tokens), match.length)
        self._rewind_to_match(resident, match)
        if isinstance(sequence, ModelSequence):
            self._plan_checkpoints(resident, sequence, match)
        resident.reused = len(sequence.tokens)

    def release(self, sequence: KvSequence, *, keep: bool = True) -> None:
        """Without `keep`, as after a failure that may have spoilt it, it is dropped."""
        resident = self._residents.pop(sequence, None)
        if keep:  # part of an image is of no use
            sequence.rewind(sequence.images.whole_spans(len(sequence.tokens)))
        if resident:
            resident.is_running, resident.last_used = False, time.time()
        if not (resident and resident.reused is not None and keep and sequence.tokens):
            sequence.close()
            return
        for other in self._idle(sequence.model):
            if resident.supersedes(other) or not other.terms.reuses:
                self._drop(other)
        self._residents[sequence] = resident
        if isinstance(sequence, ModelSequence) and sequence.model.needs_checkpoints:
            save_checkpoint(self.store, resident, sequence)
        sequence.go_idle()
        if resident.is_storable:
            list_unsaved(self.store, resident)

    def swap_out(self, sequence: KvSequence) -> None:
        """Frees a running sequence's cells for others. `acquire` gets them back."""
        self.release(sequence)
        if sequence in self._residents:
            self._evict(self._residents[sequence])

    def others_reading(self, model: Model, prompt: Sequence[int]) -> Callable[[], bool] | None:
        """Where others are reading this prompt's prefix: a test of whether they still are."""
        ahead = []
        for other in self._residents_of(model):
            if other.is_storable and other.is_filling:
                shared = common_prefix(other.prompt[:-1], prompt[:-1])
                if shared - len(other.sequence.tokens) >= FEWEST_STORED:
                    ahead.append((other, shared))
                    if isinstance(other.sequence, ModelSequence) and model.needs_checkpoints:
                        other.stops[shared] = "lasting"
                        other.sequence.stops.add(shared)
        if not ahead:
            return None
        return lambda: any(
            other.is_filling and len(other.sequence.tokens) < shared for other, shared in ahead
        )

    @property
    def has_unsaved(self) -> bool:
        return any(resident.unsaved for resident in self._residents.values())

    def save_next(self) -> None:
        """Writes one entry to the disk, so that a new job waits for no more than that."""
        for resident in reversed(self._residents.values()):
            if resident.unsaved:
                write_next(self.store, resident)
                return

    def forget(self, owner: str | None) -> None:
        """Once an owner's files, or all, have been cleared, they must not be written again."""
        for resident in list(self._residents.values()):
            if owner in (None, resident.terms.owner):
                resident.terms = replace(resident.terms, owner="")
                if not resident.is_running:
                    self._drop(resident)
        if owner is None:
            self.store.drop_held()

    def evict_idle(self, model: Model) -> None:
        for resident in self._idle(model):
            self._evict(resident)

    def _clear_the_way(self, resident: Resident, source: Resident | None) -> None:
        """A pool in RAM never shrinks, so idle sequences make way before it has grown too large.

        A fixed recipe needs the pool to itself, since stock kernels round by where cells lie.
        """
        model = resident.sequence.model
        idle = [other for other in self._idle(model) if other is not source]
        if resident.terms.recipe.is_fixed:
            for other in idle:
                self._evict(other)
        elif idle and not model.info.gpu_layers:
            token_bytes = model.weights.file.profile.cache_bytes_per_token
            idle_bytes = token_bytes * distinct_tokens(idle)
            budget_bytes = IDLE_SHARE * (available_bytes() + idle_bytes)
            while idle and idle_bytes > budget_bytes:
                self._evict(idle.pop(0))
                idle_bytes = token_bytes * distinct_tokens(idle)

    def _start_from(self, source: Resident, resident: Resident, length: int) -> None:
        """Shares the source's cells, or takes its place where little would be lost by that."""
        sequence, model = resident.sequence, resident.sequence.model
        is_saved = source.terms.owner == resident.terms.owner or not source.unsaved
        is_spent = is_saved and len(source.sequence.tokens) - length <= NEAR
        has_spare_id = model.has_free_id or any(other is not source for other in self._idle(model))
        if source.is_running or (has_spare_id and not (is_spent or resident.terms.recipe.is_fixed)):
            # It is now the last to be evicted, should the fork need another's id.
            self._residents[source.sequence] = self._residents.pop(source.sequence)
            sequence.fork_from(source.sequence, length)
            return
        if not is_spent:
            set_aside(self.store, source)
        del self._residents[source.sequence]
        sequence.take_over(source.sequence)
        if resident.is_storable:  # or else it has checkpoints of its own to rewind to
            sequence.keep_cells(length)

    def _rewind_to_match(self, resident: Resident, match: Match) -> None:
        """A last block may reach beyond the match, and a damaged one leaves it short."""
        sequence = resident.sequence
        length = resident.resumable(min(match.length, len(sequence.tokens)))
        if match.checkpoints is None or not isinstance(sequence, ModelSequence):
            while (reached := sequence.rewind(length)) != resident.resumable(reached):
                length = resident.resumable(reached)
            return
        for entry in reversed(match.checkpoints):
            if entry.end <= length and (parts := self.store.read(entry)):
                sequence.restore_checkpoint(entry.end, SavedState(*parts))
                return
        sequence.rewind(0)

    def _plan_checkpoints(self, resident: Resident, sequence: ModelSequence, match: Match) -> None:
        sequence.prompt_length = len(resident.prompt)
        if not sequence.model.needs_checkpoints:
            return
        stops = dict(resident.terms.stops)
        if fork := fork_stop(match.shared, len(sequence.tokens)):
            stops[fork] = "lasting"
        resident.stops |= {resident.resumable(stop): kind for stop, kind in stops.items()}
        sequence.stops.update(stop for stop in resident.stops if stop > len(sequence.tokens))
        sequence.on_stop = partial(save_checkpoint, self.store, resident, sequence)

    def _residents_of(self, model: Model) -> list[Resident]:
        return [other for other in self._residents.values() if other.sequence.model is model]

    def _idle(self, model: Model) -> list[Resident]:
        return [other for other in self._residents_of(model) if not other.is_running]

    def _evict_one(self, model: Model) -> bool:
        idle = self._idle(model)
        if idle:
            self._evict(idle[0])
        return bool(idle)

    def _evict(self, resident: Resident) -> None:
        set_aside(self.store, resident)
        self._drop(resident)

    def _drop(self, resident: Resident) -> None:
        del self._residents[resident.sequence]
        resident.sequence.close()
