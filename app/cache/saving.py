"""Copies a resident's blocks and checkpoints into the store."""

import time
from contextlib import suppress
from functools import partial

from ..llama.sequence import ModelSequence
from .entries import Chain, Entry
from .matching import checkpoints_along
from .residents import Resident
from .store import Store

FEWEST_STORED = 64  # guessed: the blocks of a shorter text are as quickly read again
PASSING_KEPT = 3  # along one text: a step's start and end, and the end of the step before


def save_checkpoint(store: Store, resident: Resident, sequence: ModelSequence) -> None:
    """In RAM for now, since a reply is waiting."""
    state, length = sequence.checkpoint(), len(sequence.tokens)
    if not sequence.model.pool.holds_one_sequence:
        kind = resident.stops.get(length, "passing")
        entry = resident.chain.entry(kind, length, resident.terms.recipe)
        store.hold(entry, lambda: state, time.time())


def list_unsaved(store: Store, resident: Resident) -> None:
    """Notes what the disk should hold of a sequence that has just finished."""
    chain, terms = resident.chain, resident.terms
    checkpoints = _prune_checkpoints(store, resident, chain)
    if len(chain.tokens) >= FEWEST_STORED and store.disk.accepts(terms.owner):
        entries = [*chain.blocks(terms.recipe), *checkpoints]
        resident.unsaved = sorted(entries, key=lambda entry: (entry.start, entry.kind != "block"))


def write_next(store: Store, resident: Resident) -> None:
    """If a block cannot be written, those after it would be useless."""
    (entry, *rest), resident.unsaved = resident.unsaved, []
    with suppress(MemoryError):
        if entry.kind != "block":  # it may have left RAM meanwhile, which spoils nothing else
            store.persist(entry, lambda: None, resident.terms.owner, resident.last_used)
        elif not _write_block(store, resident, entry):
            return
        resident.unsaved = rest


def set_aside(store: Store, resident: Resident) -> None:
    """Before an eviction: to the disk if it may go there, and else to RAM."""
    sequence = resident.sequence
    if not resident.is_storable or len(sequence.tokens) < FEWEST_STORED:
        return
    while resident.unsaved:
        write_next(store, resident)
    for block in resident.chain.blocks(resident.terms.recipe):
        if block not in store.disk.entries(block.parent):
            save = partial(sequence.save_block, block.start, block.end)
            if not store.hold(block, save, resident.last_used):
                break


def _prune_checkpoints(store: Store, resident: Resident, chain: Chain) -> list[Entry]:
    """Drops the passing ones that later steps have outdated, and returns those still in use.

    The others age, and so make way: a long chat leaves two lasting ones with each turn.
    """
    if not resident.sequence.model.needs_checkpoints:
        return []
    terms = resident.terms
    checkpoints = checkpoints_along(store, chain, len(chain.tokens), terms.recipe)
    for outdated in [entry for entry in checkpoints if entry.kind == "passing"][:-PASSING_KEPT]:
        checkpoints.remove(outdated)
        store.discard(outdated, terms.owner)
    lasting = [entry for entry in checkpoints if entry.kind == "lasting"]
    in_use = [
        entry
        for entry in checkpoints
        if entry.end >= (resident.reused or 0) or entry in (*lasting[:1], *lasting[-1:])
    ]
    for entry in in_use:
        store.touch(entry, resident.last_used)
    return in_use


def _write_block(store: Store, resident: Resident, block: Entry) -> bool:
    """It replaces the same block from when that was shorter."""
    owner, save = (
        resident.terms.owner,
        partial(resident.sequence.save_block, block.start, block.end),
    )
    if not store.persist(block, save, owner, resident.last_used):
        return False
    for other in store.disk.entries(block.parent):
        is_start = other.tokens == block.tokens[: len(other.tokens)]
        if is_start and other != block and (other.kind, other.recipe) == (block.kind, block.recipe):
            store.disk.discard(other, owner)
    return True
