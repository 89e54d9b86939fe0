"""Finds the longest cached prefix of a prompt, and alone decides what is kept and evicted.

A finished sequence stays in its model's KV cache, idle, where a later one can share its cells.
When it is evicted, or the engine has nothing to do, its blocks go to the store.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from ..decoding.interfaces import common_prefix
from ..decoding.prefill import ANY_PASSES, Recipe
from ..llama.cells import KvSequence
from ..llama.context import SavedState
from ..llama.model import Model
from ..llama.sequence import ModelSequence
from ..system.machine import available_bytes
from .entries import BLOCK, Chain, Entry, Kind
from .identity import root_key
from .stops import NEAR, fork_stop
from .store import Store

FEWEST_STORED = 64  # guessed: the blocks of a shorter text are as quickly read again
LOW_MEMORY_BYTES = 10**9  # guessed: with less free, a pool reuses idle cells rather than grow
PASSING_KEPT = 3  # along one text: a step's start and end, and the end of the step before


@dataclass(frozen=True)
class Terms:
    """How a request uses the cache."""

    owner: str = ""  # whose files its text may go into; with none, it stays off the disk
    reuses: bool = True  # or else it reads its whole prompt, and is the first to be evicted
    recipe: Recipe = ANY_PASSES
    stops: Mapping[int, Kind] = field(default_factory=dict)


@dataclass(eq=False)
class Resident:
    """A sequence in a model's KV cache."""

    sequence: KvSequence
    root: str  # its model's key
    terms: Terms
    prompt: Sequence[int]
    stops: dict[int, Kind] = field(default_factory=dict)
    reused: int | None = None  # how many tokens it began with; None while they are being loaded
    is_running: bool = True
    last_used: float = field(default_factory=time.time)
    unsaved: list[Entry] = field(default_factory=list)  # what the disk may lack, from the start

    @property
    def chain(self) -> Chain:
        return Chain(self.root, self.sequence.tokens)

    @property
    def is_filling(self) -> bool:
        """Whether it is loading or reading its prompt. A draft that would not pay never reads."""
        return self.is_running and (self.reused is None or self.sequence.is_reading)

    @property
    def is_storable(self) -> bool:
        return self.terms.reuses and not self.sequence.model.pool.holds_one_sequence


