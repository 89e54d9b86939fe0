"""The prompt cache's files: they outlive the engine, and whatever befalls them is only a miss."""

import os
import shutil
import stat

import pytest

from app.system import cache_folder, paths
from app.system.cache_folder import SERVED
from tests.support import tiny
from tests.support.architectures import ARCHITECTURES
from tests.support.concurrent import TEMPLATE, cold_logits, logits_of, record_logits, save_cache
from tests.support.running import files_limited_to, generate, record_passes, text_of_length

PROMPT = text_of_length(1000, "prompt")


@pytest.fixture
def model(tmp_path):
    return tiny.random_model(tmp_path / "t.gguf", quant="Q8_0")


def cached(engine, prompt=PROMPT, owner=SERVED, **options):
    run = generate(engine, prompt, max_tokens=4, cache_owner=owner, **options)
    save_cache(engine)
    return run.prompt_read.cached_tokens


def files():
    return sorted((path for path, _ in cache_folder.files()), key=lambda path: path.name)


def chat_named(name):
    paths.sessions_folder().mkdir(parents=True, exist_ok=True)
    (path := paths.sessions_folder() / f"{name}.jsonl").touch()
    return cache_folder.owner_of(path)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_chat_goes_on_after_a_restart_without_being_read(load, tmp_path, architecture):
    shape = {"architecture": architecture, "template": TEMPLATE}
    pair = [tiny.random_model(tmp_path / f"{n}.gguf", noise=n, **shape) for n in (0, 0.1)]
    job = {"speculation": "model", "draft_tokens": 2}
    cached(load(*pair), **job)
    engine = load(*pair)
    draft_passes = record_passes(engine.pair.draft)
    turns = [("user", PROMPT), ("assistant", "A"), ("user", "B")]
    assert cached(engine, messages=turns, **job) >= len(PROMPT)
    assert sum(map(sum, draft_passes)) < 100


@pytest.mark.posix
def test_only_the_user_can_read_them(load, model):
    cached(load(model))
    modes = {stat.S_IMODE(path.stat().st_mode) for path in cache_folder.folder().rglob("*")}
    assert modes | {stat.S_IMODE(cache_folder.folder().stat().st_mode)} == {0o600, 0o700}


