"""Speculation never changes the text."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.llama.runtime import quantise
from app.llama.sequence import ModelSequence
from app.protocol.pipe import Quantise
from app.worker import calibrator
from tests.decoding.test_sampling import chi_squared_is_plausible
from tests.support import tiny
from tests.support.running import LONG_PROMPT, generate, ids, origins


def probabilities(run):
    """Equal only if the logits were."""
    return [token.top for token in run.tokens]


@pytest.fixture(scope="module", params=["auto", "stock"])
def kernels(request):
    return request.param


@pytest.fixture(scope="module")
def engines(load, pair, kernels):
    return load(*pair, kernels=kernels), load(pair[0], kernels=kernels)


@settings(max_examples=60)
@given(
    prompt_length=st.sampled_from([1, 5, 128, 129, 130, 250, 500, 700]),
    speculation=st.sampled_from(["auto", "model", "lookup"]),
    k=st.sampled_from([None, 1, 2, 4, 9, 16]),
    temperature=st.sampled_from([0, 0.8, 2.0]),
    penalty=st.sampled_from([1.0, 1.3]),
    stop=st.lists(st.text("abcxyz", min_size=1, max_size=2), max_size=2),
    limit=st.integers(1, 60),
)
def test_exact_mode_gives_plain_decodings_logits(
    engines, prompt_length, speculation, k, temperature, penalty, stop, limit
):
    shared = {"temperature": temperature, "repeat_penalty": penalty, "seed": limit, "raw": True}
    shared |= {"stop": tuple(stop), "max_tokens": limit, "exact": True}
    prompt = LONG_PROMPT[:prompt_length]
    run = generate(engines[0], prompt, speculation=speculation, draft_tokens=k, **shared)
    plain = generate(engines[1], prompt, speculation="off", reuse_cache=False, **shared)
    assert (ids(run), run.text, run.finish_reason) == (ids(plain), plain.text, plain.finish_reason)
    assert probabilities(run) == probabilities(plain)


def test_exactness_is_the_default_where_it_is_free_and_still_speculates(engines):
    run = generate(engines[0], LONG_PROMPT, max_tokens=80, draft_tokens=5)
    assert run.started.exact
    assert {"a", "c"} <= set(origins(run))
    assert len(run.rounds[1].drafted) == 5


def test_a_follow_up_reuses_the_whole_cache_and_equals_a_fresh_run(load, pair, engines, kernels):
    engine, opening = load(*pair, kernels=kernels), [("user", LONG_PROMPT[:300])]
    first = generate(engine, messages=opening, max_tokens=1)
    turns = [*opening, ("assistant", "Well."), ("user", LONG_PROMPT[300:])]
    second = generate(engine, messages=turns, max_tokens=30, draft_tokens=3)
    assert second.prompt_read.cached_tokens >= len(first.started.prompt_tokens) - 1
    fresh = generate(
        engines[1], messages=turns, max_tokens=30, speculation="off", reuse_cache=False
    )
    assert fresh.prompt_read.cached_tokens == 0
    assert probabilities(second) == probabilities(fresh)


def test_an_inexact_run_does_not_taint_the_next_exact_one(load, pair, engines, kernels):
    engine, options = load(*pair, kernels=kernels), {"raw": True, "max_tokens": 20}
    generate(engine, LONG_PROMPT[:230], exact=False, **options)
    fresh = generate(engines[1], LONG_PROMPT[:240], exact=True, reuse_cache=False, **options)
    reused = generate(engine, LONG_PROMPT[:240], exact=True, **options)
    assert reused.prompt_read.cached_tokens == (0 if kernels == "stock" else 230)
    assert probabilities(reused) == probabilities(fresh)


def test_a_stock_k_quant_is_exact_in_its_small_batches_alone(load, runtime, tmp_path):
    source, model = tiny.random_model(tmp_path / "f32.gguf", width=256), tmp_path / "q4.gguf"
    quantise(runtime, Quantise(source=bytes(source), output=bytes(model), quant="Q4_K_M"))
    engine, options = (
        load(model, source, kernels="stock"),
        {"max_tokens": 60, "speculation": "model"},
    )
    exact = generate(engine, LONG_PROMPT, exact=True, draft_tokens=16, **options)
    plain = generate(engine, LONG_PROMPT, exact=True, max_tokens=60, speculation="off")
    assert probabilities(exact) == probabilities(plain)
    if not exact.started.notices:
        pytest.skip("this processor's K-quant kernels round alike at every size")
    assert len(exact.rounds[1].drafted) < 16
    by_default = generate(engine, draft_tokens=16, **options)
    assert (len(by_default.rounds[1].drafted), by_default.started.exact) == (16, False)


def test_exact_mode_says_so_where_it_cannot_speculate(load, tmp_path):
    model = tiny.random_model(tmp_path / "hybrid.gguf", architecture="lfm2")
    run = generate(load(model, model, kernels="stock"), exact=True, draft_tokens=3, max_tokens=9)
    assert origins(run) == "p" * 9
    assert "does not speculate" in run.started.notices[0]


def test_drafted_tokens_follow_the_targets_distribution(load, pair, tmp_path):
    """The second token is the one that gets drafted; compare runs that share the first."""
    engine = load(pair[0], tiny.random_model(tmp_path / "close.gguf", noise=0.02))
    options = {"temperature": 1.0, "top_k": 3, "top_p": 1.0, "min_p": 0.0, "max_tokens": 3}
    runs = [
        generate(engine, seed=s, speculation="model", draft_tokens=1, **options) for s in range(900)
    ]
    commonest = Counter(run.tokens[0].id for run in runs).most_common(1)[0][0]
    seconds = [run.tokens[1] for run in runs if run.tokens[0].id == commonest]
    top = seconds[0].top[:3]
    expected = {pick.id: pick.probability / sum(c.probability for c in top) for pick in top}
    assert {token.origin for token in seconds} == {"accepted", "corrected"}
    assert chi_squared_is_plausible(Counter(token.id for token in seconds), expected, len(seconds))


def test_exact_mode_does_not_trust_a_shallow_probe(load, pair, home, monkeypatch):
    """Here passes of four round otherwise once the cache is deep, as a GPU's may."""
    evaluate = ModelSequence.evaluate

    def uneven(model, tokens, rows):
        logits = evaluate(model, tokens, rows)
        return logits + 1e-3 if rows == 4 and len(model.tokens) > 500 else logits

    monkeypatch.setattr(ModelSequence, "evaluate", uneven)
    monkeypatch.setattr(calibrator, "CHEAP_DEPTH_MS", 0)  # as for a large model
    job = {"speculation": "model", "draft_tokens": 3, "max_tokens": 9}
    assert len(generate(load(*pair), **job).rounds[1].drafted) == 3
    run = generate(load(*pair), exact=True, **job)
    assert len(run.rounds[1].drafted) == 2
    assert "length is 2 instead of 3" in run.started.notices[0]
