"""Finds model files: in folders, and wherever other apps keep theirs. It only ever reads."""

import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from ..gguf.folders import files_under, is_gguf_name
from ..gguf.model_file import model_name, shard_names
from ..gguf.ollama import ollama_models
from ..protocol.errors import InputError
from ..system.reading import read_text

OLLAMA_SERVICE = Path("/usr/share/ollama/.ollama/models")
LARGEST_JSON_BYTES = 1_000_000


@dataclass(frozen=True)
class FoundModel:
    path: Path
    name: str
    source: str


class OtherAppFile(msgspec.Struct, rename="camel"):
    """The fields that we want from other apps' JSON files."""

    downloads_folder: str = ""


def in_folder(root: Path, source: str) -> Iterator[FoundModel]:
    """A split model is found under its first shard that exists. `root` may be a single file."""
    ggufs = (path for path in files_under(root) if is_gguf_name(path.name))
    for path in [root] if os.path.isfile(root) else ggufs:
        shards = [path.with_name(name) for name in shard_names(path.name)]
        if not any(_is_being_downloaded(shard) for shard in shards if not os.path.exists(shard)):
            first = next(filter(os.path.exists, shards), path)
            yield FoundModel(first.absolute(), model_name(path), source)
    yield from (FoundModel(model.weights, model.name, source) for model in ollama_models(root))


def in_other_apps() -> Iterator[FoundModel]:
    for source, roots in _roots().items():
        for root in dict.fromkeys(roots):
            yield from in_folder(root, source)


def distinct(found: Iterable[FoundModel]) -> list[FoundModel]:
    """Drops links to a file already found. Paths stay unresolved, as shards are found by name."""
    by_file: dict[str, FoundModel] = {}
    for model in found:
        by_file.setdefault(os.path.realpath(model.path), model)
    return list(by_file.values())


def _roots() -> dict[str, list[Path]]:
    home = Path.home()
    cache = _variable("XDG_CACHE_HOME") or home / ".cache"
    data = local = _variable("XDG_DATA_HOME") or home / ".local/share"
    config, app_cache = _variable("XDG_CONFIG_HOME") or home / ".config", cache
    if sys.platform == "darwin":
        data = local = config = home / "Library/Application Support"
        app_cache = home / "Library/Caches"
    elif sys.platform == "win32":
        data = config = _variable("APPDATA") or home / "AppData/Roaming"
        local = app_cache = _variable("LOCALAPPDATA") or home / "AppData/Local"
    hub = (_variable("HF_HOME") or cache / "huggingface") / "hub"
    return {
        "LM Studio": _lm_studio(home, config),
        "Ollama": [_variable("OLLAMA_MODELS") or home / ".ollama/models", OLLAMA_SERVICE],
        "Jan": [
            base / "Jan/data" / part
            for base in (data, config)
            for part in ("llamacpp/models", "models")
        ],
        "GPT4All": [local / "nomic.ai/GPT4All"],
        "Hugging Face cache": [
            _variable("HF_HUB_CACHE") or _variable("HUGGINGFACE_HUB_CACHE") or hub
        ],
        "llama.cpp cache": [_variable("LLAMA_CACHE") or app_cache / "llama.cpp"],
    }


def _lm_studio(home: Path, config: Path) -> list[Path]:
    homes = [home / ".lmstudio", home / ".cache/lm-studio"]
    if pointer := _small_text(home / ".lmstudio-home-pointer").strip():
        homes.append(Path(pointer))
    settings = [_read_json(folder / "settings.json") for folder in (config / "LM Studio", *homes)]
    chosen = [Path(file.downloads_folder) for file in settings if file.downloads_folder]
    return [*chosen, *(folder / "models" for folder in homes)]


def _is_being_downloaded(path: Path) -> bool:
    return any(part.name.startswith(f"{path.name}.") for part in path.parent.glob("*.part"))


def _variable(name: str) -> Path | None:
    return Path(os.environ[name]).expanduser() if os.environ.get(name) else None


def _read_json(path: Path) -> OtherAppFile:
    try:
        return msgspec.json.decode(_small_text(path), type=OtherAppFile)
    except msgspec.DecodeError:
        return OtherAppFile()


def _small_text(path: Path) -> str:
    try:
        return read_text(path, LARGEST_JSON_BYTES)
    except InputError:
        return ""
