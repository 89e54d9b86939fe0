"""Times a head, which needs the target to have read some text."""

from collections.abc import Callable
from contextlib import closing
from typing import Any
from weakref import WeakKeyDictionary

from ..decoding.drafters.model import DraftCosts
from ..llama.heads import Head
from ..llama.model import Model
from ..llama.sequence import ModelSequence
from .calibrator import probe_text

TIMED_TOKENS = 48  # enough of the target's states for time_draft

# The target's own head outlasts a change of draft, and need not be timed again.
_costs: WeakKeyDictionary[Head, DraftCosts] = WeakKeyDictionary()


def head_costs(
    head: Head, target: Model, time: Callable[[Any, list[int]], DraftCosts]
) -> DraftCosts:
    """`time` gets a sequence of the head's, and the text that the target has read."""
    if head not in _costs:
        text = probe_text(target)[:TIMED_TOKENS]
        with closing(ModelSequence(target)) as read, closing(head.sequence_for(read)) as sequence:
            read.evaluate(text, 0)
            costs = time(sequence, text)
        _costs[head] = costs if head.has_cache else DraftCosts(costs.step_ms, 0.0)
    return _costs[head]
