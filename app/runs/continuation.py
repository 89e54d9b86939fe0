"""Continues a reply that was cut or stopped. The new run holds the old rounds, then its own."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

from msgspec import UNSET
from msgspec.structs import replace

from ..protocol.events import RoundFinished, RunFinished, RunStarted, Token
from ..protocol.requests import Request
from .run import Run

AnyReport = TypeVar("AnyReport")


def is_cut_short(run: Run) -> bool:
    return run.finish_reason not in ("end", "stop")


class Continuation:
    def __init__(self, run: Run) -> None:
        rounds = (event for event in run.events() if isinstance(event, RoundFinished))
        self._kept, self._request = list(islice(rounds, run.settled_rounds)), run.request
        self.provenance = replace(run.provenance, lane=UNSET)

    def request(self, more_tokens: int | None) -> Request:
        """With the same seed and sampling, the text is what it would have been without the cut."""
        so_far = tuple(token.id for event in self._kept for token in event.tokens)
        limit = more_tokens and len(so_far) + more_tokens
        options = replace(self._request.options, max_tokens=limit)
        return replace(self._request, options=options, reply_so_far=so_far, time_baseline=True)

    def spliced(
        self, reports: Iterable[AnyReport]
    ) -> Iterator[AnyReport | RoundFinished | RunFinished]:
        """The engine's reports, with the kept rounds inserted before the new ones."""
        start_ms = None if self._kept else 0.0
        for report in reports:
            if isinstance(report, RoundFinished):
                if start_ms is None:  # the first new pass now counts as generation time
                    start_ms = self._kept[-1].round.end_ms + report.round.verify_ms
                later = replace(report.round, end_ms=round(start_ms + report.round.end_ms, 3))
                yield RoundFinished(later, self._renumbered(report.tokens))
            elif isinstance(report, RunFinished):
                yield replace(report, tokens=self._renumbered(report.tokens))
            else:
                yield report
                if isinstance(report, RunStarted):
                    yield from self._kept

    def _renumbered(self, tokens: list[Token]) -> list[Token]:
        return [replace(token, round=token.round + len(self._kept)) for token in tokens]
