"""On a GPU a short draft is padded to the last pass's size. That must change no logit."""

import pytest

from app.decoding.control.steady_size import SteadySize
from tests.support import tiny
from tests.support.architectures import ARCHITECTURES
from tests.support.running import LONG_PROMPT, generate, record_passes

HEADS = ["mimo2 head", "gemma4 head", "llama eagle3 head", "llama dflash head"]


@pytest.mark.parametrize("kind", [*ARCHITECTURES, *HEADS])
def test_a_padded_reply_equals_a_cold_one_alone(load, tmp_path, monkeypatch, kind):
    target, draft = tiny.target_and_draft(tmp_path, kind)
    job = {"prompt": LONG_PROMPT[:40] * 2, "max_tokens": 60, "exact": True, "temperature": 0.8}
    job["seed"] = 1
    cold = generate(load(target, gpu_layers=0), speculation="off", **job)
    engine = load(target, draft, gpu_layers=0, draft_gpu_layers=0)
    monkeypatch.setattr(
        SteadySize,
        "padded",
        lambda steady, size, most, _: min(12, most) if steady.can_pad else size,
    )
    passes = record_passes(engine.pair.target)
    run = generate(engine, draft_tokens=3, **job)
    assert [token.top for token in run.tokens] == [token.top for token in cold.tokens]
    sizes = [size for (size,) in passes[-len(run.rounds) :]]
    padding = sum(sizes) - sum(len(round_.drafted) + 1 for round_ in run.rounds)
    if not engine.pair.target.needs_checkpoints:
        assert padding > 0
    elif engine.pair.target.journal:  # without one, a rollback has passes of its own
        assert padding == 0
