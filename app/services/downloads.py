"""Downloads into the library, and the queue that survives a restart."""

from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from ..core import paths, store
from ..core.watcher import Watcher
from ..models.hub.reference import Reference
from ..models.library import delete_model
from ..models.model_file import shard_names
from .subjects import resolve

FORMAT_VERSION = 1


class Wanted(Struct, kw_only=True):
    """`file` is settled when the download starts, if only a quantisation was named."""

    name: str
    repository: str
    file: str | None = None
    quantisation: str | None = None

    @property
    def folder(self) -> Path:
        return paths.models_folder() / self.repository


class Queue(Struct):
    format_version: int = FORMAT_VERSION
    wanted: list[Wanted] = []


def load_queue() -> list[Wanted]:
    return (store.load(paths.home() / "downloads.json", Queue, FORMAT_VERSION) or Queue()).wanted


def save_queue(wanted: list[Wanted]) -> None:
    store.save(paths.home() / "downloads.json", Queue(wanted=wanted))


def download_model(wanted: Wanted, watcher: Watcher) -> Path:
    """Fetches every shard, and returns the path of the first."""
    from ..models.hub.download import download  # the Hub's client is slow to import
    from ..models.hub.repository import fetch_repository

    reference = Reference(wanted.repository, wanted.file, wanted.quantisation)
    model = resolve(fetch_repository(wanted.repository, watcher), reference)
    wanted.file = model.name
    download(model.shards, wanted.folder, f"Downloading {wanted.name}", watcher)
    return wanted.folder / model.name


def discard(wanted: Wanted) -> None:
    """Removes what an unfinished download left, finished shards included."""
    from ..models.hub.download import discard_parts

    if wanted.file:
        shards = [wanted.folder / name for name in shard_names(wanted.file)]
        with suppress(OSError):
            discarded = [discard_parts(shard) for shard in shards]
            if all(discarded) and not all(map(Path.exists, shards)):
                delete_model(shards[0])
