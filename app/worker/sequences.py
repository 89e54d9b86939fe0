"""One run's sequences, from acquiring them in the prompt cache to releasing them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from ..cache.prompt_cache import PromptCache
from ..cache.residents import Terms
from ..chat.prompt import RenderedPrompt
from ..decoding.drafters.base import Drafter
from ..decoding.drafters.lookup import EarlierReplies, LookupDrafter
from ..decoding.drafters.model import FindPrefix
from ..decoding.prefill import ANY_PASSES
from ..llama.cells import KvSequence
from ..llama.model import Model
from ..llama.sequence import ModelSequence
from ..protocol.requests import Request
from .scheduler import Scheduler


class RunSequences:
    """They are empty, and hold nothing of the models', until they are acquired."""

    def __init__(
        self,
        target: Model,
        earlier: EarlierReplies | None,
        cache: PromptCache,
        scheduler: Scheduler,
    ) -> None:
        self.target, self.lookup = ModelSequence(target), LookupDrafter(earlier)
        self.recalls = earlier is not None  # its drafters may use what earlier replies have left
        self.clock = scheduler.own_clock
        self.terms = Terms()
        # What the target's prompt was made from, unless that was raw text.
        self.chat: tuple[Request, RenderedPrompt] | None = None
        self._cache, self._scheduler = cache, scheduler
        self._drafts: list[KvSequence] = []

    def acquire_target(self, prompt: Sequence[int]) -> Iterator[int]:
        """Yields how many tokens it has loaded so far."""
        yield from self._acquire(self.target, prompt, self.terms)
        self._scheduler.allow_preemption(self._swap)

    def prefix_finder(self, draft: KvSequence) -> FindPrefix:
        """A drafter calls it at its start, since only it knows the prompt in its own tokens."""
        return partial(self._acquire_draft, draft)

    def release(self, *, keep: bool) -> None:
        for sequence in (*self._drafts, self.target):
            self._cache.release(sequence, keep=keep)

    def _acquire_draft(self, draft: KvSequence, prompt: Sequence[int]) -> None:
        self._drafts.append(draft)
        list(self._acquire(draft, prompt, replace(self.terms, recipe=ANY_PASSES)))

    def _acquire(self, sequence: KvSequence, prompt: Sequence[int], terms: Terms) -> Iterator[int]:
        # Agents start several requests with one long prefix at once, which only one need read.
        while terms.reuses and (is_ahead := self._cache.others_reading(sequence.model, prompt)):
            self._scheduler.wait_while(is_ahead)
        for loaded in self._cache.acquire(sequence, prompt, terms):
            yield loaded
            self._scheduler.pause()

    def _swap(self, wait_for_room: Callable[[], None]) -> int:
        """Returns the target's new sequence id."""
        target = self.target
        tokens, prompt_length, rows_of = list(target.tokens), target.prompt_length, target.rows_of
        self._cache.swap_out(target)
        wait_for_room()
        # The last token of a prompt is never looked up, so any will do.
        list(self._acquire(target, [*tokens, 0], self.terms))
        target.prompt_length, target.rows_of = prompt_length, rows_of
        target.read(tokens[len(target.tokens) :])
        return target.id


MakeDrafter = Callable[[RunSequences], Drafter]
