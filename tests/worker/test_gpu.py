"""Real offloading, on a GPU build that finds a device. Mesa's software driver will do."""

import json

import numpy as np
import pytest

from app.gguf.memory import RESERVE_BYTES
from app.gguf.model_file import open_model
from app.gguf.offload import Offload
from app.llama.devices import gpu_backends, local_gpus
from app.llama.runtime import StopFlag
from tests.support import tiny
from tests.support.architectures import ARCHITECTURES
from tests.support.offloading import cpu_work, just_enough_for, mixture, pretend_devices_have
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
    pretend_devices_have(monkeypatch, RESERVE_BYTES + 1_600_000)
    assert load(pair[0]).pair.loaded.target.gpu_layers == 2


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_the_cpus_layers_run_on_our_kernels(load, tmp_path, kind):
    target, draft = (
        tiny.random_model(tmp_path / f"{n}.gguf", architecture=kind, noise=n) for n in (0, 0.3)
    )
    loaded = survives_rejection_a_stop_and_an_edit(
        load, target, draft, {"gpu_layers": 2}, speculation="model", draft_tokens=3
    )
    ours, stock = (
        cpu_work(target_sequence(load(target, gpu_layers=2, kernels=choice)), [1])[1]
        for choice in ("auto", "stock")
    )
    # Split here, Gemma 4 loses flash attention, and llama.cpp's fallback has products of its own.
    assert ours < stock if kind == "gemma4" else ours == 0 < stock
    assert (loaded.build.kernels_used != "stock", loaded.speeds_key) == (True, "stock")


@pytest.mark.parametrize(("experts", "layout"), [(4, "plain"), (32, "packed"), (32, "mapped")])
def test_a_small_gpu_keeps_attention_and_the_cpu_gets_experts(
    load, tmp_path, monkeypatch, experts, layout
):
    path = mixture(tmp_path / "m.gguf", experts)
    file, reference = open_model(path), load(path, gpu_layers=0)
    pretend_devices_have(monkeypatch, just_enough_for(file, Offload(3, 1)))
    if layout == "mapped":
        monkeypatch.setattr("app.llama.layout.available_bytes", lambda: 2**19)
    engine = load(path)
    target, sequence = engine.pair.target, target_sequence(engine)
    assert (target.info.gpu_layers, target.info.cpu_experts) == (3, 1)
    assert target.weights.layout == layout
    assert cpu_work(sequence, [1]) == (file.expert_bytes[0] * 2 // experts, 0)
    read_by_the_cpu, _ = cpu_work(sequence, list(range(64)))
    assert bool(read_by_the_cpu) == (layout == "packed")  # or else the GPU reads a prompt
    sequence.close()
    run = generate(engine, LONG_PROMPT[:80], max_tokens=30)
    assert largest_shortfall(reference, run) < NEAR_TIE


@pytest.mark.parametrize(
    ("experts", "placement"),
    [(4, {"gpu_layers": 1}), (4, {"cpu_experts": 2}), (32, {"cpu_experts": 2})],
    ids=str,
)
def test_exact_mode_holds_with_a_share_on_the_cpu(load, tmp_path, experts, placement):
    """Whatever ran before, although a prompt's passes and single tokens take different routes."""
    path = mixture(tmp_path / "m.gguf", experts, quant="Q8_0")
    options = {"prompt": LONG_PROMPT[:300], "exact": True, "max_tokens": 20}
    engine = load(path, path, **placement)
    plain = generate(engine, speculation="off", reuse_cache=False, **options)
    generate(engine, LONG_PROMPT[:9], max_tokens=200, exact=False)
    run = generate(engine, speculation="model", draft_tokens=3, **options)
    assert [token.top for token in run.tokens] == [token.top for token in plain.tokens]
    assert run.started.exact
    assert not engine._calibrator.is_batch_invariant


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
