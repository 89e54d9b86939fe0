"""What the engine does between requests, so that no reply has to wait for it."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial

from ..decoding.control.draft import Controller
from ..decoding.drafters.base import PricedDrafter
from ..decoding.drafters.model import PREFILL_CHUNK
from ..decoding.probe import time_draft
from ..decoding.sampling import Sampler
from ..llama.sequence import ModelSequence
from ..protocol.drafters import DRAFTERS
from ..protocol.errors import CancelledError
from ..protocol.settings import Sampling
from .calibrator import probe_text
from .pair import LoadedPair
from .sequences import RunSequences

MOST_BACKLOGS = 4  # guessed: the latest conversations that a draft catches up on

Chore = Callable[[], None]


class IdleWork:
    def __init__(self, pair: LoadedPair) -> None:
        self._pair = pair
        self._backlogs: deque[Chore] = deque(maxlen=MOST_BACKLOGS)  # the latest first
        self._measurements: deque[Chore] = deque()

    @property
    def is_waiting(self) -> bool:
        return bool(self._backlogs or self._measurements)

    def do_next(self) -> None:
        """A chore stays to be done if it is cancelled, and is given up if it fails."""
        chores = self._backlogs or self._measurements
        with suppress(Exception):  # a request that needs this work will meet the error, and tell it
            try:
                chores[0]()
            except CancelledError:
                return
        chores.popleft()

    def measure(self, chore: Chore) -> None:
        if chore not in self._measurements:
            self._measurements.append(chore)

    def follow_up(self, run: RunSequences, controller: Controller, history: list[int]) -> None:
        """After a reply in which a drafter may have been left out."""
        for drafter in controller.priced:
            backlog_ms = drafter.prefill_ms(history)
            if drafter in controller.idle:  # it does not pay, unless it was timed on a busy machine
                self.measure(self._retime_draft)
            elif drafter.suits_text and backlog_ms > PREFILL_CHUNK * drafter.token_prefill_ms():
                self._backlogs.appendleft(partial(self._catch_up, drafter.name, run, history))

    def forget_conversations(self) -> None:
        self._backlogs.clear()

    def _retime_draft(self) -> None:
        draft, costs = self._pair.draft, self._pair.draft_costs
        if draft and costs:
            with closing(ModelSequence(draft)) as sequence:
                costs.lower_to(time_draft(sequence, probe_text(draft)))

    def _catch_up(self, name: str, finished: RunSequences, history: Sequence[int]) -> None:
        """What the drafter has read stays in the prompt cache, even if a request interrupts it."""
        run, is_sound = self._pair.new_run(), False
        run.terms, run.chat = finished.terms, finished.chat
        (drafter,) = self._pair.drafters_for(run, [name])
        assert isinstance(drafter, PricedDrafter)
        try:
            if DRAFTERS[name].reads_states:  # a head can read only as far as the target's states
                run.target.images = images = finished.target.images
                # The last token is never looked up.
                list(run.acquire_target([*images.expanded(history), 0]))
                history = history[: run.target.text_length + 1]
            drafter.start(history, Sampler(Sampling()))
            while drafter.prefill_chunk(history):
                pass
            is_sound = True
        except CancelledError:
            is_sound = True
            raise
        finally:
            run.release(keep=is_sound)
