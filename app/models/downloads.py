"""Downloads into the library, and the queue that survives a restart."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from ..gguf.model_file import open_model, shard_names
from ..gguf.projector_file import require_own_projector
from ..gguf.projectors import projector_beside
from ..system import paths
from ..system.progress import Monitor
from ..system.store import Stored
from . import starter
from .catalogue import CatalogueModel, load_entries
from .hub.reference import Reference
from .inspection import resolve
from .library import delete_model, require_usable_home

if TYPE_CHECKING:
    from .hub.repository import RemoteFile, Repository


class DownloadRequest(Struct, kw_only=True):
    """If only a quantisation was named, `file` is filled in when the download starts."""

    name: str
    repository: str
    file: str | None = None
    quantisation: str | None = None
    is_starter: bool = False  # the starter's draft, which is converted if no ready file can be had
    with_projector: bool = True  # a draft needs none, since it sees no images
    projector_for: str | None = None  # the path of the model `file`, which lacks only its projector
    projector: str | None = None  # filled in when the download starts

    @property
    def folder(self) -> Path:
        return paths.models_folder() / self.repository


def catalogue_request(model: CatalogueModel) -> DownloadRequest:
    reference = model.reference
    return DownloadRequest(
        name=model.name,
        repository=reference.repository,
        file=reference.file,
        quantisation=reference.quantisation,
        with_projector=not model.billion_parameters,
    )


def starter_request() -> DownloadRequest:
    return DownloadRequest(
        name=starter.DRAFT.name,
        repository=starter.DRAFT.repository,
        quantisation=starter.QUANTISATION,
        is_starter=True,
    )


class StoredQueue(Stored):
    FILE = "downloads.json"
    wanted: list[DownloadRequest] = []


def download_model(wanted: DownloadRequest, monitor: Monitor) -> Path:
    """Fetches every shard and the projector, and returns the path of the first shard."""
    from .hub.connection import NotOnHubError  # the Hub's client is slow to import
    from .hub.download import download
    from .hub.repository import fetch_repository

    require_usable_home()
    if wanted.is_starter:
        starter.fetch_model(starter.DRAFT, monitor)
        return starter.DRAFT.path
    try:
        repository = fetch_repository(wanted.repository, monitor)
    except NotOnHubError:
        if listed := _convertible(wanted):
            return _convert(listed, monitor)
        raise
    if wanted.projector_for:
        return _download_projector(repository, wanted, Path(wanted.projector_for), monitor)
    model = resolve(repository, Reference(wanted.repository, wanted.file, wanted.quantisation))
    wanted.file = model.name
    projector = _projector_to_fetch(repository, wanted) if wanted.with_projector else None
    files = [*model.shards, projector] if projector else model.shards
    download(files, wanted.folder, f"Downloading {wanted.name}", monitor)
    return wanted.folder / model.name


def converted_path(model: CatalogueModel) -> Path:
    name = model.checkpoint.partition("/")[2]
    return paths.models_folder() / f"{name}-{model.quantisation}.gguf"


def _projector_to_fetch(repository: "Repository", wanted: DownloadRequest) -> "RemoteFile | None":
    """One that came with another quantisation is as good, and is only verified."""
    files = repository.projectors_for(wanted.file or "")
    at_hand = [file for file in files if (wanted.folder / file.name).exists()]
    chosen = next(iter(at_hand or files), None)
    wanted.projector = chosen.name if chosen else None
    return chosen


def _download_projector(
    repository: "Repository", wanted: DownloadRequest, model: Path, monitor: Monitor
) -> Path:
    from .hub.connection import NotOnHubError
    from .hub.download import download

    if (projector := _projector_to_fetch(repository, wanted)) is None:
        raise NotOnHubError(
            f"{repository.id} has no projector for {model.name}. Download the model from a "
            "repository that has an mmproj file."
        )
    download([projector], wanted.folder, f"Downloading {wanted.name}", monitor)
    require_own_projector(wanted.folder / projector.name, open_model(model).profile, model.name)
    return model


def _convertible(wanted: DownloadRequest) -> CatalogueModel | None:
    asked = Reference(wanted.repository, wanted.file, wanted.quantisation)
    targets = (entry.target for entry in load_entries())
    return next((model for model in targets if model.checkpoint and model.reference == asked), None)


def _convert(model: CatalogueModel, monitor: Monitor) -> Path:
    """As for the starter pair: a mirror of the Hub may have only the publisher's weights."""
    from .conversion import convert_repository
    from .hub.download import exclusive_lock

    with exclusive_lock(path := converted_path(model), monitor):
        if not projector_beside(path):
            convert_repository(model.checkpoint, model.quantisation, path, monitor)
    return path


def discard(wanted: DownloadRequest) -> None:
    """Removes what an unfinished download left, finished shards included."""
    from .hub.download import discard_parts

    if wanted.projector:  # a model that is whole stays, and can get its projector later
        with suppress(OSError):
            discard_parts(wanted.folder / wanted.projector)
    if wanted.is_starter:
        with suppress(OSError):
            discard_parts(starter.download_folder() / starter.DRAFT.path.name)
    elif wanted.file and not wanted.projector_for:
        shards = [wanted.folder / name for name in shard_names(wanted.file)]
        with suppress(OSError):
            discarded = [discard_parts(shard) for shard in shards]
            if all(discarded) and not all(map(Path.exists, shards)):
                delete_model(shards[0])
