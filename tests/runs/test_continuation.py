from contextlib import closing

import pytest

from app.client.service import EngineClient
from app.protocol.requests import Setup
from app.runs.continuation import Continuation
from app.runs.journal import Journal
from app.runs.opening import open_session
from app.runs.session import Session
from app.system.progress import Monitor
from tests.support import tiny
from tests.support.running import ids, request


def continued(setup, cuts, **options):
    """A reply that was cut after each of these counts of tokens, and one that was not."""
    journal, monitor = Journal(Session()), Monitor()
    with closing(EngineClient()) as client:
        job = request(max_tokens=cuts[0], **options)
        run = client.submit(setup, job, journal).finished_run(monitor)
        for more in cuts[1:]:
            continuation = Continuation(run)
            run = client.submit(
                setup, continuation.request(more), journal, continuation
            ).finished_run(monitor)
        job = request(max_tokens=len(run.tokens), **options)
        whole = client.submit(setup, job).finished_run(monitor)
    assert open_session(journal.path).runs[-1].tokens == run.tokens
    return run, whole


@pytest.mark.parametrize("temperature", [0, 0.9])
def test_a_reply_continues_as_if_it_had_never_been_cut(pair, temperature):
    setup = Setup(target=str(pair[0]), draft=str(pair[1]))
    options = {"temperature": temperature, "seed": 5, "draft_tokens": 3, "exact": True}
    run, whole = continued(setup, [9, 14, 20], **options)
    assert len(run.tokens) > 30
    assert (ids(run), run.text) == (ids(whole), whole.text)
    assert run.started.prompt_tokens == whole.started.prompt_tokens
    assert [finished.end_ms for finished in run.rounds] == sorted(
        {finished.end_ms for finished in run.rounds}
    )


@pytest.mark.parametrize(
    ("cut", "stop", "text"), [(3, (), "a🦊bcd"), (6, ("bc",), "a🦊")], ids=["character", "stop"]
)
def test_a_cut_inside_a_character_or_stop_string_leaves_no_trace(tmp_path, cut, stop, text):
    model = tiny.scripted_model(tmp_path / "m.gguf", ":a🦊bcd".encode())
    run, _ = continued(Setup(target=str(model)), [cut, None], stop=stop)
    assert run.text == text
