"""Known pairs. They name repositories and quantisations, since file names drift."""

import msgspec

from ..core import paths


class Listed(msgspec.Struct, frozen=True):
    name: str
    repository: str
    quantisation: str
    size_gb: float  # nominal


class Pair(msgspec.Struct, frozen=True):
    target: Listed
    draft: Listed
    vocabulary_size: int
    machine: str
    note: str

    @property
    def size_bytes(self) -> int:
        return int(1e9 * (self.target.size_gb + self.draft.size_gb))


def load_catalogue() -> list[Pair]:
    return msgspec.json.decode(paths.resource("catalogue.json").read_bytes(), type=list[Pair])