DAMAGE = {
    "a flipped bit": lambda data: data[:-40] + bytes([data[-40] ^ 1]) + data[-39:],
    "a flipped header": lambda data: data[:90] + bytes([data[90] ^ 1]) + data[91:],
    "cut short": lambda data: data[: len(data) // 2],
    "empty": lambda data: b"",
    "too long": lambda data: data + b"\0",
    "another block": lambda data: files()[0].read_bytes(),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_block_is_a_miss_and_is_written_again(load, model, monkeypatch, damage):
    record_logits(monkeypatch)
    cached(load(model))
    [third] = [path for path in files() if path.name.startswith("512-")]
    third.write_bytes(DAMAGE[damage](third.read_bytes()))
    engine = load(model)
    run = generate(engine, PROMPT, max_tokens=4, logprobs=0, cache_owner=SERVED)
    save_cache(engine)
    assert run.prompt_read.cached_tokens == 512
    assert logits_of(run) == cold_logits(load(model), prompt=PROMPT, max_tokens=4)
    assert cached(load(model)) > len(PROMPT)


@pytest.mark.parametrize("change", [{"cache_type": "q8_0"}, {"kernels": "stock"}], ids=str)
def test_a_setting_that_changes_the_bits_has_other_files(load, model, change):
    cached(load(model))
    assert cached(load(model, **change)) == 0
    assert cached(load(model, threads=2, context=2000, parallel=3)) > len(PROMPT)


def test_a_model_that_was_edited_in_place_has_other_files(load, model):
    cached(load(model))
    content = bytearray(model.read_bytes())
    content[-1] ^= 1
    model.write_bytes(content)
    assert cached(load(model)) == 0


def test_the_cap_evicts_the_oldest_text_from_its_end(load, model):
    """A text takes half a megabyte, in four blocks."""
    for age, name in enumerate("ab"):
        cached(load(model, prompt_cache_mb=1), text_of_length(1000, name))
        for path in files():  # as if some time went by
            os.utime(path, (0, path.stat().st_mtime - 10 - age))
    assert 800_000 < cache_folder.size_bytes() <= 1_000_000
    engine = load(model, prompt_cache_mb=1)
    assert cached(engine, text_of_length(1000, "b"), owner="") > 1000
    assert cached(engine, text_of_length(1000, "a"), owner="") == 768


def test_a_lower_cap_takes_effect_at_once(load, model):
    cached(load(model, context=4096), text_of_length(3000, "long"))
    load(model, prompt_cache_mb=1)
    assert 800_000 < cache_folder.size_bytes() <= 1_000_000
    load(model, prompt_cache_mb=0)
    assert files() == []


def test_a_text_larger_than_the_cap_keeps_its_start(load, model):
    prompt = text_of_length(3000, "long")
    cached(load(model, prompt_cache_mb=1, context=4096), prompt)
    assert cached(load(model, prompt_cache_mb=1, context=4096), prompt) == 7 * 256


@pytest.mark.parametrize(("owner", "megabytes"), [("", 8000), (SERVED, 0), ("deleted", 8000)])
def test_nothing_is_written_without_a_stored_session_or_without_room(load, model, owner, megabytes):
    engine = load(model, prompt_cache_mb=megabytes)
    cached(engine, owner=owner)
    engine.pair.cache.evict_idle(engine.pair.target)
    assert files() == []
    assert cached(engine, owner=owner) > len(PROMPT)  # from RAM


def test_a_full_disk_leaves_no_file_and_costs_no_reply(load, model, monkeypatch):
    engine = load(model)
    generate(engine, max_tokens=1)
    with files_limited_to(50_000):
        cached(engine)
        assert cached(engine) > len(PROMPT)
    nearly_full = shutil.disk_usage(model)._replace(free=400_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: nearly_full)
    cached(engine)
    assert files() == []


def test_a_file_in_the_folders_place_costs_no_reply(load, model, home):
    home.mkdir(exist_ok=True)
    cache_folder.folder().write_text("mine")
    assert [cached(load(model)), cached(load(model))] == [0, 0]
    assert cache_folder.folder().read_text() == "mine"


def test_deleting_a_chat_takes_its_own_text_and_leaves_what_another_shares(load, model):
    engine, prompts = load(model), {name: PROMPT + text_of_length(400, name) for name in "ab"}
    for name, prompt in prompts.items():
        cached(engine, prompt, chat_named(name))
    both = cache_folder.size_bytes()
    cache_folder.clear("a")
    assert both / 2 < cache_folder.size_bytes() < both
    assert cached(load(model), prompts["b"], owner="") > 1400
    assert cached(load(model), prompts["a"], owner="") < 1024


def test_a_chat_that_was_deleted_by_hand_loses_its_files_at_the_next_start(load, model):
    cached(load(model), owner=chat_named("a"))
    assert files()
    (paths.sessions_folder() / "a.jsonl").unlink()
    load(model)
    assert files() == []


def test_what_was_cleared_is_not_written_afterwards(load, model):
    engine = load(model)
    generate(engine, PROMPT, max_tokens=4, cache_owner=SERVED)
    engine.pair.cache.forget(None)
    save_cache(engine)
    assert (files(), cached(engine, owner="")) == ([], 0)


@pytest.mark.parametrize("architecture", ["llama", "qwen35"])
def test_a_growing_chat_leaves_no_outdated_files(load, tmp_path, architecture):
    path = tiny.random_model(tmp_path / "t.gguf", architecture=architecture, template=TEMPLATE)
    engine, tokens = load(path), list(PROMPT[:70].encode())
    for _ in range(10):
        job = {"raw": True, "prompt_tokens": tuple(tokens), "cache_owner": SERVED}
        tokens += [token.id for token in generate(engine, max_tokens=8, **job).tokens]
        save_cache(engine)
    assert len(files()) == (1 if architecture == "llama" else 1 + 3)
