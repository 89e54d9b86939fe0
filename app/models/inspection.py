"""A model under consideration, whether it is on this disk or still on the Hub."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from ..gguf.model_file import UnusableModelError, identify, model_name, open_model, require_own_head
from ..gguf.pairing import OWN_HEAD, Verdict, Vocabulary, judge
from ..gguf.profile import Profile
from ..gguf.projectors import projector_beside, with_projector
from ..protocol.errors import InputError
from ..protocol.events import ModelId
from ..system.progress import Monitor
from .catalogue import load_entries
from .hub.reference import Reference, parse_reference
from .library import find_model

if TYPE_CHECKING:
    from .hub.repository import RemoteModel, Repository

TARGET_QUANTISATIONS = ("Q4_K_M", "Q4_0", "Q8_0")


@dataclass(frozen=True)
class InspectedModel:
    name: str
    profile: Profile
    vocabulary: Vocabulary
    file: str  # a path, or a name within the repository
    id: ModelId
    repository: str | None = None
    projector: str | None = None  # its path, for a model on this disk


def inspect_local(path: Path, name: str | None = None, *, or_head: bool = False) -> InspectedModel:
    model = open_model(path, or_head=or_head)
    projector = projector_beside(model.path)
    return InspectedModel(
        name=name or model_name(path),
        profile=with_projector(model.profile, projector),
        vocabulary=Vocabulary.of(model.header),
        file=str(model.path),
        id=identify(path),
        projector=str(projector) if projector else None,
    )


def inspect_remote(
    model: "RemoteModel", monitor: Monitor, *, or_head: bool = False
) -> InspectedModel:
    from .hub.headers import fetch_header  # the Hub's client is slow to import

    header, path = fetch_header(model, monitor, or_head=or_head), Path(model.name)
    return InspectedModel(
        name=model_name(path),
        profile=Profile.of(header, model.size_bytes),
        vocabulary=Vocabulary.of(header),
        file=model.name,
        id=ModelId(path.name),
        repository=model.shards[0].repository,
    )


def with_remote_projector(
    inspected: InspectedModel, repository: "Repository", monitor: Monitor
) -> InspectedModel:
    """Its profile counts the projector that a download would bring."""
    from .hub.headers import fetch_projector

    for file in repository.projectors_for(inspected.file)[:1]:
        if (projector := fetch_projector(file, monitor)) and not projector.misfit(
            inspected.profile
        ):
            return replace(inspected, profile=projector.added_to(inspected.profile))
    return inspected


def resolve(repository: "Repository", reference: Reference) -> "RemoteModel":
    if reference.file:
        return repository.model(reference.file)
    if reference.quantisation:
        return repository.quantised(reference.quantisation)
    return repository.preferred(TARGET_QUANTISATIONS)


def inspect_named(text: str, monitor: Monitor, *, or_head: bool = False) -> InspectedModel:
    """A path, a library name, a catalogue name, or a Hub id or address."""
    try:
        path = find_model(text)
    except InputError:
        reference = _on_the_hub(text)
        if reference is None:
            raise
        from .hub.repository import fetch_repository

        repository = fetch_repository(reference.repository, monitor)
        inspected = inspect_remote(resolve(repository, reference), monitor, or_head=or_head)
        return with_remote_projector(inspected, repository, monitor)
    return inspect_local(path, or_head=or_head)


def check_pair(target: str, draft: str, monitor: Monitor) -> tuple[Verdict, list[InspectedModel]]:
    """Returns the verdict, and both models if both are usable."""
    inspected: list[InspectedModel] = []
    problems = []
    for text, or_head in ((target, False), (draft, True)):
        try:
            inspected.append(found := inspect_named(text, monitor, or_head=or_head))
            if len(inspected) == 2:
                require_own_head(found.profile, found.file, inspected[0].profile, inspected[0].name)
        except UnusableModelError as error:
            problems.append(str(error))
    if problems:
        return Verdict("unusable", " ".join(dict.fromkeys(problems)), False), []
    if inspected[1].profile.head_of:
        return OWN_HEAD, inspected
    return judge(inspected[0].vocabulary, inspected[1].vocabulary), inspected


def _on_the_hub(text: str) -> Reference | None:
    for listed in (model for entry in load_entries() for model in entry.models):
        if listed.name.lower() == text.strip().lower():
            return listed.reference
    # A mistyped path under a real folder is not a reason to go online.
    return None if Path(text.partition("/")[0] or "/").is_dir() else parse_reference(text)
