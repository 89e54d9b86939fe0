"""What was stored keeps opening. tests/fixtures/v1 holds real files, and is never rewritten."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.decoding.calibration import load_calibration
from app.experiments.bench.ledger import LedgerLine, fingerprint
from app.experiments.bench.measurement import Benchmark
from app.experiments.bench.runner import LastEvaluation
from app.experiments.tune.applied import LastTune, tuned_for
from app.experiments.tune.state import TuneState
from app.models.downloads import StoredQueue
from app.models.library import added_folders
from app.models.measured import Measured
from app.protocol.errors import DraftscopeError, InputError
from app.protocol.events import ModelId
from app.protocol.images import IMAGE_CELL
from app.protocol.requests import Setup, images_in
from app.protocol.settings import Options, Placement
from app.runs.attachments import ComposedMessage
from app.runs.export.as_json import schema, to_json
from app.runs.export.formats import FORMATS, export_session
from app.runs.journal import Journal, journal_bytes
from app.runs.opening import open_session
from app.server.settings import ServerSettings
from app.system.images import rgb_of
from app.ui.state.chat_notes import ChatNotes
from app.ui.state.desk import Desk
from app.ui.state.preferences import Preferences
from tests.support.running import ROOT, files_limited_to

V1 = ROOT / "tests/fixtures/v1"
JOURNAL, EXPORT = (V1 / "session.jsonl").read_bytes(), (V1 / "export.json").read_bytes()
REWRITTEN = JOURNAL.replace(b'"raw":false', b'"raw":false,"reasoning":"auto"')


def as_in_version_1(session):
    """Without the fields that have been added since, which must have their neutral values."""
    export = json.loads(to_json(session))
    for run in export["runs"]:
        assert (run.pop("reasoning"), run.pop("answer")) == ("", run["text"])
        assert run["request"]["options"].pop("reasoning") == "auto"
        assert bool(run["stats"].pop("speed_up_range")) == bool(run["stats"]["speed_up"])
    return export


@pytest.mark.parametrize("name", ["session.jsonl", "export.json"])
def test_a_session_exports_whole(name):
    assert as_in_version_1(open_session(V1 / name)) == json.loads(EXPORT)


@pytest.mark.parametrize("suffix", ["jsonl", "json"])
def test_a_session_that_was_stopped_during_a_rollback_opens_whole(tmp_path, suffix):
    [stored] = json.loads((V1 / "stopped-in-rollback.json").read_bytes())["runs"]
    assert stored["tokens"][-1]["round"] == len(stored["rounds"])
    session = open_session(V1 / f"stopped-in-rollback.{suffix}")
    [run] = session.runs
    assert [token.id for token in run.tokens] == [token["id"] for token in stored["tokens"]]
    assert (run.text, run.finish_reason) == (stored["text"], "cancelled")
    timed = sum(finished["accepted"] + 1 for finished in stored["rounds"]) - 1
    speed = 1000 * timed / stored["rounds"][-1]["end_ms"]
    assert run.stats.tokens_per_second == pytest.approx(speed, rel=1e-3)
    for name in FORMATS:
        export_session(session, name, tmp_path / name)
    assert to_json(open_session(tmp_path / "json")) == to_json(session)


@pytest.mark.parametrize("suffix", ["jsonl", "json"])
def test_a_session_that_shared_its_passes_opens_without_a_verdict(suffix):
    session = open_session(V1 / f"shared.{suffix}")
    assert json.loads(to_json(session)) == json.loads((V1 / "shared.json").read_bytes())
    [run] = session.runs
    assert (run.prompt_read.shared_with, run.stats.shared_with, run.stats.speed_up) == (2, 2, None)


def test_a_chat_with_edited_replies_opens_whole(tmp_path):
    stored = open_session(V1 / "edited.jsonl")
    assert journal_bytes(stored) == (V1 / "edited.jsonl").read_bytes()
    for name in FORMATS:
        export_session(stored, name, tmp_path / name)
    for session in (stored, open_session(tmp_path / "json")):
        [shown] = session.turns
        assert [(run.text, run.prefill) for run in session.versions(shown)] == [
            ("A colour is", ""),
            ("The sky is a brilliant blue", "The sky is"),
            ("Green.", "Green."),
        ]
        assert (session.messages(shown)[-1].content, session.is_comparison) == ("Green.", False)


@pytest.mark.parametrize("suffix", ["jsonl", "json"])
def test_a_chat_with_an_image_and_a_pdf_opens_whole(tmp_path, suffix):
    session = open_session(V1 / f"images.{suffix}")
    assert json.loads(to_json(session)) == json.loads((V1 / "images.json").read_bytes())
    first, second = session.runs
    [image] = images_in(second.request.messages)  # its data is stored with the first turn
    assert (image.name, len(rgb_of(image))) == ("sign.png", 400 * 80 * 3)
    assert (first.text, first.started.prompt_tokens.count(IMAGE_CELL)) == (" HARBOUR", 5 * 64)
    [file] = ComposedMessage.of(second.started.request).files
    assert (file.is_pdf, file.text) == (True, "The total is 42 crowns.\n")
    for name in FORMATS:
        export_session(session, name, tmp_path / name)


def test_pins_and_the_places_of_targets_open(home):
    shutil.copytree(V1, home)
    notes = ChatNotes.load()
    assert notes.pinned == ["20270101-090000-abcdef.jsonl"]
    assert notes.target_paths == {"1a": b"/models/t.gguf"}


def test_the_published_schema_is_current():
    assert json.loads((ROOT / "docs/export.schema.json").read_text()) == json.loads(
        json.dumps(schema())
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [JOURNAL.decode() + "\n", json.dumps(json.loads(EXPORT), indent=2)],
    ids=["journal", "export"],
)
def test_a_session_that_an_editor_saved_still_opens(tmp_path, text, encoding):
    (tmp_path / "copy").write_text(text, encoding, newline="\r\n")
    assert as_in_version_1(open_session(tmp_path / "copy")) == json.loads(EXPORT)


@given(st.integers(JOURNAL.index(b"\n"), len(JOURNAL)))
def test_a_torn_journal_opens_up_to_its_last_whole_round(tmp_path, length):
    (tmp_path / "torn.jsonl").write_bytes(JOURNAL[:length])
    session = open_session(tmp_path / "torn.jsonl")
    whole_lines = JOURNAL[: length + 1].split(b"\n")[:-1]
    rounds = sum(line.startswith(b'{"type":"round"') for line in whole_lines)
    assert sum(len(run.rounds) for run in session.runs) == rounds
    (tmp_path / "export.json").write_bytes(to_json(session))
    assert to_json(open_session(tmp_path / "export.json")) == to_json(session)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not a Draftscope session"),
        (b"[1]", "not a Draftscope session"),
        (JOURNAL.replace(b'"type":"round"', b'"type":"oops"', 1), "line 4"),
        (JOURNAL.replace(b'"format_version":1', b'"format_version":2'), "newer Draftscope"),
        (EXPORT.replace(b'"format_version":1', b'"format_version":2'), "newer Draftscope"),
    ],
    ids=range(5),
)
def test_a_bad_session_is_explained(tmp_path, content, cause):
    (tmp_path / "bad").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        open_session(tmp_path / "bad")


def test_a_journal_catches_up_after_the_disk_refused_it(home):
    session = open_session(V1 / "session.jsonl")
    events, session.runs = [event for run in session.runs for event in run.events()], []
    journal = Journal(session)
    home.touch()
    with pytest.raises(DraftscopeError, match="Could not write"):
        journal.append(events[0])
    home.unlink()
    for event in events[1:]:
        journal.append(event)
    assert journal.path.read_bytes() == REWRITTEN


def test_a_full_disk_leaves_a_journal_whole_and_it_catches_up(home):
    session = open_session(V1 / "session.jsonl")
    events, session.runs = [event for run in session.runs for event in run.events()], []
    journal = Journal(session)
    with files_limited_to(len(JOURNAL) // 4):
        for event in events[: events.index(next(e for e in events if hasattr(e, "reason"))) + 1]:
            with suppress(DraftscopeError):
                journal.append(event)
    short = journal.path.read_bytes()
    assert short.endswith(b"}\n")
    journal.catch_up()
    assert REWRITTEN.startswith(journal.path.read_bytes())
    assert b"run_finished" in journal.path.read_bytes().removeprefix(short)


def test_a_journal_that_is_torn_inside_a_character_keeps_its_text(tmp_path):
    renamed = JOURNAL.replace(b'"title":""', '"title":"café"'.encode())
    (tmp_path / "torn.jsonl").write_bytes(renamed + '{"text":"é'.encode()[:-1])
    assert open_session(tmp_path / "torn.jsonl").title == "café"


def test_stored_settings_and_calibration_open(home):
    shutil.copytree(V1, home)
    settings = Preferences.load()
    assert (settings.theme, settings.options.stop, settings.placement.context) == (
        "dark",
        ("END",),
        2048,
    )
    assert settings.placement.prompt_cache_mb == Placement().prompt_cache_mb
    assert load_calibration(V1 / "calibration.json").exact_sizes == {
        1,
        2,
        3,
        4,
        5,
        6,
        7,
        8,
        12,
        16,
        32,
    }


def test_stored_folders_downloads_and_speed_ups_open(home):
    shutil.copytree(V1, home)
    assert [folder.as_posix() for folder in added_folders()] == ["/models"]
    assert [(wanted.repository, wanted.quantisation) for wanted in StoredQueue.load().wanted] == [
        ("maker/model", "Q8_0")
    ]
    pair = ModelId("t.gguf", "1a"), ModelId("d.gguf", "2b")
    assert Measured.load().speed_up(*pair) == pytest.approx(2)
    assert Measured.load().speed_up(*pair, "avx2") is None


def test_measured_replies_and_each_target_s_draft_open():
    pair = ModelId("t.gguf", "1a"), ModelId("d.gguf", "2b")
    record = Measured.load_from(V1 / "measured-replies.json").record(*pair, "avx2")
    assert [(kind.work, kind.replies) for kind in record.by_work()] == [("prose", 2), ("code", 1)]
    assert (record.replies_since, record.replies[1].was_left_out) == (4, True)
    settings = Preferences.load_from(V1 / "settings-automatic.json")
    assert (settings.automatic_draft, settings.offer_drafts) == (True, False)
    assert settings.drafts_by_target == {"/models/a.gguf": "/models/d.gguf", "/models/b.gguf": None}
    assert not Preferences.load_from(V1 / "settings.json").automatic_draft
    assert StoredQueue.load_from(V1 / "downloads-starter.json").wanted[0].is_starter


@pytest.mark.posix
def test_stored_winners_and_trials_open(home):
    shutil.copytree(V1, home)
    assert tuned_for("/models/t.gguf").name == "lookup alone, 3 threads"
    trial = msgspec.json.decode((V1 / "trials.jsonl").read_bytes(), type=LedgerLine).outcome
    assert trial.speed_up("gpt2-Q8_0") == pytest.approx(0.78, abs=0.01)


def test_a_ledger_that_names_no_kernels_resumes_on_stock_alone():
    def resumes(kernels):
        setup = Setup(target="/models/t.gguf", placement=Placement(kernels=kernels))
        benchmark = Benchmark(setup=setup, options=Options(), configurations=[], prompts=[])
        return fingerprint(benchmark) == "9e9300394a9a92b7"  # as version 0.2.0 wrote it

    assert (resumes("stock"), resumes("auto")) == (True, False)


def test_damaged_settings_are_set_aside_and_newer_ones_refused(home):
    home.mkdir()
    (home / "settings.json").write_text('{"format_version": 1, "the')
    assert Preferences.load() == Preferences()
    assert [path.read_text() for path in home.glob("*.damaged-*")] == ['{"format_version": 1, "the']
    (home / "settings.json").write_text('{"format_version": 99}')
    with pytest.raises(InputError, match=r"settings\.json was written by a newer"):
        Preferences.load()


def test_an_unfinished_tune_opens(tmp_path):
    state = TuneState.load_from(Path(shutil.copy(V1 / "tune.json", tmp_path)))
    assert state.spent_seconds > 0
    assert len(state.recorded[0].reply) == state.max_tokens
    assert {entrant.configuration.speculation for entrant in state.entrants} == {"lookup", "auto"}


def test_the_desk_and_the_last_results_open(home):
    shutil.copytree(V1, home)
    desk = Desk.load()
    assert (desk.unsent.text, desk.unsent.files[0].name) == ("Half typed", "stats.py")
    server = ServerSettings.load()
    assert (server.port, server.hosts, server.store_megabytes) == (
        8081,
        ("host.docker.internal",),
        50,
    )
    assert (server.parallel, server.target) == (ServerSettings().parallel, None)
    with_target = ServerSettings.load_from(V1 / "server-target.json")
    assert (with_target.target, with_target.any_model) == ("/models/target.gguf", True)
    assert LastTune.load().findings.ranking[0].trials > 0
    assert LastEvaluation.load().benchmark.prompts[0].text == "One"
