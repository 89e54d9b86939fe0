"""Several replies on one engine: what shares a pass, and who waits for whom."""

from contextlib import closing

import pytest

from app.decoding.control.costs import PassCosts, PassLoad
from app.decoding.control.policy import SHARED_IS_NOT_EXACT
from app.protocol.errors import DraftscopeError
from tests.support import tiny
from tests.support.concurrent import (
    TEMPLATE,
    Job,
    cold_logits,
    finish,
    logits_of,
    record_logits,
    step_until,
)
from tests.support.offloading import mixture
from tests.support.running import generate, record_passes, target_sequence, text_of_length

PLAIN = {"speculation": "off"}


@pytest.fixture
def engine(load, pair):
    engine = load(*pair, parallel=4, context=4096)
    generate(engine, max_tokens=1)  # calibrates
    return engine


def writing(engine, **options):
    job = Job(engine, **{"prompt": "Go", "max_tokens": 3000} | PLAIN | options)
    step_until(engine, lambda: job.run and len(job.run.tokens) > 2)
    return job


@pytest.mark.parametrize("kind", ["llama", "gemma4", "qwen35", "mamba"])
def test_four_replies_share_the_targets_passes_and_the_drafts(load, tmp_path, kind):
    path = tiny.random_model(tmp_path / "m.gguf", architecture=kind)
    engine, job = load(path, path, parallel=4), {"speculation": "model", "draft_tokens": 3}
    generate(engine, max_tokens=1, reuse_cache=False)
    engine.pair.cache.evict_idle(engine.pair.target)
    target, draft = map(record_passes, (engine.pair.target, engine.pair.draft))
    runs = finish(engine, *(Job(engine, prompt=name, max_tokens=81, **job) for name in "abcd"))
    assert [run.stats.accepted for run in runs] == [60] * 4
    assert target.count([4] * 4) >= 18
    assert sum(len(spans) for spans in draft) > 3 * len(draft)


@pytest.mark.parametrize("kind", ["qwen35", "gemma4 file", "llama eagle3", "llama dflash"])
def test_a_head_guesses_in_a_shared_pass_as_it_does_alone(load, tmp_path, kind):
    files, job = tiny.model_with_head(tmp_path, kind), {"speculation": "head", "draft_tokens": 3}
    engine, prompts = load(*files, parallel=3), [text_of_length(30, n) for n in range(3)]
    alone = [generate(engine, text, max_tokens=40, reuse_cache=False, **job) for text in prompts]
    passes = record_passes(engine.pair.draft or engine.pair.own_head)
    jobs = [Job(engine, prompt=text, max_tokens=40, reuse_cache=False, **job) for text in prompts]
    for shared, single in zip(finish(engine, *jobs), alone, strict=True):
        assert [r.drafted for r in shared.rounds] == [r.drafted for r in single.rounds]
    assert sum(len(spans) == 3 for spans in passes) > 15


def test_a_short_request_ends_while_a_long_prompt_is_still_being_read(engine):
    passes, long = record_passes(engine.pair.target), Job(engine, prompt=text_of_length(3000, 0))
    step_until(engine, lambda: passes)
    short = Job(engine, max_tokens=10, **PLAIN)
    step_until(engine, lambda: short.run and short.run.tokens)
    assert len(passes) == 3  # the chunk that it found running, its prompt, and its first token
    finish(engine, short)
    assert passes[-1] in ([1, 32], [32, 1])
    assert long.run.prompt_read is None


@pytest.mark.parametrize("architecture", ["llama", "qwen35"])
def test_a_reply_goes_on_while_two_long_prompts_wait(load, tmp_path, architecture):
    path = tiny.random_model(tmp_path / "m.gguf", architecture=architecture)
    engine = load(path, parallel=3, context=4096)
    reply = writing(engine)
    longer, shorter = (Job(engine, prompt=text_of_length(n, n), max_tokens=1) for n in (2000, 1000))
    finish(engine, shorter)
    assert len(reply.run.tokens) > 25  # a round for each quarter of a chunk
    reply.cancel()
    finish(engine, reply, longer)


