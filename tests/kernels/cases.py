"""The operations that every instruction set must get right, each with a float reference."""

from dataclasses import dataclass, replace

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

from tests.support.kernel_runner import FLASH_ATTN_EXT, MUL_MAT, MUL_MAT_ID, Blocks, Operation

# Where a block keeps its half-precision scales. Any other bytes are valid, whatever they are.
SCALE_OFFSETS = {
    **dict.fromkeys((Type.Q8_0, Type.Q4_0, Type.Q5_0, Type.IQ4_NL, Type.IQ4_XS), (0,)),
    **dict.fromkeys((Type.Q4_1, Type.Q5_1, Type.Q4_K, Type.Q5_K), (0, 2)),
    Type.Q2_K: (80, 82),
    Type.Q3_K: (108,),
    Type.Q6_K: (208,),
    Type.MXFP4: (),
}
FLOAT_TYPES = (Type.F16, Type.BF16, Type.F32)
EXTREME_BYTES = (0xFF, 0x80, 0x7F, 0x00, 0x77)
PRODUCTS = {
    "one of each": {"rows": 1, "blocks": 1, "tokens": 1},
    "a ragged panel": {"rows": 33, "blocks": 3, "tokens": 7},
    "a draft": {"rows": 64, "blocks": 2, "tokens": 16},
    "a prompt": {"rows": 41, "blocks": 3, "tokens": 131},
    "extremes": {"rows": 35, "blocks": 2, "tokens": 6, "extreme": True},
    "broadcast": {"rows": 9, "blocks": 1, "tokens": 3, "matrices": (2, 3), "repeats": (1, 2)},
    "experts, one input": {"rows": 19, "blocks": 2, "tokens": 70, "experts": (3, 2, 1)},
    "experts, an input each": {"rows": 40, "blocks": 1, "tokens": 5, "experts": (16, 4, 4)},
}
ATTENTIONS = {
    "one cell": {"cells": 1, "tokens": 1},
    "a draft": {"cells": 300, "tokens": 8, "heads": 6, "kv_heads": 6},
    "grouped queries": {"cells": 530, "tokens": 5, "heads": 9, "kv_heads": 3},
    "a prompt": {"cells": 290, "tokens": 70, "heads": 4, "kv_heads": 1},
    **{f"heads of {n}": {"cells": 70, "size": n} for n in (16, 32, 48, 80, 96, 112, 128, 256, 512)},
    "narrower values": {"cells": 90, "size": 192, "value_size": 128},
    "latent attention": {"cells": 40, "size": 576, "value_size": 512, "heads": 5, "kv_heads": 1},
    "a sliding window": {"cells": 800, "tokens": 9, "window": 300},
    "listed cells": {"cells": 600, "tokens": 4, "listed": True},
    "listed cells in a window": {"cells": 1030, "tokens": 20, "window": 260, "listed": True},
    "a soft cap": {"cells": 270, "soft_cap": 5.0, "spread": 4},
    "sinks": {"cells": 270, "sinks": True, "window": 5},
    "ALiBi": {"cells": 270, "max_bias": 8.0, "heads": 6, "kv_heads": 3},
    "a mask for each head": {"cells": 300, "holes": True},
    "two streams": {"cells": 260, "streams": 2},
    "huge scores": {"cells": 520, "spread": 40},
    "nothing to see": {"cells": 20, "window": 0},
    **{f"Q8_0, heads of {n}": {"cells": 70, "size": n, "quantised": True} for n in (32, 96, 256)},
    "Q8_0, a draft": {"cells": 530, "tokens": 9, "heads": 6, "listed": True, "quantised": True},
    "Q8_0, narrower values": {"cells": 90, "size": 192, "value_size": 128, "quantised": True},
}


@dataclass(frozen=True)
class Case:
    operation: Operation
    expected: np.ndarray
    tolerance: np.ndarray | float
    variants: tuple  # of (operation, the part of the result whose very bits it must give)


