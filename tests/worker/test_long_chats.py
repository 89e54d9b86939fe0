"""A follow-up reads only what changed, and smaller caches change nothing but memory."""

import numpy as np
import pytest

from app.protocol.errors import InputError
from tests.support import tiny
from tests.support.architectures import ARCHITECTURES
from tests.support.concurrent import TEMPLATE
from tests.support.running import LONG_PROMPT, generate, ids, record_passes, target_sequence

ASKING = len("<assistant\n<think>\n")
CACHES = [(name, {}) for name in ARCHITECTURES]
CACHES += [(name, {"window_cache": True}) for name in ("gemma3", "gemma4")]


@pytest.mark.parametrize("kernels", ["auto", "stock"])
@pytest.mark.parametrize(("architecture", "placement"), CACHES)
def test_a_follow_up_reads_only_what_changed(load, tmp_path, architecture, placement, kernels):
    """Each reply outruns the window, and its long drafts churn the checkpoints."""
    shape = {"architecture": architecture, "template": TEMPLATE, "quant": "Q8_0"}
    target, draft = (tiny.random_model(tmp_path / f"{n}.gguf", noise=n, **shape) for n in (0, 0.1))
    engine, alone = (load(target, path, kernels=kernels, **placement) for path in (draft, None))
    models = engine.pair.target, engine.pair.draft
    passes, messages, before = list(map(record_passes, models)), [], 0
    for turn in range(3):
        messages.append(("user", LONG_PROMPT[200 * turn :][:300]))
        read = []

        def watch(event, read=read):
            if type(event).__name__ in ("RunStarted", "PromptRead"):
                read[:] = (sum(map(sum, sizes)) for sizes in passes)
                for sizes in passes:
                    sizes.clear()

        options = {"messages": messages, "max_tokens": 300 if placement else 60}
        run = generate(engine, speculation="model", draft_tokens=7, watch=watch, **options)
        length = len(run.started.prompt_tokens)
        assert max(read) <= length - before + (ASKING if turn else 0)
        assert read[0] == length - 1 - run.prompt_read.cached_tokens
        if run.started.exact:
            assert ids(run) == ids(generate(alone, speculation="off", reuse_cache=False, **options))
        messages, before = [*messages, ("assistant", "An answer.", "Dropped.")], length


@pytest.mark.parametrize("architecture", ["lfm2", "qwen35", "mamba"])
def test_exact_mode_on_stock_kernels_keeps_a_hybrids_cache_too(load, tmp_path, architecture):
    target = tiny.random_model(tmp_path / "t.gguf", architecture=architecture, template=TEMPLATE)
    engine, messages = load(target, kernels="stock"), [("user", LONG_PROMPT)]
    generate(engine, messages=messages, max_tokens=20, exact=True)
    options = {"messages": [*messages, ("assistant", "A"), ("user", "B")], "max_tokens": 20}
    warm, cold = (
        generate(engine, exact=True, reuse_cache=reuses, **options) for reuses in (True, False)
    )
    assert warm.prompt_read.cached_tokens >= 640
    assert [token.top for token in warm.tokens] == [token.top for token in cold.tokens]


@pytest.mark.parametrize("architecture", ["gemma3", "gemma4"])
def test_a_window_sized_cache_rolls_back_to_the_full_ones_logits(load, tmp_path, architecture):
    path = tiny.random_model(tmp_path / "t.gguf", architecture=architecture, window=120)
    small, full = (
        target_sequence(load(path, window_cache=is_small, context=8192))
        for is_small in (True, False)
    )
    random, passes = np.random.default_rng(0), record_passes(small.model)
    for step in range(120):
        tokens = random.integers(256, size=random.choice([1, 2, 9, 65, 65, 120])).tolist()
        back = random.integers(min(len(tokens), 30)) if step % 10 else random.integers(400)
        rows = [model.evaluate(tokens, 1)[0].copy() for model in (small, full)]
        assert np.array_equal(*rows), step
        passes.clear()
        for model in (small, full):
            model.roll_back(max(0, len(model.tokens) - back))
        small.stops = {len(small.tokens) + 5} if step % 25 == 0 else set()
        assert step % 10 == 0 or passes == []  # a rejected draft needs no replay
    assert len(small.tokens) > 512


def test_a_window_sized_cache_is_exact_on_our_kernels_alone(load, tmp_path, pair):
    path = tiny.random_model(tmp_path / "t.gguf", architecture="gemma3", quant="Q8_0")
    assert generate(load(path, window_cache=True), max_tokens=2).started.exact
    engine = load(path, window_cache=True, kernels="stock")
    assert not generate(engine, max_tokens=2).started.exact
    with pytest.raises(InputError, match="needs the whole cache"):
        generate(engine, exact=True)
    assert generate(load(pair[0], window_cache=True), max_tokens=2, exact=True).started.exact


@pytest.mark.parametrize("kind", ["llama eagle3", "llama dflash", "qwen35", "gemma4 file"])
def test_a_q8_0_cache_is_exact_with_every_head(load, tmp_path, kind):
    engine = load(*tiny.model_with_head(tmp_path, kind, quant="Q8_0"), cache_type="q8_0")
    options = {"max_tokens": 50, "exact": True}
    run = generate(engine, LONG_PROMPT[:300], speculation="head", draft_tokens=4, **options)
    assert (run.started.engine.target.cache_type, run.dropped) == ("q8_0", [])
    assert run.stats.drafted > 100
    plain = generate(engine, LONG_PROMPT[:300], speculation="off", reuse_cache=False, **options)
    assert [token.top for token in run.tokens] == [token.top for token in plain.tokens]


@pytest.mark.real
def test_our_kernel_reads_a_real_models_q8_0_cache(load, real_pair):
    def last_rows(**placement):
        target = target_sequence(load(real_pair[0], context=1024, **placement))
        tokens = target.model.tokenizer.encode("def add(a, b):\n    return a + b\n\n" * 25)
        batch = target.evaluate(tokens, 8).copy()
        target.roll_back(len(tokens) - 1)
        return batch, target.evaluate(tokens[-1:], 1)[0].copy()

    (ours, single), (halves, _) = last_rows(cache_type="q8_0"), last_rows()
    assert np.array_equal(ours[-1], single)  # the stock kernel's differ
    assert list(ours.argmax(1)) == list(halves.argmax(1))
    assert 0 < np.abs(ours - halves).mean() < 0.3
