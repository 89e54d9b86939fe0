"""Each kind of reply gets its own reason, and the next step that follows from it."""

from typing import get_args

import pytest
from msgspec.structs import replace

from app.runs.race import clock_text, race_result
from app.runs.verdict import Step, diagnose, explain, headline
from app.runs.wording import run_details, run_footer, what_happened, why_it_stopped
from tests.support.changed_runs import changed_run, edited_run
from tests.support.made_up import made_up_run

LOOKUP_ALONE = {"guess_ms": {"lookup": 0.0}}
ALONE = {"kept": (0,), "draft_ms": 0, "verify_ms": 100}


def with_rerun(run, **started):
    run.rerun = made_up_run(run.text, **ALONE)
    return changed_run(run, **started) if started else run


def with_other_text():
    run = with_rerun(made_up_run(kept=[3]), exact=False)
    run.rerun.tokens[7].id += 1
    return run


def never_asked():
    run = made_up_run(kept=[3])
    run.guesses_by_drafter.clear()
    return run


def untimed():
    run = made_up_run(kept=[3])
    run.apply(replace(run.prompt_read, baseline_pass_ms=[]))
    return run


def with_long_prompt():
    run = made_up_run(kept=[3])
    run.prompt_read = replace(run.prompt_read, target_ms=60_000)
    return run


