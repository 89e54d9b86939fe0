"""The few facts about a model that listing, sizing and ranking need."""

import hashlib

from msgspec import Struct

from .header import Header
from .heads import ASSISTANT, head_layers, is_head, outline
from .model_file import quantisation_of

CACHE_VALUE_BYTES = 2  # F16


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
            quantisation=quantisation_of(header),
            size_bytes=size_bytes,
            context=header.own("context_length"),
            cache_bytes_per_token=_cache_bytes_per_token(header),
            width=header.own("embedding_length"),
            vocabulary_size=len(tokens),
            vocabulary_digest=hashlib.sha256(vocabulary).hexdigest()[:16],
            head_of=outline(header) if is_head(header) else None,
        )


def _cache_bytes_per_token(header: Header) -> int:
    """Sliding windows are kept whole, for safe rewinding. Recurrent layers have no such cache."""
    prefix = f"{header.architecture}.attention"
    heads = header.numbers(f"{prefix}.head_count") or [0]
    key_heads = header.numbers(f"{prefix}.head_count_kv") or heads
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
