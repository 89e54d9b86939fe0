"""Opens a GGUF as a model that can generate text, or says why it cannot."""

import errno
import hashlib
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gguf.constants import GGML_QUANT_SIZES

from ..protocol.drafters import DRAFTERS
from ..protocol.errors import InputError
from ..protocol.events import ModelId
from ..system.units import format_bytes
from .cache_size import MOST_LAYERS
from .header import Header, HeaderCutShortError, HeaderError, read_header
from .kinds import is_head, wrong_kind
from .profile import Profile

SHARD_NAME = re.compile(
    r"(?P<stem>.+)-(?P<index>\d{5})-of-(?P<count>\d{5})(?P<suffix>\.gguf)", re.I
)
# Experts' weights, scales and biases, as llama.cpp's common/fit.cpp finds them after "blk.N".
EXPERT_TENSORS = r"\.ffn_(up|down|gate|gate_up)_(ch|)exps"
FINGERPRINT_SAMPLES, SAMPLE_BYTES = 64, 4096
DOWNLOAD_AGAIN = "Download it again."
_BLOCK_SIZES = {int(kind): sizes for kind, sizes in GGML_QUANT_SIZES.items()}


class UnusableModelError(InputError):
    def __init__(self, file: Path | str, problem: str) -> None:
        super().__init__(f"{Path(file).name} cannot run. {problem}")
        self.problem = problem


@dataclass(frozen=True)
class ModelFile:
    """One model, in one file or several shards. `header` has the tensors of them all."""

    shards: tuple[Path, ...]
    header: Header

    @property
    def path(self) -> Path:
        return self.shards[0]

    @property
    def layers(self) -> int:
        return max(0, min(self.header.own("block_count"), MOST_LAYERS))

    @cached_property
    def profile(self) -> Profile:
        return Profile.of(self.header, sum(shard.stat().st_size for shard in self.shards))

    @cached_property
    def expert_bytes(self) -> dict[int, int]:
        """By layer, for those that have experts."""
        pattern = re.compile(rf"blk\.(\d{{1,3}}){EXPERT_TENSORS}")
        # The file's mean stands in for a type that the gguf package does not know yet.
        mean = max(1, self.profile.parameters), self.profile.size_bytes
        sizes: dict[int, int] = {}
        for tensor in self.header.tensors:
            if found := pattern.match(tensor.name):
                layer, (elements, size) = int(found[1]), _BLOCK_SIZES.get(tensor.ggml_type, mean)
                sizes[layer] = sizes.get(layer, 0) + tensor.elements * size // elements
        return sizes


def shard_names(name: str) -> list[str]:
    """The names of every shard of the model that this file belongs to."""
    found = SHARD_NAME.fullmatch(name)
    if not found or not 1 <= int(found["index"]) <= int(found["count"]):
        return [name]
    return [
        f"{found['stem']}-{index:05}-of-{found['count']}{found['suffix']}"
        for index in range(1, int(found["count"]) + 1)
    ]


def model_paths(*models: str | Path | None) -> list[Path]:
    """Every file of these models."""
    files = [Path(model) for model in models if model]
    return [file.parent / name for file in files for name in shard_names(file.name)]


def open_model(path: Path, *, or_head: bool = False) -> ModelFile:
    """Reads headers only. `path` may be any shard, and with `or_head` a drafter head's file."""
    model = _open(path)
    require_model(model.header, path, or_head=or_head)
    return model


def require_model(header: Header, file: Path | str, *, or_head: bool) -> None:
    if not (or_head and is_head(header)) and (problem := wrong_kind(header)):
        raise UnusableModelError(file, problem)


def open_draft(path: Path, target: ModelFile) -> ModelFile:
    """Opens a draft model, or a head that fits this target."""
    draft = open_model(path, or_head=True)
    require_own_head(draft.profile, path, target.profile, target.path.name)
    return draft


def require_own_head(draft: Profile, file: Path | str, target: Profile, target_name: str) -> None:
    if draft.head_of and not draft.is_head_of(target):
        kind = DRAFTERS[draft.drafter].file_kind
        problem = f"It is the {kind} of another model than {target_name}. Choose its own."
        raise UnusableModelError(file, problem)


