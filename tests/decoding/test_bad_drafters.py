"""A bad draft never costs the reply."""

import json
import math

import numpy as np
import pytest

from app.decoding.drafters.lookup import LookupDrafter
from app.decoding.drafters.model import ModelDrafter
from app.decoding.sampling import NotANumberError, largest
from tests.support import tiny
from tests.support.running import draftscope, generate, ids

OPTIONS = {"max_tokens": 40, "temperature": 0.9, "seed": 3}


def failing(monkeypatch, drafter, method, at_call):
    original, calls = getattr(drafter, method), iter(range(10**6))

    def call(*arguments):
        if next(calls) == at_call:
            raise RuntimeError("out of order")
        return original(*arguments)

    monkeypatch.setattr(drafter, method, call)


@pytest.mark.parametrize("draft_tokens", [3, None])
@pytest.mark.parametrize(
    ("name", "method", "at_call"),
    [("lookup", "start", 0), ("lookup", "propose", 7), ("model", "start", 0)],
)
def test_a_drafter_that_raises_is_dropped(
    load, pair, monkeypatch, name, method, at_call, draft_tokens
):
    engine = load(*pair)
    expected = ids(generate(engine, speculation="off", **OPTIONS))
    failing(monkeypatch, {"lookup": LookupDrafter, "model": ModelDrafter}[name], method, at_call)
    run = generate(engine, draft_tokens=draft_tokens, **OPTIONS)
    assert (ids(run), run.finish_reason) == (expected, "length")
    assert "out of order" in run.dropped[0]
    assert not generate(engine, draft_tokens=draft_tokens, **OPTIONS).dropped


@pytest.mark.parametrize("where", ["prompt", "reply"])
def test_a_draft_that_turns_to_nan_on_the_way_is_dropped(load, pair, tmp_path, where):
    plain = generate(load(pair[0]), speculation="off", **OPTIONS)
    fresh = [token for token in ids(plain)[10:] if token not in ids(plain)[:10]]
    row = ord("H") if where == "prompt" else fresh[0]
    draft = tiny.spoil(tiny.random_model(tmp_path / "d.gguf", noise=0.1), "token_embd.weight", row)
    engine = load(pair[0], draft)
    run = generate(engine, speculation="model", draft_tokens=3, **OPTIONS)
    assert ids(run) == ids(plain)
    [sentence] = run.dropped
    assert "d.gguf" in sentence
    assert "not a number" in sentence
    assert bool(run.stats.drafted) == (where == "reply")
    learnt = engine._calibrator.calibration.acceptance_weights.values()
    assert all(math.isfinite(sum(row)) for weights in learnt for row in weights.values())


def test_a_built_in_head_that_gives_nan_is_dropped(load, tmp_path):
    target, _ = tiny.model_with_head(tmp_path, "qwen35")
    engine = load(tiny.spoil(target, "blk.2.nextn.eh_proj.weight"))
    run = generate(engine, draft_tokens=2, **OPTIONS)
    assert ids(run) == ids(generate(engine, speculation="off", **OPTIONS))
    assert "built into qwen35.gguf" in run.dropped[0]


BAD_DRAFTS = {
    "not a number": lambda path: tiny.spoil(tiny.random_model(path)),
    "unknown model architecture": lambda path: path.write_bytes(
        tiny.random_model(path).read_bytes().replace(b"llama", b"alpac")
    ),
    "stopped unexpectedly": lambda path: path.write_bytes(  # an assertion: 2 layers become 9,999
        tiny.random_model(path)
        .read_bytes()
        .replace(b"count\4\0\0\0\2\0", b"count\4\0\0\0\x0f\x27", 1)
    ),
}


@pytest.mark.parametrize("cause", BAD_DRAFTS)
@pytest.mark.parametrize("speculation", ["auto", "model"])
def test_a_draft_that_fails_as_it_loads_is_dropped(pair, tmp_path, cause, speculation):
    BAD_DRAFTS[cause](tmp_path / "bad.gguf")
    job = ("generate", "--target", pair[0], "--prompt", "Hi", "--max-tokens", 20, "--seed", 1)
    draft = ("--draft", tmp_path / "bad.gguf", "--speculation", speculation)
    result = draftscope(*job, *draft, "--log", tmp_path / "log.json")
    assert result.stdout == draftscope(*job).stdout
    [sentence] = json.loads((tmp_path / "log.json").read_bytes())["runs"][0]["rounds"][0]["dropped"]
    assert "bad.gguf" in sentence
    assert cause in sentence
    assert f"Warning: {sentence}" in result.stderr


def test_a_bench_does_not_credit_a_draft_that_was_dropped(pair, tmp_path):
    draft = tiny.spoil(tiny.random_model(tmp_path / "d.gguf"), "token_embd.weight", ord("~"))
    (tmp_path / "set.txt").write_text("~")
    job = ("bench", "--target", pair[0], "--draft", draft, "--draft-tokens", 2, "--max-tokens", 9)
    result = draftscope(*job, "--prompts", tmp_path / "set.txt", "--out", tmp_path, status=1)
    assert "d.gguf failed" in result.stderr
    assert (tmp_path / "trials.jsonl").read_bytes() == b""


def test_a_target_that_gives_nan_is_named(load, pair, tmp_path):
    run = generate(load(tiny.spoil(tiny.random_model(tmp_path / "t.gguf")), pair[1]))
    assert run.finished.error.startswith("The target t.gguf failed. Its output is not a number")


@pytest.mark.parametrize("place", [0, 5000, 49_999])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_one_bad_logit_is_found_wherever_it_is(place, value):
    logits = np.random.default_rng(0).normal(size=50_000).astype(np.float32)
    logits[place] = value
    with pytest.raises(NotANumberError):
        largest(logits, 40)
