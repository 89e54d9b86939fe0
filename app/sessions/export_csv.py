"""A row for each token."""

from collections.abc import Iterator, Sequence

from ..core.csv_files import csv_bytes
from ..core.wording import provenance
from .session import Session

HEADER = (
    *("run", "position", "id", "text", "origin", "round", "probability", "drafter", "guess"),
    *("guess_probability", "round_draft_ms", "round_verify_ms", "round_end_ms"),
    *("target", "draft", "settings", "build", "hardware"),
)


def to_csv(session: Session) -> bytes:
    return csv_bytes(_rows(session))


def _rows(session: Session) -> Iterator[Sequence[object]]:
    yield HEADER
    for number, run in enumerate(session.runs):
        source = provenance(run).values()
        for position, token in enumerate(run.tokens):
            guess, finished = run.guess_for(position), run.rounds[token.round]
            yield (
                *(number, position, token.id, token.text, token.origin, token.round),
                token.probability,
                *((guess.drafter, guess.label, guess.draft_probability) if guess else ("",) * 3),
                *(finished.draft_ms, finished.verify_ms, finished.end_ms, *source),
            )
