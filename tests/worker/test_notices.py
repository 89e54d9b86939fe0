import pytest

from tests.support import tiny
from tests.support.running import generate


@pytest.mark.parametrize(
    ("architecture", "placement", "is_suggested"),
    [
        ("gemma3", {}, True),
        ("gemma3", {"window_cache": True}, False),
        ("gemma3", {"context": 4096}, False),
        ("llama", {}, False),
    ],
)
def test_the_window_sized_cache_is_suggested_where_memory_shortened_the_context(
    load, tmp_path, monkeypatch, architecture, placement, is_suggested
):
    model = tiny.random_model(tmp_path / "m.gguf", architecture=architecture, context=2**20)
    monkeypatch.setattr("app.worker.loader.available_bytes", lambda: 100_000_000)
    run = generate(load(model, gpu_layers=0, **placement), max_tokens=1)
    assert any("--window-cache" in notice for notice in run.started.notices) == is_suggested
