"""Judges from their vocabularies whether one model can draft for another."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from msgspec import Struct

from ..protocol.requests import AUTO_PROJECTOR, Setup
from ..system.units import counted
from .header import Header
from .model_file import open_draft, open_model
from .projector_file import require_own_projector

VerdictKind = Literal["compatible", "mapped", "translated", "unusable"]

NO_TOKEN = -1
ORDINARY_TYPES = (1, 6)  # GGUF's normal and byte tokens
# llama.cpp's own rule, from common/speculative.cpp, and its defaults, from src/llama-vocab.cpp.
UPSTREAM_SIZE_TOLERANCE = 128
UPSTREAM_FIRST_CHECKED_ID = 5
BOS_BY_DEFAULT = {
    *("llama3", "llama-v3", "llama-bpe", "falcon3", "falcon-h1", "midm-2.0", "jina-v5-nano"),
    *("lfm2", "tekken", "pixtral", "tekken-num3", "chameleon", "nemotron-3.5-embed"),
}


class Verdict(Struct, frozen=True):
    verdict: VerdictKind
    reason: str
    llama_cpp_accepts: bool

    @property
    def shares_tokenizer(self) -> bool:
        return self.verdict in ("compatible", "mapped")


OWN_HEAD = Verdict(
    "compatible", "A head that fits this target. It guesses from its hidden states.", True
)


@dataclass(frozen=True)
class Vocabulary:
    family: str
    tokens: list[bytes]
    types: list[int]
    added_bos: int | None
    added_eos: int | None

    @classmethod
    def of(cls, header: Header) -> "Vocabulary":
        family = header.text("tokenizer.ggml.model")
        bos_default = family == "llama" or header.text("tokenizer.ggml.pre") in BOS_BY_DEFAULT
        adds_bos = header.number("tokenizer.ggml.add_bos_token", bos_default) or family == "gemma4"
        adds_eos = header.number("tokenizer.ggml.add_eos_token", family == "t5")
        bos, eos = (11, 11) if family == "gpt2" else (1, 2)
        return cls(
            family,
            header.strings("tokenizer.ggml.tokens"),
            header.numbers("tokenizer.ggml.token_type"),
            header.number("tokenizer.ggml.bos_token_id", bos) if adds_bos else None,
            header.number("tokenizer.ggml.eos_token_id", eos) if adds_eos else None,
        )

    @cached_property
    def ids(self) -> dict[bytes, int]:
        return {text: token for token, text in enumerate(self.tokens)}

    def ordinary_tokens_missing_from(self, other: "Vocabulary") -> int:
        return sum(
            token >= len(self.types) or self.types[token] in ORDINARY_TYPES
            for token in map(self.ids.__getitem__, self.ids.keys() - other.ids.keys())
        )


def judge(target: Vocabulary, draft: Vocabulary) -> Verdict:
    accepts = _llama_cpp_accepts(target, draft)
    if target.family == draft.family and target.tokens == draft.tokens:
        reason = f"Both models use the same {len(target.tokens):,} tokens."
        if not accepts:
            reason += " They add different start or end tokens, which only llama.cpp minds."
        return Verdict("compatible", reason, accepts)
    difference = _first_difference(target, draft)
    if _same_tokenizer(target, draft):
        reason = (
            f"The models share a tokenizer apart from a few special or added tokens: {difference}. "
            "Draftscope maps the ids, at full speed."
        )
        return Verdict("mapped", reason, accepts)
    reason = (
        f"The models use different tokenizers ({len(target.tokens):,} and {len(draft.tokens):,} "
        f"tokens): {difference}. Draftscope passes the draft's guesses through text."
    )
    return Verdict("translated", reason, accepts)


def may_share_tokenizer(size: int, other_size: int) -> bool:
    """A cheap first filter, by the sizes of two vocabularies."""
    return abs(size - other_size) <= max(2048, min(size, other_size) // 10)


def id_map(source: Vocabulary, destination: Vocabulary) -> list[int]:
    """For each id of `source`, the id with the same text in `destination`, or NO_TOKEN."""
    texts = destination.tokens
    return [
        token
        if token < len(texts) and texts[token] == text
        else destination.ids.get(text, NO_TOKEN)
        for token, text in enumerate(source.tokens)
    ]


def _same_tokenizer(target: Vocabulary, draft: Vocabulary) -> bool:
    alike = may_share_tokenizer(len(target.tokens), len(draft.tokens))
    if target.family != draft.family or not alike:
        return False
    fewer, more = sorted(
        (target.ordinary_tokens_missing_from(draft), draft.ordinary_tokens_missing_from(target))
    )
    size = min(len(target.tokens), len(draft.tokens))
    # One model may have added a few hundred tokens. If each lacks many of the other's, the
    # tokenizers were trained apart.
    return fewer <= max(8, size // 200) and more <= max(512, size // 50)


def _first_difference(target: Vocabulary, draft: Vocabulary) -> str:
    for token, texts in enumerate(zip(target.tokens, draft.tokens, strict=False)):
        if texts[0] != texts[1]:
            in_target, in_draft = map(_shown, texts)
            return f"token {token} is {in_target} in the target and {in_draft} in the draft"
    shared = min(len(target.tokens), len(draft.tokens))
    name, longer = ("target", target) if len(target.tokens) > shared else ("draft", draft)
    if len(longer.tokens) == shared:
        return f"the target's kind is {target.family!r} and the draft's is {draft.family!r}"
    extra = counted(len(longer.tokens) - shared, "more token")
    return f"the {name} has {extra}, from token {shared} ({_shown(longer.tokens[shared])}) on"


def _shown(token: bytes) -> str:
    return repr(token.decode("utf-8", "replace")[:40])


def _llama_cpp_accepts(target: Vocabulary, draft: Vocabulary) -> bool:
    checked = slice(UPSTREAM_FIRST_CHECKED_ID, min(len(target.tokens), len(draft.tokens)))
    return (
        (target.family, target.added_bos, target.added_eos)
        == (draft.family, draft.added_bos, draft.added_eos)
        and abs(len(target.tokens) - len(draft.tokens)) <= UPSTREAM_SIZE_TOLERANCE
        and target.tokens[checked] == draft.tokens[checked]
    )


def check_setup(setup: Setup) -> Verdict | None:
    """Raises if the headers show that these models cannot run. Returns None without a draft."""
    setup.placement.check()
    target = open_model(Path(setup.target))
    if setup.projector and setup.projector != AUTO_PROJECTOR:
        require_own_projector(Path(setup.projector), target.profile, target.path.name)
    if setup.draft is None:
        return None
    draft = open_draft(Path(setup.draft), target)
    if draft.profile.head_of:
        return OWN_HEAD
    return judge(Vocabulary.of(target.header), Vocabulary.of(draft.header))
