"""No noise makes speculation look faster than it can be."""

import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from app.experiments.bench.measurement import Reading, Trial
from app.experiments.bench.summary import summarise
from app.experiments.configuration import ALONE, BASELINE, Configuration
from app.experiments.tune.ranking import Entrant, row_of
from app.protocol.events import PromptRead, RoundFinished, RunFinished
from app.runs.export.as_json import to_json
from app.runs.export.formats import to_markdown
from app.runs.opening import open_session
from app.runs.plain_speed import COST_TABLE_ERROR
from app.runs.run import Run
from app.runs.session import Session
from app.runs.speed_up import SpeedUp
from app.runs.verdict import diagnose, explain
from tests.support.changed_runs import changed_run
from tests.support.made_up import made_up_events
from tests.support.running import generate

LOADS = st.floats(1, 4)


def run_under_load(before=1.0, during=(1.0, 1.0), after=1.0, kept=(3, 1)):
    """Each factor slows that stretch, and `during` has one for each half of the reply."""
    started, *events = made_up_events("word " * 120, kept=kept, verify_ms=160)
    run, end_ms = Run(started), 0.0
    for index, event in enumerate(events):
        if isinstance(event, PromptRead):
            event = replace(event, baseline_pass_ms=[100 * before] * 3)
        elif isinstance(event, RunFinished):
            event = replace(event, baseline_pass_ms=[100 * after] * 3)
        else:
            load = during[1] if 2 * index > len(events) else during[0]
            if run.rounds:
                end_ms += 190 * load
            times = {"draft_ms": 30 * load, "verify_ms": 160 * load, "end_ms": end_ms}
            event = replace(event, round=replace(event.round, **times))
        run.apply(event)
    return run


@given(LOADS, st.tuples(LOADS, LOADS), LOADS, st.sampled_from([(0,), (1, 0), (3, 1), (3,)]))
def test_under_any_load_the_range_holds_the_truth_and_stays_under_the_tokens_a_pass(
    before, during, after, kept
):
    run, truth = run_under_load(before, during, after, kept), run_under_load(kept=kept).speed_up
    told, stats = run.speed_up, run.stats
    assert told.low <= told.value <= told.high <= stats.tokens_per_pass
    assert told.low <= truth.value <= told.high
    assert told.value == pytest.approx(stats.tokens_per_second / stats.baseline.tokens_per_second)
    assert not told.is_gain or truth.value > 1


@pytest.mark.parametrize(
    ("load", "words"),
    [
        ({}, "1.58× faster"),
        ({"before": 1.4}, "1.53–2.28× faster"),
        ({"during": (1, 3)}, "No clear difference"),
        ({"kept": (0,)}, "47% slower"),
        ({"kept": (0,), "before": 3, "after": 3}, "No clear difference"),
    ],
)
def test_the_verdict_reads_alike_everywhere(load, words, tmp_path):
    run = run_under_load(**load)
    assert str(run.speed_up) == words
    assert words in to_markdown(Session.of([run])).decode()
    assert ("slower because" in explain(run)) == ("slower" in words)
    (tmp_path / "export").write_bytes(to_json(Session.of([run])))
    assert open_session(tmp_path / "export").runs[0].stats == run.stats


def rerun_under_load(first=1.0, second=1.0, words=120):
    """The target alone, with each half slowed by its factor."""
    started, *events = made_up_events("word " * words, kept=(0,))
    run, end_ms = Run(started), 0.0
    for index, event in enumerate(events):
        if isinstance(event, RoundFinished):
            if run.rounds:
                end_ms += 100 * (second if 2 * index > len(events) else first)
            event = replace(event, round=replace(event.round, end_ms=end_ms))
        run.apply(event)
    return run


