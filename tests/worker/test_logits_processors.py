"""Schemas, predictions and cached conversations, through real llama.cpp."""

import json

import jsonschema
import pytest

from app.decoding.drafters.prediction import PredictionDrafter
from app.protocol.errors import InputError
from app.protocol.requests import Biases
from app.runs.schemas import checked_schema
from tests.support import tiny
from tests.support.architectures import ARCHITECTURES
from tests.support.running import LONG_PROMPT, generate, ids

SCHEMA = {
    "type": "object",
    "properties": {
        "surname": {"type": "string", "maxLength": 6},
        "scores": {"type": "array", "items": {"$ref": "#/$defs/score"}, "maxItems": 3},
    },
    "required": ["surname", "scores"],
    "$defs": {"score": {"type": "integer", "minimum": 0, "maximum": 10}},
}


@pytest.mark.parametrize("temperature", [0, 1.2])
def test_a_schema_holds_and_forced_tokens_are_never_rejected(load, pair, temperature):
    engine, job = load(*pair), {"json_schema": json.dumps(SCHEMA), "temperature": temperature}
    for seed in range(3):
        plain = generate(engine, speculation="off", seed=seed, **job)
        jsonschema.validate(json.loads(plain.text), SCHEMA)
        for length in (None, 5):
            run = generate(engine, draft_tokens=length, seed=seed, **job)
            assert ids(run) == ids(plain)
        forced = [g.outcome for step in run.rounds for g in step.guesses if g.drafter == "grammar"]
        assert forced.count("accepted") >= 10
        assert "rejected" not in forced


def test_a_schema_begins_after_reasoning_that_the_prompt_opened(load, tmp_path):
    pieces = ["So {", ("</think>", "user-defined"), "true"]
    model = tiny.reciting_model(tmp_path / "m.gguf", pieces, template=f"{tiny.CHATML}<think>")
    run = generate(load(model), json_schema='{"type": "boolean"}')
    assert (run.reasoning, run.answer) == ("So {", "true")


def test_a_prediction_changes_no_text_and_is_found_again_after_each_change(load, pair):
    letters = Biases(logit_bias=dict.fromkeys(b"abcdefghijklmnop", 100.0))
    engine, job = load(pair[0]), {"biases": letters, "temperature": 9, "seed": 1, "max_tokens": 200}
    plain = generate(engine, speculation="off", **job)
    text = plain.text
    changed = f"{text[:40]}AN INSERTION{text[40:90]}{text[100:150]}XYZ{text[153:]}"
    run = generate(engine, prediction=changed, draft_tokens=15, **job)
    assert run.text == text
    guesses = [
        guess for step in run.rounds for guess in step.guesses if guess.drafter == "prediction"
    ]
    assert sum(guess.outcome == "accepted" for guess in guesses) > 155


def test_after_a_change_a_prediction_resumes_nearby_and_not_at_a_look_alike():
    line = [1, 2, 3]
    prediction = [token for name in range(10, 30) for token in (*line, name)]
    reply = [*prediction[:39], 99, *line]
    [guess] = PredictionDrafter(prediction, 0).propose(reply, [], 1)
    assert guess.token == prediction[43]


@pytest.mark.parametrize(
    ("kind", "window_cache"),
    [
        *((name, False) for name in (*ARCHITECTURES, "qwen35 file", "llama eagle3")),
        ("gemma3", True),
    ],
)
def test_two_conversations_keep_their_caches_and_their_text(load, tmp_path, kind, window_cache):
    if " " in kind:
        models = tiny.model_with_head(tmp_path, kind)
    else:
        models = [tiny.random_model(tmp_path / "m.gguf", architecture=kind)] * 2
    engine = load(*models, window_cache=window_cache)
    job = {"max_tokens": 12, "draft_tokens": 3}
    prompts = LONG_PROMPT, LONG_PROMPT[::-1], "A title?"
    first, again = ([generate(engine, prompt, **job) for prompt in prompts] for _ in range(2))
    assert list(map(ids, first)) == list(map(ids, again))
    assert [run.stats.accepted for run in first] == [run.stats.accepted for run in again]
    assert [run.prompt_read.cached_tokens > 690 for run in again] == [True, True, False]


@pytest.mark.parametrize(
    "wrapped",
    [SCHEMA, {"schema": SCHEMA}, {"type": "json_schema", "json_schema": {"schema": SCHEMA}}],
)
def test_a_schema_may_come_as_in_a_request(wrapped):
    assert json.loads(checked_schema(json.dumps(wrapped), "f")) == SCHEMA


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{'a': 1}", "not valid JSON"),
        ('{"name": "Ada"}', "no JSON schema"),
        ("[" * 9999, "not valid"),
    ],
    ids=range(3),
)
def test_what_is_no_schema_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        checked_schema(text, "f")
