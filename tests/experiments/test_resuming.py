"""Whatever a bench or a tune has finished survives, and what it has not is done next time."""

import csv
import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

from app.client.service import EngineClient
from app.experiments.bench.ledger import read_ledger
from app.experiments.bench.measurement import Benchmark, Skipped, Trial
from app.experiments.bench.results import Results
from app.experiments.bench.runner import run_benchmark
from app.experiments.configuration import Configuration
from app.experiments.prompts import Prompt, workload_prompts
from app.experiments.tune.search import Search
from app.experiments.tune.state import TuneState, Tuning
from app.protocol.errors import InputError
from app.protocol.requests import Setup
from app.protocol.settings import Options, Placement
from app.system.progress import Monitor
from tests.support.running import COMMAND, draftscope, draftscope_json, wait_until

TABLES = ("runs.csv", "rounds.csv", "tokens.csv")


@pytest.fixture
def models(pair, tmp_path):
    return [Path(shutil.copy(model, tmp_path)) for model in pair]


@pytest.fixture
def bench(models, tmp_path):
    """Runs or resumes four trials, and gives the prompts that it ran."""
    benchmark = Benchmark(
        setup=Setup(target=str(models[0]), placement=Placement(threads=1)),
        options=Options(max_tokens=8),
        configurations=[Configuration(draft=str(model), draft_tokens=2) for model in models],
        prompts=[Prompt(text) for text in "abcd"],
        repeats=1,
    )

    def bench(after_each=lambda: None):
        with (
            closing(EngineClient()) as client,
            closing(Results(tmp_path / "out", benchmark)) as out,
        ):
            prompts = []
            for outcome in run_benchmark(out, client, Monitor()):
                prompts.append(outcome.prompt)
                after_each()
            return prompts

    return bench


def contents(folder):
    return {name: (folder / name).read_bytes() for name in TABLES}


def prompts_in(folder):
    with (folder / "runs.csv").open(newline="") as file:
        return sorted(int(row["prompt"]) for row in csv.DictReader(file))[::3]


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace(b"\r\n", b",my note\r\n"),
        lambda text: text.replace(b"\r\n", b"\n"),
        lambda text: text + b"mean,=AVERAGE(F2:F9)\r\n",
        lambda text: b"\r\n".join(text.split(b"\r\n")[::2]),
    ],
    ids=["a column", "line ends", "a row", "fewer rows"],
)
def test_an_edited_table_is_kept_and_made_again(bench, tmp_path, edit, caplog):
    bench()
    before = contents(out := tmp_path / "out")
    (out / "runs.csv").write_bytes(edit(before["runs.csv"]))
    assert bench() == []
    assert contents(out) == before
    [kept] = out.glob("earlier-*/*")
    assert kept.read_bytes() == edit(before["runs.csv"])
    assert str(kept.parent) in caplog.text


def test_tables_that_are_missing_or_short_are_simply_completed(bench, tmp_path):
    bench()
    before = contents(out := tmp_path / "out")
    (out / "runs.csv").unlink()
    (out / "tokens.csv").write_bytes(before["tokens.csv"][:-30])
    assert (bench(), contents(out), list(out.glob("earlier-*"))) == ([], before, [])


@pytest.mark.parametrize("line", range(4))
def test_a_damaged_line_costs_only_its_own_trial(bench, tmp_path, line):
    bench()
    before, ledger = contents(out := tmp_path / "out"), out / "trials.jsonl"
    lines = ledger.read_bytes().splitlines(keepends=True)
    lines[line] = lines[line].replace(b'"readings"', b"\xff")
    ledger.write_bytes(b"".join(lines))
    assert bench() == [line]
    assert prompts_in(out) == [0, 1, 2, 3]
    [aside] = out.glob("earlier-*")
    assert (aside / "trials.jsonl").read_bytes() == b"".join(lines)
    assert contents(aside) == before
    assert bench() == []


def test_a_model_that_goes_missing_fails_the_bench_and_a_copy_resumes_it(bench, models, tmp_path):
    with pytest.raises(InputError, match="could not be read"):
        bench(lambda: models[1].exists() and models[1].rename(tmp_path / "away"))
    shutil.copy(tmp_path / "away", models[1])
    assert bench() == [2, 3]  # the second began with that draft still loaded
    assert prompts_in(tmp_path / "out") == [0, 1, 2, 3]


