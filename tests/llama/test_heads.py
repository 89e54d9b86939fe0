"""MTP heads of one layer (Qwen3.5), several (MiMo) or no cache (Gemma 4); EAGLE-3; DFlash."""

import json

import pytest

from app.gguf.model_file import open_model
from app.llama.runtime import StopFlag
from app.protocol.drafters import DRAFTERS
from app.protocol.errors import InputError
from app.protocol.pipe import TeacherForce
from app.protocol.requests import Setup
from app.protocol.settings import Sampling
from app.runs.opening import open_session
from app.ui.transcript.looks import look_of
from app.worker.measuring import drafter_hits
from tests.support import tiny
from tests.support.architectures import BLOCK
from tests.support.counting import SCRIPT, counting_model_with_head
from tests.support.running import (
    LONG_PROMPT,
    draftscope,
    draftscope_json,
    generate,
    ids,
    origins,
    record_passes,
    stop_at_the_first_draft,
)

CHAINS = ["qwen35", "mimo2", "gemma4 file", "llama eagle3"]
KINDS = [*CHAINS, "llama dflash"]
ON_HYBRIDS = ["qwen35 eagle3", "gemma4 eagle3", "qwen35 dflash", "gemma4 dflash"]
EVERY_FORM = [*KINDS, "qwen35 file", "mimo2 file", *ON_HYBRIDS]
HEAD = {"speculation": "head", "draft_tokens": 5}


def drafter_of(kind):
    return name if (name := kind.split()[-1]) in DRAFTERS else "head"


def drafts_by_position(run):
    return {run.first_token_of(n): r.drafted for n, r in enumerate(run.rounds) if r.drafted}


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


@pytest.mark.parametrize("kind", CHAINS)
def test_a_heads_first_guess_does_not_depend_on_the_drafts_before_it(load, tmp_path, kind):
    engine = load(*tiny.model_with_head(tmp_path, kind, quant="Q8_0"))
    runs = [generate(engine, max_tokens=90, speculation="head", draft_tokens=k) for k in (1, 4)]
    short, long = map(drafts_by_position, runs)
    shared = short.keys() & long.keys()
    assert len(shared) > 30
    assert [short[at][0] for at in shared] == [long[at][0] for at in shared]
    # The real reply is nearly all misses, so one is made to follow the head.
    prompt, reply = runs[0].started.prompt_tokens, ids(runs[0])
    hits = drafter_hits(engine.pair, TeacherForce(prompt, reply, Sampling(temperature=0))).hits[
        drafter_of(kind)
    ]
    assert [hits[at - 1] for at in short] == [short[at][0] == reply[at] for at in short]
    at = max(short)
    obliging = TeacherForce(prompt, [*reply[:at], short[at][0], 0], Sampling(temperature=0))
    assert drafter_hits(engine.pair, obliging).hits[drafter_of(kind)][at - 1]


@pytest.mark.parametrize("kind", KINDS)
def test_a_head_drafts_until_the_context_is_full(load, tmp_path, kind):
    files = tiny.model_with_head(tmp_path, kind, quant="Q8_0")
    engine = load(*files, context=768)
    run = generate(engine, LONG_PROMPT, **HEAD)
    assert ids(run) == ids(generate(load(files[0], context=768), LONG_PROMPT, speculation="off"))
    assert run.finish_reason == "context"
    job = TeacherForce(run.started.prompt_tokens, ids(run), Sampling(temperature=0))
    assert len(drafter_hits(engine.pair, job).hits[drafter_of(kind)]) == len(run.tokens) - 1


def test_three_drafters_share_one_controller(load, tmp_path):
    target, _ = tiny.model_with_head(tmp_path, "qwen35", quant="Q8_0")
    draft = tiny.random_model(tmp_path / "d.gguf", architecture="qwen35", noise=0.03)
    engine = load(target, draft)
    plain = generate(engine, max_tokens=60, speculation="off")
    for k in (None, 2):
        run = generate(engine, max_tokens=60, draft_tokens=k)
        assert (ids(run), list(run.started.guess_ms)) == (ids(plain), ["lookup", "head", "model"])


