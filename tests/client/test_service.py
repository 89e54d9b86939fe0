"""The one owner of the engine, with a real engine behind it."""

import threading
from contextlib import closing
from itertools import groupby

import psutil
import pytest
from msgspec.structs import replace

from app.client.handle import Ended
from app.client.process import EngineProcess, explain_exit, run_apart
from app.client.service import EngineClient
from app.protocol.errors import CancelledError, DraftscopeError, EngineDiedError, InputError
from app.protocol.events import Loaded, Progress, RoundFinished
from app.protocol.pipe import Load, TeacherForce
from app.protocol.provenance import Provenance, Served
from app.protocol.requests import Setup
from app.protocol.settings import Placement, Sampling
from app.system.progress import Monitor
from tests.support import architectures, tiny
from tests.support.running import LONG_PROMPT, request, wait_until

WAITING = Progress("Waiting for the models, which are in use")


@pytest.fixture
def client():
    with closing(EngineClient()) as client:
        yield client


@pytest.fixture
def setup(pair):
    return Setup(target=str(pair[0]), placement=Placement(threads=1, context=60_000))


def endless(client, setup, prompt="Go"):
    handle = client.submit(setup, request(prompt))
    wait_until(lambda: isinstance(handle.take(1), RoundFinished))
    return handle


def complete(client, setup, prompt="Hi"):
    return client.submit(setup, request(prompt, max_tokens=5)).finished_run(Monitor())


def test_jobs_run_in_order_and_subscribers_hear_each_under_its_id(client, setup):
    heard = []
    client.subscribe(lambda *_: 1 / 0)  # a faulty one costs the others nothing
    unsubscribe = client.subscribe(lambda job, event: heard.append((job, event)))
    handles = [client.submit(setup, request(text, max_tokens=9)) for text in "abc"]
    runs = [handle.finished_run(Monitor()) for handle in reversed(handles)][::-1]
    assert [run.request.prompt for run in runs] == list("abc")
    order = [job for job, _ in groupby(job for job, event in heard if event != WAITING)]
    assert order == [handle.id for handle in handles] == sorted(set(order))
    for handle, run in zip(handles, runs, strict=True):
        own = [e for job, e in heard if job == handle.id and not isinstance(e, Progress)]
        assert own[-1 - len(list(run.events())) :] == [*run.events(), Ended()]
    unsubscribe()
    heard.clear()
    complete(client, setup)
    assert heard == []


def test_a_waiting_job_says_so_and_can_leave_the_queue(client, setup):
    running = endless(client, setup)
    waiting = client.submit(setup, request())
    assert waiting.take() == WAITING
    waiting.cancel()
    with pytest.raises(CancelledError):
        waiting.wait(Monitor())
    assert (waiting.run, running.cancelled.is_set()) == (None, False)


def test_a_cancel_keeps_the_model_and_its_cache(client, setup):
    handle = endless(client, setup, LONG_PROMPT)
    engine = client.pid
    handle.cancel()
    handle.wait(Monitor())
    again = complete(client, setup, LONG_PROMPT)
    assert (handle.run.finished.reason, client.pid) == ("cancelled", engine)
    assert again.prompt_read.cached_tokens == len(again.started.prompt_tokens) - 1


@pytest.mark.parametrize("mishap", ["cancelled", "refused"])
def test_a_draft_that_does_not_load_leaves_the_target_and_its_cache(
    client, setup, pair, tmp_path, mishap
):
    complete(client, setup, LONG_PROMPT)
    engine, draft, content = client.pid, tmp_path / "draft.gguf", pair[1].read_bytes()
    draft.write_bytes(content.replace(b"llama", b"alpac") if mishap == "refused" else content)
    question = request() if mishap == "cancelled" else None
    handle = client.submit(replace(setup, draft=str(draft)), question)
    if mishap == "cancelled":
        wait_until(lambda: getattr(handle.take(1), "stage", "") == "Loading the draft")
        handle.cancel()
        with pytest.raises(CancelledError):
            handle.finished_run(Monitor())
    else:
        with pytest.raises(InputError):
            handle.wait(Monitor())
    again = complete(client, setup, LONG_PROMPT)
    assert (client.pid, again.started.engine.draft) == (engine, None)
    assert again.prompt_read.cached_tokens > 0


def test_a_draft_that_failed_is_not_tried_again_until_its_file_changes(
    client, setup, pair, tmp_path
):
    draft, loads = tmp_path / "draft.gguf", []
    draft.write_bytes(pair[1].read_bytes().replace(b"llama", b"alpac"))
    client.subscribe(lambda _, event: isinstance(event, Loaded) and loads.append(event))
    setup = replace(setup, draft=str(draft))
    first = complete(client, setup, LONG_PROMPT)
    loads.clear()
    again = complete(client, setup, LONG_PROMPT)
    assert (loads, again.dropped, again.prompt_read.cached_tokens > 700) == (
        [],
        first.dropped,
        True,
    )
    assert "draft.gguf failed" in again.dropped[0]
    draft.write_bytes(pair[1].read_bytes())
    assert complete(client, setup).started.engine.draft.file == "draft.gguf"


