"""Sessions and exports with images."""

import base64
import csv
import io
import json
import random
from contextlib import closing

import msgspec
import pytest
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt
from msgspec.structs import replace

from app.client.service import EngineClient
from app.experiments.prompts import served_prompts
from app.protocol.errors import DraftscopeError, InputError
from app.protocol.requests import Setup, images_in, messages_for
from app.runs.attachments import ComposedMessage
from app.runs.baseline import baseline_request
from app.runs.charts import time_chart
from app.runs.continuation import Continuation
from app.runs.draft_gain import draft_gain
from app.runs.export.as_html import to_html
from app.runs.export.as_json import to_json
from app.runs.export.formats import FORMATS, export_session, to_csv, to_markdown
from app.runs.history import History
from app.runs.journal import Journal
from app.runs.opening import open_session
from app.runs.revision import saved_edit, without
from app.runs.served import ServedStore
from app.runs.session import Session
from app.runs.verdict import explain
from app.runs.wording import run_details
from app.system.progress import Monitor
from tests.support.made_up import made_up_events, made_up_run
from tests.support.running import files_limited_to, request
from tests.support.vision import picture, seeing_pair, showing

PICTURES = [picture(seed) for seed in range(4)]


def add_turn(session, images, journal=None, follows=None, text="Fine"):
    started, *rest = made_up_events(text)
    stored = replace(
        started.request,
        messages=messages_for("Look", "", session.messages(follows), images),
        follows=session.runs.index(follows) if follows else None,
    )
    events, failure = (replace(started, request=stored), *rest), None
    for event in events:
        try:
            if journal:
                journal.append(event)
        except DraftscopeError as error:
            failure = error
        session.apply(event)
    return failure


def copies_in(content):
    return [content.count(base64.b64encode(image.data)) for image in PICTURES]


def images_of(session):
    return [images_in(run.request.messages) for run in session.runs]


@pytest.mark.parametrize("seed", range(12))
def test_a_file_holds_each_of_its_images_once_whatever_happens(seed, tmp_path):
    chance, session = random.Random(seed), Session()
    journal = Journal(session)
    for _ in range(14):
        follows, images = chance.choice([None, *session.runs]), chance.choices(PICTURES, k=2)
        step = chance.choice(["add", "add", "delete", "rename", "reopen", "tear", "full", "lose"])
        if step == "delete" and len(session.runs) > 1:
            journal.rewrite(revised := without(session, chance.choice(session.runs)))
            session.take_runs_of(revised)
        elif step == "rename" and session.runs:
            journal.rename("Holiday")
        elif step == "full":
            with files_limited_to(100):
                assert add_turn(session, images, journal, follows)
            journal.catch_up()
        else:
            if step == "tear" and session.runs:  # within the line that has the new image
                size = journal.path.stat().st_size
                add_turn(session, images, journal, follows)
                journal.path.write_bytes(journal.path.read_bytes()[: size + 400])
            if step in ("reopen", "tear") and session.runs:
                journal = Journal(session := open_session(journal.path))
                follows = session.runs[-1]
            if step == "lose":
                journal.path.unlink(missing_ok=True)
            add_turn(session, images, journal, follows)

        used = [any(image in images for images in images_of(session)) for image in PICTURES]
        (export := tmp_path / "export.json").write_bytes(to_json(session))
        for path in (journal.path, export):
            assert copies_in(path.read_bytes()) == used
            reopened = images_of(open_session(path))
            assert reopened == images_of(session)
            assert len({id(image.data) for images in reopened for image in images}) == sum(used)


def test_a_deleted_message_takes_its_image_along():
    journal = Journal(session := Session())
    add_turn(session, PICTURES[:2], journal)
    add_turn(session, PICTURES[1:3], journal, session.runs[0])
    journal.rewrite(without(session, session.runs[0]))
    assert copies_in(journal.path.read_bytes()) == [0, 1, 1, 0]


def test_an_image_that_was_edited_out_of_a_file_is_named_and_can_be_attached_again(tmp_path):
    journal = Journal(session := Session())
    add_turn(session, PICTURES[:1], journal)
    edited = journal.path.read_bytes().replace(base64.b64encode(PICTURES[0].data), b"PHN2Zz4=")
    journal.path.write_bytes(edited)
    journal = Journal(session := open_session(journal.path))
    assert b"0.png, which the session has lost" in to_html(session)
    for name in FORMATS:
        export_session(session, name, tmp_path / name)
    add_turn(session, PICTURES[:1], journal)
    assert images_of(open_session(journal.path))[-1] == PICTURES[:1]


