"""An EAGLE-3 head, which guesses one token after another."""

from functools import partial

from ...decoding.drafters.base import Drafter
from ...decoding.drafters.model import ModelDrafter
from ...decoding.probe import time_draft
from ...llama.feature_heads import Eagle3Head
from ..head_timing import head_costs
from ..pair import LoadedPair


def build(pair: LoadedPair) -> Drafter | None:
    if not isinstance(head := pair.draft, Eagle3Head):
        return None
    costs = head_costs(head, pair.target, partial(time_draft, head))
    return ModelDrafter(head, costs, name=head.name)
