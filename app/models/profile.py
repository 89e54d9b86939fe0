"""The few facts about a model that listing, sizing and ranking need."""

import hashlib

from msgspec import Struct

from .cache_size import cache_bytes_per_token, state_bytes
from .header import Header
from .heads import has_head, is_head, outline
from .model_file import quantisation_of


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
            quantisation=quantisation_of(header),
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
