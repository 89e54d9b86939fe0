"""Gets a repository's safetensors checkpoint onto this disk."""

import fnmatch
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import try_to_load_from_cache

from ...system import paths
from ...system.progress import Monitor
from ..convert.checkpoint import explaining_damage
from ..convert.config import PREPROCESSOR_FILE, read_config
from ..convert.tensors import INDEX_FILE, weight_files
from .connection import NotOnHubError, explaining_hub_errors
from .download import download, exclusive_lock
from .repository import fetch_repository

REQUIRED_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json")
OPTIONAL_FILES = (
    "chat_template.jinja",
    "chat_template.json",
    "generation_config.json",
    INDEX_FILE,
    PREPROCESSOR_FILE,
)


def cached_checkpoint(repository: str) -> Path | None:
    """The Hugging Face cache's copy, if it has a whole one."""
    with explaining_hub_errors(repository):
        config = try_to_load_from_cache(repository, "config.json")
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    needed = [*(folder / name for name in REQUIRED_FILES), *weight_files(folder)]
    with explaining_damage(folder):
        if read_config(folder).can_see:
            needed.append(folder / PREPROCESSOR_FILE)
    return folder if all(path.exists() for path in needed) else None


@contextmanager
def checkpoint_folder(repository: str, monitor: Monitor) -> Iterator[Path]:
    """A download is deleted once it has been used, and kept for resuming otherwise."""
    if cached := cached_checkpoint(repository):
        yield cached
        return
    files = fetch_repository(repository, monitor).files
    weights = [files[name] for name in fnmatch.filter(files, "model*.safetensors")]
    if not weights or "config.json" not in files:
        raise NotOnHubError(
            f"{repository} has no safetensors checkpoint. Choose a repository that has."
        )
    folder = paths.home() / "checkpoints" / repository.replace("/", "--")
    stage = f"Downloading {repository.rpartition('/')[2]}"
    with exclusive_lock(folder, monitor):
        small = [files[name] for name in REQUIRED_FILES + OPTIONAL_FILES if name in files]
        download(small, folder, stage, monitor)
        with explaining_damage(folder):
            read_config(folder)  # refuses an unknown architecture before gigabytes are fetched
        download(weights, folder, stage, monitor)
        yield folder
        shutil.rmtree(folder, ignore_errors=True)