CASES = {
    "gain": (lambda: made_up_run(kept=[3]), "wrote 3.94 tokens in each pass", "compare"),
    "confirmed gain": (lambda: with_rerun(made_up_run(kept=[3])), "in each pass", "inspect"),
    "long prompt": (with_long_prompt, "guessing cannot shorten that", "compare"),
    "poor guesses": (
        lambda: made_up_run(kept=[0, 0, 1]),
        "slower because guesses were often wrong: 11% were accepted",
        "tune",
    ),
    "no clear difference": (lambda: made_up_run(kept=[1], verify_ms=168), "not clearly", "tune"),
    "slow draft": (
        lambda: made_up_run(kept=[3, 2], draft_ms=400),
        "slower because guessing took 71% of the time",
        "find a draft",
    ),
    "slow check": (lambda: made_up_run(kept=[3, 2], verify_ms=400), "took 4.0 times", "tune"),
    "left out": (never_asked, "was left out", "draft anyway"),
    "left out, its prompt deleted": (
        lambda: changed_run(made_up_run(kept=[3]), rounds={"guesses": ()}, prompt_tokens=[]),
        "was left out",
        "regenerate",
    ),
    "no draft model": (
        lambda: changed_run(made_up_run(kept=[0, 1]), **LOOKUP_ALONE),
        "Without a draft model",
        "find a draft",
    ),
    "one drafter": (
        lambda: changed_run(made_up_run(kept=[0, 1]), {"speculation": "lookup"}, **LOOKUP_ALONE),
        "only one drafter",
        "speculate",
    ),
    "too long": (
        lambda: changed_run(made_up_run(kept=[0, 1], length=8, verify_ms=300), {"draft_tokens": 8}),
        "length of 8 looks too long",
        "automatic length",
    ),
    "too short": (
        lambda: changed_run(made_up_run(kept=[1], length=1, verify_ms=105), {"draft_tokens": 1}),
        "length of 1 looks too short",
        "automatic length",
    ),
    "not timed": (untimed, "Timing the target alone", "compare"),
    "one token": (lambda: made_up_run("word"), "at least two rounds", "race"),
    "cut at once": (lambda: changed_run(made_up_run("word"), end="length"), "limit", "token limit"),
    "stopped at once": (
        lambda: changed_run(made_up_run("word"), end="cancelled"),
        "broke off",
        "regenerate",
    ),
    "shared": (lambda: made_up_run(shared_with={3: 1}), "other replies' work", "regenerate"),
    "target alone": (
        lambda: changed_run(made_up_run(), {"speculation": "off"}),
        "Speculation was off",
        "speculate",
    ),
    "forbidden": (
        lambda: changed_run(made_up_run(), rounds={"draft_end": "off"}),
        "forbids that",
        "review exact mode",
    ),
    "dropped": (
        lambda: changed_run(made_up_run("a b"), rounds={"dropped": ("It failed.",)}),
        "It failed.",
        "find a draft",
    ),
    "texts differ": (with_other_text, "same text as the target alone", "exact mode"),
    "edited": (lambda: edited_run("Mine."), "This reply was typed in", "regenerate"),
    "edited start": (lambda: edited_run("Mine, ", "word " * 50), "start was typed in", "compare"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_verdict_names_its_cause_and_ends_in_a_step(case):
    make, words, step = CASES[case]
    run = make()
    assert words in explain(run)
    assert diagnose(run).step == step
    assert headline(run).text


def test_every_step_follows_from_some_verdict():
    assert {step for _, _, step in CASES.values()} == set(get_args(Step))


def test_the_footer_is_short_and_names_only_a_cut():
    run = changed_run(made_up_run(kept=[3]), exact=True)
    assert run_footer(run) == "201 tokens · 20.9 tokens/s · 2.09× faster"
    assert "Same text as the target alone" in run_details(run)
    assert run_footer(changed_run(run, end="stop")) == run_footer(run)
    assert run_footer(changed_run(run, end="length")).endswith("faster · cut at the token limit")
    assert run_footer(made_up_run(kept=[1], verify_ms=168)).endswith("no clear speed-up")
    assert run_footer(edited_run("Mine.")) == "Written by you"
    assert run_footer(edited_run("Mine, ", "a b c")).startswith("Start written by you · 3 tokens")


def test_the_three_limits_on_a_draft_are_told_apart():
    run = changed_run(made_up_run(kept=[3]), {"max_tokens": None}, rounds={"draft_end": "limit"})
    assert why_it_stopped(run, 2).endswith(
        "3: that is the most that this target checks in one round."
    )
    cut = changed_run(run, {"max_tokens": 9})
    assert ["token limit" in why_it_stopped(cut, number) for number in (1, 2)] == [False, True]
    engine = run.started.engine
    target = replace(engine.target, context=len(run.started.prompt_tokens) + 9)
    full = changed_run(run, engine=replace(engine, target=target))
    assert ["context" in why_it_stopped(full, number) for number in (1, 2)] == [False, True]


def test_a_guess_that_was_left_out_is_given_its_chance_with_those_before_it():
    run = changed_run(made_up_run(), rounds={"draft_end": "not_worth_it", "left_out": 0.8})
    assert "another guess was 10% likely to be accepted" in why_it_stopped(run, 1)  # 0.8 of 0.5³


def test_a_round_is_told_in_a_sentence():
    run = made_up_run()
    assert [what_happened(run, number) for number in range(4)] == [
        "The target wrote one token by itself.",
        "The target accepted all 3 guesses, and added a bonus token.",
        "The target accepted 1 of 3 guesses, and corrected the next.",
        "The target rejected the first guess, and wrote its own token instead.",
    ]
    del run.tokens[4:]  # as when the last guess is the end of the reply
    assert what_happened(run, 1) == "The target accepted all 3 guesses, and there the reply ended."


def test_a_race_names_its_winner_and_the_margin():
    fast, slow = made_up_run(kept=[3]), made_up_run(**ALONE)  # 50 rounds of 191 ms, 200 of 101 ms
    text = "Lane 2 won, 10.7 s ahead of lane 1. It wrote the same 201 tokens at 20.9 tokens/s"
    assert race_result([slow, fast]) == (f"{text} against 9.9.", 1, 1, True)
    close = race_result([fast, made_up_run(kept=[3], verify_ms=161)])
    assert ("50 ms apart" in close.text, close.first, close.is_better_setup) == (True, None, False)
    brief = race_result([fast, made_up_run("word " * 20, prompt="Other", **ALONE)])
    assert "differ in length, and lane 1 wrote fastest" in brief.text
    assert brief[1:] == (1, 0, False)
    assert race_result([fast, changed_run(slow, end="cancelled")])[1:] == (None, None, False)
    assert [clock_text(ms) for ms in (40, 59_940, 59_960, 125_000)] == [
        *("0.0 s", "59.9 s", "1:00", "2:05")
    ]