@pytest.mark.parametrize("kind", ["qwen35 file", "gemma4 file", "llama eagle3", "llama dflash"])
def test_a_head_must_be_the_targets_own(load, pair, tmp_path, kind):
    _, head = tiny.model_with_head(tmp_path, kind)
    # Gemma 3's graph hands out no features.
    for other in ({"width": 96}, {"architecture": "gemma3"}):
        with pytest.raises(InputError, match="head of another model"):
            load(tiny.random_model(tmp_path / "other.gguf", **other), head)
    with pytest.raises(InputError, match="cannot run alone"):
        load(head)
    with pytest.raises(InputError, match="no multi-token-prediction head"):
        generate(load(pair[0]), speculation="head")


@pytest.mark.parametrize("name", ["eagle3", "dflash"])
def test_a_trained_head_is_checked_ranked_tuned_and_named(home, name):
    target, head = counting_model_with_head(home / "models", f"llama {name}")
    assert draftscope_json("check", target, head)["verdict"] == "compatible"
    assert draftscope_json("check", head, target)["verdict"] == "unusable"
    assert [draft["path"] for draft in draftscope_json("models", "drafts", target, "--local")] == [
        str(head)
    ]
    models = "--target", target, "--draft", head, "--temperature", 0
    draftscope("generate", *models, "--prompt", "Hi", "--draft-tokens", 4, "--log", home / "log")
    [run] = open_session(home / "log").runs
    looks = {look_of(run, index, "drafter").name for index in range(len(run.tokens))}
    assert looks - {"Lookup"} == {"Target", DRAFTERS[name].label}
    ranking = draftscope_json("tune", *models, "--minutes", 0.1)["ranking"]
    assert str(head) in {row["configuration"]["draft"] for row in ranking}


@pytest.mark.parametrize("name", ["eagle3", "dflash"])
def test_teacher_forcing_finds_a_right_head_right(load, tmp_path, name):
    engine = load(*counting_model_with_head(tmp_path, f"llama {name}"))
    run = generate(engine, speculation="off")
    job = TeacherForce(run.started.prompt_tokens, ids(run), Sampling(temperature=0))
    forced = drafter_hits(engine.pair, job)
    assert forced.agreement(name) == 1
    assert forced.block == ({"dflash": BLOCK - 1} if name == "dflash" else {})


def test_a_draft_ends_with_dflashs_block_which_takes_one_pass(load, tmp_path):
    engine = load(*counting_model_with_head(tmp_path, "llama dflash"))
    blocks = record_passes(engine.pair.draft)
    run = generate(engine, speculation="dflash", draft_tokens=9, max_tokens=25)
    assert (origins(run), blocks) == ("p" + "aaaaab" * 4, [[1 + 5]] * 4)


def test_heads_can_be_swapped_beside_a_built_in_one(load, tmp_path):
    target, _ = counting_model_with_head(tmp_path / "own", "qwen35")
    engine, expected = load(target), "p" + "aaab" * 6
    for name in ("eagle3", "dflash", "head", "eagle3"):
        head = name != "head" and counting_model_with_head(tmp_path, f"qwen35 {name}")[1]
        engine.adapt(Setup(target=str(target), draft=str(head) if head else None), lambda _: None)
        assert (
            origins(generate(engine, speculation=name, draft_tokens=3, max_tokens=25)) == expected
        )


def test_dflashs_relatives_are_told_apart(tmp_path):
    path = tiny.random_model(
        tmp_path / "d.gguf", architecture="dflash", extra_tensors=["markov_w1.weight"]
    )
    with pytest.raises(InputError, match="DSpark drafter head of a kind that Draftscope does not"):
        open_model(path, or_head=True)