@pytest.mark.parametrize("architecture", ["qwen3moe", "qwen35", "gemma3"])
def test_a_mixtures_larger_chunk_is_not_read_beside_a_reply(
    load, tmp_path, monkeypatch, architecture
):
    if architecture == "qwen3moe":
        path = mixture(tmp_path / "m.gguf", 32, quant="Q8_0")
    else:  # as a mixture with a recurrent state, or with a window
        path = tiny.random_model(tmp_path / "m.gguf", architecture=architecture, quant="Q8_0")
        monkeypatch.setattr("app.llama.model.chunk_for", lambda *_, **__: 512)
    engine, prompt = load(path, parallel=2, window_cache=True), text_of_length(1200, 0)
    generate(engine, max_tokens=1)
    passes = record_passes(engine.pair.target)
    alone = generate(engine, prompt, max_tokens=3, reuse_cache=False, **PLAIN)
    assert passes[:2] == [[512], [512]]
    reply = writing(engine)
    passes.clear()
    [shared] = finish(engine, Job(engine, prompt=prompt, max_tokens=3, reuse_cache=False, **PLAIN))
    assert max(map(sum, passes)) <= 128
    assert [token.top for token in shared.tokens] == [token.top for token in alone.tokens]
    reply.cancel()
    finish(engine, reply)


def test_a_reply_that_waits_for_its_draft_is_not_stalled_by_a_larger_chunk(load, tmp_path):
    engine = load(mixture(tmp_path / "m.gguf", 32, quant="Q8_0"), parallel=2)
    generate(engine, max_tokens=1)
    scheduler, passes = engine.pair.scheduler, record_passes(engine.pair.target)

    def reply_that_is_busy_elsewhere():
        with scheduler.admitted(alone=False), closing(target_sequence(engine)) as sequence:
            sequence.evaluate([1], 1)
            scheduler.wait_until(lambda: long.is_done)

    scheduler.spawn(reply_that_is_busy_elsewhere)
    long = Job(engine, prompt=text_of_length(1200, 0), max_tokens=1, **PLAIN)
    step_until(engine, lambda: not scheduler.is_busy)
    assert max(map(sum, passes)) == 128


def test_more_requests_than_places_wait_in_order(engine):
    jobs = [Job(engine, prompt=str(n), max_tokens=5 + 5 * n, **PLAIN) for n in range(6)]
    step_until(engine, lambda: jobs[4].run)
    assert [job.is_done for job in jobs[:2]] == [True, False]
    assert jobs[5].run is None
    assert max(r.shared_with or 0 for run in finish(engine, *jobs) for r in run.rounds) == 3


@pytest.mark.parametrize("architecture", ["llama", "qwen35"])
def test_a_prefix_that_arrives_four_times_at_once_is_read_once(load, tmp_path, architecture):
    path = tiny.random_model(tmp_path / "m.gguf", architecture=architecture, template=TEMPLATE)
    engine, shared = load(path, path, parallel=4), text_of_length(1200, "shared")
    generate(engine, max_tokens=1)
    passes = list(map(record_passes, (engine.pair.target, engine.pair.draft)))
    job = {"max_tokens": 4, "speculation": "model", "draft_tokens": 1}
    finish(engine, *(Job(engine, prompt=shared + name, **job) for name in "wxyz"))
    assert max(sum(map(sum, own)) for own in passes) < 1200 + 4 * 64


def test_a_cancel_or_a_failure_costs_the_others_nothing(engine, load, pair, monkeypatch):
    record_logits(monkeypatch)
    kept, cancelled = writing(engine, max_tokens=60), writing(engine, prompt="Other")
    cancelled.cancel()
    with pytest.raises(DraftscopeError, match="context holds"):
        finish(engine, Job(engine, prompt="x" * 5000))
    run, stopped = finish(engine, kept, cancelled)
    assert stopped.finish_reason == "cancelled"
    assert logits_of(run) == cold_logits(load(pair[0]), **kept.options)


