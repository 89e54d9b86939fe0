"""Reads Ollama's manifests. It stores files as blobs named by their hash, which they list."""

from collections.abc import Iterator
from os.path import isfile
from pathlib import Path
from typing import NamedTuple

import msgspec

from ..protocol.errors import InputError
from ..system.reading import read_text
from .folders import files_under

WEIGHTS, PROJECTOR = "application/vnd.ollama.image.model", "application/vnd.ollama.image.projector"
DEFAULT_PLACE = ("registry.ollama.ai", "ollama.com", "library")
LARGEST_MANIFEST_BYTES = 1_000_000


class OllamaModel(NamedTuple):
    name: str
    weights: Path
    projector: Path | None


class OllamaLayer(msgspec.Struct, rename="camel"):
    media_type: str = ""
    digest: str = ""
    runner: str = ""


class OllamaManifest(msgspec.Struct):
    layers: list[OllamaLayer] | None = None
    manifests: list[OllamaLayer] | None = None  # a manifest list has one for each runner


def ollama_models(root: Path) -> Iterator[OllamaModel]:
    """A manifest's path gives the name."""
    for folder in (root / "manifests-v2", root / "manifests"):
        for path in files_under(folder):
            *place, tag = path.relative_to(folder).parts
            name = "/".join(part for part in place if part not in DEFAULT_PLACE)
            top = _read_manifest(path)
            listed = sorted(top.manifests or (), key=lambda entry: entry.runner != "llamacpp")
            for manifest in (top, *(_read_manifest(_blob(root, entry)) for entry in listed)):
                if weights := _file_of(root, manifest, WEIGHTS):
                    yield OllamaModel(f"{name}:{tag}", weights, _file_of(root, manifest, PROJECTOR))
                    break


def is_blob(path: Path) -> bool:
    return path.parent.name == "blobs" and path.name.startswith("sha256-")


def _blob(root: Path, layer: OllamaLayer) -> Path:
    return (root / "blobs" / Path(layer.digest.replace(":", "-")).name).absolute()


def _file_of(root: Path, manifest: OllamaManifest, media_type: str) -> Path | None:
    layers = (layer for layer in manifest.layers or () if layer.media_type == media_type)
    return next(filter(isfile, (_blob(root, layer) for layer in layers)), None)


def _read_manifest(path: Path) -> OllamaManifest:
    try:
        return msgspec.json.decode(read_text(path, LARGEST_MANIFEST_BYTES), type=OllamaManifest)
    except (InputError, msgspec.DecodeError):
        return OllamaManifest()
