"""Writes a slice of a popular model, with its layer shapes and random weights, to time passes.

python -m tests.benchmarks.slices moe|dense SMOLLM2.gguf OUTPUT.gguf [FEED-FORWARD TYPE]

`moe` is a fifth of Qwen3.5-35B-A3B, 8 of its 40 layers. `dense` is an eighth of Qwen3.5-9B, 4 of
32. The tokenizer is SmolLM2's, whose 49,152 tokens are a fifth of Qwen's. The text is noise, and
neighbouring tokens share fewer experts than a real model's do.
"""

import ctypes
import math
from argparse import ArgumentParser
from functools import cache
from pathlib import Path
from typing import NamedTuple

import gguf
import numpy as np
from numpy.typing import NDArray

from app.llama.devices import libraries
from tests.support import tiny


class Slice(NamedTuple):
    architecture: str
    width: int
    layers: int
    kv_heads: int
    feed_forward: int  # in a mixture, each expert's and the shared expert's
    experts: int = 0
    used_experts: int = 0


SLICES = {
    "moe": Slice("qwen35moe", 2048, 8, 2, feed_forward=512, experts=256, used_experts=8),
    "dense": Slice("qwen35", 4096, 4, 4, feed_forward=12288),
}
HEADS, HEAD_SIZE = 16, 256
ATTENTION_INTERVAL = 4  # the other layers are gated delta nets
STATE_SIZE, KEY_HEADS, VALUE_HEADS, CONVOLUTION = 128, 16, 32, 4  # of a delta net
SPREAD = 0.02  # the weights' standard deviation
GGML_TYPE_COUNT = 44
POOL_ROWS, POOL_COLUMNS = 256, 1024


@cache
def quantised_types() -> dict[str, int]:
    """ggml's ids by name. It has types that the gguf package lacks."""
    ggml = libraries()
    return {
        ggml.call("ggml_type_name", ctypes.c_char_p, kind).decode().upper(): kind
        for kind in range(GGML_TYPE_COUNT)
        if ggml.call("ggml_is_quantized", ctypes.c_bool, kind)
        and kind not in (gguf.GGMLQuantizationType.Q8_1, gguf.GGMLQuantizationType.Q8_K)
    }  # those two are for activations alone


@cache
def block_pool(kind: int) -> NDArray[np.int8]:
    """Normal weights as ggml quantises them, a block to a row.

    Matrices are drawn from these blocks, since quantising all of an i-quant would take hours.
    """
    ggml = libraries()
    weights = np.random.default_rng(0).normal(0, SPREAD, POOL_ROWS * POOL_COLUMNS)
    weights, importance = weights.astype(np.float32), np.ones(POOL_COLUMNS, np.float32)
    count = weights.size // ggml.call("ggml_blck_size", ctypes.c_int64, kind)
    blocks = np.empty((count, ggml.call("ggml_type_size", ctypes.c_size_t, kind)), np.int8)
    extent = map(ctypes.c_int64, (0, POOL_ROWS, POOL_COLUMNS))
    arguments = kind, weights.ctypes, blocks.ctypes, *extent, importance.ctypes
    ggml.call("ggml_quantize_chunk", ctypes.c_size_t, *arguments)
    return blocks


