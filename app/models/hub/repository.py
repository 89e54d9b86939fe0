"""A repository's files at one commit, and ranged reads of them."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import httpx2
from huggingface_hub import ModelInfo, get_hf_file_metadata, get_session, hf_hub_url
from huggingface_hub.hf_api import RepoSibling
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status

from ...gguf.model_file import model_name, shard_names
from ...gguf.names import QUANT_IN_NAME, quantisation_in
from ...gguf.projector_names import SUBFOLDER, is_named_for_another, is_projector_name, preference
from ...system.progress import Monitor
from .connection import NotOnHubError, explaining_hub_errors, hub_api, stall_seconds

# A model with its head built in has MTP within its name; a head's own file begins with it.
HEAD_NAME = re.compile(r"^mtp-|(^|[-_.])(eagle3|dflash)[-_.]", re.IGNORECASE)
COMPANION_NAME = re.compile(rf"mmproj|imatrix|(^|[-_.])dspark-|{HEAD_NAME.pattern}", re.IGNORECASE)
LARGEST_PLAIN_GET = 50 * 10**9  # beyond this, the Hub's storage serves only ranges
WANTED_NAME = re.compile(r".*\.gguf|[^/]*\.(safetensors|json|jinja)", re.IGNORECASE)
SHA256 = re.compile(r"[0-9a-f]{64}")


@dataclass(frozen=True)
class RemoteFile:
    repository: str
    commit: str
    name: str
    size_bytes: int
    sha256: str | None

    def blocks(self, start: int, end: int | None = None) -> Iterator[tuple[int, bytes]]:
        """Yields the file's bytes from `start` on, in blocks, each with its offset."""
        stop = end or self.size_bytes
        if self.size_bytes <= LARGEST_PLAIN_GET:
            yield from self._range(start, end)
            return
        for first in range(start, stop, step := LARGEST_PLAIN_GET // 5):
            yield from self._range(first, min(first + step, stop))

    def _range(self, start: int, end: int | None) -> Iterator[tuple[int, bytes]]:
        hub_api()  # configures the session
        # httpx2 drops the access token when the Hub redirects to its storage host.
        headers = build_hf_headers() | {"Accept-Encoding": "identity"}
        if start or end:
            headers["Range"] = f"bytes={start}-{end - 1 if end else ''}"
        with explaining_hub_errors(f"{self.repository}/{self.name}"):
            url = hf_hub_url(self.repository, self.name, revision=self.commit)
            with get_session().stream("GET", url, headers=headers) as response:
                hf_raise_for_status(response)
                # A server that ignores Range sends everything, so stop once there is enough.
                offset = start if response.status_code == httpx2.codes.PARTIAL_CONTENT else 0
                for block in response.iter_bytes():
                    yield offset, block
                    offset += len(block)
                    if offset > (end or self.size_bytes):
                        return
                if offset < (end or self.size_bytes):
                    raise httpx2.ReadError("the body ended early")


@dataclass(frozen=True)
class RemoteModel:
    """One GGUF, in one file or several."""

    shards: tuple[RemoteFile, ...]

    @property
    def name(self) -> str:
        return self.shards[0].name

    @property
    def size_bytes(self) -> int:
        return sum(shard.size_bytes for shard in self.shards)

    @property
    def stem(self) -> str:
        """Its name without the quantisation."""
        name = model_name(Path(self.name)).upper()
        return re.sub(r"[\W_]", "", QUANT_IN_NAME.sub("", name))

    @property
    def quantisation(self) -> str:
        return quantisation_in(self.name)


@dataclass(frozen=True)
class Repository:
    id: str
    files: dict[str, RemoteFile]
    info: ModelInfo

    def model(self, name: str) -> RemoteModel:
        """`name` may be any of the model's shards, in any case, with or without its folder."""
        matches = [known for known in self.files if known == name] or [
            known
            for known in self.files
            if name.lower() in (known.lower(), PurePosixPath(known).name.lower())
        ]
        if not matches or not name.lower().endswith(".gguf"):
            offered = ", ".join(model.name for model in self.models()[:8]) or "none"
            raise NotOnHubError(
                f"The GGUF file {name} was not found in {self.id}. "
                f"Choose one that it has: {offered}."
            )
        names = shard_names(matches[0])
        if missing := [shard for shard in names if shard not in self.files]:
            raise NotOnHubError(f"{self.id} lacks the shard {missing[0]}. Choose another file.")
        return RemoteModel(tuple(self.files[shard] for shard in names))

    def models(self) -> list[RemoteModel]:
        """Its whole GGUF models, smallest first, without projectors and drafter heads."""
        return self._complete_models(lambda name: not COMPANION_NAME.search(name))

    def heads(self) -> list[RemoteModel]:
        """Its MTP, EAGLE-3 and DFlash files, smallest first."""
        return self._complete_models(HEAD_NAME.search)

    def projectors_for(self, model: str) -> list[RemoteFile]:
        """Those in the folder of the file `model` or above it, best first, going by names."""
        path = PurePosixPath(model)
        if COMPANION_NAME.search(path.name):
            return []
        folders = [place for folder in path.parents for place in (folder, folder / SUBFOLDER)]
        others = [PurePosixPath(other.name).name for other in self.models()]
        found = [
            file
            for file in map(PurePosixPath, self.files)
            if is_projector_name(file.name)
            and file != path
            and file.parent in folders
            and not is_named_for_another(file.name, path.name, others)
        ]
        found.sort(key=lambda file: preference(file, path))
        return [self.files[str(file)] for file in found]

    def projector_for(self, model: RemoteModel) -> RemoteFile | None:
        return next(iter(self.projectors_for(model.name)), None)

    def _complete_models(self, is_wanted: Callable[[str], object]) -> list[RemoteModel]:
        groups = {
            tuple(shard_names(name))
            for name in self.files
            if name.lower().endswith(".gguf") and is_wanted(PurePosixPath(name).name)
        }
        whole = [group for group in groups if all(name in self.files for name in group)]
        models = [RemoteModel(tuple(self.files[name] for name in group)) for group in whole]
        return sorted(models, key=lambda model: (model.size_bytes, model.name))

    def quantisations_of(self, model: RemoteModel) -> list[RemoteModel]:
        """Matched by name, since a repository may hold several different models."""
        same = {other for other in self.models() if other.stem == model.stem} | {model}
        return sorted(same, key=lambda other: other.size_bytes)

    def preferred(self, quantisations: Sequence[str]) -> RemoteModel:
        """The first of these quantisations that the repository has, or else its median size."""
        models = self.models()
        if not models:
            raise NotOnHubError(
                f"{self.id} has no GGUF model. Search for its name with GGUF added, or convert it "
                "with `draftscope models convert`."
            )
        matches = (
            model for wanted in quantisations for model in models if model.quantisation == wanted
        )
        return next(matches, models[len(models) // 2])

    def quantised(self, quantisation: str) -> RemoteModel:
        for model in self.models():
            if model.quantisation == quantisation:
                return model
        raise NotOnHubError(f"{self.id} has no {quantisation} file. Choose another quantisation.")


def fetch_repository(repository: str, monitor: Monitor) -> Repository:
    def fetch() -> Repository:
        with explaining_hub_errors(repository):
            info = hub_api().model_info(repository, files_metadata=True, timeout=stall_seconds())
            files = {
                file.rfilename: _remote_file(repository, info.sha or "main", file)
                for file in info.siblings or ()
                if WANTED_NAME.fullmatch(file.rfilename) and _stays_in_its_folder(file.rfilename)
            }
        return Repository(repository, files, info)

    return monitor.wait_for(fetch)


def _remote_file(repository: str, commit: str, file: RepoSibling) -> RemoteFile:
    """A mirror of the Hub may list only names. Then a HEAD request gets the size and hash."""
    size, sha256 = (file.lfs.size, file.lfs.sha256) if file.lfs else (file.size, None)
    if size is None:
        url = hf_hub_url(repository, file.rfilename, revision=commit)
        metadata = get_hf_file_metadata(url, timeout=stall_seconds())
        size = metadata.size
        sha256 = metadata.etag if SHA256.fullmatch(metadata.etag or "") else None
    if size is None:
        raise NotOnHubError(f"The Hub gives no size for {file.rfilename}. Check HF_ENDPOINT.")
    return RemoteFile(repository, commit, file.rfilename, size, sha256)


def _stays_in_its_folder(name: str) -> bool:
    return not re.search(r"[\\:\0]", name) and not {"", ".", ".."} & set(name.split("/"))
