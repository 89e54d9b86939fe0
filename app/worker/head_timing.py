"""Times a head, which needs the target to have read some text."""

from collections.abc import Callable
from weakref import WeakKeyDictionary

from ..decoding.drafters.model import DraftCosts
from ..llama.heads import Head
from ..llama.model import Model
from .calibrator import probe_text

TIMED_TOKENS = 48  # enough of the target's states for time_draft

# Timing a head empties the target's cache, so a change of draft must not time it again.
_costs: WeakKeyDictionary[Head, DraftCosts] = WeakKeyDictionary()


def head_costs(head: Head, target: Model, time: Callable[[list[int]], DraftCosts]) -> DraftCosts:
    if head not in _costs:
        text = probe_text(target)[:TIMED_TOKENS]
        target.roll_back(0)
        target.evaluate(text, 0)
        costs = time(text)
        target.roll_back(0)
        _costs[head] = costs if head.has_cache else DraftCosts(costs.step_ms, 0.0)
    return _costs[head]
