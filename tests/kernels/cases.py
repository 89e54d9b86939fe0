"""The operations that every instruction set must get right, each with a float reference."""

from dataclasses import dataclass, replace

import gguf
import numpy as np

from tests.support.kernel_runner import (
    BLOCK_SIZES,
    FLASH_ATTN_EXT,
    GATED_DELTA_NET,
    MUL,
    MUL_MAT,
    MUL_MAT_ID,
    SSM_CONV,
    Blocks,
    Operation,
    Type,
    dequantise,
)

# Where a block keeps its half-precision scales. Any other bytes are valid, whatever they are.
SCALE_OFFSETS = {
    **dict.fromkeys((Type.Q8_0, Type.Q4_0, Type.Q5_0, Type.IQ4_NL, Type.IQ4_XS), (0,)),
    **dict.fromkeys((Type.IQ1_S, Type.IQ2_XXS, Type.IQ2_XS, Type.IQ2_S), (0,)),
    **dict.fromkeys((Type.IQ3_XXS, Type.IQ3_S, Type.Q1_0, Type.Q2_0), (0,)),
    **dict.fromkeys((Type.Q4_1, Type.Q5_1, Type.Q4_K, Type.Q5_K), (0, 2)),
    **dict.fromkeys((Type.MXFP4, Type.NVFP4, Type.IQ1_M), ()),
    Type.Q2_K: (80, 82),
    Type.Q3_K: (108,),
    Type.Q6_K: (208,),
    Type.TQ1_0: (52,),
    Type.TQ2_0: (64,),
}
FLOAT_TYPES = (Type.F16, Type.BF16, Type.F32, Type.F8_E4M3)
GEGLU, SWIGLU, LAST_PARAM = 1, 2, 15
EXTREME_BYTES = (0xFF, 0x80, 0x7F, 0x00, 0x77)
PRODUCTS = {
    "one of each": {"rows": 1, "blocks": 1, "tokens": 1},
    "a ragged panel": {"rows": 33, "blocks": 3, "tokens": 7},
    "a draft": {"rows": 64, "blocks": 2, "tokens": 16},
    "a prompt": {"rows": 41, "blocks": 3, "tokens": 131},
    "an image's patches": {"rows": 35, "blocks": 1, "tokens": 260},
    "extremes": {"rows": 35, "blocks": 2, "tokens": 6, "extreme": True},
    "broadcast": {"rows": 9, "blocks": 1, "tokens": 3, "matrices": (2, 3), "repeats": (1, 2)},
    "experts, one input": {"rows": 19, "blocks": 2, "tokens": 70, "experts": (3, 2, 1)},
    "experts, an input each": {"rows": 40, "blocks": 1, "tokens": 5, "experts": (16, 4, 4)},
}
# These do not depend on the type, so only a few types run them.
SHAPES_FOR_FEW = {
    "gated by SiLU": {"rows": 45, "blocks": 2, "tokens": 7, "gate": SWIGLU},
    "gated by GELU": {"rows": 45, "blocks": 1, "tokens": 3, "gate": GEGLU},
    "gated experts": {"rows": 70, "blocks": 1, "tokens": 9, "experts": (5, 2, 1), "gate": SWIGLU},
    "long rows": {"rows": 34, "blocks": 90, "tokens": 40},
}
FEW_TYPES = (Type.Q4_K, Type.Q8_0)
DELTA_NETS = {
    "a delta net, one token": {"tokens": 1, "recorded": 1},
    "a delta net, a draft": {"tokens": 6, "recorded": 6, "size": 128},
    "a delta net, a prompt's end": {"tokens": 41, "recorded": 19, "sequences": 2},
    "a delta net that decays by column": {"tokens": 20, "recorded": 3, "by_column": True},
}
CONVOLUTIONS = {
    f"a convolution of {taps} taps over {tokens} tokens": {"taps": taps, "tokens": tokens}
    for taps, tokens in ((4, 1), (3, 1), (4, 6), (2, 33), (8, 70))
}
ATTENTIONS = {
    "one cell": {"cells": 1, "tokens": 1},
    "a draft": {"cells": 300, "tokens": 8, "heads": 6, "kv_heads": 6},
    "grouped queries": {"cells": 530, "tokens": 5, "heads": 9, "kv_heads": 3},
    "a prompt": {"cells": 290, "tokens": 70, "heads": 4, "kv_heads": 1},
    "a prompt of long heads": {"cells": 300, "tokens": 25, "size": 80, "value_size": 112},
    "a prompt in a window": {"cells": 700, "tokens": 40, "window": 300, "soft_cap": 5.0},
    "Q8_0, a prompt": {"cells": 270, "tokens": 27, "listed": True, "quantised": True},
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
    for kind in FEW_TYPES:
        for name, shape in SHAPES_FOR_FEW.items():
            cases[f"{kind.name}, {name}"] = product(random, kind, **shape)
    for make, shapes in (
        (attention, ATTENTIONS),
        (delta_net, DELTA_NETS),
        (convolution, CONVOLUTIONS),
    ):
        cases |= {name: make(random, **shape) for name, shape in shapes.items()}
    return cases | {"rows, each times a number": scaled_rows(random)}


def random_weights(random, kind, shape, blocks, extreme=False, sizes=(1e-6, 0.01, 1e3)):
    if kind == Type.F8_E4M3:  # any byte but the two NaNs
        return random.choice(np.r_[:0x7F, 0x80:0xFF].astype(np.uint8), (*shape, 16 * blocks))
    if kind in FLOAT_TYPES:
        values = random.normal(size=(*shape, 8 * blocks)) * (1e4 if extreme else 1)
        return gguf.quants.quantize(values.astype(np.float32), kind).view(np.uint8)
    data = random.integers(256, size=(*shape, blocks, BLOCK_SIZES[kind][1]), dtype="u1")
    if extreme:
        data[:] = np.resize(EXTREME_BYTES, shape[-1])[:, None, None]
    for offset in SCALE_OFFSETS[kind]:
        scales = random.normal(size=(*shape, blocks, 1)) * random.choice(sizes)
        data[..., offset : offset + 2] = scales.astype(np.float16).view(np.uint8)
    if kind == Type.MXFP4:
        data[..., 0] = random.choice([0, 1, 2, *(128 + np.log2(sizes))], size=(*shape, blocks))
    if kind == Type.IQ1_M:  # this is a bit of its scale's exponent, so the scale is finite
        data[..., 55] &= 0xBF
    return data.reshape(*shape, -1)


def as_bytes(x):
    """Activations as ggml and we both round them: to ±127 steps, in blocks of 32."""
    blocks = x.reshape(-1, 32)
    largest = np.abs(blocks).max(1, keepdims=True)
    steps = np.rint(blocks * (np.float32(127) / np.where(largest, largest, np.float32(1))))
    return (steps * (largest.astype(float) / 127)).reshape(x.shape)


def product(
    random,
    kind,
    rows,
    blocks,
    tokens,
    extreme=False,
    matrices=(1, 1),
    repeats=(1, 1),
    experts=None,
    gate=0,
):
    stack = (experts[0],) if experts else matrices
    data = random_weights(random, kind, (*stack, rows), blocks, extreme)
    weights = dequantise(kind, data).astype(float)
    inputs = (tokens, experts[2]) if experts else (*np.multiply(matrices, repeats), tokens)
    x = random.normal(size=(*inputs, weights.shape[-1] + 5)).astype(np.float32)[..., :-5]
    if extreme:  # every step at its limit, of one sign and of both; nothing; very large; very small
        x[..., :4, :] = np.array([1, -1, 1, 0])[:, None]
        x[..., 2, ::2] = -1
        x[..., 4:, :] *= np.array([1e20, 1e-20], np.float32)[:, None]
    rounded = x.astype(float) if kind in FLOAT_TYPES else as_bytes(x)
    ids, last = None, np.s_[:, :, -1:]
    if experts:
        ids = np.array([random.permutation(experts[0]) for _ in range(tokens)], np.int32)
        ids, last = ids[:, : experts[1]], np.s_[-1:]
        ids[-1, 0] = -1  # llama.cpp's mark for an expert that is left out

    def reference(weights):
        """The product, and how far rounding may move it."""
        if experts:
            met = weights[ids] * (ids >= 0)[..., None, None]
        else:
            met = weights.repeat(repeats[0], 0).repeat(repeats[1], 1)[:, :, None]
        # A type with minimums adds two large sums that may nearly cancel.
        size = np.abs(met).max(-1) * np.abs(rounded).sum(-1, keepdims=True)
        return (met @ rounded[..., None])[..., 0], 1e-6 * size + 1e-35

    (expected, tolerance), gate_blocks = reference(weights), None
    if gate:
        gate_blocks = Blocks(kind, random_weights(random, kind, (*stack, rows), blocks, extreme))
        gate_weights = dequantise(kind, gate_blocks.data).astype(float)
        # So that the gates lie where the activations bend.
        x /= np.float32(reference(gate_weights)[0].std() / 2)
        rounded = as_bytes(x)
        (up, up_tolerance), (gates, gate_tolerance) = reference(weights), reference(gate_weights)
        bend = (2 / np.pi) ** 0.5 * (gates + 0.044715 * gates**3) if gate == GEGLU else gates / 2
        expected = up * gates * (1 + np.tanh(bend)) / 2
        tolerance = up_tolerance * np.abs(gates) + 2 * gate_tolerance * np.abs(up) + 1e-35

    def operation(part):
        sources = Blocks(kind, data), x[part], ids[part] if experts else None, gate_blocks
        op, shape = MUL_MAT_ID if experts else MUL_MAT, expected[part].shape
        return Operation(op, sources, shape, {LAST_PARAM: gate}, threads=2, packed=True)

    whole = operation(...)
    variants = (
        (replace(whole, threads=16), ...),
        (replace(whole, threads=1, packed=False), ...),
        (operation(last), last),
    )
    return Case(whole, expected, tolerance, variants)


def scaled_rows(random):
    x, factors = (random.normal(size=(3, 5, n)).astype(np.float32) for n in (48, 1))
    return Case(Operation(MUL, (x, factors), x.shape, threads=4), x * factors, 0, ())


def convolution(random, taps, tokens, channels=48, sequences=2):
    x = random.normal(size=(sequences, channels, taps - 1 + tokens)).astype(np.float32)
    filters = random.normal(size=(channels, taps)).astype(np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(float), taps, axis=2)
    expected = np.einsum("sctk,ck->stc", windows, filters)
    last = Operation(SSM_CONV, (x[..., -taps:].copy(), filters), (sequences, 1, channels))
    whole = Operation(SSM_CONV, (x, filters), expected.shape, threads=3)
    return Case(whole, expected, 1e-5, ((last, np.s_[:, -1:]),))


def delta_net(random, tokens, recorded, size=32, sequences=1, by_column=False, heads=4):
    """The result is the outputs, and the states with none to `recorded` tokens undone."""

    def normal(*shape):
        return random.normal(size=(sequences, *shape)).astype(np.float32)

    q, k = (normal(tokens, heads // 2, size) / np.float32(size**0.5) for _ in range(2))
    v, beta = normal(tokens, 2 * heads, size)[:, :, :heads], np.abs(normal(tokens, heads, 1)) / 3
    gate = -np.abs(normal(tokens, heads, size if by_column else 1)) / 4
    gate[:, 2:3, 0] = -200  # a head that forgets everything
    states, outputs = [normal(heads, size, size)], []
    for t in range(tokens):
        query, key = (np.tile(x[:, t], (1, 2, 1))[:, :, None].astype(float) for x in (q, k))
        state = states[-1] * np.exp(gate[:, t, :, None].astype(float))
        delta = (v[:, t] - (state * key).sum(-1)) * beta[:, t]
        states.append(state + delta[..., None] * key)
        outputs.append((states[-1] * query).sum(-1) / size**0.5)
    outputs = np.stack(outputs, 1).ravel()
    expected = np.concatenate([outputs, np.ravel(states[::-1][: recorded + 1])])

    sources = q, k, v, gate, beta, states[0]
    journal = np.full((sequences * heads, size * (size + 3 * recorded)), np.nan, np.float32)
    params = {0: 1, LAST_PARAM: recorded}
    replayed = Operation(GATED_DELTA_NET, (*sources, None, journal), expected.shape, params, 2)
    snapshots = np.s_[: -states[0].size]  # ggml's never include the state before the first token
    by_snapshot = Operation(GATED_DELTA_NET, sources, expected[snapshots].shape, {0: recorded}, 3)
    variants = [(by_snapshot, snapshots)]
    if tokens == recorded:  # the first token alone gives its outputs, and the state after it
        first_token = (*(x[:, :1] for x in sources[:5]), states[0])
        part = np.r_[: heads * size, -2 * states[0].size : -states[0].size]
        variants.append((Operation(GATED_DELTA_NET, first_token, part.shape, {0: 1}), part))
    return Case(replayed, expected, 2e-5, tuple(variants))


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
        return Operation(
            FLASH_ATTN_EXT, sources, shape, dict(enumerate((scale, max_bias, soft_cap))), threads
        )

    variants = (
        (operation(0, tokens, 16), ...),
        (operation(0, 1, 2), np.s_[:, :1]),
        (operation(tokens - 1, tokens, 3), np.s_[:, -1:]),
    )
    return Case(operation(0, tokens, 1), expected, 2e-5 * spread, variants)
