"""Asks each drafter about every position of a finished reply.

The result does not depend on a draft length, so it ranks drafts fairly, and any fixed length can be
played out on it without running the target again.
"""

from collections.abc import Sequence

from .drafters.base import Drafter
from .sampling import Sampler


def rehearse(
    drafter: Drafter, prompt: Sequence[int], reply: Sequence[int], sampler: Sampler
) -> list[bool | None]:
    """Whether it guessed each token after the first; None where it had no guess."""
    history = list(prompt)
    drafter.start(history, sampler)
    history += reply[:1]
    hits: list[bool | None] = []
    for token in reply[1:]:
        proposal = drafter.propose(history, [])
        hits.append(proposal.token == token if proposal else None)
        history.append(token)
    return hits
