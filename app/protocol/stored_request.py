"""A request and its provenance as sessions and JSON exports hold them: one flat object.

The names and the order of the fields are the stored format. A field of `Request` that is not
listed here reaches the engine but is never stored.
"""

from typing import Any, TypeVar

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import asdict, replace

from .provenance import Attachment, Provenance, Served
from .requests import Biases, Infill, Message, Request, Tools
from .settings import Options

Unpacked = TypeVar("Unpacked", Request, Provenance)


class StoredRequest(Struct, frozen=True, kw_only=True, tag="generate"):
    messages: tuple[Message, ...]
    options: Options = Options()
    time_baseline: bool = False
    reuse_cache: bool = True
    recall: bool | UnsetType = UNSET
    follows: int | None = None
    baseline_for: int | None = None
    lane: int | UnsetType = UNSET
    attachments: tuple[Attachment, ...] | UnsetType = UNSET
    reply_so_far: tuple[int, ...] | UnsetType = UNSET  # in the published schema, but never written
    json_schema: str | UnsetType = UNSET
    prediction: str | UnsetType = UNSET
    tools: Tools | UnsetType = UNSET
    biases: Biases | UnsetType = UNSET
    logprobs: int | UnsetType = UNSET
    template_values: dict[str, Any] | UnsetType = UNSET
    parse_special: bool | UnsetType = UNSET
    prompt_tokens: tuple[int | str, ...] | UnsetType = UNSET
    infill: Infill | UnsetType = UNSET
    served: Served | UnsetType = UNSET
    edited_reply: str | UnsetType = UNSET

    @classmethod
    def of(cls, request: Request) -> "StoredRequest":
        """With no provenance, which the engine does not know: its client adds that."""
        # A continued run repeats the rounds that wrote `reply_so_far`, so the tokens are left out.
        fields = asdict(replace(request, reply_so_far=UNSET))
        return cls(**{name: fields[name] for name in cls.__struct_fields__ if name in fields})

    def with_provenance(self, provenance: Provenance) -> "StoredRequest":
        return replace(self, **asdict(provenance))

    def to_request(self) -> Request:
        return self._unpack(Request)

    def to_provenance(self) -> Provenance:
        return self._unpack(Provenance)

    def _unpack(self, kind: type[Unpacked]) -> Unpacked:
        fields = asdict(self)
        return kind(**{name: fields[name] for name in kind.__struct_fields__ if name in fields})
