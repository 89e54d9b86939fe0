"""What is put off until the engine is idle: a draft's backlog, and the probe."""

import json
import time
from contextlib import closing

import pytest

from app.client.service import EngineClient
from app.llama.runtime import StopFlag
from app.protocol.requests import Setup
from app.protocol.settings import Placement
from app.system import cache_folder
from app.system.progress import Monitor
from tests.decoding.test_translated import FILLER
from tests.support import tiny
from tests.support.architectures import ARCHITECTURES
from tests.support.concurrent import cold_logits, logits_of, record_logits, save_cache, step_until
from tests.support.running import generate, record_passes, request, text_of_length, wait_until

PROMPT = text_of_length(900, "document")
FOLLOW_UP = [("user", PROMPT), ("assistant", "A"), ("user", "B")]
GUESSING = {"draft_tokens": 3, "max_tokens": 20, "messages": FOLLOW_UP}


def record_drafters_passes(engine):
    """DFlash reads by injecting the target's states, which counts as a pass here."""
    model = engine.pair.draft or engine.pair.own_head
    passes, inject = record_passes(model), model.ctx.inject

    def recording(seq_id, features, start):
        passes.append([len(features)])
        inject(seq_id, features, start)

    model.ctx.inject = recording
    return passes


def do_idle_work(engine):
    while engine.idle_work.is_waiting:
        engine.idle_work.do_next()


@pytest.fixture
def costly_prefill(monkeypatch):
    """A draft's guesses pay, whatever was timed, but its prefill never does within a reply."""
    monkeypatch.setattr("app.decoding.control.adaptive.SAVED_SHARE", 0)
    monkeypatch.setattr("app.decoding.control.adaptive.CostAwareController._review", lambda _: None)


@pytest.mark.parametrize(
    "kind", [*ARCHITECTURES, "translated", "qwen35 head", "llama eagle3 head", "llama dflash head"]
)
def test_a_draft_reads_what_it_skipped_and_then_guesses_as_if_it_never_had(
    load, tmp_path, monkeypatch, costly_prefill, kind
):
    files = tiny.target_and_draft(tmp_path, "llama" if kind == "translated" else kind)
    if kind == "translated":
        files[1] = tiny.random_model(tmp_path / "other.gguf", quant="Q8_0", renamed=FILLER)
    record_logits(monkeypatch)
    engine = load(*files)
    passes = record_drafters_passes(engine)
    generate(engine, PROMPT, max_tokens=1)
    assert passes == []
    do_idle_work(engine)
    assert sum(map(sum, passes)) >= len(PROMPT)

    passes.clear()
    run = generate(engine, logprobs=0, **GUESSING)
    assert sum(map(sum, passes)) < 200
    assert logits_of(run) == cold_logits(engine, **GUESSING)
    fresh = generate(load(*files), **GUESSING)
    assert [step.drafted for step in run.rounds] == [step.drafted for step in fresh.rounds]


def test_an_interrupted_catch_up_keeps_its_part_and_goes_on(load, pair, costly_prefill):
    engine = load(*pair)
    generate(engine, PROMPT, max_tokens=1)
    passes, scheduler = record_passes(engine.pair.draft), engine.pair.scheduler
    task = scheduler.spawn(engine.idle_work.do_next)
    step_until(engine, lambda: len(passes) == 3)
    scheduler.cancel(task)
    step_until(engine, lambda: task.fiber.dead)
    assert engine.idle_work.is_waiting
    do_idle_work(engine)
    assert len(PROMPT) < sum(map(sum, passes)) < len(PROMPT) + 50


@pytest.mark.parametrize("how", [{"speculation": "model"}, {"is_trial": True}])
def test_a_draft_that_is_asked_for_reads_any_prompt(load, pair, monkeypatch, costly_prefill, how):
    monkeypatch.setattr("app.decoding.control.adaptive.SAVED_SHARE", 1e-12)
    engine = load(*pair)
    generate(engine, max_tokens=1)
    engine._calibrator.calibration.pass_ms = {1: 1e6, 64: 1e6}
    assert generate(engine, PROMPT, max_tokens=8, **how).guesses_by_drafter["model"] > 0


def test_a_token_deep_in_a_prompt_is_expected_to_take_a_draft_longer(load, pair):
    pair = load(*pair).pair
    (drafter,), depth = pair.drafters_for(pair.new_run(), ["model"]), 1000
    pair.draft_costs.doubling_depth = depth / 2
    expected_ms = 2 * depth * drafter.token_prefill_ms()
    assert drafter.prefill_ms([0] * depth) == pytest.approx(expected_ms, rel=0.01)