def test_a_graph_that_overflows_with_a_rotated_cache_runs_without(client, tmp_path, monkeypatch):
    """As in Granite's mixture of experts: many nodes for each expert, and few tensors."""
    monkeypatch.setattr(architectures, "HEAD", 64)
    monkeypatch.setattr(architectures, "EXPERTS", 32)
    monkeypatch.setitem(architectures.TRUNK_LAYERS, "qwen3moe", 12)
    used = {"qwen3moe.expert_used_count": 22}
    path = tiny.random_model(tmp_path / "moe.gguf", architecture="qwen3moe", width=128, values=used)
    placement = Placement(threads=1, cache_type="q8_0")
    with pytest.raises(EngineDiedError):
        list(run_apart(Load(Setup(target=str(path), placement=placement)), Monitor()))
    run = complete(client, Setup(target=str(path), placement=placement))
    assert (len(run.tokens), run.started.engine.target.cache_type) == (5, "q8_0")


def test_an_unforeseen_error_costs_its_job_and_not_the_engine(client, setup):
    complete(client, setup, LONG_PROMPT)
    engine = client.pid
    with pytest.raises(DraftscopeError, match="Something went wrong"):
        client.submit(setup, TeacherForce([2**40], [1, 2], Sampling())).wait(Monitor())
    assert complete(client, setup, LONG_PROMPT).prompt_read.cached_tokens > 700
    assert client.pid == engine


@pytest.mark.parametrize("timing", [Provenance(baseline_for=0), Provenance(lane=0)])
def test_the_chat_runs_beside_served_requests_and_a_timing_waits_for_them(setup, timing):
    served = Provenance(served=Served("/v1/completions", "test"))
    with closing(EngineClient(has_chat=True)) as client, client.serving(2):
        first, second, third = (client.submit(setup, request(n), provenance=served) for n in "abc")
        for handle in (first, second):
            wait_until(lambda handle=handle: isinstance(handle.take(1), RoundFinished))
        assert complete(client, setup).rounds[-1].shared_with == 2
        rerun = client.submit(setup, request(max_tokens=5), provenance=timing)
        assert (third.take(), third.take(), rerun.take()) == (WAITING, None, WAITING)
        for handle in (third, second, first):
            handle.cancel()
        assert not any(finished.shared_with for finished in rerun.finished_run(Monitor()).rounds)


def test_an_engine_that_dies_ends_every_running_job_and_the_next_starts_another(client, setup):
    served = Provenance(served=Served("/v1/completions", "test"))
    with client.serving(2):
        handles = [client.submit(setup, request(n), provenance=served) for n in "ab"]
        for handle in handles:
            wait_until(lambda handle=handle: isinstance(handle.take(1), RoundFinished))
        psutil.Process(client.pid).kill()
        for handle in handles:
            with pytest.raises(EngineDiedError):
                handle.wait(Monitor())
            assert handle.run.finish_reason == "error"
        assert len(complete(client, setup).tokens) == 5


def test_an_experiment_has_the_engine_to_itself(client, setup):
    ended, others = [], []
    client.subscribe(lambda job, event: isinstance(event, Ended) and ended.append(job))
    with client.exclusive(Monitor()):
        job = request(max_tokens=5)
        other = threading.Thread(target=lambda: others.append(client.submit(setup, job)))
        other.start()
        other.join()
        own = client.submit(setup, job)
        own.wait(Monitor())
    others[0].wait(Monitor())
    assert others[0].id < own.id
    assert ended[-2:] == [own.id, others[0].id]


def test_closing_ends_every_job(client, setup):
    handles = [endless(client, setup), client.submit(setup, request())]
    client.close()
    for handle in (*handles, client.submit(setup, request())):
        with pytest.raises(CancelledError):
            handle.finished_run(Monitor())
    assert client.pid is None


@pytest.mark.parametrize(
    ("code", "how", "remedy"),
    [
        (0xC000001D, "on an illegal instruction", "another processor"),
        (0xC0000017, "on a lack of memory", "smaller model"),
        (0xC0000005, "on an access violation", "again"),
        (3, "with exit code 3", "again"),
    ],
)
def test_windows_s_crash_codes_are_explained(code, how, remedy):
    assert explain_exit(code)[0] == how
    assert remedy in explain_exit(code)[1]


@pytest.mark.posix
def test_a_child_of_the_engine_that_holds_its_pipes_does_not_block_closing(monkeypatch, tmp_path):
    holder = tmp_path / "pid"
    command = ["sh", "-c", 'sleep 600 & echo $! > "$0"; wait', holder]
    monkeypatch.setattr("app.client.process._command_line", lambda: command)
    monkeypatch.setattr("app.client.process.LAST_WORDS_SECONDS", 0.01)
    engine = EngineProcess()
    child = psutil.Process(int(wait_until(lambda: holder.exists() and holder.read_text())))
    engine.close()
    assert child.is_running()
    child.kill()
