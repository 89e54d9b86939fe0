"""The shapes of real models, and the keys and tensors that llama.cpp wants for each."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import gguf

Quantisation = Literal["Q4_K", "Q6_K", "Q8_0"]
VOCABULARY = 49_152  # SmolLM2's, so that one draft fits every target
STATE_SIZE, KEY_HEADS, VALUE_HEADS, CONVOLUTION = 128, 16, 32, 4  # of Qwen3.5's delta net
USED_EXPERTS = 8
WINDOW = 32  # far under Gemma's 1,024, so that a short prompt slides it


class Shape(NamedTuple):
    name: str
    architecture: Literal["llama", "gemma3", "qwen35moe"]
    layers: int
    width: int
    feed_forward: int  # in a mixture, each expert's and the shared expert's
    heads: int
    kv_heads: int
    head_size: int
    experts: int = 0
    quantisation: Quantisation = "Q4_K"
    vocabulary: int = VOCABULARY

    @property
    def finer_quantisation(self) -> Quantisation:
        """Q4_K_M keeps the output, and the values and down-projections of some layers, at Q6_K."""
        return "Q6_K" if self.quantisation == "Q4_K" else self.quantisation


class Shapes(NamedTuple):
    """The models of a self-test."""

    slices: tuple[Shape, ...]  # two layers each, whose logits are checked
    target: Shape  # timed on every device
    large_target: Shape  # also timed on a quick GPU, where a small one only waits for launches
    draft: Shape


REAL_SHAPES = Shapes(
    slices=(
        # A vocabulary that ends within a tile, as GPT-2's does. A driver can get just that wrong.
        Shape("Llama 3.1 8B", "llama", 2, 4096, 14336, 32, 8, 128, vocabulary=VOCABULARY + 7),
        Shape("Gemma 3 4B", "gemma3", 2, 2560, 10240, 8, 4, 256),
        Shape("Qwen3.5 35B-A3B", "qwen35moe", 2, 2048, 512, 16, 2, 256, experts=64),  # of 256
    ),
    target=Shape("SmolLM2 1.7B", "llama", 24, 2048, 8192, 32, 32, 64),
    large_target=Shape("Llama 3.1 8B", "llama", 32, 4096, 14336, 32, 8, 128),
    draft=Shape("SmolLM2 135M", "llama", 30, 576, 1536, 9, 3, 64, quantisation="Q8_0"),
)


class Weight(NamedTuple):
    """A tensor of random numbers."""

    name: str
    sides: tuple[int, ...]  # as NumPy has them: the columns come last
    spread: float  # their standard deviation
    mean: float = 0.0
    quantisation: Quantisation | None = None  # None for F32


def describe(writer: gguf.GGUFWriter, shape: Shape) -> None:
    file_type = "Q4_K_M" if shape.quantisation == "Q4_K" else shape.quantisation
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{file_type}"])
    writer.add_block_count(shape.layers)
    writer.add_context_length(8192)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.feed_forward)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_key_length(shape.head_size)
    writer.add_value_length(shape.head_size)
    if shape.architecture == "gemma3":
        writer.add_sliding_window(WINDOW)
        writer.add_sliding_window_pattern(2)  # every second layer sees the whole text
    if shape.architecture == "qwen35moe":
        writer.add_rope_dimension_count(64)
        writer.add_rope_dimension_sections([11, 11, 10, 0])
        writer.add_full_attention_interval(2)  # the other layers are delta nets
        writer.add_ssm_conv_kernel(CONVOLUTION)
        writer.add_ssm_state_size(STATE_SIZE)
        writer.add_ssm_group_count(KEY_HEADS)
        writer.add_ssm_time_step_rank(VALUE_HEADS)
        writer.add_ssm_inner_size(VALUE_HEADS * STATE_SIZE)
        writer.add_expert_count(shape.experts)
        writer.add_expert_used_count(USED_EXPERTS)
        writer.add_expert_feed_forward_length(shape.feed_forward)
        writer.add_expert_shared_feed_forward_length(shape.feed_forward)


def layer_weights(shape: Shape) -> Iterator[Weight]:
    for index in range(shape.layers):
        is_delta_net = shape.architecture == "qwen35moe" and index % 2 == 0
        finer = shape.finer_quantisation if index % 2 else shape.quantisation
        mixer = _delta_net(shape) if is_delta_net else _attention(shape, finer)
        for weight in (*_layer_norms(shape), *mixer, *_feed_forward(shape, finer)):
            yield weight._replace(name=f"blk.{index}.{weight.name}")


def _matrix(name: str, *sides: int, quantisation: Quantisation | None, gain: float = 1) -> Weight:
    """It turns inputs of unit size into outputs of the size `gain`."""
    return Weight(f"{name}.weight", sides, gain / sides[-1] ** 0.5, quantisation=quantisation)


def _norm(name: str, size: int) -> Weight:
    return Weight(f"{name}.weight", (size,), spread=0.1, mean=1)


def _residual_gain(shape: Shape) -> float:
    """All layers together then add a little more to a token than its embedding holds."""
    return float(2 / shape.layers**0.5)


def _layer_norms(shape: Shape) -> list[Weight]:
    names = {
        "llama": ("attn_norm", "ffn_norm"),
        "gemma3": ("attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm"),
        "qwen35moe": ("attn_norm", "post_attention_norm"),
    }
    return [_norm(name, shape.width) for name in names[shape.architecture]]


def _attention(shape: Shape, finer: Quantisation) -> Iterator[Weight]:
    queries, keys = shape.heads * shape.head_size, shape.kv_heads * shape.head_size
    query_rows = 2 * queries if shape.architecture == "qwen35moe" else queries  # each has a gate
    usual, gain = shape.quantisation, _residual_gain(shape)
    yield _matrix("attn_q", query_rows, shape.width, quantisation=usual, gain=2)
    yield _matrix("attn_k", keys, shape.width, quantisation=usual)
    yield _matrix("attn_v", keys, shape.width, quantisation=finer)
    yield _matrix("attn_output", shape.width, queries, quantisation=usual, gain=gain)
    if shape.architecture != "llama":
        yield from (_norm(f"attn_{part}_norm", shape.head_size) for part in "qk")


def _delta_net(shape: Shape) -> Iterator[Weight]:
    values, usual = VALUE_HEADS * STATE_SIZE, shape.quantisation
    channels = 2 * KEY_HEADS * STATE_SIZE + values
    rows = {"attn_qkv": channels, "attn_gate": values}
    for name, count in (rows | dict.fromkeys(("ssm_alpha", "ssm_beta"), VALUE_HEADS)).items():
        yield _matrix(name, count, shape.width, quantisation=usual)
    yield _matrix("ssm_out", shape.width, values, quantisation=usual)
    yield _matrix("ssm_conv1d", channels, CONVOLUTION, quantisation=None)
    yield _norm("ssm_norm", STATE_SIZE)
    yield Weight("ssm_dt.bias", (VALUE_HEADS,), spread=0.02)
    yield Weight("ssm_a", (VALUE_HEADS,), spread=0.02, mean=-0.1)  # so that the state decays


def _feed_forward(shape: Shape, finer: Quantisation) -> Iterator[Weight]:
    kinds: dict[str, tuple[int, ...]] = {"": ()}  # by the names' suffix: the sides before a matrix
    if shape.experts:
        kinds = {"_exps": (shape.experts,), "_shexp": ()}
        yield _matrix("ffn_gate_inp", shape.experts, shape.width, quantisation=None, gain=3)
        yield _matrix("ffn_gate_inp_shexp", shape.width, quantisation=None)
    up = shape.feed_forward, shape.width
    for suffix, count in kinds.items():
        for part in ("gate", "up"):
            yield _matrix(f"ffn_{part}{suffix}", *count, *up, quantisation=shape.quantisation)
        down = *count, *up[::-1]
        yield _matrix(f"ffn_down{suffix}", *down, quantisation=finer, gain=_residual_gain(shape))
