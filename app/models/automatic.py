"""`--draft auto`: the best draft in the library for a target, or none."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from ..client.doctor import free_memory_quickly
from ..gguf.model_file import identify, open_model
from ..gguf.projectors import projector_beside, with_projector
from ..protocol.drafters import Speculation, allowed_drafters
from ..protocol.settings import Placement
from ..system.progress import Monitor
from .candidates import LibraryDraft, library_candidates, would_load
from .rating import CLEAR_LEAD, Rater, Rating, measured_on, short_measurement
from .suggestion import Suggestion, suggest_draft

AUTO = "auto"  # in place of a draft's name
NO_DRAFT = "No draft model"
STILL_GUESSES = "Guesses are still copied from earlier text, which helps with edits."


@dataclass(frozen=True)
class DraftChoice:
    draft: LibraryDraft | None
    summary: str  # the reason in a few words
    reason: str
    suggestion: Suggestion | None = None  # only where there is no draft
    considered: tuple[str, ...] = ()  # the paths of all candidates

    @property
    def path(self) -> str | None:
        return self.draft.path if self.draft else None

    @property
    def sentence(self) -> str:
        return f"Automatic draft: {self.draft.name if self.draft else 'none'}. {self.reason}"


class _Rated(NamedTuple):
    draft: LibraryDraft
    rating: Rating


def choose_draft(
    target: Path,
    placement: Placement,
    monitor: Monitor,
    speculation: Speculation = "auto",
    in_use: str | None = None,
) -> DraftChoice:
    """The draft `in_use` stays unless another is clearly better, since a change costs a reload."""
    allowed = {kind.name for kind in allowed_drafters(speculation) if kind.uses_file}
    if not allowed:
        return DraftChoice(None, NO_DRAFT, "The drafters chosen in the settings use none.")
    profile = with_projector(open_model(target).profile, projector_beside(target))
    if "head" not in allowed:
        profile = replace(profile, has_head=False)
    rater = Rater(profile, identify(target), free_memory_quickly(monitor), placement)
    candidates = library_candidates(target, profile, monitor)
    rated = [
        _Rated(draft, rater.rate(draft.profile, draft.id, translated=draft.is_translated))
        for draft in candidates
        if (draft.profile.drafter or "model") in allowed
    ]
    considered = tuple(draft.path for draft in candidates)

    def merit(candidate: _Rated) -> tuple[float, int]:
        lead = CLEAR_LEAD if candidate.draft.path == in_use else 1.0
        return lead * candidate.rating.gain, -candidate.draft.profile.size_bytes

    for draft, rating in sorted(rated, key=merit, reverse=True):
        if rating.pays:
            if would_load(draft, monitor):
                return DraftChoice(draft, *_why_chosen(draft, rating), considered=considered)
            rated.remove(_Rated(draft, rating))
    at_hand = [candidate.draft.profile for candidate in rated]
    suggestion = suggest_draft(rater, at_hand) if speculation == "auto" else None
    return DraftChoice(None, *_why_none(rated, has_head=profile.has_head), suggestion, considered)


def _why_chosen(draft: LibraryDraft, rating: Rating) -> tuple[str, str]:
    kind = f"It is a small model of {'another' if draft.is_translated else 'the same'} family"
    if draft.profile.head_of:
        kind = "It is the target's own head"
    if rating.record and rating.is_measured:
        work = rating.record.by_work()
        return (
            short_measurement(rating.record.speed_up, work),
            f"{kind}. On {measured_on(work)}, replies came {rating.record.speed_up:.2f}× as fast "
            f"as from the target alone, and {rating.gain:.2f}× as fast as with no draft model.",
        )
    where = " in English and in code" if draft.is_translated else ""
    return (
        f"{rating.gain:.1f}× estimate",
        f"{kind}. Replies should come about {rating.gain:.1f}× as fast as with no draft "
        f"model{where} (an estimate).",
    )


def _why_none(rated: list[_Rated], *, has_head: bool) -> tuple[str, str]:
    if has_head:
        return (
            "Its own head",
            "It guesses with a built-in head, and no draft model should beat that.",
        )
    if not rated:
        return NO_DRAFT, f"None of your models is small enough to draft for it. {STILL_GUESSES}"
    draft, rating = max(rated, key=lambda candidate: candidate.rating.gain)
    if rating.gain >= rating.least_gain:
        return "No draft fits", f"{draft.name} does not fit in the free memory beside the target."
    for draft, rating in rated:
        if rating.record and rating.is_measured:
            return (
                "No draft helped",
                f"{draft.name} made it no faster, on {measured_on(rating.record.by_work())}. "
                f"{STILL_GUESSES}",
            )
    return (
        "No draft would help",
        f"Your smaller models would take about as long to guess as they save. {STILL_GUESSES}",
    )
