"""MTP heads of one layer (Qwen3.5), of several (MiMo), and with no cache (Gemma 4)."""

import json

import pytest

from app.llama.runtime import StopFlag
from app.protocol.errors import InputError
from app.protocol.pipe import TeacherForce
from app.protocol.settings import Sampling
from tests.support import tiny
from tests.support.counting import SCRIPT, counting_model_with_head
from tests.support.running import LONG_PROMPT, generate, ids, origins, stop_at_the_first_draft

KINDS = ["qwen35", "mimo2", "gemma4 file"]
EVERY_FORM = [*KINDS, "qwen35 file", "mimo2 file"]
HEAD = {"speculation": "head", "draft_tokens": 5}


def drafts_by_position(run):
    return {run.first_token_of(n): tuple(r.drafted) for n, r in enumerate(run.rounds) if r.drafted}


@pytest.mark.parametrize("kind", EVERY_FORM)
def test_a_right_head_gives_exactly_these_origins(load, tmp_path, kind):
    engine = load(*counting_model_with_head(tmp_path, kind))
    # Five guesses outnumber mimo2's layers, so its last layer must follow itself.
    for k, expected in {1: "p" + "ab" * 12, 3: "p" + "aaab" * 6, 5: "p" + "aaaaab" * 4}.items():
        run = generate(engine, speculation="head", draft_tokens=k, max_tokens=25)
        assert (ids(run), origins(run)) == (list(SCRIPT[1:26]), expected)


@pytest.mark.parametrize("kind", EVERY_FORM)
def test_the_automatic_controller_takes_a_right_heads_guesses(load, tmp_path, home, kind):
    files = counting_model_with_head(tmp_path, kind)
    generate(load(*files), max_tokens=1)
    # The controller weighs measured times. With this on record, none can rule out a first draft.
    [path] = home.glob("calibration/*.json")
    stored = json.loads(path.read_bytes())
    path.write_text(json.dumps(stored | {"pass_ms": dict.fromkeys(stored["pass_ms"], 1e10)}))
    run = generate(load(*files), speculation="head", draft_tokens=None)
    assert (ids(run), origins(run)[:4]) == ([*SCRIPT[1:], tiny.END], "paaa")
    assert run.stats.accepted == run.stats.drafted


@pytest.mark.parametrize("architecture", ["qwen35", "mimo2"])
def test_a_head_guesses_alike_built_in_or_in_its_own_file(load, tmp_path, architecture):
    built_in, apart = (
        generate(
            load(*tiny.model_with_head(tmp_path / kind, kind, quant="Q8_0")),
            LONG_PROMPT[:200],
            max_tokens=120,
            **HEAD,
        )
        for kind in (architecture, f"{architecture} file")
    )
    assert ids(built_in) == ids(apart)
    assert drafts_by_position(built_in) == drafts_by_position(apart)
    assert {guess.drafter for r in apart.rounds for guess in r.guesses} == {"head"}


@pytest.mark.parametrize("kind", KINDS)
def test_text_and_guesses_survive_rejection_a_stop_and_an_edit(load, tmp_path, kind):
    files, stop = tiny.model_with_head(tmp_path, kind, quant="Q8_0"), StopFlag()
    engine = load(*files, stop)
    stop_at_the_first_draft(engine, stop, LONG_PROMPT[:200], **HEAD)
    for prompt in (LONG_PROMPT[:200], LONG_PROMPT[:150] + "edited"):
        run = generate(engine, prompt, max_tokens=60, time_baseline=True, **HEAD)
        assert ids(run) == ids(generate(load(files[0]), prompt, max_tokens=60, speculation="off"))
        assert run.stats.drafted - run.stats.accepted > 100
        fresh = generate(load(*files), prompt, max_tokens=60, **HEAD)
        same = drafts_by_position(run).items() & drafts_by_position(fresh).items()
        assert len(same) > 0.9 * len(run.rounds)  # the head's own passes may round otherwise


@pytest.mark.parametrize("kind", KINDS)
def test_a_heads_first_guess_does_not_depend_on_the_drafts_before_it(load, tmp_path, kind):
    engine = load(*tiny.model_with_head(tmp_path, kind, quant="Q8_0"))
    runs = [generate(engine, max_tokens=90, speculation="head", draft_tokens=k) for k in (1, 4)]
    short, long = map(drafts_by_position, runs)
    shared = short.keys() & long.keys()
    assert len(shared) > 30
    assert [short[at][0] for at in shared] == [long[at][0] for at in shared]
    # The real reply is nearly all misses, so one is made to follow the head.
    prompt, reply = runs[0].started.prompt_tokens, ids(runs[0])
    hits = engine.teacher_force(TeacherForce(prompt, reply, Sampling(temperature=0))).hits["head"]
    assert [hits[at - 1] for at in short] == [short[at][0] == reply[at] for at in short]
    at = max(short)
    obliging = TeacherForce(prompt, [*reply[:at], short[at][0], 0], Sampling(temperature=0))
    assert engine.teacher_force(obliging).hits["head"][at - 1]


@pytest.mark.parametrize("kind", KINDS)
def test_a_head_drafts_until_the_context_is_full(load, tmp_path, kind):
    files = tiny.model_with_head(tmp_path, kind, quant="Q8_0")
    engine = load(*files, context=768)
    run = generate(engine, LONG_PROMPT, **HEAD)
    assert ids(run) == ids(generate(load(files[0], context=768), LONG_PROMPT, speculation="off"))
    assert run.finish_reason == "context"
    job = TeacherForce(run.started.prompt_tokens, ids(run), Sampling(temperature=0))
    assert len(engine.teacher_force(job).hits["head"]) == len(run.tokens) - 1


def test_three_drafters_share_one_controller(load, tmp_path):
    target, _ = tiny.model_with_head(tmp_path, "qwen35", quant="Q8_0")
    draft = tiny.random_model(tmp_path / "d.gguf", architecture="qwen35", noise=0.03)
    engine = load(target, draft)
    plain = generate(engine, max_tokens=60, speculation="off")
    for k in (None, 2):
        run = generate(engine, max_tokens=60, draft_tokens=k)
        assert (ids(run), list(run.started.guess_ms)) == (ids(plain), ["lookup", "head", "model"])


@pytest.mark.parametrize("kind", ["qwen35 file", "gemma4 file"])
def test_a_head_must_be_the_targets_own(load, pair, tmp_path, kind):
    _, head = tiny.model_with_head(tmp_path, kind)
    with pytest.raises(InputError, match="head of another model"):
        load(pair[0], head)
    with pytest.raises(InputError, match="cannot run alone"):
        load(head)
    with pytest.raises(InputError, match="no multi-token-prediction head"):
        generate(load(pair[0]), speculation="head")
