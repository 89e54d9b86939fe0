import shutil

import pytest
from msgspec.structs import replace

from app.gguf.model_file import identify
from app.models.measured import Measured, remember
from app.runs.session import Session
from tests.support import tiny
from tests.support.running import generate


@pytest.fixture
def jan(tmp_path):
    """Jan's layout: the files differ in nothing but their folders and their weights."""
    return [tiny.random_model(tmp_path / f"{n}/model.gguf", noise=n / 10) for n in range(3)]


def stored(run, target, draft):
    kernels = run.started.engine.build.kernels_used
    return Measured.load().speed_up(identify(target), identify(draft), kernels)


def test_a_speed_up_belongs_to_the_models_whatever_their_names(load, jan, tmp_path):
    engine = load(*jan[:2])
    run = generate(engine, max_tokens=40)
    run.rerun = generate(engine, max_tokens=40, speculation="off")
    remember(run)
    renamed = shutil.copy(jan[0], tmp_path / "renamed.gguf")
    assert stored(run, renamed, jan[1]) == pytest.approx(run.stats.speed_up)
    assert (stored(run, jan[2], jan[1]), stored(run, jan[0], jan[2])) == (None, None)


def test_only_a_whole_rerun_on_equal_terms_counts_as_measured(load, jan):
    engine = load(*jan[:2])
    run = generate(engine, max_tokens=40, time_baseline=True)
    whole = generate(engine, max_tokens=40, speculation="off")
    stopped = generate(engine, max_tokens=9, speculation="off")
    stopped.finished = replace(stopped.finished, reason="cancelled")
    more_threads = generate(load(jan[0], threads=2), max_tokens=40, speculation="off")
    for rerun, source in (
        (None, "passes"),
        (stopped, "passes"),
        (more_threads, "passes"),
        (whole, "rerun"),
    ):
        run.rerun = rerun
        remember(run)
        assert run.stats.baseline.source == source
        assert (stored(run, *jan[:2]) is not None) == (source == "rerun")


@pytest.mark.parametrize("shared", ["reply", "rerun"])
def test_a_shared_timing_is_not_remembered(load, jan, shared):
    engine = load(*jan[:2])
    runs = {
        "reply": generate(engine, max_tokens=40),
        "rerun": generate(engine, max_tokens=40, speculation="off"),
    }
    runs[shared].rounds[2] = replace(runs[shared].rounds[2], shared_with=1)
    runs["reply"].rerun = runs["rerun"]
    run = Session.of([runs["reply"]]).runs[0]
    remember(run)
    assert (run.rerun.finish_reason, stored(run, *jan[:2])) == ("length", None)
