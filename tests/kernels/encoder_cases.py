"""A vision encoder's operations, each with a reference in float64."""

from dataclasses import replace

import gguf
import numpy as np

from tests.kernels.cases import GEGLU, Case
from tests.support.kernel_runner import (
    ADD,
    CLAMP,
    FLASH_ATTN_EXT,
    GLU,
    MUL,
    MUL_MAT,
    NORM,
    UNARY,
    Blocks,
    Operation,
    Type,
    dequantise,
)

GELU = 8
PRODUCTS = {
    "one of each": {"rows": 1, "columns": 1, "tokens": 1},
    "ragged": {"rows": 101, "columns": 531, "tokens": 19},
    "several bands": {"rows": 100, "columns": 4304, "tokens": 3},
    "many tokens": {"rows": 20, "columns": 48, "tokens": 70, "images": 2},
    "patches, by a filter of halves": {"rows": 50, "columns": 588, "tokens": 9, "halves": True},
    "the largest dot products": {"rows": 12, "columns": 512, "tokens": 12, "aligned": True},
}
ATTENTIONS = {
    "one patch": {"patches": 1},
    **{f"heads of {size}": {"patches": 53, "size": size} for size in (7, 64, 72, 80, 256)},
    "several spans": {"patches": 391, "size": 24, "heads": 1},
    "a batch with grouped queries": {"patches": 30, "heads": 6, "kv_heads": 2, "images": 2},
    "flat scores": {"patches": 260, "size": 16, "spread": 0},
    "huge scores": {"patches": 260, "size": 16, "spread": 40},
}


def encoder_cases():
    random = np.random.default_rng(0)
    cases = {
        f"{kind.name}, {name}": product(random, kind, **shape)
        for kind in (Type.F16, Type.BF16, Type.F32)
        for name, shape in PRODUCTS.items()
    }
    cases["Q8_0"] = product(random, Type.Q8_0, rows=101, columns=544, tokens=19)
    cases |= {name: attention(random, **shape) for name, shape in ATTENTIONS.items()}
    return {f"an encoder: {name}": case for name, case in (cases | rowwise(random)).items()}


def _case(op, sources, expected, tolerance, params=None):
    operation = Operation(op, sources, expected.shape, params or {}, threads=2, in_encoder=True)
    variants = tuple((replace(operation, threads=threads), ...) for threads in (1, 7))
    return Case(operation, expected, tolerance, variants)


def product(random, kind, rows, columns, tokens, images=1, halves=False, aligned=False):
    values = random.normal(size=(rows, columns)).astype(np.float32)
    x = random.normal(size=(images, tokens, columns + 3))[..., :columns]
    if aligned:  # a row and its token are parallel: flat, with one or two spikes, or zero
        values[:6] = np.array([1, -1, 0, 0, 0, 0])[:, None]
        values[2:5, 0], values[3, 128], values[4, 1] = 6e4, 6e4, -6e4
        x = values[None] * np.resize([1, -1e-8, 1e8], (tokens, 1))
    x = x.astype(np.float16 if halves else np.float32)
    data = gguf.quants.quantize(values, kind).view(np.uint8)
    weights = dequantise(kind, data).astype(float)
    # An operand's error is 1e-4 of its typical size, and these add up as random errors do.
    norms = np.linalg.norm(x.astype(float), axis=-1)[..., None] * np.linalg.norm(weights, axis=-1)
    share = 1e-5 if kind == Type.F32 else 3e-4 if aligned else 8e-4 / max(columns, 256) ** 0.5
    return _case(MUL_MAT, (Blocks(kind, data), x), x @ weights.T, share * norms + 1e-20)


def attention(random, patches, size=32, heads=2, kv_heads=None, images=1, spread=1):
    kv_heads, scale = kv_heads or heads, size**-0.5
    q = (spread * random.normal(size=(images, patches, heads, size))).astype(np.float32)
    k, v = random.normal(size=(2, images, patches, kv_heads, size)).astype(np.float16)
    v[..., 0] = 3  # with flat scores, the largest dot product
    q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))
    keys, values = (x.repeat(heads // kv_heads, 1).astype(float) for x in (k, v))
    scores = scale * q @ keys.swapaxes(2, 3)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    expected = (weights @ values / weights.sum(-1, keepdims=True)).swapaxes(1, 2)
    return _case(FLASH_ATTN_EXT, (q, k, v), expected, 6e-4 * max(spread / 4, 1), {0: scale})


def rowwise(random):
    x, other = (3 * random.normal(size=(2, 2, 5, 48))).astype(np.float32)
    x[0, 0, :4] = 1e4, -1e4, 0, 1e-20
    row, exact = other[0, 0], x.astype(float)
    gelu = exact * (1 + np.tanh((2 / np.pi) ** 0.5 * (exact + 0.044715 * exact**3))) / 2
    normed = (exact - exact.mean(-1, keepdims=True)) / np.sqrt(exact.var(-1, keepdims=True) + 0.5)
    return {
        "a bias": _case(ADD, (x, row), x + row, 0),
        "a residual": _case(ADD, (x, other), x + other, 0),
        "a norm's weights": _case(MUL, (x, row), x * row, 0),
        "a clamp": _case(CLAMP, (x,), x.clip(-1, 2), 0, {0: -1.0, 1: 2.0}),
        "a norm": _case(NORM, (x,), normed, 2e-6, {0: 0.5}),
        "GELU": _case(UNARY, (x,), gelu, 2e-6, {0: GELU}),
        "GEGLU": _case(GLU, (x, other), gelu * other, 1e-5 + 2e-7 * abs(gelu * other), {0: GEGLU}),
    }