def all_cases():
    cases = {
        f"{kind.name}, {name}": product(np.random.default_rng(kind), kind, **shape)
        for kind in (*SCALE_OFFSETS, *FLOAT_TYPES)
        for name, shape in PRODUCTS.items()
    }
    random = np.random.default_rng(0)
    return cases | {name: attention(random, **shape) for name, shape in ATTENTIONS.items()}


def random_weights(random, kind, shape, blocks, extreme):
    if kind in FLOAT_TYPES:
        values = random.normal(size=(*shape, 8 * blocks)) * (1e4 if extreme else 1)
        return gguf.quants.quantize(values.astype(np.float32), kind).view(np.uint8)
    data = random.integers(256, size=(*shape, blocks, gguf.GGML_QUANT_SIZES[kind][1]), dtype="u1")
    if extreme:
        data[:] = np.resize(EXTREME_BYTES, shape[-1])[:, None, None]
    for offset in SCALE_OFFSETS[kind]:
        scales = random.normal(size=(*shape, blocks, 1)) * random.choice([1e-6, 0.01, 1e3])
        data[..., offset : offset + 2] = scales.astype(np.float16).view(np.uint8)
    if kind == Type.MXFP4:
        data[..., 0] = random.choice([0, 1, 2, 120, 127, 140], size=(*shape, blocks))
    return data.reshape(*shape, -1)


def as_bytes(x):
    """Activations as ggml and we both round them: to ±127 steps, in blocks of 32."""
    blocks = x.reshape(-1, 32)
    largest = np.abs(blocks).max(1, keepdims=True)
    steps = np.rint(blocks * (np.float32(127) / np.where(largest, largest, np.float32(1))))
    return (steps * (largest.astype(float) / 127)).reshape(x.shape)


def product(
    random, kind, rows, blocks, tokens, extreme=False, matrices=(1, 1), repeats=(1, 1), experts=None
):
    stack = (experts[0],) if experts else matrices
    data = random_weights(random, kind, (*stack, rows), blocks, extreme)
    weights = gguf.quants.dequantize(data, kind).astype(float)
    inputs = (tokens, experts[2]) if experts else (*np.multiply(matrices, repeats), tokens)
    x = random.normal(size=(*inputs, weights.shape[-1] + 5)).astype(np.float32)[..., :-5]
    if extreme:  # every step at its limit, of one sign and of both; nothing; very large; very small
        x[..., :4, :] = np.array([1, -1, 1, 0])[:, None]
        x[..., 2, ::2] = -1
        x[..., 4:, :] *= np.array([1e20, 1e-20], np.float32)[:, None]
    rounded = x.astype(float) if kind in FLOAT_TYPES else as_bytes(x)
    if experts:
        ids = np.array([random.permutation(experts[0]) for _ in range(tokens)], np.int32)
        ids = ids[:, : experts[1]]
        ids[-1, 0] = -1  # llama.cpp's mark for an expert that is left out
        met, last = weights[ids] * (ids >= 0)[..., None, None], np.s_[-1:]
        op, sources, alone = MUL_MAT_ID, (x, ids), (x[last], ids[last])
    else:
        met, last = (
            weights.repeat(repeats[0], 0).repeat(repeats[1], 1)[:, :, None],
            np.s_[:, :, -1:],
        )
        op, sources, alone = MUL_MAT, (x,), (x[last],)
    expected = (met @ rounded[..., None])[..., 0]
    # A type with minimums adds two large sums that may nearly cancel.
    size = np.abs(met).max(-1) * np.abs(rounded).sum(-1, keepdims=True)
    whole = Operation(op, (Blocks(kind, data), *sources), expected.shape, packed=True, threads=2)
    variants = (
        (replace(whole, threads=16), ...),
        (replace(whole, threads=1, packed=False), ...),
        (replace(whole, sources=(Blocks(kind, data), *alone), shape=expected[last].shape), last),
    )
    return Case(whole, expected, 1e-6 * size + 1e-35, variants)


