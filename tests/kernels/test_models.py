"""Whole models on our kernels: stock's logits up to rounding, and always the same bits."""

import ctypes
from itertools import cycle

import gguf
import llama_cpp
import numpy as np
import pytest

from tests.kernels.cases import SCALE_OFFSETS, random_weights
from tests.support import tiny
from tests.support.architectures import ARCHITECTURES, DELTA_NETS, describe, tensor_shapes
from tests.support.kernel_runner import BLOCK_SIZES, Type, dequantise
from tests.support.running import LONG_PROMPT, generate, ids, record_passes, target_sequence

TEXT = list(LONG_PROMPT.encode())
QUANTISATIONS = (
    "Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q2_K Q3_K_M Q4_K_M Q5_K_M Q6_K IQ4_NL IQ4_XS F16 BF16 TQ1_0 TQ2_0 "
    "IQ3_S"
)


@pytest.fixture(scope="module")
def quantised(runtime, tmp_path_factory):
    folder = tmp_path_factory.mktemp("quantised")
    source = tiny.random_model(folder / "f32.gguf", width=256)

    def quantised(name):
        options, path = llama_cpp.llama_model_quantize_default_params(), folder / f"{name}.gguf"
        options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{name}")
        assert not llama_cpp.llama_model_quantize(bytes(source), bytes(path), ctypes.byref(options))
        return path

    return quantised


def model_of_random_blocks(path, kind, width=256):
    """Its norms undo the size of the weights that follow them. The feed-forward is left small."""
    writer, random = gguf.GGUFWriter(path, "llama"), np.random.default_rng(0)
    vocabulary = tiny.byte_vocabulary(writer)
    writer.add_context_length(256)
    describe(writer, "llama", width, head=None)
    blocks = width // max(16, BLOCK_SIZES[kind][0])
    square = random_weights(random, kind, (vocabulary,), blocks, sizes=[1e-3])
    size = float(dequantise(kind, square).astype(float).std()) * width**0.5
    for name, shape in tensor_shapes("llama", width, vocabulary, head=None).items():
        if len(shape) == 1:
            writer.add_tensor(name, np.full(shape, 1 / size, np.float32))
        elif shape[1] != width:
            writer.add_tensor(
                name, random.normal(size=shape).astype(np.float32) * np.float32(size / 50)
            )
        else:  # as signed bytes, which the gguf package does not try to measure
            rows = random.permutation(square)[: shape[0]].view(np.int8)
            writer.add_tensor(name, rows, raw_shape=shape, raw_dtype=kind)
    return tiny.finish(writer)


def logits(engine, length, sizes):
    """Of the first `length` tokens, in passes of these sizes in turn."""
    model, rows = target_sequence(engine), []
    sizes = cycle(sizes)
    while tokens := TEXT[len(rows) : min(len(rows) + next(sizes), length)]:
        rows.extend(model.evaluate(tokens, len(tokens)).copy())
    model.close()
    return np.array(rows)


def typical_gap(ours, stock):
    """The median, since a random model magnifies rounding at some positions."""
    return np.median(np.abs(ours - stock).mean(1)) / stock.std()


@pytest.mark.parametrize("name", QUANTISATIONS.split())
def test_every_quantisation_is_exact_by_default(load, quantised, name):
    path = quantised(name)
    engine = load(path, path)
    ours = logits(engine, 40, [1])
    assert 0 < typical_gap(ours, logits(load(path, kernels="stock"), 40, [1])) < 0.15
    assert np.array_equal(ours, logits(load(path, threads=3), 40, [2, 5, 33]))
    run = generate(engine, draft_tokens=21, speculation="model", max_tokens=23)
    assert (run.started.exact, run.stats.accepted) == (True, 21)


@pytest.mark.parametrize("architecture", [*ARCHITECTURES, *DELTA_NETS])
def test_every_architecture_is_right_and_exact_where_the_probe_says_so(
    load, tmp_path, architecture
):
    path = tiny.random_model(tmp_path / "model.gguf", architecture=architecture)
    engine = load(path, threads=2)
    ours = logits(engine, 300, [1])
    assert 0 < typical_gap(ours, logits(load(path, kernels="stock"), 300, [1])) < 0.01
    invariant = np.array_equal(ours, logits(engine, 300, [7, 64, 2]))
    assert generate(engine, max_tokens=1).started.exact == invariant
    assert invariant or architecture == "mamba"


@pytest.mark.parametrize("kind", [*SCALE_OFFSETS, Type.F8_E4M3], ids=lambda kind: kind.name)
def test_a_file_of_every_type_runs_wholly_on_our_kernels(load, runtime, tmp_path, kind):
    """Random blocks, since llama.cpp makes some types only from an importance matrix."""
    path = model_of_random_blocks(tmp_path / "model.gguf", kind)
    stock = logits(load(path, kernels="stock"), 12, [12])
    left_to_stock = runtime.kernels.stock_products()
    ours = logits(load(path), 12, [1])
    assert np.array_equal(ours, logits(load(path, threads=3), 12, [7]))
    assert runtime.kernels.stock_products() == left_to_stock
    assert 0 < typical_gap(ours, stock) < 0.05


def test_an_edited_prompt_is_read_from_the_edit_alone_and_stays_exact(load, pair):
    engine, options = load(*pair), {"raw": True, "max_tokens": 20, "exact": True}
    generate(engine, LONG_PROMPT[:300], **options)
    edited = LONG_PROMPT[:201] + "X" + LONG_PROMPT[300:]
    reused = generate(engine, edited, **options)
    fresh = generate(engine, edited, speculation="off", reuse_cache=False, **options)
    assert reused.prompt_read.cached_tokens == 201
    assert [token.top for token in reused.tokens] == [token.top for token in fresh.tokens]


@pytest.mark.real
@pytest.mark.parametrize("which", [0, 1], ids=["Q8_0", "Q4_0"])
def test_real_logits_ignore_batch_threads_context_and_split(load, real_pair, which):
    path = real_pair[which]
    engine = load(path, threads=2)
    ours = logits(engine, 540, [64])
    assert np.array_equal(ours, logits(load(path, threads=1, context=900), 540, [3, 17, 40, 1]))
    assert typical_gap(ours[:64], logits(load(path, kernels="stock"), 64, [64])) < 0.05
    assert np.array_equal(ours[-1], target_sequence(engine).evaluate(TEXT[:540], 1)[0])


def test_lookup_recalls_earlier_replies_only_when_asked(load, pair):
    engine, options = load(pair[0]), {"max_tokens": 60, "temperature": 2, "seed": 1}
    options |= {"draft_tokens": 9}
    first, unaided, aided = (generate(engine, recall=on, **options) for on in (True, False, True))
    assert ids(first) == ids(unaided) == ids(aided)
    assert first.stats.accepted == unaided.stats.accepted < 20
    assert aided.stats.accepted == 53


def test_staged_tokens_save_the_draft_passes_and_change_no_guess(load, pair, monkeypatch):
    def drafting(is_staged):
        monkeypatch.setattr("app.worker.drafters.model.STAGING_SHARE", 1e9 if is_staged else 0)
        engine = load(*pair)
        passes = record_passes(engine.pair.draft)
        options = {"max_tokens": 100, "speculation": "model", "draft_tokens": 4, "recall": True}
        generate(engine, **options)
        passes.clear()
        run = generate(engine, **options)
        return [[guess.top for guess in step.guesses] for step in run.rounds], len(passes)

    (guesses, passes), (staged_guesses, staged_passes) = drafting(False), drafting(True)
    assert staged_guesses == guesses
    assert staged_passes < 0.9 * passes
