"""Writes models of random weights that count: token t is followed by t + 1, on any device.

Row t + 1 of the output layer is token t's embedding, which puts its logit far above the others.
Those are noise of unit size, to which every layer adds. A draft miscounts at known
tokens, since there it has another token's embedding.
"""

import math
from functools import cache
from pathlib import Path

import gguf
import numpy as np
from gguf.vocab import bytes_to_unicode
from numpy.typing import NDArray

from ...system.progress import Monitor
from ...system.writing import explaining_write_errors, require_free_space
from .shapes import Quantisation, Shape, Weight, describe, layer_weights

FIRST_WORD = 258  # after the bytes, the end of a text, and the one merge that llama.cpp insists on
AGREEMENT = 0.8  # the share of tokens after which a draft counts right
POOL_BLOCKS = 4096

Bytes = NDArray[np.uint8]


@cache
def miscounts(vocabulary: int) -> NDArray[np.bool_]:
    """For each token, whether a draft guesses wrongly after it."""
    return np.random.default_rng(1).random(vocabulary) >= AGREEMENT


def size_bytes(shape: Shape) -> int:
    return sum(map(_stored_bytes, _weights(shape)))


def write_model(path: Path, shape: Shape, monitor: Monitor, *, is_draft: bool = False) -> Path:
    """A tensor at a time, so that it takes little memory."""
    require_free_space(path.parent, size_bytes(shape), "set TMPDIR to")
    writer, weights = gguf.GGUFWriter(path, shape.architecture), _weights(shape)
    describe(writer, shape)
    _add_vocabulary(writer, shape.vocabulary)
    for weight in weights:
        kind = gguf.GGMLQuantizationType[weight.quantisation or "F32"]
        # With any dtype but uint8, the writer takes the sides as elements rather than bytes.
        writer.add_tensor_info(
            weight.name, weight.sides, np.dtype("f4"), _stored_bytes(weight), kind
        )
    random = np.random.default_rng(0)
    with explaining_write_errors(path):
        try:
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_ti_data_to_file()
            rows = _random_data(weights[0], random).reshape(shape.vocabulary, -1)
            own = np.arange(shape.vocabulary)
            embeddings = np.where(miscounts(len(own)) & is_draft, own[::-1], own)
            writer.write_tensor_data(rows[embeddings])
            writer.write_tensor_data(rows[own - 1])
            for weight in weights[2:]:
                monitor.check()
                writer.write_tensor_data(_random_data(weight, random))
        finally:
            writer.close()
    return path


def _weights(shape: Shape) -> list[Weight]:
    """The embeddings and the output layer come first."""
    root, sides = shape.width**0.5, (shape.vocabulary, shape.width)
    spread = 1 / root if shape.architecture == "gemma3" else 1  # Gemma multiplies by the root
    return [
        Weight("token_embd.weight", sides, spread, quantisation=shape.finer_quantisation),
        Weight("output.weight", sides, spread, quantisation=shape.finer_quantisation),
        Weight("output_norm.weight", (shape.width,), spread=0, mean=1 / (spread * root)),
        *layer_weights(shape),
    ]


def _add_vocabulary(writer: gguf.GGUFWriter, size: int) -> None:
    words = (f"Ġw{token}" for token in range(FIRST_WORD, size))
    byte_tokens = (character for _, character in sorted(bytes_to_unicode().items()))
    types = [gguf.TokenType.NORMAL] * size
    types[256] = gguf.TokenType.CONTROL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list([*byte_tokens, "<|endoftext|>", "Ġw", *words])
    writer.add_token_types(types)
    writer.add_token_merges(["Ġ w"])
    writer.add_bos_token_id(256)
    writer.add_eos_token_id(256)


def _stored_bytes(weight: Weight) -> int:
    kind = gguf.GGMLQuantizationType[weight.quantisation or "F32"]
    columns, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    return math.prod(weight.sides) // columns * block_bytes


def _random_data(weight: Weight, random: np.random.Generator) -> Bytes:
    if weight.quantisation is None:
        values = random.normal(weight.mean, weight.spread, weight.sides)
        return np.frombuffer(values.astype(np.float32).tobytes(), np.uint8)
    pool = _block_pool(weight.quantisation, weight.spread)
    chosen = random.integers(len(pool), size=_stored_bytes(weight) // pool.shape[1])
    return np.asarray(pool.take(chosen, 0))


@cache
def _block_pool(quantisation: Quantisation, spread: float) -> Bytes:
    """Random bytes as ggml's blocks, with scales that give a mean of 0 and this spread.

    Matrices are drawn from these, since quantising gigabytes would take minutes.
    """
    kind = gguf.GGMLQuantizationType[quantisation]
    sides = POOL_BLOCKS, gguf.GGML_QUANT_SIZES[kind][1]
    blocks = np.random.default_rng(0).integers(256, size=sides, dtype=np.uint8)
    scales = {"Q8_0": {0: 1.0}, "Q6_K": {208: 1.0}, "Q4_K": {0: 1.0, 2: 7.5}}[quantisation]
    if quantisation == "Q4_K":  # a value is scale * d * q - min * dmin, so each min is its scale
        blocks[:, 8:12], blocks[:, 12:16] = blocks[:, 4:8], blocks[:, 12:16] % 16 * 17

    def set_scales(factor: float) -> None:
        for offset, scale in scales.items():
            blocks[:, offset : offset + 2] = np.array([factor * scale], np.float16).view(np.uint8)

    set_scales(1)
    set_scales(spread / float(gguf.quants.dequantize(blocks, kind).std()))
    return blocks
