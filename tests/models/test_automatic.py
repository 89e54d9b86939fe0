"""The automatic draft, on tiny models whose files have the sizes of real ones."""

import os
from pathlib import Path

import pytest
from msgspec.structs import replace

from app.experiments.tune.search import library_drafts
from app.gguf.memory import FreeMemory, estimate_bytes
from app.gguf.model_file import open_model
from app.models import measured, starter
from app.models.automatic import choose_draft
from app.models.catalogue import load_catalogue
from app.models.rating import Rater
from app.models.suggestion import suggest_draft
from app.protocol.events import ModelId
from app.protocol.requests import Setup
from app.protocol.settings import Placement
from app.runs.opening import open_session
from app.system.progress import Monitor
from tests.support import tiny
from tests.support.drafts import heavy_model, measure, measured_replies, relative, stranger
from tests.support.running import draftscope, draftscope_json, generate
from tests.support.serving import serving

MB, PLENTY = 10**6, FreeMemory(10**12)


@pytest.fixture(autouse=True)
def memory(monkeypatch):
    def set_free(free):
        monkeypatch.setattr("app.models.automatic.free_memory_quickly", lambda _: free)

    set_free(PLENTY)
    return set_free


@pytest.fixture
def no_dry_runs(monkeypatch):
    """Each takes an engine's start."""
    monkeypatch.setattr("app.models.automatic.would_load", lambda *_: True)


@pytest.fixture
def target(home):
    return heavy_model(home / "models/target.gguf")


def choice_for(target, **options):
    return choose_draft(target, Placement(), Monitor(), **options)


def chosen(target, **options):
    choice = choice_for(target, **options)
    return choice.draft and choice.draft.name


def shaped(profile, megabytes, millions, active_millions=None, **facts):
    sizes = {"parameters": millions * MB, "active_parameters": (active_millions or millions) * MB}
    return replace(profile, size_bytes=megabytes * MB, **sizes, **facts)


def test_the_estimate_matches_the_real_pairs(pair, monkeypatch):
    monkeypatch.setattr("app.models.rating.expected_kernels", lambda _: "avx512vnni")
    profile = open_model(pair[0]).profile

    def rating(target, draft):
        rater = Rater(shaped(profile, *target), ModelId("t"), PLENTY, Placement())
        return rater.rate(shaped(profile, *draft), ModelId("d"), translated=True)

    smollm2, smollm3, granite, toy = (145, 135), (1915, 3075), (1422, 1335, 429), (16, 15)
    assert 1.2 < rating(smollm3, smollm2).gain < 1.8
    assert rating(smollm3, toy).gain < rating(smollm3, smollm2).gain
    assert not rating(granite, smollm2).pays


@pytest.mark.usefixtures("no_dry_runs")
def test_a_head_beats_a_relative_which_beats_a_stranger(home):
    target, head = tiny.model_with_head(home / "models", "qwen35 file")
    os.truncate(target, 4000 * MB)
    heavy_model(home / "models/large.gguf", 3900)
    others = [relative(home / "models/relative.gguf"), stranger(home / "models/stranger.gguf")]
    os.truncate(others[0], 200 * MB)
    assert chosen(target, speculation="model") == "relative"
    assert chosen(target, speculation="lookup") is None
    for best in (head, *others):
        assert chosen(target) == best.stem
        best.unlink()
    assert chosen(target) is None


@pytest.mark.usefixtures("no_dry_runs")
def test_a_built_in_head_needs_no_draft_that_is_no_better(home):
    target, _ = tiny.model_with_head(home / "models", "qwen35")
    os.truncate(target, 400 * MB)
    draft = relative(home / "models/relative.gguf")
    measure(target, None, [3.0] * 3)
    assert (chosen(target), choice_for(target).summary) == (None, "Its own head")
    assert chosen(target, speculation="model") == "relative"
    measure(target, draft, [4.0] * 3)
    assert chosen(target) == "relative"


@pytest.mark.usefixtures("no_dry_runs")
def test_a_draft_must_fit_beside_the_target(target, home, memory):
    relative(home / "models/small.gguf")
    alone = estimate_bytes(open_model(target).profile, None, None)
    assert chosen(target) == "small"
    memory(FreeMemory(alone + 1000))
    assert (chosen(target), choice_for(target).summary) == (None, "No draft fits")


@pytest.mark.usefixtures("no_dry_runs")
def test_measurements_overrule_the_estimate_but_not_at_once(target, home):
    first, second = relative(home / "models/first.gguf"), stranger(home / "models/second.gguf")
    measure(target, first, [0.7])
    assert chosen(target) == "first"
    measure(target, first, [1.0, 1.0])
    measure(target, second, [1.0] * 9, was_left_out=True)
    assert chosen(target) == "second"
    measure(target, second, [1.0], was_left_out=True)
    assert "made it no faster, on 3 replies of prose" in choice_for(target).reason


@pytest.mark.usefixtures("no_dry_runs")
def test_the_draft_in_use_stays_until_another_is_clearly_better(target, home):
    first, second = (relative(home / f"models/{seed}.gguf", seed=seed) for seed in (1, 2))
    measure(target, first, [1.3] * 3)
    measure(target, second, [1.35] * 3)
    assert (chosen(target), chosen(target, in_use=str(first))) == ("2", "1")
    measure(target, second, [2.0] * 3)
    assert chosen(target, in_use=str(first)) == "2"