def test_what_an_older_release_skipped_is_tried_again(bench, tmp_path):
    bench()
    ledger = tmp_path / "out/trials.jsonl"
    *lines, last = read_ledger(ledger, ledger.read_bytes())
    assert isinstance(last.outcome, Trial)
    skipped = replace(last, outcome=Skipped(3, "It could not be read."), sizes=lines[-1].sizes)
    ledger.write_bytes(
        b"".join(replace(line, by_content="").encoded() for line in (*lines, skipped))
    )
    assert bench() == [3]
    assert prompts_in(tmp_path / "out") == [0, 1, 2, 3]


def test_a_full_disk_fails_the_bench_and_loses_no_trial(models, tmp_path):
    (tmp_path / "set.txt").write_text("\n".join("abcdefghijkl"))
    job = ("bench", "--target", models[0], "--prompts", tmp_path / "set.txt", "--max-tokens", 2)
    job += ("--out", tmp_path / "out", "--repeats", 2)
    full = draftscope(*job, shell="ulimit -f 24; {}", status=1)
    assert "Run the same command again" in full.stderr
    assert b"Speed-up over the target alone" in full.stdout
    saved = (tmp_path / "out/trials.jsonl").read_bytes().rpartition(b"\n")[0]
    assert f"Resuming: {len(saved.splitlines())} trials" in draftscope(*job).stderr
    assert (tmp_path / "out/trials.jsonl").read_bytes().startswith(saved)
    assert len((tmp_path / "out/runs.csv").read_bytes().splitlines()) == 1 + 12 * 2 * 2


def test_a_killed_tune_resumes_its_race(pair, home):
    job = ["tune", "--target", pair[0], "--draft", pair[1], "--max-tokens", 200, "--minutes", 5]
    with subprocess.Popen([*COMMAND, *map(str, job)]) as process:

        def raced():
            states = (TuneState.load_from(path) for path in home.glob("tunes/*.json"))
            return [state for state in states if state.baseline.speeds]

        wait_until(raced)
        process.kill()
    [state] = raced()
    found = draftscope_json(*job)
    assert any("went on from an unfinished tune" in note for note in found["notes"])
    assert len(found["ranking"]) == len(state.entrants) + 1 == 3
    assert max(row["trials"] for row in found["ranking"]) == 30
    assert list(home.glob("tunes/*.json")) == []


def test_a_tune_whose_target_goes_missing_gives_its_ranking_and_resumes(models, tmp_path):
    setup, prompts = Setup(target=str(models[0])), workload_prompts("chat")
    tuning, seen = Tuning(setup, Options(max_tokens=8), prompts, 600, [str(models[1])]), []

    def search(at_two_trials):
        with closing(EngineClient()) as client:
            for findings in Search(tuning, client, Monitor()).run():
                seen.append(findings)
                if max(row.trials for row in findings.ranking) >= 2:
                    at_two_trials(client)

    def lose_the_target(client):
        if models[0].exists():
            models[0].rename(tmp_path / "away")
            client._engine.setup = None  # as when the next entrant needs another draft

    with pytest.raises(InputError, match=r"target\.gguf cannot run"):
        search(lose_the_target)
    assert [row.trials for row in seen[-1].ranking] == [2, 2, 2]
    (tmp_path / "away").rename(models[0])
    seen.clear()
    search(lambda _: None)
    assert [max(row.trials for row in seen[at].ranking) for at in (0, -1)] == [2, 30]


def test_a_winner_that_cannot_be_stored_is_still_printed(pair):
    job = ("tune", "--target", pair[0], "--max-tokens", 8, "--apply")
    result = draftscope(*job, shell="ulimit -f 0; {}", status=1)
    assert b"target alone" in result.stdout
    assert "tuned.json" in result.stderr


def test_a_named_draft_that_fails_is_no_success(pair, tmp_path):
    (tmp_path / "odd.gguf").write_bytes(pair[1].read_bytes().replace(b"llama", b"alpac"))
    job = ("tune", "--target", pair[0], "--draft", tmp_path / "odd.gguf", "--max-tokens", 8)
    result = draftscope(*job, status=1)
    assert b"odd.gguf was left out" in result.stdout
    assert b"lookup alone" in result.stdout
