"""KV caches that were set aside, so that a side request does not cost a conversation its own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..decoding.interfaces import common_prefix
from ..decoding.prefill import CacheLayout
from ..system.machine import available_bytes
from .model import Model, SavedCache

# All of these are guessed.
FEWEST_TOKENS = 64  # fewer are as quickly read again
MOST_CACHES, MOST_CONTEXTS = 8, 2  # the shelf holds at most twice the context's tokens
FREE_SHARE = 0.5  # of the free memory, for one more cache
AGEING = 0.9  # a cache's worth, for each that has been set aside since


@dataclass(eq=False)
class Shelved:
    caches: dict[Model, SavedCache]  # the target's, and perhaps a draft model's
    tokens: list[int]
    layout: CacheLayout
    worth: float


class Shelf:
    def __init__(self, target: Model) -> None:
        self._target = target
        self._shelved: list[Shelved] = []
        self._reused = 0  # the tokens that the present cache's last prompt found in it

    def swap_for(
        self, prompt: Sequence[int], layout: CacheLayout, draft: Model | None
    ) -> CacheLayout:
        """Brings back the cache that shares most with the prompt, and returns its layout."""
        held = self._target.tokens
        shared = {one: common_prefix(one.tokens, prompt) for one in self._shelved}
        best, kept = max(shared, key=shared.__getitem__, default=None), common_prefix(held, prompt)
        if best and shared[best] < kept + FEWEST_TOKENS:
            best = None
        # A prompt that wants only the start of a cache leaves the rest of it on the shelf.
        if best and not _is_loss(best.tokens, shared[best]):
            self._shelved.remove(best)
        if _is_loss(held, 0 if best else kept):
            self._set_aside(layout, draft)
        self._reused = shared[best] if best else kept
        if not best:
            return layout
        for model in best.caches.keys() & {self._target, draft}:
            model.restore(best.caches[model])
        return replace(best.layout) if self._target.tokens else CacheLayout()

    def _set_aside(self, layout: CacheLayout, draft: Model | None) -> None:
        """A conversation, which has built on its cache before, outlasts a request that has not."""
        tokens, models = list(self._target.tokens), [*filter(None, (self._target, draft))]
        for one in self._shelved:
            one.worth *= AGEING
        new = Shelved({}, tokens, replace(layout), len(tokens) + self._reused)
        others = (one for one in self._shelved if one.tokens != tokens[: len(one.tokens)])
        ranked = sorted([*others, new], key=lambda one: -one.worth)
        room = MOST_CONTEXTS * self._target.context
        self._shelved = [
            one for one in ranked[:MOST_CACHES] if (room := room - len(one.tokens)) >= 0
        ]
        del ranked  # what was evicted makes room
        if new in self._shelved:
            if sum(model.saved_bytes() for model in models) < FREE_SHARE * available_bytes():
                new.caches = {model: model.save() for model in models}
            else:
                self._shelved.remove(new)

    def clear(self) -> None:
        self._shelved = []


def _is_loss(tokens: Sequence[int], kept: int) -> bool:
    """Going back to `kept` would lose most of them. Less is an edit, or reasoning left out."""
    return len(tokens) - kept >= max(FEWEST_TOKENS, len(tokens) // 3)
