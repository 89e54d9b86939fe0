"""Finds the longest prefix of a prompt that the residents and the store hold between them."""

from collections.abc import Iterable
from typing import NamedTuple

from ..decoding.prefill import Recipe
from ..system.sequences import common_prefix
from .entries import BLOCK, Chain, Entry
from .residents import Resident
from .store import Store


class Match(NamedTuple):
    source: Resident | None  # it has the first `from_source` tokens
    from_source: int
    blocks: list[Entry]  # these have the rest
    checkpoints: list[Entry] | None  # up to `length`, in order; None where none is needed
    length: int  # how many tokens can be used
    shared: int  # how many match; more than `length` where no checkpoint lies there


def longest_match(wanting: Resident, others: Iterable[Resident], store: Store) -> Match:
    """Leaves out the prompt's last token, since a pass over it must give the first logits."""
    chain, recipe = Chain(wanting.root, wanting.prompt[:-1]), wanting.terms.recipe
    source, in_memory = None, 0
    for other in others if wanting.terms.reuses else ():
        matching = common_prefix(other.sequence.tokens, chain.tokens)
        if (usable := min(matching, recipe.valid_length(other.terms.recipe))) >= max(in_memory, 1):
            source, in_memory = other, usable
    blocks: list[Entry] = []
    in_store = 0
    if wanting.is_storable:
        blocks, in_store = _stored_blocks(store, chain, in_memory // BLOCK, recipe)
    shared = max(in_memory, in_store)
    length, checkpoints = wanting.resumable(shared), None
    if wanting.is_storable and wanting.sequence.model.needs_checkpoints:
        checkpoints = checkpoints_along(store, chain, length, recipe)
        length = checkpoints[-1].end if checkpoints else 0
    blocks = [block for block in blocks if block.start < length] if length > in_memory else []
    from_source = blocks[0].start if blocks else length
    return Match(source if from_source else None, from_source, blocks, checkpoints, length, shared)


def checkpoints_along(store: Store, chain: Chain, length: int, recipe: Recipe) -> list[Entry]:
    """Those within a text's first `length` tokens that a run of this recipe can go on from."""
    found = (
        entry
        for parent in chain.parents
        for entry in store.entries(parent)
        if entry.kind != "block" and chain.holds(entry)
        if entry.end <= min(length, recipe.valid_length(entry.recipe))
        if entry.end == recipe.resumable(entry.end)
    )
    return sorted(found, key=lambda entry: entry.end)


def _stored_blocks(
    store: Store, chain: Chain, first: int, recipe: Recipe
) -> tuple[list[Entry], int]:
    """The best block at each index from `first` on, and where the last one stops matching."""
    blocks, end = [], 0
    for index in range(first, len(chain.parents)):
        start = index * BLOCK
        tokens = chain.tokens[start : start + BLOCK]
        ends = {
            entry: min(
                start + common_prefix(entry.tokens, tokens), recipe.valid_length(entry.recipe)
            )
            for entry in store.entries(chain.parents[index])
            if entry.kind == "block"
        }
        best = max(ends, key=ends.__getitem__, default=None)
        if best is None or ends[best] <= start:
            break
        blocks.append(best)
        if (end := ends[best]) < start + BLOCK:
            break
    return blocks, end
