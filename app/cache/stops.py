"""Where a prompt gets checkpoints: at the points where a later prompt is likely to part from it.

A recurrent state or a sliding window cannot go back to just any token, as a KV cache can.
"""

from collections.abc import Sequence

from .entries import Kind

# All of these are guessed.
FORK_MARGIN = 16  # before a fork that was seen: the next two questions may share fewer words
NEAR = 32  # so few tokens are as quickly read again
INTERVAL = 2048  # between checkpoints in a long text, for a fork that nothing foretold


def foreseen_stops(prompt: Sequence[int], turn_start: int, last_role: str) -> dict[int, Kind]:
    """`turn_start` is where the generation prompt begins, which the next turn may lack.

    After a user's message that checkpoint lasts through a loop of tool calls, since many templates
    drop the loop's reasoning when the user next speaks. A raw prompt has no `last_role`.
    """
    stops: dict[int, Kind] = {turn_start: "lasting" if last_role == "user" else "passing"}
    # Every message opens with the token that opens the generation prompt, as <|im_start|> does.
    messages = [index for index in range(NEAR, turn_start) if prompt[index] == prompt[turn_start]]
    after_system = messages[:1] if last_role else []
    before_question = messages[-1:] if last_role == "user" else []
    for stop in (*after_system, *before_question, *range(INTERVAL, turn_start, INTERVAL)):
        if all(not 0 <= stop - other <= NEAR for other in stops):
            stops[stop] = "lasting"
    return stops


def fork_stop(shared: int, restored: int) -> int | None:
    """For a prompt that shares so many tokens with a cached one, of which fewer could be used."""
    return shared - FORK_MARGIN if shared - restored > NEAR + FORK_MARGIN else None
