"""Stop can arrive in any pass: of the prompt, a draft, the target, or a rollback."""

from itertools import count

import pytest

from app.llama.context import Context
from app.llama.runtime import StopFlag
from app.protocol.events import Progress
from app.runs.journal import Journal
from app.runs.opening import open_session
from app.runs.session import Session
from tests.support import tiny
from tests.support.running import LONG_PROMPT, generate, ids

# Nine guesses are more than the snapshots hold, so a recurrent target replays to roll back.
JOB = {"max_tokens": 12, "draft_tokens": 9, "reuse_cache": False, "time_baseline": True}


@pytest.mark.parametrize("kind", ["llama", "lfm2", "mamba", "qwen35 head", "gemma4 file head"])
def test_a_stop_in_any_pass_leaves_a_whole_journal_and_a_ready_engine(
    load, tmp_path, monkeypatch, kind
):
    stop, prompt = StopFlag(), LONG_PROMPT[:150]
    engine, process = load(*tiny.target_and_draft(tmp_path, kind), stop), Context.process
    expected, passes, fatal, lengths = ids(generate(engine, prompt, **JOB)), count(), -1, set()

    def stopping(*arguments):
        if next(passes) == fatal:
            stop.set()
        process(*arguments)

    monkeypatch.setattr(Context, "process", stopping)
    for fatal in count():  # noqa: B007 (`stopping` reads it)
        passes, journal = count(), Journal(Session())

        def record(event, journal=journal):
            if not isinstance(event, Progress):
                journal.append(event)

        run = generate(engine, prompt, watch=record, **JOB)
        [stored] = open_session(journal.path).runs
        assert (stored.tokens, stored.rounds) == (run.tokens, run.rounds)
        assert ids(run) == expected[: len(run.tokens)]
        if not stop.is_set:
            break
        assert run.finish_reason == ("length" if ids(run) == expected else "cancelled")
        lengths.add(len(run.tokens))
        stop.clear()
        assert ids(generate(engine, prompt, **JOB | {"reuse_cache": True})) == expected
    assert fatal > 20
    assert len(lengths) > 3
