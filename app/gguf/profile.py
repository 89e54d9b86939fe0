"""The few facts about a model that listing, sizing and ranking need."""

import hashlib
import re

from gguf.constants import LlamaFileType
from msgspec import Struct

from .header import Header
from .kinds import ASSISTANT, has_head, head_layers, is_head, outline

CACHE_VALUE_BYTES = 2  # F16
STATE_VALUE_BYTES = 4  # F32
FILE_TYPES = {int(kind): kind.name.partition("_")[2] for kind in LlamaFileType}
RECURRENT_TENSOR = re.compile(r"blk\.(\d+)\.(?:ssm_|shortconv\.|time_mix_)")


class Profile(Struct, frozen=True, kw_only=True):
    architecture: str
    family: str
    parameters: int
    active_parameters: int  # fewer than all in a mixture of experts
    quantisation: str
    size_bytes: int
    context: int
    cache_bytes_per_token: int
    width: int
    vocabulary_size: int
    vocabulary_digest: str
    state_bytes: int = 0
    has_head: bool = False
    head_of: tuple[str, int, int] | None = None  # in an mtp- file, the outline of its target

    @property
    def active_bytes(self) -> float:
        """What one token reads, which is what its time depends on."""
        return self.size_bytes * self.active_parameters / max(1, self.parameters)

    def is_head_of(self, target: "Profile") -> bool:
        theirs = target.architecture, target.width, target.vocabulary_size
        return self.head_of == theirs and not target.head_of

    @classmethod
    def of(cls, header: Header, size_bytes: int) -> "Profile":
        parameters = sum(tensor.elements for tensor in header.tensors)
        in_experts = sum(tensor.elements for tensor in header.tensors if "_exps." in tensor.name)
        experts = max(1, header.own("expert_count"))
        idle_experts = experts - min(experts, header.own("expert_used_count") or experts)
        tokens = header.strings("tokenizer.ggml.tokens")
        vocabulary = b"\0".join([header.text("tokenizer.ggml.model").encode(), *tokens])
        return cls(
            architecture=header.architecture,
            family=header.text("general.basename") or header.architecture,
            parameters=parameters,
            active_parameters=parameters - in_experts * idle_experts // experts,
            quantisation=FILE_TYPES.get(header.number("general.file_type", -1)) or "unknown",
            size_bytes=size_bytes,
            context=header.own("context_length"),
            cache_bytes_per_token=cache_bytes_per_token(header),
            width=header.own("embedding_length"),
            vocabulary_size=len(tokens),
            vocabulary_digest=hashlib.sha256(vocabulary).hexdigest()[:16],
            state_bytes=state_bytes(header),
            has_head=has_head(header),
            head_of=outline(header) if is_head(header) else None,
        )


def cache_bytes_per_token(header: Header) -> int:
    """Sliding windows are kept whole, for safe rewinding. Recurrent layers have no such cache."""
    heads = _heads(header)
    key_heads = header.numbers(f"{header.architecture}.attention.head_count_kv") or heads
    layers = header.own("block_count") - header.own("attention.shared_kv_layers")
    layers //= max(1, header.own("full_attention_interval"))
    if is_head(header):
        layers = 0 if header.architecture == ASSISTANT else head_layers(header)
        key_heads = key_heads[-1:]
    all_key_heads = sum(key_heads[:layers]) if len(key_heads) > 1 else key_heads[0] * layers
    head_size = header.own("embedding_length") // max(1, *heads)
    key_size = header.own("attention.key_length", head_size)
    value_size = header.own("attention.value_length", head_size)
    if header.own("attention.key_length_mla"):  # latent attention caches keys alone
        value_size = 0
    return max(0, all_key_heads * (key_size + value_size) * CACHE_VALUE_BYTES)


def state_bytes(header: Header) -> int:
    """One copy of the recurrent state, whatever the text's length. 0 for attention alone."""
    layers = {found[1] for one in header.tensors if (found := RECURRENT_TENSOR.match(one.name))}
    return max(0, len(layers) * _state_values(header) * STATE_VALUE_BYTES)


def _heads(header: Header) -> list[int]:
    return header.numbers(f"{header.architecture}.attention.head_count") or [0]


def _state_values(header: Header) -> int:
    """In one layer: llama-hparams.cpp's n_embd_r and n_embd_s, for the common families."""
    width, history = header.own("embedding_length"), header.own("ssm.conv_kernel", 4) - 1
    if size := header.own("wkv.head_size"):  # RWKV
        return width * (header.own("token_shift_count", 2) + size)
    if kernel := header.own("shortconv.l_cache"):  # LFM2
        return width * (kernel - 1)
    if size := header.own("kda.head_dim"):  # Kimi Linear
        return max(_heads(header)) * size * (3 * history + size)
    inner, size = header.own("ssm.inner_size"), header.own("ssm.state_size")  # Mamba, Qwen3.5
    return history * (inner + 2 * header.own("ssm.group_count") * size) + size * inner
