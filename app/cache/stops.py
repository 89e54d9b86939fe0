"""Where a prompt gets checkpoints: at the points where a later prompt is likely to part from it.

A recurrent state or a sliding window cannot go back to just any token, as a KV cache can.
"""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from ..protocol.requests import Request
from .entries import Kind

# All of these are guessed.
FORK_MARGIN = 16  # before a fork that was seen: the next two questions may share fewer words
NEAR = 32  # so few tokens are as quickly read again
INTERVAL = 2048  # between checkpoints in a long text, for a fork that nothing foretold
SOUGHT_CHARACTERS = 200  # enough of a text's start to find it in the prompt


def foreseen_stops(
    prompt: Sequence[int], turn_start: int, last_role: str, text_starts: Sequence[int] = ()
) -> dict[int, Kind]:
    """`turn_start` is where the generation prompt begins, which the next turn may lack.

    After a user's message that checkpoint lasts through a loop of tool calls, since many templates
    drop the loop's reasoning when the user next speaks. A raw prompt has no `last_role`.
    """
    stops: dict[int, Kind] = {turn_start: "lasting" if last_role == "user" else "passing"}
    # Every message opens with the token that opens the generation prompt, as <|im_start|> does.
    messages = [index for index in range(NEAR, turn_start) if prompt[index] == prompt[turn_start]]
    after_system = messages[:1] if last_role else []
    before_question = messages[-1:] if last_role == "user" else []
    within_messages = [start for start in text_starts if NEAR <= start < turn_start]
    intervals = range(INTERVAL, turn_start, INTERVAL)
    for stop in (*after_system, *before_question, *within_messages, *intervals):
        if all(not 0 <= stop - other <= NEAR for other in stops):
            stops[stop] = "lasting"
    return stops


def text_starts(request: Request, spellings: Sequence[bytes]) -> list[int]:
    """The tokens before the system prompt's own text, and before the user's last text.

    Neither need begin a message. Some templates put the tools first, and those stay the same when
    an agent's system prompt gets another date or folder. Agents put notes before the user's text.
    """
    spelt, ends = b"".join(spellings), list(accumulate(map(len, spellings)))
    first, last = request.messages[0], request.messages[-1]
    offsets = []
    if first.role == "system":
        offsets.append(spelt.find(_opening(first.content)))
    if last.role == "user":
        offsets.append(spelt.rfind(_opening(request.typed_text or last.content)))
    # The token before a text may merge with another text's start, so the checkpoint precedes it.
    return [bisect_right(ends, offset) - 1 for offset in offsets if offset > 0]


def _opening(text: str) -> bytes:
    return text.strip()[:SOUGHT_CHARACTERS].encode()


def fork_stop(shared: int, restored: int) -> int | None:
    """For a prompt that shares so many tokens with a cached one, of which fewer could be used."""
    return shared - FORK_MARGIN if shared - restored > NEAR + FORK_MARGIN else None
