"""A candidate target: its quantisations, its drafts and the free memory for them."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from ..client.doctor import free_memory
from ..gguf.memory import FreeMemory, best_fitting, estimate_bytes
from ..gguf.model_file import model_name
from ..gguf.profile import Profile
from ..protocol.events import ModelId
from ..protocol.settings import Placement
from ..system.progress import Monitor
from .advice import Advice, best_first, local_drafts, rank
from .hub.reference import Reference
from .hub_drafts import hub_drafts
from .inspection import (
    InspectedModel,
    inspect_local,
    inspect_remote,
    resolve,
    with_remote_projector,
)
from .library import LibraryEntry
from .rating import Rater
from .suggestion import Suggestion, suggest_draft

if TYPE_CHECKING:
    from .hub.repository import RemoteFile, RemoteModel

# A little over Q8_0's size. Larger types are slower, for next to no gain in quality.
LARGEST_SENSIBLE_BYTES_PER_WEIGHT = 1.15


class DraftRanking(NamedTuple):
    found: list[Advice]  # those whose headers were read
    suggestion: Suggestion | None  # where none in the library pays

    @property
    def with_suggestion(self) -> list[Advice]:
        """If the Hub was asked and had it, its real header's figures stand."""
        suggested = self.suggestion.advice if self.suggestion else None
        if not suggested or any(draft.repository == suggested.repository for draft in self.found):
            return self.found
        return best_first([*self.found, suggested])


@dataclass
class Shortlist:
    """`targets` are the quantisations of one model; `chosen` is the one to start with."""

    targets: list[InspectedModel]
    free: FreeMemory
    chosen: int = 0
    drafts: list[InspectedModel] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    asked_hub: bool = False

    def ranked(self, target: InspectedModel, place: Placement) -> DraftRanking:
        found = rank(target, self.drafts, self.free, place)
        if any(draft.path and draft.pays for draft in found):
            return DraftRanking(found, None)
        at_hand = [draft.profile for draft in self.drafts if not draft.repository]
        rater = Rater(target.profile, target.id, self.free, place)
        return DraftRanking(found, suggest_draft(rater, at_hand))


def shortlist_local(
    entry: LibraryEntry, library: list[LibraryEntry], monitor: Monitor
) -> Shortlist:
    return shortlist_for(inspect_local(Path(entry.path), entry.name), library, monitor)


def shortlist_for(
    target: InspectedModel, library: list[LibraryEntry], monitor: Monitor
) -> Shortlist:
    return Shortlist([target], free_memory(monitor), drafts=list(local_drafts(target, library)))


def with_hub_drafts(shortlist: Shortlist, monitor: Monitor) -> Shortlist:
    drafts, problems = hub_drafts(shortlist.targets[shortlist.chosen], monitor)
    here = [draft for draft in shortlist.drafts if not draft.repository]
    return replace(shortlist, drafts=here + drafts, problems=problems, asked_hub=True)


def shortlist_remote(
    reference: Reference, library: list[LibraryEntry], context: int | None, monitor: Monitor
) -> Shortlist:
    """One header stands for all of a repository's quantisations, which differ only in size."""
    from .hub.repository import fetch_repository  # the Hub's client is slow to import

    repository = fetch_repository(reference.repository, monitor)
    sample = resolve(repository, reference)
    inspected = with_remote_projector(inspect_remote(sample, monitor), repository, monitor)
    models = repository.quantisations_of(sample)
    targets = [
        replace(
            inspected,
            name=model_name(Path(model.name)),
            file=model.name,
            id=ModelId(Path(model.name).name),
            profile=_resized(inspected.profile, model, repository.projector_for(model)),
        )
        for model in models
    ]
    drafts = list(local_drafts(inspected, library))
    shortlist = with_hub_drafts(
        Shortlist(targets, free_memory(monitor), models.index(sample), drafts), monitor
    )
    if not reference.file and not reference.quantisation:
        shortlist.chosen = _best_quantisation(shortlist, context)
    return shortlist


def _resized(sample: Profile, model: "RemoteModel", projector: "RemoteFile | None") -> Profile:
    """Another quantisation may also come with another of the projector."""
    growth = projector.size_bytes - sample.projector_bytes if projector and sample.can_see else 0
    return msgspec.structs.replace(
        sample,
        size_bytes=model.size_bytes,
        quantisation=model.quantisation,
        projector_bytes=sample.projector_bytes + growth,
        vision_bytes=sample.vision_bytes + growth,
    )


def _best_quantisation(shortlist: Shortlist, context: int | None) -> int:
    """The index of the largest target that fits together with the smallest draft."""
    drafts = (draft.profile for draft in shortlist.drafts)
    draft = min(drafts, key=lambda profile: profile.size_bytes, default=None)
    profiles = [target.profile for target in shortlist.targets]  # smallest first
    sensible = [
        profile
        for profile in profiles
        if profile.size_bytes <= LARGEST_SENSIBLE_BYTES_PER_WEIGHT * profile.parameters
    ]
    needs_bytes = [estimate_bytes(profile, draft, context) for profile in sensible or profiles[:1]]
    return best_fitting(needs_bytes, shortlist.free)