@pytest.mark.parametrize(
    ("load", "rerun", "words", "step"),
    [
        ({"before": 1.4}, {}, "1.58× faster", "inspect"),
        ({"before": 3, "after": 2}, {}, "1.58× faster", "inspect"),
        ({"before": 1.4}, {"second": 1.4}, "1.53–2.28× faster", "compare"),
        ({"before": 1.4}, {"first": 1.5, "second": 1.5}, "1.53–2.44× faster", "regenerate"),
        ({"before": 1.4}, {"words": 5}, "1.53–2.28× faster", "race"),
    ],
)
def test_a_rerun_narrows_the_range_as_far_as_it_was_steady(load, rerun, words, step):
    run = run_under_load(**load)
    assert (run.speed_up.is_rough, diagnose(run).step) == (True, "compare")
    run.rerun = rerun_under_load(**rerun)
    assert (str(run.speed_up), diagnose(run).step) == (words, step)


@given(LOADS, st.tuples(LOADS, LOADS), LOADS, st.tuples(LOADS, LOADS))
def test_with_a_rerun_the_range_misses_the_truth_by_the_cost_tables_error_at_most(
    before, during, after, alone
):
    run, truth = run_under_load(before, during, after), run_under_load().speed_up.value
    run.rerun = rerun_under_load(*alone)
    told = run.speed_up
    assert told.low <= told.value <= told.high <= run.stats.tokens_per_pass
    assert told.low / COST_TABLE_ERROR <= truth <= told.high * COST_TABLE_ERROR


def test_a_lane_of_the_target_alone_counts_as_a_rerun_of_its_prompt():
    alone = changed_run(rerun_under_load(), {"speculation": "off"})
    other_prompt = replace(alone.started.request, messages=())
    verdicts = [
        str(Session.of([run_under_load(before=3), lane], as_lanes=True).runs[0].speed_up)
        for lane in (alone, changed_run(alone, request=other_prompt))
    ]
    assert verdicts == ["1.58× faster", "1.53–2.95× faster"]  # capped at the tokens a pass


def test_a_rough_loss_is_a_range_too():
    assert str(SpeedUp(0.7, 0.6, 0.9)) == "10–40% slower"


def test_lanes_share_one_baseline(tmp_path):
    runs = [run_under_load(), run_under_load(2, (2, 2), 2), run_under_load(1.1, (1.1, 1.1), 1.1)]
    (tmp_path / "export").write_bytes(to_json(Session.of(runs, as_lanes=True)))
    session = open_session(tmp_path / "export")
    assert session.is_comparison
    assert len({run.baseline for run in session.runs}) == 1
    assert [run.speed_up.is_gain for run in session.runs] == [True, False, True]


def test_a_busy_process_that_comes_and_goes_is_never_a_gain(load, pair):
    busy = []

    def start(event):
        if not busy:
            busy.extend(subprocess.Popen([sys.executable, "-c", "while True: 0"]) for _ in range(3))
        if isinstance(event, RoundFinished) and event.tokens and event.tokens[0].round == 20:
            stop()

    def stop():
        for process in busy:
            process.kill()
            process.wait()

    try:
        options = {"max_tokens": 60, "draft_tokens": 0, "time_baseline": True}
        run = generate(load(*pair), "Hi", watch=start, **options)
    finally:
        stop()
    assert run.finished.baseline_pass_ms
    assert run.stats.speed_up_range[1] <= run.stats.tokens_per_pass == 1
    assert "faster" not in str(run.speed_up)


def test_benchmarks_and_tunes_are_capped_too():
    def reading(speed, accepted):
        times = {"prompt_ms": 0, "request_ms": 10_000 / speed, "memory_bytes": 0}
        counts = {"drafted": accepted, "accepted": accepted}
        return Reading(token_ids=[0] * 10, tokens_per_second=speed, **times, **counts)

    readings = {"ours": reading(30, 2), "none kept": reading(18, 0), ALONE: reading(10, 0)}
    trials = [Trial(prompt, "all", 0, readings) for prompt in range(3)]
    assert trials[0].speed_up("ours") == 1.25
    tables = summarise(trials)
    assert tables[0].rows == [["all", "3", "1.25 (1.25–1.25)", "no clear difference (1.00–1.00)"]]
    assert tables[2].rows == [["all", "3", "1.25 (1.25–1.25)"]]
    entrant = Entrant(Configuration(), 1, [18, 19, 20], tokens_per_pass=[1.2] * 3)
    assert row_of(entrant, Entrant(BASELINE, 1, [10] * 3)).speed_up == 1.2
