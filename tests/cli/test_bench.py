import csv
import json
import os

import pandas
import pytest

from tests.support import tiny
from tests.support.running import draftscope

TABLE = 'id,prompt\n1,"Name a café, please"\n2,=1+1; why?\n'
PROMPTS = ["Name a café, please", "=1+1; why?"]


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_a_benchmark_writes_its_tables_and_skips_a_bad_prompt(pair, tmp_path):
    lines = [{"prompt": text, "category": "=<b>x</b>"} for text in ("one", "x" * 999, "two")]
    (tmp_path / "set.jsonl").write_text("\n".join(map(json.dumps, lines)))
    files = ("--prompts", tmp_path / "set.jsonl", "--out", tmp_path / "out")
    options = ("--context", 200, "--max-tokens", 12, "--draft-tokens", 2, "--repeats", 2)
    result = draftscope("bench", "--target", pair[0], "--draft", pair[1], *files, *options)

    assert result.stderr.count("Skipped prompt 2") == 1
    assert b"4 of 4" in result.stdout
    assert "draft (draft length 2)" in result.stdout.decode().splitlines()[-2]
    runs = rows(tmp_path / "out/runs.csv")
    assert [(run["prompt"], run["repeat"]) for run in runs[::2]] == [
        ("0", "0"),
        ("2", "0"),
        ("0", "1"),
        ("2", "1"),
    ]
    assert {(run["contender"], run["drafted"] != "0") for run in runs} == {
        ("draftscope", True),
        ("target alone", False),
    }
    assert runs[0]["category"] == "'=<b>x</b>"
    assert len(rows(tmp_path / "out/tokens.csv")) == 8 * 12
    assert sum(int(row["accepted"]) + 1 for row in rows(tmp_path / "out/rounds.csv")) == 8 * 12
    assert "=&lt;b&gt;x" in (tmp_path / "out/report.html").read_text("utf-8")


@pytest.mark.real
@pytest.mark.skipif("LLAMA_SERVER" not in os.environ, reason="LLAMA_SERVER names no peer")
def test_the_peer_gets_our_tokens_and_writes_our_text(real_pair, tmp_path):
    (tmp_path / "set.txt").write_text("Write a Python function that adds two numbers.")
    files = (
        "--prompts",
        tmp_path / "set.txt",
        "--out",
        tmp_path,
        "--peer",
        os.environ["LLAMA_SERVER"],
    )
    options = ("--temperature", 0, "--max-tokens", 8, "--repeats", 1)
    draftscope("bench", "--target", real_pair[0], "--draft", real_pair[1], *files, *options)
    runs = rows(tmp_path / "runs.csv")
    assert [run["tokens"] for run in runs] == ["8"] * 5
    assert [run["drafted"] != "0" for run in runs[2:]] == [False, True, True]
    assert "best for each prompt" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.skipif("LLAMA_SERVER" not in os.environ, reason="LLAMA_SERVER names no peer")
@pytest.mark.parametrize("kind", ["qwen35", "gemma4 file"])
def test_the_peer_gets_the_head_too(tmp_path, kind):
    (tmp_path / "set.txt").write_text("Hi")
    target, head = tiny.model_with_head(tmp_path, kind)
    job = ("bench", "--target", target, *(("--draft", head) if head else ()), "--out", tmp_path)
    job += ("--prompts", tmp_path / "set.txt", "--max-tokens", 12, "--repeats", 1)
    draftscope(*job, "--peer", os.environ["LLAMA_SERVER"])
    assert [run["drafted"] != "0" for run in rows(tmp_path / "runs.csv")[2:]] == [False, True, True]


def test_a_peer_that_cannot_start_is_explained(pair, tmp_path):
    (tmp_path / "set.txt").write_text("Hi")
    files = ("--prompts", tmp_path / "set.txt", "--out", tmp_path, "--peer", tmp_path / "absent")
    assert "build_peer.py" in draftscope("bench", "--target", pair[0], *files, status=2).stderr


def test_a_dry_run_needs_no_model(tmp_path):
    (tmp_path / "set.csv").write_text(TABLE, "utf-16")
    assert (
        json.loads(draftscope("bench", "--prompts", tmp_path / "set.csv", "--dry-run").stdout)
        == PROMPTS
    )


def test_several_configurations_load_in_pandas_and_an_interrupted_run_resumes(pair, tmp_path):
    (tmp_path / "set.txt").write_text("one\ntwo\nthree\n")
    out = tmp_path / "out"
    job = ["bench", "--target", pair[0], "--draft", pair[1], "--draft", pair[0], "--out", out]
    job += ["--prompts", tmp_path / "set.txt", "--max-tokens", 30, "--repeats", 2]
    job += ["--config", "speculation=lookup", "--config", "draft-tokens=4, speculation=model"]
    draftscope(*job)
    whole, ledger = (out / "runs.csv").read_bytes(), (out / "trials.jsonl").read_bytes()
    (out / "trials.jsonl").write_bytes(ledger[: len(ledger) * 6 // 10])
    assert "Resuming: 3 trials" in draftscope(*job).stderr

    assert (out / "runs.csv").read_bytes().splitlines()[:16] == whole.splitlines()[:16]
    runs, rounds, tokens = (pandas.read_csv(out / f"{n}.csv") for n in ("runs", "rounds", "tokens"))
    assert (len(runs), len(tokens)) == (3 * 2 * 5, 3 * 2 * 5 * 30)
    assert rounds.accepted.sum() == runs.accepted.sum()
    assert runs.same_as_plain.all()
    agreement = runs.groupby("contender").agreement_share.mean()
    assert agreement["draft"] == agreement["draft alone, K=4"] < agreement["target"] == 1

    assert "held other results" in draftscope(*job, "--seed", 5).stderr
    assert len(pandas.read_csv(next(out.glob("earlier-*/runs.csv")))) == 30


@pytest.mark.parametrize("spec", ["length=3", "draft-tokens=many", "draft-tokens=99", "lookup"])
def test_a_bad_configuration_is_explained(pair, tmp_path, spec):
    (tmp_path / "set.txt").write_text("Hi")
    files = ("--prompts", tmp_path / "set.txt", "--out", tmp_path / "out")
    draftscope("bench", "--target", pair[0], *files, "--config", spec, status=2)
    assert not (tmp_path / "out").exists()
