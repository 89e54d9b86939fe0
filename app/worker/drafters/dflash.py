"""A DFlash head, which guesses a block at once."""

from ...decoding.drafters.base import Drafter
from ...decoding.drafters.block import BlockDrafter
from ...decoding.probe import time_block
from ...llama.feature_heads import DFlashHead
from ..head_timing import head_costs
from ..pair import LoadedPair


def build(pair: LoadedPair) -> Drafter | None:
    if not isinstance(head := pair.draft, DFlashHead):
        return None
    costs = head_costs(head, pair.target, lambda text: time_block(head, len(text)))
    return BlockDrafter(head, costs, head.name)
