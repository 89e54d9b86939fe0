"""A checkpoint's config.json, and the GGUF keys that say the same."""

from pathlib import Path

import gguf
import msgspec
import numpy as np
from numpy.typing import NDArray

from ...protocol.errors import InputError
from ...system.reading import read_text

ARCHITECTURES = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "smollm3": gguf.MODEL_ARCH.SMOLLM3,
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
    "granite": gguf.MODEL_ARCH.GRANITE,
    "granitemoe": gguf.MODEL_ARCH.GRANITE_MOE,
}
VISION_TYPES = ("idefics3", "smolvlm")  # SmolVLM and SmolVLM2: a Llama with a SigLIP encoder
# Their text_config may leave out whatever has the default of Transformers.
TEXT_DEFAULTS = {"model_type": "llama", "num_attention_heads": 32}
PREPROCESSOR_FILE = "preprocessor_config.json"
LARGEST_JSON_BYTES = 200_000_000
USE_READY_GGUF = "Download a ready GGUF of this model instead."


class Rope(msgspec.Struct):
    rope_type: str | None = None
    type: str | None = None
    rope_theta: float | None = None
    factor: float = 1.0
    low_freq_factor: float = 1.0
    high_freq_factor: float = 4.0
    original_max_position_embeddings: int | None = None

    @property
    def kind(self) -> str:
        return self.rope_type or self.type or "default"


class ModelType(msgspec.Struct):
    model_type: str = "unnamed"
    quantization_config: object = None
    text_config: dict[str, object] | None = None


class GenerationConfig(msgspec.Struct):
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None


class Config(msgspec.Struct):
    model_type: str
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    vocab_size: int
    max_position_embeddings: int = 2048
    rms_norm_eps: float = 1e-6
    num_key_value_heads: int | None = None
    head_dim: int | None = None
    tie_word_embeddings: bool = False
    rope_theta: float = 10_000.0
    rope_scaling: Rope | None = None
    rope_parameters: Rope | None = None
    # Granite's, with the defaults of Transformers.
    attention_multiplier: float = 1.0
    embedding_multiplier: float = 1.0
    residual_multiplier: float = 1.0
    logits_scaling: float = 1.0
    num_local_experts: int = 8
    num_experts_per_tok: int = 2
    can_see: bool = False  # ours: the checkpoint also has a vision encoder

    @property
    def key_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    @property
    def rope(self) -> Rope:
        return self.rope_scaling or self.rope_parameters or Rope()

    @property
    def rope_base(self) -> float:
        return (self.rope_parameters or self.rope).rope_theta or self.rope_theta


def read_json_text(path: Path) -> str:
    """One of a checkpoint's JSON files."""
    path.stat()  # raises FileNotFoundError, which explaining_damage has a better message for
    return read_text(path, LARGEST_JSON_BYTES)


def read_config(folder: Path) -> Config:
    content = read_json_text(folder / "config.json")
    kind = msgspec.json.decode(content, type=ModelType)
    values, can_see = msgspec.json.decode(content), kind.model_type in VISION_TYPES
    if can_see:
        values = TEXT_DEFAULTS | (kind.text_config or {})
    if (model_type := values.get("model_type", kind.model_type)) not in ARCHITECTURES:
        raise InputError(
            "The converter reads Llama, SmolLM3, SmolVLM, Qwen2, Qwen3, Granite and Granite MoE "
            f"models, and this one is {model_type!r}. {USE_READY_GGUF}"
        )
    if kind.quantization_config:
        raise InputError("This checkpoint is already quantised. Convert the original weights.")
    config = msgspec.convert(values | {"can_see": can_see}, Config)
    if config.rope.kind not in ("default", "linear", "yarn", "llama3"):
        raise InputError(
            f"The converter does not know {config.rope.kind!r} RoPE scaling. {USE_READY_GGUF}"
        )
    return config


def write_config(writer: gguf.GGUFWriter, config: Config) -> None:
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.key_heads)
    writer.add_key_length(config.head_size)
    writer.add_value_length(config.head_size)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_rope_dimension_count(config.head_size)
    writer.add_rope_freq_base(config.rope_base)
    rope = config.rope
    if rope.kind in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(rope.kind))
        writer.add_rope_scaling_factor(rope.factor)
    if rope.kind == "yarn":
        writer.add_rope_scaling_orig_ctx_len(
            rope.original_max_position_embeddings or config.max_position_embeddings
        )
    if config.model_type in ("granite", "granitemoe"):
        writer.add_attention_scale(config.attention_multiplier)  # in place of 1 / sqrt(head size)
        writer.add_embedding_scale(config.embedding_multiplier)
        writer.add_residual_scale(config.residual_multiplier)
        writer.add_logit_scale(config.logits_scaling)  # both sides divide by it
    if config.model_type == "granitemoe":
        writer.add_expert_count(config.num_local_experts)
        writer.add_expert_used_count(config.num_experts_per_tok)


def write_sampling(writer: gguf.GGUFWriter, folder: Path) -> None:
    """Copies the publisher's sampling defaults to general.sampling.*."""
    if not (path := folder / "generation_config.json").exists():
        return
    given = msgspec.json.decode(read_json_text(path), type=GenerationConfig)
    values = {"temp": given.temperature, "top_p": given.top_p, "min_p": given.min_p}
    for key, value in (values | {"penalty_repeat": given.repetition_penalty}).items():
        if value is not None:
            writer.add_float32(f"general.sampling.{key}", value)
    if given.top_k is not None:
        writer.add_int32("general.sampling.top_k", given.top_k)


def llama3_rope_divisors(config: Config) -> NDArray[np.float32]:
    """The rope_freqs tensor: what each RoPE frequency is divided by, under Llama 3's scaling.

    Low frequencies are divided by `factor`, high ones by 1, and those between are interpolated.
    """
    rope = config.rope
    exponents = np.arange(0, config.head_size, 2) / config.head_size
    wavelengths = 2 * np.pi * config.rope_base**exponents
    periods_in_context = (rope.original_max_position_embeddings or 8192) / wavelengths
    smooth = np.interp(periods_in_context, [rope.low_freq_factor, rope.high_freq_factor], [0, 1])
    return np.asarray(1 / (smooth + (1 - smooth) / rope.factor), dtype=np.float32)
