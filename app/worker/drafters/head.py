"""The target's MTP head: that of an mtp- file, or else the one that is built in."""

from weakref import WeakKeyDictionary

from ...decoding.drafters.base import Drafter
from ...decoding.drafters.model import DraftCosts, ModelDrafter
from ...decoding.probe import time_draft
from ...llama.heads import MtpHead
from ..calibrator import probe_text
from ..pair import LoadedPair

TIMED_TOKENS = 48  # enough of the target's states for time_draft

# Timing a head empties the target's cache, so a change of draft must not time it again.
_costs: WeakKeyDictionary[MtpHead, DraftCosts] = WeakKeyDictionary()


def build(pair: LoadedPair) -> Drafter | None:
    if not (head := pair.draft if isinstance(pair.draft, MtpHead) else pair.own_head):
        return None
    if head not in _costs:
        text = probe_text(pair.target)
        pair.target.roll_back(0)
        pair.target.evaluate(text[:TIMED_TOKENS], 0)
        costs = time_draft(head, text)
        pair.target.roll_back(0)
        _costs[head] = costs if head.has_cache else DraftCosts(costs.step_ms, 0.0)
    return ModelDrafter(head, _costs[head], name="head")