@pytest.mark.parametrize("architecture", ["llama", "gemma3", "qwen35"])
def test_replies_that_outgrow_the_pool_take_turns(load, tmp_path, monkeypatch, architecture):
    record_logits(monkeypatch)
    monkeypatch.setattr("app.worker.loader.tokens_that_fit", lambda *_: 0)
    path = tiny.random_model(tmp_path / "m.gguf", architecture=architecture)
    engine, cold = load(path, parallel=3, context=768), load(path, context=768)
    jobs = [Job(engine, prompt=text_of_length(200, n), max_tokens=300) for n in range(3)]
    assert engine.pair.target.pool.cells == 768
    for job, run in zip(jobs, finish(engine, *jobs), strict=True):
        assert logits_of(run) == cold_logits(cold, **job.options)


def test_only_rounds_beside_another_reply_are_marked_and_no_baseline_is_timed_there(engine):
    first = writing(engine, max_tokens=40, time_baseline=True)
    second, _ = finish(engine, Job(engine, max_tokens=5, time_baseline=True, **PLAIN), first)
    marks = [finished.shared_with or 0 for finished in first.run.rounds]
    assert (marks[0], max(marks), marks[-1]) == (0, 1, 0)
    assert first.run.prompt_read.baseline_pass_ms
    assert (second.prompt_read.baseline_pass_ms, second.prompt_read.shared_with) == ([], 1)
    assert not second.finished.baseline_pass_ms


def test_shared_passes_teach_the_calibration_nothing(engine):
    before = dict(engine._calibrator.calibration.pass_ms)
    finish(engine, *(Job(engine, prompt=name, max_tokens=30, **PLAIN) for name in "ab"))
    assert engine._calibrator.calibration.pass_ms == pytest.approx(before, abs=1e-3)


def test_on_stock_kernels_shared_replies_say_they_are_not_exact_and_exact_ones_take_turns(
    load, pair
):
    engine = load(pair[0], parallel=2, kernels="stock")
    for exact in (None, True):
        runs = finish(engine, *(Job(engine, prompt=n, max_tokens=9, exact=exact) for n in "ab"))
        for run in runs:
            assert run.started.exact == bool(exact)
            assert (SHARED_IS_NOT_EXACT in run.started.notices) == (not exact)
            assert any(finished.shared_with for finished in run.rounds) == (not exact)


def test_a_reply_pays_its_part_of_a_shared_pass_and_the_mean_cost_of_each_guess():
    costs = PassCosts({1: 50.0, 4: 56.0, 8: 96.0})
    costs.load = PassLoad(sequences=3, tokens=3)
    assert (costs.ms(1), costs.ms(5)) == pytest.approx((14, 14 + 40))
    costs.load = PassLoad(sequences=3, tokens=6)  # one more token would be cheap, thanks to others
    assert costs.ms(2) == pytest.approx(14 + 10)
    costs.load = PassLoad(sequences=3, tokens=3, needs_equal_spans=True)
    assert (costs.ms(1), costs.ms(4)) == pytest.approx((14, 56))
    assert costs.table_ms()[1] == 50


def test_a_hybrids_failed_pass_gives_no_wrong_text_to_a_reply_outside_it(load, tmp_path):
    path = tiny.random_model(tmp_path / "m.gguf", architecture="qwen35")
    engine = load(path, path, parallel=3)
    jobs = [writing(engine), writing(engine), writing(engine, speculation="model", draft_tokens=2)]
    context = engine.pair.target.ctx
    process = context.process

    def fail_once_shared(spans):
        if len(spans) == 2:
            context.process = process
            raise DraftscopeError("Out of order.")
        process(spans)

    context.process = fail_once_shared
    errors = [run.finished.error for run in finish(engine, *jobs)]
    assert errors[:2] == ["Out of order."] * 2
    assert "spoilt" in errors[2]
    assert generate(engine, max_tokens=3).finish_reason == "length"
