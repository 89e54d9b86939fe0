"""Known pairs. They name repositories and quantisations, since file names drift."""

import msgspec

from ..protocol.settings import DEFAULT_CONTEXT
from ..system import paths

# Guessed, to estimate memory without headers. At the default context, a pair needs its weights,
# plus FIXED_BYTES, plus caches of CACHE_BYTES + CACHE_SHARE * its weights.
FIXED_BYTES, CACHE_BYTES, CACHE_SHARE = 300_000_000, 700_000_000, 0.07


class CatalogueModel(msgspec.Struct, frozen=True):
    name: str
    repository: str
    quantisation: str
    size_gb: float  # nominal


class CataloguePair(msgspec.Struct, frozen=True):
    target: CatalogueModel
    draft: CatalogueModel
    vocabulary_size: int
    machine: str
    note: str

    @property
    def size_bytes(self) -> int:
        return int(1e9 * (self.target.size_gb + self.draft.size_gb))

    def needed_bytes(self, context: int | None) -> int:
        bytes_per_token = (CACHE_BYTES + CACHE_SHARE * self.size_bytes) / DEFAULT_CONTEXT
        return self.size_bytes + FIXED_BYTES + int(bytes_per_token * (context or DEFAULT_CONTEXT))


def load_catalogue() -> list[CataloguePair]:
    content = paths.resource("catalogue.json").read_bytes()
    return msgspec.json.decode(content, type=list[CataloguePair])
