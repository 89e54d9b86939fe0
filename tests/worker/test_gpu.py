"""Real offloading, on a GPU build that finds a device. Mesa's software driver will do."""

import json

import msgspec
import numpy as np
import pytest

from app.gguf.memory import RESERVE_BYTES
from app.llama.devices import DeviceHandle, gpu_backends, local_gpus
from app.llama.runtime import StopFlag
from tests.support import tiny
from tests.support.architectures import ARCHITECTURES
from tests.support.running import (
    LONG_PROMPT,
    draftscope,
    generate,
    ids,
    origins,
    stop_at_the_first_draft,
    target_sequence,
)

pytestmark = pytest.mark.skipif(not local_gpus(), reason="llama.cpp has no GPU here")
NEAR_TIE = 0.05  # in logits; the best two of a random model are about 1 apart


def largest_shortfall(reference, run):
    """How far under the CPU's best token any of the run's was, on the run's own text."""
    target, prompt, shortfalls = target_sequence(reference), run.started.prompt_tokens, []
    target.evaluate(prompt[:-1], 0)
    for before, token in zip([prompt[-1], *ids(run)], ids(run), strict=False):
        [logits] = target.evaluate([before], 1)
        shortfalls.append(logits.max() - logits[token])
    target.close()
    return np.max(shortfalls)


def survives_rejection_a_stop_and_an_edit(load, target, draft, placement, **drafting):
    stop, reference = StopFlag(), load(target, gpu_layers=0)
    engine = load(target, draft, stop, **placement)
    stop_at_the_first_draft(engine, stop, LONG_PROMPT[:50], **drafting)
    for prompt in (LONG_PROMPT[:50], LONG_PROMPT[:20] + "edited"):
        run = generate(engine, prompt, max_tokens=60, **drafting)
        assert (len(run.tokens), origins(run).count("c") > 5) == (60, True)
        assert largest_shortfall(reference, run) < NEAR_TIE
    return run.started.engine


@pytest.mark.parametrize("k", [3, 9], ids=["snapshots", "checkpoints"])
@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_every_architecture_gives_the_targets_tokens(load, tmp_path, kind, k):
    target = tiny.random_model(tmp_path / "t.gguf", architecture=kind)
    draft = tiny.random_model(tmp_path / "d.gguf", architecture=kind, noise=0.3)
    loaded = survives_rejection_a_stop_and_an_edit(
        load, target, draft, {}, speculation="model", draft_tokens=k
    )
    assert loaded.target.gpu_layers == loaded.draft.gpu_layers == loaded.target.layers + 1


@pytest.mark.parametrize("layers", [(0, 3), (3, 0), (2, 1)], ids=str)
def test_each_model_goes_where_it_is_put(load, tmp_path, layers):
    target, draft = (tiny.random_model(tmp_path / f"{n}.gguf", noise=n) for n in (0, 0.3))
    placement = dict(zip(("gpu_layers", "draft_gpu_layers"), layers, strict=True))
    loaded = survives_rejection_a_stop_and_an_edit(
        load, target, draft, placement, speculation="model", draft_tokens=3
    )
    assert (loaded.target.gpu_layers, loaded.draft.gpu_layers) == layers


@pytest.mark.parametrize("placement", [{}, {"gpu_layers": 0}, {"draft_gpu_layers": 0}], ids=str)
@pytest.mark.parametrize("kind", ["qwen35 file", "mimo2 file", "gemma4 file"])
def test_a_head_works_on_either_side(load, tmp_path, kind, placement):
    survives_rejection_a_stop_and_an_edit(
        load, *tiny.model_with_head(tmp_path, kind), placement, speculation="head", draft_tokens=4
    )


@pytest.mark.parametrize("quant", ["F32", "Q8_0"])
def test_exact_mode_keeps_its_promise(load, tmp_path, quant):
    target, draft = (
        tiny.random_model(tmp_path / f"{n}.gguf", noise=n, quant=quant) for n in (0, 0.1)
    )
    engine, options = load(target, draft), {"exact": True, "max_tokens": 300}
    run = generate(engine, speculation="model", draft_tokens=3, **options)
    plain = generate(engine, speculation="off", reuse_cache=False, **options)
    assert (ids(run), run.started.exact) == (ids(plain), True)
    assert run.stats.drafted or "does not speculate" in run.started.notices[0]


def test_a_small_gpu_gets_the_layers_that_fit(load, pair, monkeypatch):
    describe, free_bytes = DeviceHandle.describe, RESERVE_BYTES + 1_600_000
    monkeypatch.setattr(
        DeviceHandle,
        "describe",
        lambda device: msgspec.structs.replace(describe(device), free_bytes=free_bytes),
    )
    assert load(pair[0]).loaded.target.gpu_layers == 2


@pytest.mark.skipif("Vulkan" not in gpu_backends(), reason="only Vulkan can be told to run out")
def test_too_little_memory_lowers_our_choice_and_explains_the_users(tmp_path):
    model = tiny.random_model(tmp_path / "m.gguf")
    job = ("generate", "--target", model, "--prompt", "Hi", "--context", 20_000, "--max-tokens", 5)
    small = {"GGML_VK_FORCE_MAX_BUFFER_SIZE": "1000000"}
    said = draftscope(*job, "--gpu-layers", -1, status=1, **small).stderr
    assert "Memory ran out: use fewer GPU layers" in said
    draftscope(*job, "--log", tmp_path / "log.json", **small)
    [run] = json.loads((tmp_path / "log.json").read_bytes())["runs"]
    assert (len(run["tokens"]), run["engine"]["target"]["gpu_layers"] < 2) == (5, True)
