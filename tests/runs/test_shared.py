"""A run whose times include other replies' work keeps its figures, and gets no verdict."""

import csv
import io
import json

import pytest
from msgspec.structs import replace

from app.runs import charts
from app.runs.analysis import left_out
from app.runs.baseline import compare
from app.runs.export.as_html import to_html
from app.runs.export.as_json import to_json
from app.runs.export.as_picture import to_svg
from app.runs.export.formats import to_csv, to_markdown
from app.runs.session import Session
from app.runs.verdict import SHARED, explain
from app.runs.wording import round_times, run_footer
from tests.support.made_up import made_up_run


def test_one_shared_round_takes_the_verdict_and_leaves_the_counts():
    alone, shared = made_up_run(), made_up_run(shared_with={5: 1, 6: 3, 7: 2})
    alone.rerun = shared.rerun = made_up_run(kept=(0,), draft_ms=0, verify_ms=100)
    assert alone.speed_up.is_gain
    without_verdict = replace(alone.stats, baseline=None, speed_up=None, speed_up_range=None)
    assert shared.stats == replace(without_verdict, shared_with=3)
    assert explain(shared) == SHARED
    assert compare(shared, shared.rerun) == compare(alone, alone.rerun)
    assert "tokens/s beside 3 other replies" in run_footer(shared)
    assert round_times(shared.rounds[5]).endswith("in the target, beside 1 other reply")
    assert round_times(shared.rounds[8]).endswith("in the target")
    for chart in (charts.speed_chart, charts.length_chart):
        assert (bool(chart(alone).series[1].ys), bool(chart(shared).series[1].ys)) == (True, False)


def test_a_shared_prompt_leaves_the_verdict_but_is_not_blamed():
    alone, shared = made_up_run("word " * 5), made_up_run("word " * 5, shared_with={0: 2})
    for run in (alone, shared):
        run.prompt_read = replace(run.prompt_read, target_ms=9000)
    assert shared.stats == alone.stats
    assert ["The prompt took" in explain(run) for run in (alone, shared)] == [True, False]
    assert ["other" in charts.time_chart(run).title for run in (alone, shared)] == [False, True]


def test_a_shared_rerun_is_no_baseline():
    run = made_up_run()
    expected = run.speed_up
    run.rerun = made_up_run(kept=(0,), verify_ms=900, shared_with={3: 1})
    assert (run.baseline.source, run.speed_up) == ("passes", expected)


def test_a_shared_lane_does_not_move_the_baseline_of_the_others():
    run, crowded = made_up_run(), made_up_run(shared_with={3: 1})
    crowded.apply(replace(crowded.prompt_read, baseline_pass_ms=[900]))
    first, second = Session.of([run, crowded], as_lanes=True).runs
    assert (first.baseline, second.baseline) == (run.baseline, None)


@pytest.mark.parametrize(("shared_with", "drafter"), [({}, "model"), ({3: 1}, None)])
def test_a_draft_is_not_called_useless_for_a_shared_run(shared_with, drafter):
    run = made_up_run(shared_with=shared_with)
    run.guesses_by_drafter.clear()
    assert left_out(run) == drafter


def test_every_export_says_that_it_was_shared():
    session = Session.of([made_up_run("word " * 30, shared_with={2: 2})])
    for export in (to_markdown, to_html, to_svg):
        text = export(session).decode()
        assert "tokens/s beside 2 other replies" in text
        assert "faster" not in text
    rows = csv.DictReader(io.StringIO(to_csv(session).decode(), newline=""))
    by_round = {row["round"]: row["round_shared_with"] for row in rows}
    assert [by_round[number] for number in "123"] == ["0", "2", "0"]
    [run] = json.loads(to_json(session))["runs"]
    assert (run["stats"]["shared_with"], run["stats"]["speed_up"]) == (2, None)
