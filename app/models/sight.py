"""Whether a model can see images, and what to do where it cannot."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..gguf.model_file import UnusableModelError, model_name
from ..gguf.names import origin_of
from ..gguf.projector_file import open_projector
from ..gguf.projector_names import is_named_for
from ..gguf.projectors import chosen_projector, model_profile, nearby_projectors
from ..protocol.requests import AUTO_PROJECTOR
from ..system.progress import Monitor
from ..system.units import format_bytes
from .catalogue import suggested_entries
from .downloads import DownloadRequest, catalogue_request
from .library import LibraryEntry, list_models


@dataclass(frozen=True)
class Blindness:
    """Why a model cannot see. At most one of `alternative` and `wanted` is set."""

    cause: str
    remedy: str
    command: str = ""  # the remedy as a command line, where it is one
    alternative: LibraryEntry | None = None  # a model in the library that can see
    # A download, which ends in the path of a model that can see. That is the model itself where
    # only its projector is missing.
    wanted: DownloadRequest | None = None
    lacks_projector: bool = False

    @property
    def sentence(self) -> str:
        return f"{self.cause} {self.remedy}"

    @property
    def sentence_for_terminal(self) -> str:
        return f"{self.sentence} {self.command}".strip()


def can_see(target: Path | str, projector_choice: str | None = AUTO_PROJECTOR) -> bool:
    """Cheap enough for every request. A named projector is judged by `check_setup`."""
    return chosen_projector(Path(target), projector_choice) is not None


def why_blind(target: Path | str, monitor: Monitor) -> Blindness:
    """It lists the library, which belongs off the window's thread."""
    target, entries = Path(target).absolute(), list_models((), monitor)
    name = next((entry.name for entry in entries if Path(entry.path) == target), model_name(target))
    if (model := model_profile(target)) and model.is_made_to_see:
        return missing_projector(target, name)
    cause = f"{name} cannot see images."
    if seeing := _best_that_sees(entries, model.size_bytes if model else 0):
        command = f"Give `--target {shlex.quote(seeing.path)}`."
        return Blindness(cause, f"{seeing.name}, in your library, can.", command, seeing)
    smallest, larger, *_ = (entry for entry in suggested_entries() if entry.target.can_see)
    offered = smallest.target
    return Blindness(
        cause,
        f"{offered.name} can, and is a download of {format_bytes(offered.size_bytes)}; "
        f"{larger.target.name}, among the suggested models, is larger and more capable.",
        f"`draftscope models download {offered.repository} {offered.quantisation}` fetches the "
        "first.",
        wanted=catalogue_request(offered),
    )


def missing_projector(target: Path, name: str) -> Blindness:
    """For a model whose family can see, where no projector was found."""
    cause = f"{name} can see images only with its projector (mmproj), which is missing."
    for path in nearby_projectors(target):
        if is_named_for(path.name, target.name):
            try:
                open_projector(path)
            except UnusableModelError as error:
                cause = f"{name} can see images only with its projector, and {error}"
    if (wanted := projector_request(target, name)) is None:
        remedy = (
            "Get the mmproj file from where the model came from, and put it beside the model as "
            f"mmproj-{target.name}."
        )
        if target.suffix.lower() != ".gguf":  # Ollama's
            remedy = "Download the model from Hugging Face, which fetches both."
        return Blindness(cause, remedy, lacks_projector=True)
    remedy = f"It can be downloaded from {wanted.repository}."
    command = f"Run `draftscope models projector {shlex.quote(str(target))}`."
    return Blindness(cause, remedy, command, wanted=wanted, lacks_projector=True)


def projector_request(target: Path, name: str) -> DownloadRequest | None:
    """None where the model's folder does not tell its repository."""
    if (origin := origin_of(target)) is None:
        return None
    return DownloadRequest(
        name=f"{name}'s projector",
        repository=origin.repository,
        file=target.absolute().relative_to(origin.root).as_posix(),
        projector_for=str(target.absolute()),
    )


def _best_that_sees(entries: Sequence[LibraryEntry], size_bytes: int) -> LibraryEntry | None:
    """The nearest in size to the model in use, which suits the machine and the user."""
    gaps = {
        index: abs(entry.profile.size_bytes - size_bytes)
        for index, entry in enumerate(entries)
        if entry.profile and entry.projector
    }
    return entries[min(gaps, key=gaps.__getitem__)] if gaps else None
