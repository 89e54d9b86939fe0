"""Names a draft that is worth fetching, where the library has none. It needs no network."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..gguf.pairing import OWN_HEAD, Verdict
from ..gguf.profile import Profile
from ..protocol.drafters import DRAFTERS
from ..protocol.events import ModelId
from ..system.units import format_bytes
from . import starter
from .advice import Advice
from .catalogue import CatalogueModel, drafts_for
from .downloads import DownloadRequest, catalogue_request, starter_request
from .estimate import nominal_profile
from .rating import Rater

WORTH_FETCHING = 1.15  # guessed: over lookup alone, or over a built-in head
LIKE_SIZE = 1.25  # guessed: within this factor of parameters, a draft in the library is as good
RELATIVE = Verdict("compatible", "A small model of the same family as the target.", False)
OTHER_FAMILY = Verdict(
    "translated",
    "A small model of another family, which helps in English and in code.",
    False,
)


@dataclass(frozen=True)
class Suggestion:
    """Its figures come from nominal sizes, since no header was read."""

    advice: Advice
    wanted: DownloadRequest

    @property
    def sentence(self) -> str:
        advice = self.advice
        where = " in English and in code" if advice.verdict == "translated" else ""
        return (
            f"With {advice.name} ({format_bytes(advice.size_bytes)}) as its draft, this model "
            f"should be about {advice.gain:.1f}× as fast{where} (an estimate)."
        )


class _Fetchable(NamedTuple):
    wanted: DownloadRequest
    profile: Profile
    verdict: Verdict


def suggest_draft(rater: Rater, at_hand: Sequence[Profile]) -> Suggestion | None:
    """`at_hand` are the library's drafts for this target. One like them would do no better."""
    least_gain = WORTH_FETCHING * (rater.head_gain or 1.0)
    for wanted, profile, verdict in _fetchable(rater.target):
        rating = rater.rate(profile, ModelId(""), translated=not verdict.shares_tokenizer)
        is_new = not any(_are_alike(profile, other) for other in at_hand)
        if is_new and rating.has_room and rating.gain >= least_gain:
            place = wanted.name, wanted.repository, wanted.file or wanted.quantisation or ""
            return Suggestion(Advice.of(*place, rater.target, profile, verdict, rating), wanted)
    return None


def _fetchable(target: Profile) -> Iterator[_Fetchable]:
    """The catalogue's heads and relatives, best first, and then the starter's draft."""
    for model in drafts_for(target):
        size_bytes, parameters = int(1e9 * model.size_gb), int(1e9 * model.billion_parameters)
        if (wanted := _request(model)).is_starter:
            size_bytes = starter.DRAFT.gguf_bytes
        profile = nominal_profile(target, size_bytes, parameters or size_bytes, _drafter(model))
        yield _Fetchable(wanted, profile, OWN_HEAD if model.head else RELATIVE)
    profile = nominal_profile(target, starter.DRAFT.gguf_bytes, starter.DRAFT.parameters)
    yield _Fetchable(starter_request(), profile, OTHER_FAMILY)


def _drafter(model: CatalogueModel) -> str:
    """A head's file begins with its drafter's name, except that MTP's drafter is called head."""
    name = model.head.strip("-").lower()
    return name if not name or name in DRAFTERS else "head"


def _request(model: CatalogueModel) -> DownloadRequest:
    if (model.repository, model.quantisation) == (starter.DRAFT.repository, starter.QUANTISATION):
        return starter_request()
    return catalogue_request(model)


def _are_alike(first: Profile, second: Profile) -> bool:
    if first.head_of or second.head_of:
        return first.drafter == second.drafter
    fewer, more = sorted((first.parameters, second.parameters))
    return more <= LIKE_SIZE * fewer
