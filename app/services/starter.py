"""The starter pair: SmolLM2 1.7B with SmolLM2 135M as its draft."""

from dataclasses import dataclass
from pathlib import Path

from ..core import paths
from ..core.files import explaining_write_errors
from ..core.watcher import Watcher
from ..models.model_file import UnusableModelError, open_model

QUANTISATION = "Q8_0"


@dataclass(frozen=True)
class StarterModel:
    name: str
    gguf_bytes: int
    checkpoint_bytes: int

    @property
    def path(self) -> Path:
        return paths.models_folder() / f"{self.name}-{QUANTISATION}.gguf"

    @property
    def is_present(self) -> bool:
        try:
            open_model(self.path)
        except UnusableModelError:
            return False
        return True


TARGET = StarterModel("SmolLM2-1.7B-Instruct", 1_820_000_000, 3_423_000_000)
DRAFT = StarterModel("SmolLM2-135M-Instruct", 145_000_000, 269_000_000)


def absent_models() -> list[StarterModel]:
    """By name alone, which is quick enough for the window's start."""
    return [model for model in (TARGET, DRAFT) if not model.path.exists()]


def missing_models() -> list[StarterModel]:
    return [model for model in (DRAFT, TARGET) if not model.is_present]


def fetch_starter(watcher: Watcher) -> tuple[Path, Path]:
    """The target's path and the draft's."""
    for model in missing_models():
        fetch_model(model, watcher)
    return TARGET.path, DRAFT.path


def fetch_model(model: StarterModel, watcher: Watcher) -> None:
    # These take half a second to import, which a launch with the pair in place should not pay.
    from ..models.hub.checkpoints import cached_checkpoint
    from ..models.hub.connection import HubError, NotOnHubError
    from ..models.hub.download import download, sole_access
    from ..models.hub.repository import fetch_repository
    from .conversion import convert_repository

    publisher = f"HuggingFaceTB/{model.name}"
    with sole_access(model.path, watcher), explaining_write_errors(model.path):
        if model.is_present:  # another instance got there first
            return
        try:
            repository = fetch_repository(f"unsloth/{model.name}-GGUF", watcher)
            ready = repository.quantised(QUANTISATION).shards[0]
            folder = paths.home() / "checkpoints"
            download([ready], folder, f"Downloading {model.name}", watcher)
            (folder / ready.name).replace(model.path)
        except HubError as error:
            if not isinstance(error, NotOnHubError) and not cached_checkpoint(publisher):
                raise
            convert_repository(publisher, QUANTISATION, model.path, watcher)
