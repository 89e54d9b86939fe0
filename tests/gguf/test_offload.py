"""What goes to a device, and how large a chunk is, from headers alone."""

from itertools import groupby

import pytest
from msgspec.structs import replace

from app.gguf.memory import (
    CPU_CHUNK,
    RESERVE_BYTES,
    FreeMemory,
    chunk_for,
    device_bytes,
    estimate_bytes,
)
from app.gguf.model_file import open_model
from app.gguf.offload import AskedOffload, Offload, layers_by_device, plan_offload, smaller_offload
from tests.support.offloading import CONTEXT, just_enough_for, mixture

GB = 10**9


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return open_model(mixture(tmp_path_factory.mktemp("mixture") / "m.gguf", 16))


def plan(file, free_bytes, **asked):
    return plan_offload(file, AskedOffload(**asked), CONTEXT, free_bytes, is_target=True)


def plans_as_the_room_shrinks(file, **asked):
    rooms = range(RESERVE_BYTES + 20_000_000, RESERVE_BYTES, -20_000)
    return [offload for offload, _ in groupby(plan(file, room, **asked) for room in rooms)]


def test_experts_leave_a_device_before_any_layer_does(file):
    assert file.expert_bytes == dict.fromkeys((0, 1), 3 * 16 * 64 * 64 * 4)
    assert plans_as_the_room_shrinks(file) == [(3, 0), (3, 1), (3, 2), (2, 2), (1, 2), (0, 0)]
    enough = just_enough_for(file, Offload(3, 1))
    assert [plan(file, enough), plan(file, enough - 1)] == [(3, 1), (3, 2)]


def test_a_number_of_experts_is_kept_and_the_layers_give_way(file):
    assert plans_as_the_room_shrinks(file, cpu_experts=0) == [(3, 0), (2, 0), (1, 0), (0, 0)]
    assert plans_as_the_room_shrinks(file, cpu_experts=1) == [(3, 1), (2, 1), (1, 1), (0, 0)]
    assert plan(file, GB, cpu_experts=999) == (3, 2)


def test_layers_that_are_set_by_hand_lose_experts_only_if_they_cannot_fit(file):
    whole = device_bytes(file.profile, CONTEXT, is_target=True)
    assert plan(file, whole, gpu_layers=-1) == (3, 0)
    assert plan(file, whole // 2, gpu_layers=-1) == (3, 2)
    assert plan(file, 1, gpu_layers=-1, cpu_experts=0) == (3, 0)


def test_the_number_means_nothing_without_experts_or_a_device(file, pair):
    assert plan(open_model(pair[0]), GB, cpu_experts=2) == (3, 0)
    assert plan(file, 0, cpu_experts=2) == plan(file, GB, gpu_layers=0, cpu_experts=2) == (0, 0)


@pytest.mark.parametrize(
    ("asked", "tries"),
    [
        (AskedOffload(), [(3, 1), (3, 2), (2, 2), (1, 2), (0, 0)]),
        (AskedOffload(gpu_layers=3), [(3, 1), (3, 2)]),
        (AskedOffload(cpu_experts=0), [(2, 0), (1, 0), (0, 0)]),
        (AskedOffload(3, 0), []),
    ],
)
def test_after_memory_ran_out_only_our_own_choices_are_lowered(file, asked, tries):
    offload = Offload(3, 0)
    assert [offload := smaller_offload(file, asked, offload) for _ in tries] == tries
    assert smaller_offload(file, asked, offload) is None


def test_devices_share_layers_by_their_bytes():
    assert layers_by_device([1] * 10 + [10] * 3, [GB, GB]) == [11, 2]
    assert layers_by_device([5] * 8, [3 * GB, 0, GB]) == [6, 0, 2]


def test_experts_that_are_kept_on_the_cpu_need_no_video_memory(file):
    model, free = replace(file.profile, size_bytes=20 * GB), FreeMemory(32 * GB, 8 * GB)
    fits = [free.with_cpu_experts(model, layers).fit(20 * GB) for layers in (0, 1, 2)]
    assert fits == ["split", "split", "fits"]
    assert "experts stay on the CPU" in free.describe(20 * GB, model)


@pytest.mark.parametrize(
    ("experts", "used", "chunk"),
    [(1, 1, 128), (4, 2, 128), (8, 2, 256), (32, 4, 512), (256, 8, 1024), (512, 10, 1024)],
)
def test_a_chunk_gives_each_expert_enough_tokens(file, experts, used, chunk):
    model = replace(file.profile, experts=experts, experts_used=used, size_bytes=20 * GB)
    assert (chunk_for(model), chunk_for(model, gpu_layers=1)) == (chunk, max(chunk, 512))
    assert chunk_for(model, is_target=False) == CPU_CHUNK


def test_a_larger_chunk_is_counted_and_adds_a_tenth_of_the_memory_at_most(file):
    shape = {"width": 2048, "expert_width": 512, "experts_used": 8}
    chunks = []
    for size_bytes in (GB // 2, GB, 20 * GB):
        model = replace(file.profile, experts=256, size_bytes=size_bytes, **shape)
        few_experts = estimate_bytes(replace(model, experts=8), None, None)
        assert few_experts < estimate_bytes(model, None, None) <= 1.1 * few_experts
        chunks.append(chunk_for(model))
    assert chunks == [256, 512, 1024]