def _open(path: Path) -> ModelFile:
    shards = tuple(map(path.with_name, shard_names(path.name))) if path.name else (path,)
    missing = [shard.name for shard in shards if not shard.exists()]
    if missing and len(shards) > 1:
        others = f" and {len(missing) - 3} more" if len(missing) > 3 else ""
        raise UnusableModelError(
            path,
            f"It is split into {len(shards)} files, and this folder lacks "
            f"{', '.join(missing[:3])}{others}. Download every shard into the same folder.",
        )
    header = read_checked_header(shards[0], "It")
    for shard in shards[1:]:
        header.tensors += read_checked_header(shard, f"Its shard {shard.name}").tensors
    if header.number("split.count", 1) > len(shards):
        raise UnusableModelError(
            path,
            f"It is one of {header.number('split.count')} shards, which are found by name. "
            "Give them back their names, which end like -00001-of-00002.gguf.",
        )
    return ModelFile(shards, header)


def read_checked_header(path: Path, subject: str) -> Header:
    try:
        if problem := _bad_download(path):
            raise UnusableModelError(path, f"{subject} {problem}")
        header, size_bytes = read_header(path), path.stat().st_size
    except OSError as error:
        if error.errno in (errno.ENOMEM, errno.EMFILE):  # no fault of the file's
            raise
        problem = f"{subject} could not be read ({error.strerror}). Check the path {path}."
        raise UnusableModelError(path, problem) from error
    except HeaderCutShortError as error:
        problem = f"{subject} is cut short: {error}. {DOWNLOAD_AGAIN}"
        raise UnusableModelError(path, problem) from error
    except HeaderError as error:
        problem = f"{subject} is not a valid GGUF file: {error}. {DOWNLOAD_AGAIN}"
        raise UnusableModelError(path, problem) from error
    needed_bytes = _needed_bytes(header)
    if size_bytes < needed_bytes:
        raise UnusableModelError(
            path,
            f"{subject} is cut short: {format_bytes(needed_bytes - size_bytes)} of its "
            f"{format_bytes(needed_bytes)} are missing. {DOWNLOAD_AGAIN}",
        )
    return header


def _bad_download(path: Path) -> str | None:
    """Names what people end up with when a download goes wrong."""
    if path.is_dir():
        return "is a folder. Choose a .gguf file, or convert a checkpoint with `models convert`."
    if path.stat().st_size == 0:
        return f"is empty. {DOWNLOAD_AGAIN}"
    with path.open("rb") as file:
        start = file.read(256)
    text = start.decode("utf-8-sig", "replace").lstrip().lower()
    if text.startswith("<"):
        return "is an HTML web page, not a model. Download it with the page's download link."
    if text.startswith("version https://git-lfs"):
        return "is a Git LFS pointer, not the model itself. Run `git lfs pull` in its repository."
    if start[8:10] == b'{"':
        return "is a safetensors file. Convert its folder with `draftscope models convert`."
    return None


def _needed_bytes(header: Header) -> int:
    ends = []
    for tensor in header.tensors:
        # For a type that the gguf package does not know yet, only the tensor's offset is checked.
        block_elements, block_bytes = _BLOCK_SIZES.get(tensor.ggml_type, (1, 0))
        ends.append(tensor.offset + tensor.elements // block_elements * block_bytes)
    return header.data_offset + max(ends) if ends else 0


def model_name(path: Path) -> str:
    if shard := SHARD_NAME.fullmatch(path.name):
        return shard["stem"]
    if path.name == "model.gguf" and path.parent.name:  # Jan names the folder instead
        return path.parent.name
    return path.stem if path.suffix.lower() == ".gguf" else path.name


def identify(path: Path) -> ModelId:
    """Hashes evenly spaced samples, which tell fine-tunes apart without reading gigabytes."""
    digest, shards = hashlib.sha256(), model_paths(path)
    for shard in shards:
        with suppress(OSError), shard.open("rb", buffering=0) as file:
            size = file.seek(0, os.SEEK_END)
            digest.update(str(size).encode())
            for sample in range(FINGERPRINT_SAMPLES):
                file.seek(size * sample // FINGERPRINT_SAMPLES)
                digest.update(file.read(SAMPLE_BYTES))
    return ModelId(os.fsencode(shards[0].name).decode("utf-8", "replace"), digest.hexdigest()[:16])