def test_every_way_to_write_a_reply_again_keeps_its_images():
    add_turn(session := Session(), PICTURES[:2])
    [run] = session.runs
    again = [baseline_request(run), Continuation(run).request(5), saved_edit(run, "No").request]
    assert [images_in(asked.messages) for asked in again] == [PICTURES[:2]] * 3
    assert ComposedMessage.of(run.started.request).message() == run.request.messages[-1]


def test_the_history_finds_an_image_by_its_name_and_not_by_its_data():
    add_turn(session := Session(), [replace(PICTURES[0], name="receipt.png")], Journal(session))
    [stored] = History().list()
    assert stored.text.split() == ["Look", "receipt.png", "Fine"]


def test_exports_show_each_image_once_and_its_name_stays_text():
    name = '"><script>x</script>](a) *b*_c_.png'
    first, second = replace(PICTURES[0], name=name), PICTURES[1]
    add_turn(session := Session(), [first])
    add_turn(session, [first])
    add_turn(session, [second], follows=session.runs[1])
    urls = [f"data:image/png;base64,{base64.b64encode(i.data).decode()}" for i in (first, second)]
    assert copies_in(to_html(session)) == copies_in(to_markdown(session)) == [1, 1, 0, 0]

    page = BeautifulSoup(to_html(session), "html.parser")
    assert [(img["src"], img["alt"]) for img in page("img")] == [
        (urls[0], name),
        (urls[1], "1.png"),
    ]
    assert page.select_one(page.select_one(".prompt a")["href"])["src"] == urls[0]
    assert (
        "img-src data:;" in page.find("meta", {"http-equiv": "Content-Security-Policy"})["content"]
    )

    rendered = BeautifulSoup(MarkdownIt().render(to_markdown(session).decode()), "html.parser")
    assert [img["src"] for img in rendered("img")] == [urls[0], *urls]
    assert not rendered(["script", "a", "em"])

    rows = csv.DictReader(io.StringIO(to_csv(session).decode("utf-8-sig")))
    assert [row["prompt_images"] for row in rows] == ["1", "1", "2"]


def test_the_encoders_time_is_told_with_the_prompts():
    run = made_up_run("word " * 20)
    assert "encoder" not in " ".join([explain(run), *run_details(run)])
    run.prompt_read = replace(run.prompt_read, target_ms=8000, encoder_ms=6000)
    assert "The first token came after 8.2 s (6.0 s in the image encoder)" in run_details(run)
    share = 6000 / (run.stats.prompt_ms + run.stats.generation_ms)
    assert f"of the wait (the image encoder alone {share:.0%})" in explain(run)
    assert list(time_chart(run).series[0].ys[:2]) == pytest.approx([6.0, 2.165])


def test_a_reply_about_an_image_does_not_rate_its_draft():
    session = Session()
    for images in ([], PICTURES[:1]):
        add_turn(session, images, text="word " * 121)
    assert [draft_gain(run) is None for run in session.runs] == [False, True]


def test_experiments_leave_out_stored_requests_with_images_and_say_so(caplog):
    store = ServedStore(is_on=True, megabytes=10)
    add_turn(Session(), PICTURES[:1], store.journal())
    with pytest.raises(InputError, match="has images, and only text can be timed"):
        served_prompts()
    add_turn(Session(), [], store.journal())
    assert [images_in(prompt.served.messages) for prompt in served_prompts()] == [[]]
    assert "leaves out 1 stored request with images" in caplog.text


def test_a_run_shares_its_images_with_the_request(tmp_path):
    target, _ = seeing_pair(tmp_path)
    asked = request(messages=[showing("Hi", PICTURES[0], PICTURES[0])], max_tokens=3)
    with closing(EngineClient()) as client:
        handle = client.submit(Setup(target=str(target)), asked, journal := Journal(Session()))
        run = handle.finished_run(Monitor())
    assert [image.data is PICTURES[0].data for image in images_in(run.request.messages)] == [
        True
    ] * 2
    stored = json.loads(journal.path.read_bytes().splitlines()[1])["request"]["messages"][0]
    assert stored["images"][0] == msgspec.to_builtins(PICTURES[0])
    assert "data" not in stored["images"][1]
