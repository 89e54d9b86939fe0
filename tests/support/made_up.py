"""Runs with a chosen text and chosen timings, for views and analyses. No model wrote them."""

import re
from itertools import cycle

from msgspec.structs import replace

from app.protocol import events
from app.protocol.events import Candidate, Guess, Round, RoundFinished, Token
from app.protocol.stored_request import StoredRequest
from app.runs.opening import open_session
from app.runs.run import Run

from .running import ROOT, request

WRONG = "WRONG"


def made_up_events(
    text, *, prompt="Hi", prefill="", kept=(3, 1, 0), length=3, draft_ms=30, verify_ms=160
):
    """Rounds draft `length` guesses, and accept `kept` of them in turn. A plain pass is 100 ms.

    `prefill` is the start of the reply, which the user wrote.
    """
    started = open_session(ROOT / "tests/fixtures/v1/session.jsonl").runs[0].started
    costs = {
        "pass_ms": {n: 100 + max(0, verify_ms - 100) * (n - 1) / length for n in range(1, 14)},
        "guess_ms": {"model": draft_ms / length},
    }
    asked = replace(request(prompt), edited_reply=prefill) if prefill else request(prompt)
    yield replace(started, request=StoredRequest.of(asked), **costs)
    yield events.PromptRead(cached_tokens=0, target_ms=50, draft_ms=5, baseline_pass_ms=[100])
    pieces = re.findall(r" ?\w{1,5}|\s+|.", text, re.DOTALL)
    top = tuple(Candidate(n, f"top{n}", 0.5 / 2**n) for n in range(5))
    done, plan = 0, cycle(kept)
    for number in range(len(pieces)):
        if number == 0:  # the first token comes with the prompt, and has no draft
            right, outcomes, last = 0, [], "plain"
        else:
            right = min(next(plan), len(pieces) - done - 1)
            outcomes = (["accepted"] * right + ["rejected"] + ["unchecked"] * length)[:length]
            last = "bonus" if right == length else "corrected"
        guesses = tuple(
            Guess(
                id=at,
                label=pieces[done + at] if outcome == "accepted" else WRONG,
                drafter="lookup" if at % 2 else "model",
                outcome=outcome,
                draft_probability=0.5,
                target_probability=0.5,
                expected_acceptance=0.5,
                top=top,
            )
            for at, outcome in enumerate(outcomes)
        )
        tokens = [
            Token(
                id=1, text=piece, label=piece, origin=origin, round=number, probability=0.5, top=top
            )
            for piece, origin in zip(
                pieces[done : done + right + 1], ["accepted"] * right + [last], strict=True
            )
        ]
        timings = {
            "draft_ms": draft_ms,
            "verify_ms": verify_ms,
            "end_ms": number * (draft_ms + verify_ms + 1),
        }
        counts = {"accepted": right, "agreed": right, "offered": min(right + 1, len(guesses))}
        drafted = tuple(guess.id for guess in guesses)
        yield RoundFinished(
            Round(drafted=drafted, guesses=guesses, draft_end="fixed", **timings, **counts), tokens
        )
        if (done := done + right + 1) == len(pieces):
            break
    yield events.RunFinished("end")


def made_up_run(text="word " * 200, shared_with=None, **shape):
    """`shared_with` gives the number of other replies, by the index of the round."""
    started, *rest = made_up_events(text, **shape)
    run = Run(started)
    for event in rest:
        if isinstance(event, RoundFinished) and len(run.rounds) in (shared_with or {}):
            others = shared_with[len(run.rounds)]
            event = replace(event, round=replace(event.round, shared_with=others))
        run.apply(event)
    return run
