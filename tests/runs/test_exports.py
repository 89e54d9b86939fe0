import csv
import io
import json
from xml.etree import ElementTree

import pytest
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt
from msgspec.structs import replace
from PIL import Image

from app.protocol.requests import Tools
from app.runs.export.as_html import to_html
from app.runs.export.as_json import to_json
from app.runs.export.formats import FORMATS, export_session, to_csv, to_markdown
from app.runs.opening import open_session
from app.runs.replay import RECORDINGS, Replay, recording_path
from app.runs.session import Session
from app.server.choices import ChoiceReader
from tests.support.changed_runs import edited_run
from tests.support.made_up import made_up_events, made_up_run
from tests.support.running import draftscope

NASTY = '<script>alert(1)</script> =1+1 "><img src=x>\n```\n# ![a](b) $x$ 🦊 @SUM(A1)'


@pytest.fixture
def exported(tmp_path):
    run = made_up_run(NASTY, prompt=NASTY)
    engine = run.started.engine
    run.started = replace(
        run.started, engine=replace(engine, target=replace(engine.target, file=NASTY + "\x01"))
    )

    def exported(file_format):
        export_session(Session.of([run]), file_format, tmp_path / "out")
        return (tmp_path / "out").read_bytes()

    return exported


def test_the_page_names_its_source_as_text(exported):
    page = BeautifulSoup(exported("html"), "html.parser")
    assert page.dd.text.startswith(NASTY)
    assert page.select_one(".model").text.startswith(NASTY)


@pytest.mark.parametrize("rest", ["", "and then the model's."])
def test_every_export_says_that_the_user_wrote_the_start(rest, tmp_path):
    session, contents = Session.of([edited_run("My *own* words, ", rest)]), {}
    for name in FORMATS.keys() - {"png"}:
        export_session(session, name, tmp_path / name)
        contents[name] = (tmp_path / name).read_text("utf-8")
    assert all("ritten by the user" in contents[name] for name in ("html", "md", "svg"))
    assert BeautifulSoup(contents["html"], "html.parser").em.text == "own"
    rows = list(csv.DictReader(io.StringIO(contents["csv"], newline="")))
    assert (rows[0]["origin"], rows[0]["text"]) == ("user", "My *own* words, ")
    assert "".join(row["text"] for row in rows) == session.runs[0].text
    [reopened] = open_session(tmp_path / "json").runs
    assert (reopened.prefill, reopened.text) == ("My *own* words, ", session.runs[0].text)


def test_the_table_has_a_row_a_token_and_no_formula(exported):
    rows = list(csv.DictReader(io.StringIO(exported("csv").decode(), newline="")))
    assert "".join(row["text"].removeprefix("'") for row in rows) == NASTY
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for row in rows for cell in row.values())


def test_markdown_keeps_prompt_and_reply_literal(exported):
    tokens = MarkdownIt().parse(exported("md").decode())
    assert [token.content for token in tokens if token.type == "fence"][:2] == [NASTY + "\n"] * 2
    assert not any("script" in token.content for token in tokens if token.type != "fence")


def test_the_pictures_open_and_name_their_source(exported):
    assert Image.open(io.BytesIO(exported("png"))).size == (1650, 900)
    assert "alert(1)" in "".join(ElementTree.fromstring(exported("svg")).itertext())


def test_no_export_shows_a_tool_call_as_the_answer(tmp_path):
    call = '<tool_call>\n{"name": "look", "arguments": {"up": 1}}\n</tool_call>'
    started, *events = made_up_events(f"<think>So.</think>On it.\n{call}")
    request = replace(started.request, tools=Tools(({"name": "look"},)))
    served = ChoiceReader(
        0, replace(started, request=request, call_syntax="Hermes"), is_silent=False
    )
    for event in events:
        served.read(event)
    assert [block.text for block in served.blocks] == ["So.", "On it.", '{"up": 1}']

    (tmp_path / "export.json").write_bytes(to_json(Session.of([served.run])))
    [exported] = json.loads((tmp_path / "export.json").read_bytes())["runs"]
    assert (exported["answer"], exported["text"].endswith(call)) == ("On it.", True)
    assert list(exported["part_stats"]) == ["reasoning", "answer", "tool_calls"]

    session = open_session(tmp_path / "export.json")
    rows = csv.DictReader(io.StringIO(to_csv(session).decode(), newline=""))
    assert "".join(row["text"] for row in rows if row["part"] == "tool_calls") == call
    markdown = to_markdown(session).decode()
    assert f"Reply:\n\n```text\nOn it.\n```\n\nTool calls:\n\n```text\n{call}\n```" in markdown
    assert "<figcaption>Tool calls</figcaption>" in to_html(session).decode()
    assert session.messages(session.runs[0])[-1].content == f"On it.\n{call}"


def test_every_export_names_its_source_and_leaks_nothing(pair, tmp_path, home):
    secret = {"HF_TOKEN": "hf_secret"}
    draftscope("generate", "--target", pair[0], "--prompt", "Hi", "--max-tokens", 9, **secret)
    [stored] = home.glob("sessions/*")
    for name in FORMATS.keys() - {"png"}:
        draftscope("export", stored, "--format", name, "--output", tmp_path / "out", **secret)
        content = (tmp_path / "out").read_text("utf-8")
        processor = open_session(stored).runs[0].started.engine.hardware.processor
        assert all(fact in content for fact in ("target.gguf", "temperature", "0.3.38", processor))
        assert not any(leak in content for leak in (str(pair[0].parent), str(home), "hf_secret"))


@pytest.mark.parametrize("name", RECORDINGS)
def test_a_recording_is_a_real_export_and_replays_at_its_pace(name):
    session = open_session(recording_path(name))
    assert to_json(session) == recording_path(name).read_bytes()
    [run] = session.turns
    assert run.text == run.rerun.text
    replay = Replay(run)
    replay.advance_to(run.rounds[5].end_ms)
    assert (len(replay.run.rounds), replay.is_over) == (6, False)
    replay.advance_to(run.rounds[-1].end_ms)
    assert (replay.run.stats, replay.is_over) == (run.stats, True)