class RandomTensors:
    def __init__(self, writer: gguf.GGUFWriter) -> None:
        self._writer, self._random = writer, np.random.default_rng(0)

    def matrix(self, name: str, *shape: int, quantisation: str = "Q4_K") -> None:
        kind = quantised_types()[quantisation]
        pool = block_pool(kind)
        block_columns = POOL_ROWS * POOL_COLUMNS // len(pool)
        blocks = pool[self._random.integers(len(pool), size=math.prod(shape) // block_columns)]
        # With any dtype but uint8, the writer takes the shape as elements rather than bytes.
        self._writer.add_tensor(f"{name}.weight", blocks, raw_shape=shape, raw_dtype=kind)

    def floats(self, name: str, *shape: int, mean: float = 0, spread: float = SPREAD) -> None:
        self._writer.add_tensor(name, self._random.normal(mean, spread, shape).astype(np.float32))

    def norm(self, name: str, size: int) -> None:
        self.floats(f"{name}.weight", size, mean=1)


def copy_tokenizer(writer: gguf.GGUFWriter, source: Path) -> int:
    """Returns the number of tokens."""
    fields = gguf.GGUFReader(source).fields
    for key, field in fields.items():
        if key.startswith("tokenizer."):
            writer.add_key_value(key, field.contents(), *field.types)
    return len(fields["tokenizer.ggml.tokens"].data)


def describe(writer: gguf.GGUFWriter, shape: Slice) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_K_M)
    writer.add_block_count(shape.layers)
    writer.add_context_length(2**18)
    writer.add_embedding_length(shape.width)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_key_length(HEAD_SIZE)
    writer.add_value_length(HEAD_SIZE)
    writer.add_rope_freq_base(1e7)
    writer.add_rope_dimension_count(64)
    writer.add_rope_dimension_sections([11, 11, 10, 0])
    writer.add_full_attention_interval(ATTENTION_INTERVAL)
    writer.add_ssm_conv_kernel(CONVOLUTION)
    writer.add_ssm_state_size(STATE_SIZE)
    writer.add_ssm_group_count(KEY_HEADS)
    writer.add_ssm_time_step_rank(VALUE_HEADS)
    writer.add_ssm_inner_size(VALUE_HEADS * STATE_SIZE)
    if shape.experts:
        writer.add_expert_count(shape.experts)
        writer.add_expert_used_count(shape.used_experts)
        writer.add_expert_feed_forward_length(shape.feed_forward)
        writer.add_expert_shared_feed_forward_length(shape.feed_forward)
    else:
        writer.add_feed_forward_length(shape.feed_forward)


def add_attention(add: RandomTensors, layer: str, shape: Slice) -> None:
    queries, keys = HEADS * HEAD_SIZE, shape.kv_heads * HEAD_SIZE
    add.matrix(f"{layer}.attn_q", 2 * queries, shape.width)  # each query has a gate
    add.matrix(f"{layer}.attn_output", shape.width, queries)
    add.matrix(f"{layer}.attn_k", keys, shape.width)
    add.matrix(f"{layer}.attn_v", keys, shape.width, quantisation="Q6_K")
    add.norm(f"{layer}.attn_q_norm", HEAD_SIZE)
    add.norm(f"{layer}.attn_k_norm", HEAD_SIZE)


def add_delta_net(add: RandomTensors, layer: str, shape: Slice) -> None:
    values = VALUE_HEADS * STATE_SIZE
    channels = 2 * KEY_HEADS * STATE_SIZE + values
    add.matrix(f"{layer}.attn_qkv", channels, shape.width)
    add.matrix(f"{layer}.attn_gate", values, shape.width)
    add.matrix(f"{layer}.ssm_out", shape.width, values)
    add.matrix(f"{layer}.ssm_alpha", VALUE_HEADS, shape.width)
    add.matrix(f"{layer}.ssm_beta", VALUE_HEADS, shape.width)
    add.floats(f"{layer}.ssm_conv1d.weight", channels, CONVOLUTION, spread=0.3)
    add.norm(f"{layer}.ssm_norm", STATE_SIZE)
    add.floats(f"{layer}.ssm_dt.bias", VALUE_HEADS)
    add.floats(f"{layer}.ssm_a", VALUE_HEADS, mean=-0.1)  # negative, so that the state decays


def add_feed_forward(add: RandomTensors, layer: str, shape: Slice, quantisation: str) -> None:
    if shape.experts:
        add.floats(f"{layer}.ffn_gate_inp.weight", shape.experts, shape.width)
        add.floats(f"{layer}.ffn_gate_inp_shexp.weight", shape.width)
    up = shape.feed_forward, shape.width
    for part, sides in {"gate": up, "up": up, "down": up[::-1]}.items():
        name = f"{layer}.ffn_{part}"
        if shape.experts:
            add.matrix(f"{name}_exps", shape.experts, *sides, quantisation=quantisation)
            add.matrix(f"{name}_shexp", *sides)
        else:
            add.matrix(name, *sides, quantisation=quantisation)


def write_slice(shape: Slice, tokenizer: Path, output: Path, quantisation: str) -> None:
    writer = gguf.GGUFWriter(output, shape.architecture, use_temp_file=True)
    vocabulary, add = copy_tokenizer(writer, tokenizer), RandomTensors(writer)
    describe(writer, shape)
    add.matrix("token_embd", vocabulary, shape.width)
    add.matrix("output", vocabulary, shape.width, quantisation="Q6_K")
    add.norm("output_norm", shape.width)
    for index in range(shape.layers):
        layer = f"blk.{index}"
        add.norm(f"{layer}.attn_norm", shape.width)
        add.norm(f"{layer}.post_attention_norm", shape.width)
        if (index + 1) % ATTENTION_INTERVAL == 0:
            add_attention(add, layer, shape)
        else:
            add_delta_net(add, layer, shape)
        add_feed_forward(add, layer, shape, quantisation)
    tiny.finish(writer)


def main() -> None:
    parser = ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("slice", choices=SLICES)
    parser.add_argument("tokenizer", type=Path, help="any GGUF of SmolLM2")
    parser.add_argument("output", type=Path)
    parser.add_argument(
        "type",
        nargs="?",
        default="Q4_K",
        type=str.upper,
        choices=quantised_types(),
        help="of the experts, or of the dense feed-forward layers",
    )
    options = parser.parse_args()
    write_slice(SLICES[options.slice], options.tokenizer, options.output, options.type)


if __name__ == "__main__":
    main()