@pytest.mark.usefixtures("no_dry_runs")
def test_a_draft_that_lost_gets_another_chance(load, home, monkeypatch):
    monkeypatch.setattr("app.models.estimate.CPU_STEP_FLOOR", 0)
    monkeypatch.setattr("app.models.rating.latest_calibration", lambda *_: None)
    target = tiny.random_model(home / "models/target.gguf", width=256)
    draft = relative(home / "models/draft.gguf")
    measure(target, draft, [0.9] * 5)
    without = generate(load(target), max_tokens=40)
    for _ in range(measured.RETRY_AFTER_REPLIES):
        assert chosen(target) is None
        measured.remember(without)
    assert chosen(target) == "draft"
    measured.remember(generate(load(target, draft), max_tokens=40))
    assert (len(measured_replies(target, draft)), chosen(target)) == (1, "draft")


def test_only_the_winner_gets_a_dry_run_and_a_second_choice_reads_no_draft(
    target, home, monkeypatch
):
    relative(home / "models/refused.gguf", values={"llama.block_count": 3})
    os.truncate(relative(home / "models/sound.gguf"), 5 * MB)
    stranger(home / "models/stranger.gguf")
    assert chosen(target) == "sound"
    for name in ("library.open_model", "candidates.identify", "dry_run.EngineProcess"):
        monkeypatch.setattr(f"app.models.{name}", None)
    assert chosen(target) == "sound"


def test_tune_tries_a_draft_of_another_tokenizer_that_should_pay(home, monkeypatch):
    monkeypatch.setattr("app.models.dry_run.DryRunner.problem", lambda *_: None)
    target = heavy_model(home / "models/target.gguf", 4000)
    small = stranger(home / "models/small.gguf")
    os.truncate(stranger(home / "models/slow.gguf"), 1900 * MB)
    assert library_drafts(Setup(target=str(target)), PLENTY) == ([str(small)], [])


def test_the_catalogue_s_draft_is_named_before_the_starter_s(pair):
    profile = open_model(pair[0]).profile

    def suggested(target, at_hand=()):
        found = suggest_draft(Rater(target, ModelId("t"), PLENTY, Placement()), at_hand)
        return found and (found.wanted.repository, found.wanted.file)

    listed = next(entry for entry in load_catalogue() if entry.kind == "head")
    facts = ("architecture", "family", "vocabulary_size", "layers")
    known = shaped(profile, 20_000, 30_000, **{name: getattr(listed, name) for name in facts})
    assert suggested(known) == (listed.draft.repository, listed.draft.file)
    unknown = shaped(profile, 5000, 8000)
    assert suggested(unknown) == (starter.DRAFT.repository, None)
    assert suggested(unknown, [shaped(profile, 90, 135)]) is None
    assert suggested(shaped(profile, 1422, 1335, 429)) is None


def test_generate_chooses_says_why_and_measures(target, home, tmp_path):
    draft = relative(home / "models/auto.gguf")
    job = "generate", "--target", target, "--prompt", "Hi", "--max-tokens", 40
    said = draftscope(*job, "--draft", "auto", "--log", tmp_path / "auto.json").stderr
    assert "Automatic draft: auto. It is a small model of the same family." in said
    assert open_session(tmp_path / "auto.json").runs[0].started.engine.draft.file == draft.name
    draftscope(*job, "--log", tmp_path / "alone.json")
    assert open_session(tmp_path / "alone.json").runs[0].started.engine.draft is None
    assert len(measured_replies(target, draft)) == 1


def test_served_replies_are_measured(target, home):
    draft = relative(home / "models/draft.gguf")
    with serving("--target", target, "--draft", "auto") as server:
        server.chat(max_tokens=40)
        server.lines(1)
    assert len(measured_replies(target, draft)) == 1


def test_a_benchmark_resumes_with_the_draft_that_it_began_with(target, home, tmp_path):
    draft = relative(home / "models/draft.gguf")
    (tmp_path / "set.txt").write_text("One\n")
    job = "bench", "--target", target, "--draft", "auto", "--max-tokens", 8, "--repeats", 1
    job += "--prompts", tmp_path / "set.txt", "--out", tmp_path / "out"
    assert "Automatic draft: draft." in draftscope(*job).stderr
    measure(target, draft, [0.5] * 3)
    assert "Resuming: 1 trial" in draftscope(*job).stderr


def test_a_draft_is_named_offline_and_fetched_only_when_asked(hub, home, tmp_path):
    target = heavy_model(home / "models/my model.gguf", 1500)
    content = stranger(tmp_path / "small.gguf").read_bytes()
    hub.add(starter.DRAFT.repository, {starter.DRAFT.path.name: content})
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_DOWNLOAD_TIMEOUT": "1.5"}
    named = draftscope("models", "drafts", "my model", **offline)
    assert "HF_HUB_DOWNLOAD_TIMEOUT is '1.5', so it is ignored" in named.stderr
    assert starter.DRAFT.name.encode() in named.stdout
    assert "(145 MB)" in named.stderr
    assert "draftscope models drafts 'my model' --fetch" in named.stderr
    assert choice_for(target).suggestion.wanted.is_starter
    assert hub.requests == []

    fetched = draftscope("models", "drafts", "my model", "--fetch").stdout
    assert Path(fetched.decode().strip()).read_bytes() == content
    measure(target, starter.DRAFT.path, [1.5, 1.5])
    measure(target, starter.DRAFT.path, [3.0], work="code")
    hub.requests.clear()
    [listed] = draftscope_json("models", "drafts", "my model", "--fetch")
    assert (listed["verdict"], listed["pays"], hub.requests) == ("translated", True, [])
    assert listed["measured_on"] == [
        {"work": "prose", "replies": 2, "speed_up": 1.5},
        {"work": "code", "replies": 1, "speed_up": 3.0},
    ]