def test_a_prompt_that_was_stopped_is_not_read_by_the_draft_either(load, pair, tmp_path):
    draft = tiny.random_model(tmp_path / "other.gguf", renamed=FILLER)
    engine = load(pair[0], draft, stop := StopFlag())
    generate(engine, max_tokens=1, is_trial=True)  # so that no probe is left to do

    def watch(event):
        if getattr(event, "stage", "") == "Reading the prompt":
            stop.set()

    assert generate(engine, PROMPT, watch=watch).finished.reason == "cancelled"
    assert not engine.idle_work.is_waiting


def test_a_deleted_chat_is_not_read_again(load, pair, costly_prefill):
    engine = load(*pair)
    generate(engine, PROMPT, max_tokens=1, cache_owner=cache_folder.SERVED)
    engine.forget(cache_folder.SERVED)
    do_idle_work(engine)
    save_cache(engine)
    assert list(cache_folder.files()) == []


def test_a_draft_that_was_timed_on_a_busy_machine_is_timed_again(load, pair):
    engine = load(*pair)
    costs = engine.pair.draft_costs
    costs.step_ms = costs.running_step_ms = costs.token_prefill_ms = 1e6
    assert generate(engine, max_tokens=2).started.idle == ["model"]
    do_idle_work(engine)
    assert max(costs.running_step_ms, costs.token_prefill_ms) < 1e4


@pytest.fixture
def slow_probe(monkeypatch):
    monkeypatch.setattr("app.worker.calibrator.CHEAP_PROBE_MS", 0)


@pytest.mark.parametrize("kernels", ["auto", "stock"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_first_reply_waits_for_four_passes_and_claims_no_more_than_the_probe(
    load, tmp_path, monkeypatch, slow_probe, architecture, kernels
):
    path = tiny.random_model(tmp_path / "t.gguf", architecture=architecture, quant="Q8_0")
    record_logits(monkeypatch)
    engine, job = load(path, kernels=kernels), {"max_tokens": 30, "prompt": "abcabcabc" * 9}
    passes, before = record_passes(engine.pair.target), []
    first = generate(engine, logprobs=0, watch=lambda _: before.append(len(passes)), **job)
    assert before[0] == 4
    assert first.started.exact == (kernels == "auto")
    do_idle_work(engine)
    assert not load(path, kernels=kernels)._calibrator.is_provisional
    if first.started.exact:
        assert engine._calibrator.calibration.batch_invariant
        assert logits_of(first) == cold_logits(engine, **job)


@pytest.mark.parametrize("how", [{"exact": True}, {"is_trial": True}])
def test_a_guarantee_or_a_trial_waits_for_the_probe(load, pair, slow_probe, how):
    engine = load(pair[0])
    generate(engine, max_tokens=1)
    assert engine._calibrator.is_provisional
    generate(engine, max_tokens=1, **how)
    assert not engine._calibrator.is_provisional


def test_a_shape_that_our_kernels_lack_is_not_called_exact_at_a_glance(
    load, tmp_path, slow_probe, monkeypatch
):
    monkeypatch.setattr("tests.support.architectures.HEAD", 24)
    path = tiny.random_model(tmp_path / "t.gguf", width=48)
    assert not generate(load(path), max_tokens=1).started.exact


def test_the_engines_process_does_it_by_itself_between_requests(pair, home):
    setup = Setup(target=str(pair[0]), placement=Placement(threads=1))

    def text(client):
        return client.submit(setup, request(max_tokens=9)).finished_run(Monitor()).text

    with closing(EngineClient()) as client:
        expected = text(client)
    [path] = home.glob("calibration/*.json")
    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"is_provisional": True}))
    with closing(EngineClient()) as client:
        for pause_seconds in (0.1, 0.11, 0.13):  # so that a request may meet the probe
            assert text(client) == expected
            time.sleep(pause_seconds)
        wait_until(lambda: not json.loads(path.read_bytes())["is_provisional"])
        assert text(client) == expected


@pytest.mark.parametrize("kernels", ["auto", "stock"])
def test_the_probe_costs_a_conversation_none_of_its_cache(load, pair, slow_probe, kernels):
    engine = load(pair[0], kernels=kernels)
    generate(engine, PROMPT, max_tokens=2, exact=False)
    do_idle_work(engine)
    run = generate(engine, messages=FOLLOW_UP, max_tokens=2, exact=False)
    assert run.prompt_read.cached_tokens >= len(PROMPT)