class PromptCache:
    def __init__(self) -> None:
        self.store = Store()
        self._residents: dict[KvSequence, Resident] = {}  # the least recently used first

    def manage(self, model: Model) -> None:
        model.make_room = partial(self._evict_one, model)

    def acquire(self, sequence: KvSequence, prompt: Sequence[int], terms: Terms) -> Iterator[int]:
        """Fills an empty sequence with the longest usable prefix of all but the last token.

        Yields how far it has got after each stored block. `release` must follow in any case.
        """
        model, wanted = sequence.model, prompt[:-1]
        resident = Resident(sequence, root_key(model), terms, prompt)
        chain = Chain(resident.root, wanted)
        source, in_memory = self._best_resident(model, wanted, terms)
        blocks = self._stored_blocks(chain, in_memory, terms.recipe) if resident.is_storable else []
        shared = blocks[-1][1] if blocks else in_memory
        length = terms.recipe.resumable(shared)
        restores = model.needs_checkpoints and resident.is_storable
        checkpoints = self._checkpoints(chain, length, terms.recipe) if restores else []
        if restores:
            length = checkpoints[-1].end if checkpoints else 0
        blocks = [(block, end) for block, end in blocks if in_memory < length > block.start]

        self._residents[sequence] = resident
        from_memory = blocks[0][0].start if blocks else length
        self._start_from(resident, source if from_memory else None, from_memory)
        for block, _ in blocks:
            parts = self.store.read(block)
            if parts is None or not sequence.load_block(block.tokens, parts):
                break
            yield len(sequence.tokens)
        length = terms.recipe.resumable(min(length, len(sequence.tokens)))
        if isinstance(sequence, ModelSequence):
            self._resume(resident, sequence, length, checkpoints if restores else None, shared)
        else:
            sequence.rewind(length)
        resident.reused = len(sequence.tokens)

    def release(self, sequence: KvSequence, *, keep: bool = True) -> None:
        """Without `keep`, as after a failure that may have spoilt it, it is dropped."""
        resident = self._residents.pop(sequence, None)
        if resident:
            resident.is_running, resident.last_used = False, time.time()
        if not (resident and resident.reused is not None and keep and sequence.tokens):
            sequence.close()
            return
        if isinstance(sequence, ModelSequence) and sequence.model.needs_checkpoints:
            self._save_checkpoint(resident, sequence)
        sequence.go_idle()
        self._residents[sequence] = resident
        if resident.is_storable:
            self._list_unsaved(resident)
        for other in self._idle(sequence.model)[:-1]:
            if _supersedes(resident, other) or not other.terms.reuses:
                self._drop(other)

    def swap_out(self, sequence: KvSequence) -> None:
        """Frees a running sequence's cells for others. `acquire` gets them back."""
        self.release(sequence)
        if sequence in self._residents:
            self._evict(self._residents[sequence])

    def others_reading(self, model: Model, prompt: Sequence[int]) -> Callable[[], bool] | None:
        """Where others are reading this prompt's prefix: a test of whether they still are."""
        ahead = []
        for other in self._residents.values():
            if other.sequence.model is model and other.is_storable and other.is_filling:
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
                entry, *rest = resident.unsaved
                resident.unsaved = []  # if it fails, the rest could not be used without it
                with suppress(MemoryError):
                    if self._persist(resident, entry):
                        resident.unsaved = rest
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
        while self._evict_one(model):
            pass

    def _best_resident(
        self, model: Model, wanted: Sequence[int], terms: Terms
    ) -> tuple[Resident | None, int]:
        best, longest = None, 0
        for resident in self._residents.values():
            if resident.sequence.model is model and terms.reuses:
                valid = terms.recipe.valid_length(resident.terms.recipe)
                length = min(valid, common_prefix(resident.sequence.tokens, wanted))
                if length >= max(longest, 1):
                    best, longest = resident, length
        return best, longest

    def _stored_blocks(
        self, chain: Chain, in_memory: int, recipe: Recipe
    ) -> list[tuple[Entry, int]]:
        """Those that reach beyond what is in memory, each with where its match ends."""
        found: list[tuple[Entry, int]] = []
        for index in range(in_memory // BLOCK, len(chain.parents)):
            tokens = chain.tokens[index * BLOCK : (index + 1) * BLOCK]
            ends = {
                entry: min(
                    entry.start + common_prefix(entry.tokens, tokens),
                    recipe.valid_length(entry.recipe),
                )
                for entry in self.store.entries(chain.parents[index])
                if entry.kind == "block"
            }
            best = max(ends, key=ends.__getitem__, default=None)
            if best is None or ends[best] <= best.start:
                break
            found.append((best, ends[best]))
            if ends[best] < best.start + BLOCK:
                break
        return found if found and found[-1][1] > in_memory else []

    def _checkpoints(self, chain: Chain, length: int, recipe: Recipe) -> list[Entry]:
        """Those along a text that a run of this recipe can go on from, in order."""
        found = (
            entry
            for parent in chain.parents
            for entry in self.store.entries(parent)
            if entry.kind != "block" and chain.holds(entry)
            if entry.end <= min(length, recipe.valid_length(entry.recipe))
            if entry.end == recipe.resumable(entry.end)
        )
        return sorted(found, key=lambda entry: entry.end)

    def _start_from(self, resident: Resident, source: Resident | None, length: int) -> None:
        """Shares the source's cells, or takes its place where little would be lost by that."""
        sequence, model = resident.sequence, resident.sequence.model
        # Kernels other than ours round by where cells lie, so a fixed recipe needs an empty pool.
        needs_pool = resident.terms.recipe.is_fixed
        if needs_pool or available_bytes() < LOW_MEMORY_BYTES:
            for other in self._idle(model):
                if other is not source:
                    self._evict(other)
        if source is None:
            return
        loses_little = len(source.sequence.tokens) - length <= NEAR
        is_spent = loses_little and (
            source.terms.owner == resident.terms.owner or not source.unsaved
        )
        has_spare_id = model.has_free_id or any(other is not source for other in self._idle(model))
        if source.is_running or (has_spare_id and not (is_spent or needs_pool)):
            self._residents[source.sequence] = self._residents.pop(source.sequence)  # just used
            sequence.fork_from(source.sequence, length)
            return
        if not is_spent:
            self._set_aside(source)
        del self._residents[source.sequence]
        sequence.take_over(source.sequence)
        if resident.is_storable:
            sequence.keep_cells(length)

    def _resume(
        self,
        resident: Resident,
        sequence: ModelSequence,
        length: int,
        checkpoints: list[Entry] | None,
        shared: int,
    ) -> None:
        """Goes back to `length`, or to the last checkpoint before it, and plans the next ones."""
        recipe = resident.terms.recipe
        if checkpoints is None:
            while (reached := sequence.rewind(length)) != (length := recipe.resumable(reached)):
                pass
        else:
            self._restore_latest(sequence, [entry for entry in checkpoints if entry.end <= length])
        sequence.prompt_length = len(resident.prompt)
        if sequence.model.needs_checkpoints:
            stops = dict(resident.terms.stops)
            if fork := fork_stop(shared, len(sequence.tokens)):
                stops[fork] = "lasting"
            resident.stops |= {recipe.resumable(stop): kind for stop, kind in stops.items()}
            sequence.stops.update(stop for stop in resident.stops if stop > len(sequence.tokens))
            sequence.on_stop = partial(self._save_checkpoint, resident, sequence)

    def _restore_latest(self, sequence: ModelSequence, checkpoints: list[Entry]) -> None:
        for entry in reversed(checkpoints):
            if parts := self.store.read(entry):
                sequence.restore_checkpoint(entry.end, SavedState(*parts))
                return
        sequence.rewind(0)

    def _save_checkpoint(self, resident: Resident, sequence: ModelSequence) -> None:
        state, length = sequence.checkpoint(), len(sequence.tokens)
        if not sequence.model.pool.holds_one_sequence:
            kind = resident.stops.get(length, "passing")
            entry = resident.chain.entry(kind, length, resident.terms.recipe)
            self.store.hold(entry, lambda: state, time.time())

    def _list_unsaved(self, resident: Resident) -> None:
        """Its blocks and checkpoints, less the passing ones that later steps have outdated."""
        chain, terms = resident.chain, resident.terms
        checkpoints: list[Entry] = []
        if resident.sequence.model.needs_checkpoints:
            checkpoints = self._checkpoints(chain, len(chain.tokens), terms.recipe)
        for outdated in [entry for entry in checkpoints if entry.kind == "passing"][:-PASSING_KEPT]:
            checkpoints.remove(outdated)
            self.store.discard(outdated, terms.owner)
        # Others age, and so make way: a long chat leaves two lasting ones with each turn.
        lasting = [entry for entry in checkpoints if entry.kind == "lasting"]
        checkpoints = [
            entry
            for entry in checkpoints
            if entry.end >= (resident.reused or 0) or entry in (*lasting[:1], *lasting[-1:])
        ]
        for entry in checkpoints:
            self.store.touch(entry, resident.last_used)
        if len(chain.tokens) >= FEWEST_STORED and self.store.disk.accepts(terms.owner):
            entries = [*chain.blocks(terms.recipe), *checkpoints]
            resident.unsaved = sorted(
                entries, key=lambda entry: (entry.start, entry.kind != "block")
            )

    def _persist(self, resident: Resident, entry: Entry) -> bool:
        owner, disk = resident.terms.owner, self.store.disk
        if entry.kind != "block":  # it may have been evicted from RAM, which spoils nothing else
            self.store.persist(entry, lambda: None, owner, resident.last_used)
            return True
        save = partial(resident.sequence.save_block, entry.start, entry.end)
        if not self.store.persist(entry, save, owner, resident.last_used):
            return False
        for other in disk.entries(entry.parent):  # the same block, from when it was shorter
            is_shorter = other.tokens == entry.tokens[: len(other.tokens)] != entry.tokens
            if is_shorter and (other.kind, other.recipe) == (entry.kind, entry.recipe):
                disk.discard(other, owner)
        return True

    def _set_aside(self, resident: Resident) -> None:
        """To the disk if it may go there, and else to RAM."""
        sequence = resident.sequence
        if not resident.is_storable or len(sequence.tokens) < FEWEST_STORED:
            return
        while resident.unsaved and self._persist(resident, resident.unsaved.pop(0)):
            pass
        for block in resident.chain.blocks(resident.terms.recipe):
            if block not in self.store.disk.entries(block.parent):
                save = partial(sequence.save_block, block.start, block.end)
                self.store.hold(block, save, resident.last_used)
                if not self.store.touch(block, resident.last_used):
                    break  # RAM is full of blocks that rank higher

    def _idle(self, model: Model) -> list[Resident]:
        residents = self._residents.values()
        return [
            other for other in residents if other.sequence.model is model and not other.is_running
        ]

    def _evict_one(self, model: Model) -> bool:
        idle = self._idle(model)
        if idle:
            self._evict(idle[0])
        return bool(idle)

    def _evict(self, resident: Resident) -> None:
        self._set_aside(resident)
        self._drop(resident)

    def _drop(self, resident: Resident) -> None:
        del self._residents[resident.sequence]
        resident.sequence.close()


def _supersedes(resident: Resident, other: Resident) -> bool:
    """Whether the other holds nothing that this one lacks."""
    tokens, terms = other.sequence.tokens, resident.terms
    is_alike = (terms.owner, terms.recipe) == (other.terms.owner, other.terms.recipe)
    return terms.reuses and is_alike and resident.sequence.tokens[: len(tokens)] == tokens
