"""What a reply's draft gained over lookup alone, judged from that one reply, with no rerun.

The reply's own rounds give its cost. The cost of lookup alone comes from playing the same tokens
again with a simple lookup. Both are counted in plain passes, so a busy machine changes neither.
"""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from ..protocol.drafters import DRAFTERS
from .analysis import left_out
from .run import Run

# All of these are guessed.
FEWEST_TOKENS = 32  # a shorter reply is too noisy to time
LARGEST_OUTSIDE_SHARE = 0.2  # of the tokens, that may be copied from outside the conversation
EDIT_SHARE = 0.6  # of the tokens: a reply that copies more is an edit
CODE_SHARE = 0.4  # of the lines: a reply with more lines of code is code
CODE_LINE = re.compile(r"^(\t| {2,})[^-*\d\s]|[;{}]\s*$")
JSON_START = re.compile(r'\s*(```json|\{\s*"|\[\s*[{\["\d])')


class DraftGain(NamedTuple):
    work: str  # "prose", "code", "edits" or "JSON"
    speed_up: float  # over the target alone
    gain: float  # over lookup alone
    was_left_out: bool  # the controller hardly asked the draft


def draft_gain(run: Run) -> DraftGain | None:
    """None for a reply that would flatter its draft, or wrong it."""
    if not _is_ordinary(run):
        return None
    pass_ms, rounds = run.started.pass_ms, run.rounds[1:]
    free = _guessed_for_free(run)
    after_token, after_pair = _repeats(run)
    from_outside = sum(
        is_free and not is_repeat for is_free, is_repeat in zip(free, after_token, strict=True)
    )
    verify_ms = sum(finished.verify_ms for finished in rounds)
    if from_outside > LARGEST_OUTSIDE_SHARE * len(run.tokens) or not verify_ms:
        return None

    passes = sum(_pass_cost(pass_ms, len(finished.drafted) + 1) for finished in rounds)
    single_ms = verify_ms / passes
    stats = run.stats
    cost = stats.generation_ms / single_ms
    # Sampling and bookkeeping take about as long for each token, whoever guessed it.
    overhead = max(0.0, stats.generation_ms - verify_ms - stats.draft_ms) / single_ms
    copied = [is_free or is_repeat for is_free, is_repeat in zip(free, after_pair, strict=True)]
    gain = (_lookup_cost(copied[1:], pass_ms) + overhead) / cost
    speed_up = min((len(run.tokens) - 1 + overhead) / cost, stats.tokens_per_pass)
    # Passes that were timed around the reply would blame its draft for a busy spell within it.
    if stats.speed_up and stats.baseline and stats.baseline.source == "rerun":
        speed_up = stats.speed_up
    was_left_out = _was_left_out(run)
    gain = min(gain, 1.0 if was_left_out else speed_up)
    return DraftGain(_kind_of_work(run, after_pair), speed_up, gain, was_left_out)


def _is_ordinary(run: Run) -> bool:
    request, pass_ms = run.request, run.started.pass_ms
    by_default = request.options.speculation == "auto" and request.options.draft_tokens is None
    is_helped = request.prediction or request.json_schema
    is_timed = run.stats.generation_ms > 0 and 1 in pass_ms and min(pass_ms.values()) > 0
    is_whole = run.finished and run.finish_reason != "error" and not run.dropped
    is_long = len(run.tokens) >= FEWEST_TOKENS
    # A draft cannot see, so a reply about an image would wrong it.
    return bool(by_default and is_timed and is_whole and is_long) and not (
        is_helped or run.shared_with or run.has_images
    )


def _was_left_out(run: Run) -> bool:
    """A draft model also counts as left out where the target's built-in head did all the work."""
    is_unused = "model" in run.started.guess_ms and not run.guesses_by_drafter.get("model")
    return is_unused or left_out(run) is not None


def _guessed_for_free(run: Run) -> list[bool]:
    """For each token, whether a drafter without weights guessed it."""
    free = []
    for index, token in enumerate(run.tokens):
        guess = run.guess_for(index) if token.origin == "accepted" else None
        kind = DRAFTERS.get(guess.drafter) if guess else None
        free.append(guess is not None and not (kind and kind.uses_file))
    return free


def _repeats(run: Run) -> tuple[list[bool], list[bool]]:
    """Two flags for each token of the reply.

    The first: it has followed the token before it earlier in the text. The second: it is what last
    followed the two tokens before it, so lookup would have guessed it.
    """
    text = [-1, -1, *run.started.prompt_tokens]
    pairs = set(pairwise(text))
    followers = dict(zip(pairwise(text), text[2:], strict=False))
    before, last = text[-2:]
    after_token, after_pair = [], []
    for token in run.tokens:
        after_token.append((last, token.id) in pairs)
        after_pair.append(followers.get((before, last)) == token.id)
        pairs.add((last, token.id))
        followers[before, last] = token.id
        before, last = last, token.id
    return after_token, after_pair


def _lookup_cost(copied: Sequence[bool], pass_ms: Mapping[int, float]) -> float:
    """Each pass gives a stretch of copied tokens, and one more. It also checks one wrong guess."""
    cost, stretch, longest = 0.0, 0, max(pass_ms) - 1
    for index, is_copied in enumerate(copied, 1):
        if is_copied and stretch < longest and index < len(copied):
            stretch += 1
        else:
            cost += _pass_cost(pass_ms, min(stretch + 1, longest) + 1) if stretch else 1.0
            stretch = 0
    return cost


def _pass_cost(pass_ms: Mapping[int, float], size: int) -> float:
    """In plain passes. Beyond the sizes that a run records, the cost per token stays."""
    known = max(known for known in pass_ms if known <= size)
    return max(1.0, pass_ms[known] / pass_ms[1]) * size / known


def _kind_of_work(run: Run, copied: Sequence[bool]) -> str:
    answer = run.answer or run.text
    if run.tool_calls_text or JSON_START.match(answer):
        return "JSON"
    if sum(copied) > EDIT_SHARE * len(copied):
        return "edits"
    lines = [line for line in run.text.splitlines() if line.strip()]
    code_lines, is_fenced = 0, False
    for line in lines:
        is_fence = line.lstrip().startswith("```")
        if is_fence or is_fenced or CODE_LINE.search(line):
            code_lines += 1
        if is_fence:
            is_fenced = not is_fenced
    return "code" if run.request.infill or code_lines > CODE_SHARE * len(lines) else "prose"
