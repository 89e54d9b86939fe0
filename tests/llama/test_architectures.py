"""Every kind of model and pair gives the target's own tokens, under constant rejection."""

import string

import pytest

from app.llama.runtime import StopFlag
from tests.support import tiny
from tests.support.architectures import ARCHITECTURES
from tests.support.running import (
    LONG_PROMPT,
    generate,
    ids,
    origins,
    record_passes,
    stop_at_the_first_draft,
    target_sequence,
)


@pytest.mark.parametrize("k", [3, 9], ids=["short drafts", "long drafts"])
@pytest.mark.parametrize("target_kind", ARCHITECTURES)
@pytest.mark.parametrize("draft_kind", ["gemma3", "lfm2", "qwen35", "mamba"])
def test_every_cache_survives_rejection_a_stop_and_an_edit(
    load, tmp_path, target_kind, draft_kind, k
):
    target = tiny.random_model(tmp_path / "t.gguf", architecture=target_kind, quant="Q8_0")
    draft = tiny.random_model(tmp_path / "d.gguf", architecture=draft_kind, quant="Q8_0", noise=0.3)
    stop, alone = StopFlag(), load(target)
    engine, drafting = load(target, draft, stop), {"speculation": "model", "draft_tokens": k}
    stop_at_the_first_draft(engine, stop, LONG_PROMPT[:50], **drafting)
    for prompt in (LONG_PROMPT[:50], LONG_PROMPT[:20] + "edited"):
        run = generate(engine, prompt, max_tokens=40, time_baseline=True, **drafting)
        plain = generate(alone, prompt, max_tokens=40, speculation="off", reuse_cache=False)
        assert ids(run) == ids(plain)
        assert origins(run).count("c") > 5


@pytest.mark.parametrize("kind", ["lfm2", "qwen35"])
def test_on_stock_a_short_draft_rolls_back_by_snapshot_and_a_long_one_is_read_again(
    load, tmp_path, kind
):
    path = tiny.random_model(tmp_path / "t.gguf", architecture=kind)
    target = target_sequence(load(path, kernels="stock"))
    passes = record_passes(target.model)
    target.evaluate([1] * 20, 0)
    for size in (5, 9):
        target.evaluate([2] * size, size)
        target.roll_back(len(target.tokens) - size + 2)
    assert passes == [[20], [5], [9], [2]]


@pytest.mark.parametrize("merged", ["target", "draft"])
def test_another_tokenizer_drafts_through_text(load, tmp_path, merged):
    """One model writes "ab" and "de" as single tokens, and the other spells them out."""
    filler = {n: f"t{n}" for n in range(130, 200)}
    models = {
        "merged": tiny.scripted_model(
            tmp_path / "m.gguf", [58, 260, 99, 261, 102], then=260, merges=["a b", "d e"]
        ),
        "spelt": tiny.scripted_model(tmp_path / "s.gguf", b":abcdef", then=97, renamed=filler),
    }
    target, draft = list(models.values())[:: 1 if merged == "target" else -1]
    run = generate(load(target, draft), speculation="model", draft_tokens=3, max_tokens=81)
    assert run.text.startswith("abcdef" * 13)
    assert "c" not in origins(run)[4:]  # once it has seen each token of the target's
    assert (run.stats.accepted >= 58, run.started.notices) == (True, [])


def test_a_translated_draft_stops_looking_ahead_where_that_changes_nothing(load, tmp_path):
    """Both models spell alike here, and every guess is wrong, so no step can be used later."""
    target = tiny.scripted_model(tmp_path / "t.gguf", b":abc", then=97)
    filler = {n: f"t{n}" for n in range(130, 200)}
    engine = load(target, tiny.scripted_model(tmp_path / "d.gguf", b"x", then=120, renamed=filler))
    steps = record_passes(engine.pair.draft)
    run = generate(engine, speculation="model", draft_tokens=1, max_tokens=200)
    assert (run.stats.accepted, run.stats.drafted) == (0, 198)
    assert len(steps) < 1.15 * run.stats.drafted


@pytest.mark.parametrize("names", [("llama-spm", "gpt-2"), ("gpt-2", "llama-spm")])
@pytest.mark.parametrize("temperature", [0, 1.0])
def test_real_tokenizers_are_bridged_without_changing_the_text(
    load, vocabularies, tmp_path, names, temperature
):
    target, draft = (
        tiny.random_model(
            tmp_path / f"{name}.gguf", vocabulary_from=vocabularies(name), quant="Q8_0"
        )
        for name in names
    )
    engine, options = load(target, draft), {"max_tokens": 40, "temperature": temperature, "seed": 1}
    prompt = f"Grüße 🦊 {string.punctuation}"
    run = generate(engine, prompt, speculation="model", draft_tokens=3, **options)
    assert ids(run) == ids(generate(engine, prompt, speculation="off", **options))
    assert run.stats.drafted > 40


@pytest.mark.parametrize("wider", ["target", "draft"])
def test_vocabularies_of_different_widths_run_through_a_map(load, tmp_path, wider):
    extras = {"target": (), "draft": (), wider: [f"<extra{n}>" for n in range(128)]}
    target, draft = (
        tiny.random_model(tmp_path / f"{n}.gguf", extra_tokens=e) for n, e in extras.items()
    )
    engine, options = load(target, draft), {"max_tokens": 60, "temperature": 0.8, "seed": 1}
    run = generate(engine, speculation="model", draft_tokens=3, **options)
    assert ids(run) == ids(generate(engine, speculation="off", **options))
    assert run.stats.accepted > 5
    assert (max(ids(run)) >= 260) == (wider == "target")


def test_a_draft_with_a_short_context_keeps_helping(load, tmp_path):
    cycle = b"abcdefg"
    target = tiny.scripted_model(tmp_path / "t.gguf", cycle, then=cycle[0])
    draft = tiny.scripted_model(tmp_path / "d.gguf", cycle, then=cycle[0], context=64)
    run = generate(
        load(target, draft), LONG_PROMPT, speculation="model", draft_tokens=3, max_tokens=401
    )
    assert origins(run) == "p" + "aaab" * 100
