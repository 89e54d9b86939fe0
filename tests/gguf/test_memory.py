from contextlib import closing

import llama_cpp
import psutil
import pytest
from msgspec.structs import replace

from app.client.service import EngineClient
from app.gguf.cache_size import cache_size
from app.gguf.header import Header
from app.gguf.memory import (
    RESERVE_BYTES,
    FreeMemory,
    best_fitting,
    cache_bytes,
    context_for,
    estimate_bytes,
    layers_that_fit,
    set_aside_for_draft,
)
from app.gguf.model_file import open_model
from app.llama.context import PARTIAL
from app.llama.devices import local_devices
from app.llama.runtime import ERROR, NO_ROOM
from app.models.inspection import inspect_local
from app.protocol.errors import DraftscopeError, InputError
from app.protocol.requests import Setup
from app.protocol.settings import Placement
from app.system.progress import Monitor
from tests.support import tiny
from tests.support.architectures import ARCHITECTURES
from tests.support.running import request, target_sequence

GB = 10**9


def fill_the_cache_at_once(monkeypatch):
    """The estimate is of a full context. Without our library, llama.cpp takes that at the start."""
    monkeypatch.setenv("DRAFTSCOPE_ISA", "none")


def test_fit_against_ram_and_vram():
    assert [FreeMemory(10 * GB).fit(n * GB) for n in (8, 9, 11)] == ["fits", "tight", "too large"]
    assert [FreeMemory(10 * GB, 4 * GB).fit(n * GB) for n in (3, 9, 15)] == [
        "fits",
        "split",
        "too large",
    ]
    assert best_fitting([2 * GB, 8 * GB, 9 * GB], FreeMemory(10 * GB)) == 1
    assert best_fitting([12 * GB, 11 * GB], FreeMemory(10 * GB)) == 1


def test_devices_report_their_memory(runtime):
    [cpu] = [device.describe() for device in local_devices() if device.kind == "cpu"]
    assert 0 < cpu.free_bytes < cpu.total_bytes


@pytest.mark.parametrize(("kind", "exit_code"), [(InputError, 2), (DraftscopeError, 1)])
def test_running_out_of_memory_changes_the_remedy_but_not_the_exit_code(runtime, kind, exit_code):
    runtime._errors.clear()
    runtime._log(ERROR, b"llama_model_load: unable to allocate CPU buffer", None)
    error = runtime.failure("load m.gguf", "Download it again.", kind)
    assert (error.exit_code, error.ran_out_of_memory) == (exit_code, True)
    assert str(error).endswith(NO_ROOM)


def test_recurrent_layers_need_no_cache(pair, tmp_path):
    hybrid = tiny.random_model(tmp_path / "hybrid.gguf", architecture="lfm2")
    sizes = [inspect_local(path).profile.cache_bytes_per_token for path in (pair[0], hybrid)]
    assert sizes == [2 * 2 * 64 * 2, 2 * 64 * 2]