def _as_q8_0(cache, cells):
    """The blocks, laid out as the cache is, and the values that they stand for."""
    blocks = gguf.quants.quantize(
        np.nan_to_num(cache.swapaxes(1, 2).astype(np.float32), posinf=0), Type.Q8_0
    )
    values = gguf.quants.dequantize(blocks, Type.Q8_0)
    blocks[:, cells:] = 0xFF  # a scale that is NaN
    return Blocks(Type.Q8_0, blocks.swapaxes(1, 2)), values.swapaxes(1, 2)


def attention(
    random,
    cells,
    tokens=3,
    heads=4,
    kv_heads=2,
    size=64,
    value_size=None,
    streams=1,
    window=None,
    listed=False,
    holes=False,
    sinks=False,
    soft_cap=0.0,
    max_bias=0.0,
    spread=1,
    quantised=False,
):
    """The batch's tokens are the last of `cells`. Stale cells follow, as after a rejected draft."""
    held, value_size, scale = cells + 13, value_size or size, size**-0.5
    q = (spread * random.normal(size=(streams, tokens, heads, size))).astype(np.float32)
    k, v = (random.normal(size=(streams, held, kv_heads, n)) for n in (size, value_size))
    k[:, cells:], v[:, cells:] = np.nan, np.inf
    q, k, v = (x.swapaxes(1, 2) for x in (q, k.astype(np.float16), v.astype(np.float16)))
    cached = k, v
    if quantised:
        cached, (k, v) = zip(*(_as_q8_0(x, cells) for x in cached), strict=True)
    age = np.arange(cells - tokens, cells)[:, None] - np.arange(held)
    seen = (age >= 0) & (age < (held if window is None else window))
    seen = seen & (random.random((streams, heads, *age.shape)) < 0.7) if holes else seen[None, None]
    mask = np.where(seen, -age * bool(max_bias), -np.inf).astype(np.float16)
    sink = random.normal(size=heads).astype(np.float32) if sinks else None

    keys, values = (x[:, :, :cells].repeat(heads // kv_heads, 1).astype(float) for x in (k, v))
    scores = scale * q @ keys.swapaxes(2, 3)
    scores = soft_cap * np.tanh(scores / soft_cap) if soft_cap else scores
    whole = 2 ** int(np.log2(heads))
    powers = np.array([h + 1 if h < whole else h - whole + 0.5 for h in range(heads)])
    scores = scores + 2 ** (-max_bias / whole * powers)[:, None, None] * mask[..., :cells]
    top = np.maximum(scores.max(-1, keepdims=True), -1e30)
    weights = np.exp(scores - top)
    total = weights.sum(-1, keepdims=True) + (np.exp(sink[:, None, None] - top) if sinks else 0)
    expected = (weights @ values / np.maximum(total, 1e-30)).swapaxes(1, 2)

    def operation(first_token, end_token, threads):
        part, cell_list = mask[:, :, first_token:end_token], None
        if listed:  # llama.cpp lists the cells from the batch's window on, padded to 256s with -1
            live = np.flatnonzero(np.isfinite(part).any((0, 1, 2)))
            cell_list = np.pad(live, (0, -len(live) % 256), constant_values=-1).astype(np.int32)
            part = np.where(cell_list >= 0, part[..., cell_list], np.float16(-np.inf)).copy("C")
        sources = q[:, :, first_token:end_token], *cached, part, sink, cell_list
        shape = expected[:, first_token:end_token].shape
        return Operation(FLASH_ATTN_EXT, sources, shape, (scale, max_bias, soft_cap), threads)

    variants = (
        (operation(0, tokens, 16), ...),
        (operation(0, 1, 2), np.s_[:, :1]),
        (operation(tokens - 1, tokens, 3), np.s_[:, -1:]),
    )
    return Case(operation(0, tokens, 1), expected, 2e-5 * spread, variants)
