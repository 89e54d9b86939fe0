"""The target's MTP head: that of an mtp- file, or else the one that is built in."""

from functools import partial

from ...decoding.drafters.base import Drafter
from ...decoding.drafters.model import ModelDrafter
from ...decoding.probe import time_draft
from ...llama.heads import MtpHead
from ..head_timing import head_costs
from ..pair import LoadedPair


def build(pair: LoadedPair) -> Drafter | None:
    if not (head := pair.draft if isinstance(pair.draft, MtpHead) else pair.own_head):
        return None
    costs = head_costs(head, pair.target, partial(time_draft, head))
    return ModelDrafter(head, costs, name=head.name)