@pytest.mark.real
@pytest.mark.parametrize("context", [1024, 4096])
def test_the_memory_estimate_is_within_15_percent(real_pair, monkeypatch, context):
    """With both models' contexts nearly full, and in small pages, which round less."""
    monkeypatch.setenv("GLIBC_TUNABLES", "")
    setup = Setup(
        target=str(real_pair[0]), draft=str(real_pair[1]), placement=Placement(context=context)
    )
    with closing(EngineClient()) as client:
        client.submit(
            setup, request("Hello. " * (context // 2 - 50), max_tokens=12, draft_tokens=3)
        ).wait(Monitor())
        measured = psutil.Process(client.pid).memory_info().rss
    profiles = [inspect_local(path).profile for path in real_pair]
    assert estimate_bytes(*profiles, context) == pytest.approx(measured, rel=0.15)


@pytest.mark.parametrize("kind", ["lfm2", "qwen35", "mamba"])
def test_a_recurrent_state_is_as_large_as_llama_cpp_says(load, tmp_path, kind):
    path = tiny.random_model(tmp_path / "t.gguf", architecture=kind, width=256)
    target = target_sequence(load(path))
    target.evaluate([1, 2, 3], 1)
    saved = llama_cpp.llama_state_seq_get_size_ext(target.model.ctx.handle, target.id, PARTIAL)
    assert (
        0 < saved - inspect_local(path).profile.state_bytes < 100
    )  # the saved state's own headers


def test_the_estimate_counts_the_copies_that_rollback_keeps(pair):
    plain = inspect_local(pair[0]).profile
    hybrid, base = replace(plain, state_bytes=GB), estimate_bytes(plain, plain, None)
    assert plain.state_bytes == 0
    assert estimate_bytes(hybrid, plain, None) - base == 12 * GB
    assert estimate_bytes(plain, hybrid, None) - base == 7 * GB


@pytest.mark.parametrize("kind", ["qwen35", "gemma4 file", "llama eagle3", "llama dflash"])
def test_the_estimate_counts_the_states_that_a_head_reads(load, tmp_path, kind):
    paths = tiny.model_with_head(tmp_path, kind)
    profiles = [path and inspect_local(path, or_head=True).profile for path in paths]
    without = [
        profile and replace(profile, has_head=False, drafter="", feature_layers=())
        for profile in profiles
    ]
    counted = estimate_bytes(*profiles, None) - estimate_bytes(*without, None)
    target = target_sequence(load(*paths))
    target.evaluate([1], 1)
    per_token = sum(rows.array[:1].nbytes for rows in (target.hidden, target.features))
    assert counted == per_token * context_for(profiles[0].context, None)


def test_layers_go_to_a_device_as_its_room_grows(tmp_path):
    path = tiny.random_model(tmp_path / "t.gguf", architecture="qwen35")
    file, profile = open_model(path), inspect_local(path).profile

    def layers(free_bytes, is_target=True):
        return layers_that_fit(file, 1024, free_bytes, is_target=is_target)

    rooms = range(RESERVE_BYTES, RESERVE_BYTES + 3_000_000, 20_000)
    assert [layers(0), *dict.fromkeys(map(layers, rooms))] == [0, 0, 1, 2, 3]
    enough_for_a_draft = next(room for room in rooms if layers(room, is_target=False) == 3)
    assert enough_for_a_draft > RESERVE_BYTES + profile.size_bytes + cache_bytes(
        profile, 1024, is_target=False
    )
    assert layers(enough_for_a_draft) == 2  # a target's snapshots need more


def test_a_long_context_takes_the_room_of_layers(pair):
    file, room = open_model(pair[0]), RESERVE_BYTES + 4_000_000
    assert [layers_that_fit(file, n, room, is_target=True) for n in (2048, 200_000)] == [3, 0]


def test_room_is_set_aside_only_for_a_draft_that_is_small_beside_it(pair):
    file = open_model(pair[0])
    assert set_aside_for_draft(file, 2048, 10**6) == 0 < set_aside_for_draft(file, 2048, GB)


@pytest.mark.parametrize(
    ("architecture", "cache"),
    [
        *((name, {}) for name in (*ARCHITECTURES, "mimo2")),
        ("llama", {"cache_type": "q8_0"}),
        ("gemma3", {"window_cache": True}),
        ("gemma4", {"window_cache": True, "cache_type": "q8_0"}),
    ],
)
def test_the_estimate_is_within_15_percent_for_every_architecture(
    tmp_path, monkeypatch, architecture, cache
):
    """With a context so long that the cache is most of it."""
    fill_the_cache_at_once(monkeypatch)
    shape = {"architecture": architecture, "width": 512, "quant": "Q8_0", "window": 512}
    path = tiny.random_model(tmp_path / "t.gguf", **shape)
    placement = Placement(context=65_536, threads=1, **cache)
    with closing(EngineClient()) as client:
        setup = Setup(target=str(path), placement=placement)
        client.submit(setup, request("Hello. " * 120, max_tokens=4)).wait(Monitor())
        measured = psutil.Process(client.pid).memory_info().rss
    estimate = estimate_bytes(open_model(path).profile, None, 65_536, placement.cache)
    assert estimate == pytest.approx(measured, rel=0.15)


def test_gemma_4s_layers_are_counted_each_by_its_own_shape():
    """As in 31B: five window layers of 16 heads of 256, then one of 4 heads of 512."""
    own = {"block_count": 60, "embedding_length": 5376, "attention.head_count": 32}
    own["attention.sliding_window"] = 1024
    own["attention.sliding_window_pattern"] = memoryview(bytes([1, 1, 1, 1, 1, 0] * 10))
    own["attention.head_count_kv"] = memoryview(bytes([16, 16, 16, 16, 16, 4] * 10))
    for part in ("key", "value"):
        own |= {f"attention.{part}_length": 512, f"attention.{part}_length_swa": 256}
    values = {f"gemma4.{key}": value for key, value in own.items()}
    size = cache_size(Header(values | {"general.architecture": b"gemma4"}))
    assert size == (50 * 16 * 1024 + 10 * 4 * 2048, 50 * 16 * 1024, True)


def test_unified_memory_is_counted_once():
    unified = FreeMemory(10 * GB, 7 * GB, is_unified=True)
    assert [unified.fit(n * GB) for n in (5, 9, 11)] == ["fits", "split", "too large"]
    assert FreeMemory(4 * GB, 7 * GB, is_unified=True).fit(5 * GB) == "too large"
