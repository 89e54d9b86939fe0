import pytest

from app.gguf.memory import estimate_bytes
from app.gguf.model_file import open_model
from app.gguf.pool import plan_pool, uses_long_rope
from app.protocol.settings import PLAIN_CACHE
from tests.support import tiny


@pytest.mark.parametrize(("fitting", "expected"), [(1000, 4096), (20_500, 20_480), (10**6, 65_536)])
def test_the_default_context_is_as_much_as_fits(load, tmp_path, monkeypatch, fitting, expected):
    path = tiny.random_model(tmp_path / "t.gguf", context=65_536)
    free_bytes = estimate_bytes(open_model(path).profile, None, fitting) / 0.85
    monkeypatch.setattr("app.worker.loader.available_bytes", lambda: free_bytes + 10)
    assert load(path).pair.loaded.target.context == expected
    assert load(path, context=5000).pair.loaded.target.context == 5000


def test_a_pool_that_takes_its_memory_at_once_has_no_room_for_idle_contexts(pair):
    def cells(parallel, fitting, is_lazy):
        file = open_model(pair[0])
        return plan_pool(file, 4096, parallel, fitting, PLAIN_CACHE, is_lazy=is_lazy).cells

    assert [cells(1, 10**6, False), cells(4, 10**6, False), cells(4, 5000, False)] == [
        4096,
        16_384,
        5000,
    ]
    assert [cells(1, 10**6, True), cells(4, 0, True)] == [12_288, 4096]


def test_a_larger_pool_does_not_switch_a_short_context_to_long_rope(tmp_path):
    file = open_model(
        tiny.random_model(tmp_path / "t.gguf", extra_tensors=["rope_factors_long.weight"])
    )
    file.header.values["llama.rope.scaling.original_context_length"] = 4096
    pools = (plan_pool(file, n, 4, 10**6, PLAIN_CACHE, is_lazy=True) for n in (4096, 8192))
    assert [uses_long_rope(file, pool) for pool in pools] == [False, True]
