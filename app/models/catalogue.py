"""Known pairs. They name repositories and quantisations, since file names drift."""

import msgspec

from ..system import paths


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


def load_catalogue() -> list[CataloguePair]:
    content = paths.resource("catalogue.json").read_bytes()
    return msgspec.json.decode(content, type=list[CataloguePair])
