"""Suggested models, each with its best known draft. docs/catalogue.md has the evidence."""

import re
from typing import Literal

import msgspec

from ..gguf.profile import Profile
from ..protocol.settings import DEFAULT_CONTEXT
from ..system import paths
from .estimate import is_small_mixture
from .hub.reference import Reference

# Guessed, to estimate memory without headers. At the default context, a pair needs its weights,
# plus FIXED_BYTES, plus caches of CACHE_BYTES + CACHE_SHARE * its weights.
FIXED_BYTES, CACHE_BYTES, CACHE_SHARE = 300_000_000, 700_000_000, 0.07
ENCODER_SCRATCH_BYTES = 500_000_000  # guessed likewise, for a model that can see
LARGEST_DRAFT_SHARE = 0.2  # guessed: of the parameters that the target uses for a token
# Models of one family may pad their vocabulary differently: Qwen2.5's lengths are 128 apart.
VOCABULARY_PADDING = 128

DraftKind = Literal["relative", "head", "built-in head", "translated", "lookup"]


class CatalogueModel(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """File names drift, so a model is found by its quantisation. Only a head names its file."""

    name: str
    repository: str
    quantisation: str
    size_gb: float  # nominal
    billion_parameters: float = 0  # given for drafts that are whole models
    head: str = ""  # how a head's file name begins, such as "mtp-"
    file: str | None = None
    projector_gb: float = 0  # nominal, for a model that can see
    checkpoint: str = ""  # the publisher's repository, to convert if no ready file can be had

    @property
    def can_see(self) -> bool:
        return self.projector_gb > 0

    @property
    def size_bytes(self) -> int:
        return int(1e9 * (self.size_gb + self.projector_gb))

    @property
    def reference(self) -> Reference:
        if self.file:  # a head can share both its repository and its quantisation with its target
            return Reference(self.repository, file=self.file)
        return Reference(self.repository, quantisation=self.quantisation)


class CatalogueEntry(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    target: CatalogueModel
    kind: DraftKind
    draft: CatalogueModel | None = None  # None for a built-in head, and for lookup alone
    # These recognise the target in a Profile, whoever uploaded it. Relatives and heads give them.
    architecture: str = ""
    family: str = ""  # how its general.basename begins
    vocabulary_size: int = 0
    layers: int = 0  # heads only
    note: str
    superseded: bool = False  # no longer suggested, but whoever has the target is offered its draft

    @property
    def models(self) -> list[CatalogueModel]:
        return [self.target, self.draft] if self.draft else [self.target]

    @property
    def size_bytes(self) -> int:
        return sum(model.size_bytes for model in self.models)

    def needed_bytes(self, context: int | None) -> int:
        bytes_per_token = (CACHE_BYTES + CACHE_SHARE * self.size_bytes) / DEFAULT_CONTEXT
        fixed_bytes = FIXED_BYTES + (ENCODER_SCRATCH_BYTES if self.target.can_see else 0)
        return self.size_bytes + fixed_bytes + int(bytes_per_token * (context or DEFAULT_CONTEXT))


class CataloguePair(CatalogueEntry, frozen=True, kw_only=True):
    draft: CatalogueModel


def load_entries() -> list[CatalogueEntry]:
    """Every entry, smallest download first."""
    content = paths.resource("catalogue.json").read_bytes()
    entries = msgspec.json.decode(content, type=list[CatalogueEntry])
    return sorted(entries, key=lambda entry: entry.size_bytes)


def suggested_entries() -> list[CatalogueEntry]:
    """The smallest pair leads, since a model without a draft shows less of speculation."""
    entries = [entry for entry in load_entries() if not entry.superseded]
    first = next(entry for entry in entries if entry.draft)
    return [first, *(entry for entry in entries if entry is not first)]


def load_catalogue() -> list[CataloguePair]:
    """The entries whose draft is a file of its own."""
    entries = load_entries()
    return [CataloguePair(**msgspec.structs.asdict(entry)) for entry in entries if entry.draft]


def drafts_for(profile: Profile) -> list[CatalogueModel]:
    """The heads and relatives that fit this target, best first. It needs no network.

    The target's head comes first, then relatives of its own family, then other relatives. Among
    equals the smaller comes first, since its guesses cost less.
    """
    if profile.head_of:
        return []
    pairs = load_catalogue()
    heads = [pair for pair in pairs if _is_head_for(pair, profile)]
    relatives = [pair for pair in pairs if _is_relative_for(pair, profile)]
    relatives.sort(key=lambda pair: (-_family_match(pair, profile), pair.draft.billion_parameters))
    return list(dict.fromkeys(pair.draft for pair in heads + relatives))


def _is_head_for(pair: CataloguePair, target: Profile) -> bool:
    if pair.kind != "head" or target.has_head:
        return False
    shape = target.architecture, target.layers, target.vocabulary_size
    # The shape is not enough: Qwen3.5, 3.6 and 3.8 27B share one, and each has its own head.
    is_same_family = _family_match(pair, target) > 0
    return is_same_family and shape == (pair.architecture, pair.layers, pair.vocabulary_size)


def _is_relative_for(pair: CataloguePair, target: Profile) -> bool:
    if is_small_mixture(target):
        return False
    return (
        pair.kind == "relative"
        # The size of a vocabulary is not enough: Gemma 3 and 4 have two tokenizers of one size.
        and pair.architecture == target.architecture.removesuffix("moe")
        and abs(pair.vocabulary_size - target.vocabulary_size) <= VOCABULARY_PADDING
        and 1e9 * pair.draft.billion_parameters <= LARGEST_DRAFT_SHARE * target.active_parameters
    )


def _family_match(pair: CataloguePair, target: Profile) -> int:
    """The length of the pair's family name if the target's begins with it, or else 0."""
    listed, own = (re.sub(r"[\s_-]", "", name.lower()) for name in (pair.family, target.family))
    return len(listed) if own.startswith(listed) else 0
