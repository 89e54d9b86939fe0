"""Deleting a message, and a reply that the user edited."""

import random

import pytest
from msgspec.structs import replace

from app.protocol.events import RunFinished
from app.protocol.requests import Message, messages_for
from app.runs.export.as_json import to_json
from app.runs.export.formats import FORMATS, export_session
from app.runs.history import History
from app.runs.journal import Journal, journal_bytes
from app.runs.opening import open_session
from app.runs.revision import has_recorded_prompt, saved_edit, without
from app.runs.session import Session
from tests.support.made_up import made_up_events


def add_turn(session, follows, name, *, repeats=None, earlier=None, ending=""):
    """The prompt is "ask-NAME" and the reply "say-NAME"."""
    started, *rest = made_up_events(f"{'So.</think>' if ending else ''}say-{name}")
    earlier = session.messages(follows) if earlier is None else earlier
    messages = messages_for(f"ask-{name}", "Be brief.", earlier)
    request = replace(
        started.request,
        messages=messages,
        recall=True,
        follows=session.runs.index(follows) if follows else None,
        baseline_for=session.runs.index(repeats) if repeats else None,
    )
    prompt = " ".join(message.content for message in messages) + ending
    for event in (replace(started, request=request, rendered_prompt=prompt), *rest):
        session.apply(event)
    return session.runs[-1]


@pytest.mark.parametrize("seed", range(25))
def test_a_deleted_message_leaves_no_trace_and_the_rest_is_a_whole_chat(seed, tmp_path):
    chance, session = random.Random(seed), Session()
    for name in "abcdefg":
        run = add_turn(session, chance.choice([None, *session.replies[-2:] * 2]), name)
        if chance.random() < 0.3:
            add_turn(session, session.before(run), name, repeats=run)
    session.switch_to(chance.choice(session.replies))
    deleted = chance.choice(session.turns)
    others = [run for run in session.replies if run is not deleted]
    revised = without(session, deleted)

    content = journal_bytes(revised)
    assert deleted.request.prompt.encode() not in content
    assert deleted.text.encode() not in content
    if deleted is not session.turns[-1]:
        shown = [run.text for run in session.turns if run is not deleted]
        assert [run.text for run in revised.turns] == shown
    (tmp_path / "chat.jsonl").write_bytes(content)
    opened = open_session(tmp_path / "chat.jsonl")
    for before, run in zip(others, opened.replies, strict=True):
        assert (run.tokens, bool(run.rerun)) == (before.tokens, bool(before.rerun))
        assert run.request.messages[1:-1] == opened.messages(opened.before(run))
        assert has_recorded_prompt(run) == (deleted not in session.leading_to(before))


def test_a_message_that_a_full_context_had_left_out_takes_no_other_with_it():
    session = Session()
    first = add_turn(session, None, "a")
    second = add_turn(session, first, "b")
    add_turn(session, second, "c", earlier=session.messages(second)[2:])
    contents = [message.content for message in without(session, first).turns[1].request.messages]
    assert contents == ["Be brief.", "ask-b", "say-b", "ask-c"]


def test_reasoning_that_the_prompt_opened_stays_apart(tmp_path):
    session = Session()
    first = add_turn(session, None, "a")
    add_turn(session, first, "b", ending="<think>\n")
    (tmp_path / "chat.json").write_bytes(to_json(without(session, first)))
    [run] = open_session(tmp_path / "chat.json").runs
    assert (run.reasoning, run.answer) == ("So.", "say-b")


def test_a_saved_edit_is_a_version_that_exports_and_is_found(tmp_path):
    session = Session()
    journal, run = Journal(session), add_turn(session, None, "a")
    for event in (saved_edit(run, "My own words"), RunFinished("end")):
        journal.append(event)
        session.apply(event)
    opened = open_session(journal.path)
    [edit] = opened.turns
    assert (len(opened.versions(edit)), opened.is_comparison) == (2, False)
    assert opened.messages(edit)[-1] == Message("assistant", "My own words", "")
    assert History().list()[0].matches("own words")
    for suffix in FORMATS:
        export_session(opened, suffix, tmp_path / f"chat.{suffix}", [])
    for suffix in ("md", "html", "json"):
        assert "My own words" in (tmp_path / f"chat.{suffix}").read_text("utf-8")
    assert open_session(tmp_path / "chat.json").turns[0].text == "My own words"


def test_any_stretch_of_an_edited_reply_can_be_read():
    started, *rest = made_up_events(" and the model's")
    session = Session()
    for event in (replace(started, request=replace(started.request, edited_reply="Mine")), *rest):
        session.apply(event)
    [run], text = session.runs, "Mine and the model's"
    ends = range(len(text) + 1)
    assert (run.answer, run.token_at(3), run.token_at(4)) == (text, -1, 0)
    assert all(run.text_between(a, b) == text[a:b] for b in ends for a in range(b + 1))
