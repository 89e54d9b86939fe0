"""Which file a chat goes on in, when something else has had that file too."""

from app.runs.journal import Journal
from app.runs.opening import open_session
from app.runs.session import Session
from tests.support.made_up import made_up_events


def recorded(session, events):
    journal = Journal(session)
    for event in events:
        journal.append(event)
    return journal.path


def test_an_unfinished_chat_goes_on_in_a_copy_and_then_stays_there():
    *unfinished, _end = made_up_events("One")
    original = recorded(Session(), unfinished)
    content = original.read_bytes()
    copy = recorded(open_session(original), made_up_events("Two"))
    assert original.read_bytes() == content  # another window may still be writing it
    assert recorded(open_session(copy), made_up_events("Three")) == copy
    assert [run.text for run in open_session(copy).runs] == ["One", "Two", "Three"]


def test_a_file_that_is_deleted_during_a_run_does_not_return_damaged():
    journal, (started, *rest) = Journal(Session()), made_up_events("One")
    journal.append(started)
    journal.path.unlink()
    for event in rest:
        journal.append(event)
    assert not journal.path.exists()
