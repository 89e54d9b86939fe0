"""Ranks the drafts that would work with a target, from the library and from the Hub."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from ..gguf.memory import Fit, FreeMemory
from ..gguf.model_file import UnusableModelError
from ..gguf.pairing import OWN_HEAD, Verdict, VerdictKind, judge, may_share_tokenizer
from ..gguf.profile import Profile
from ..protocol.events import ModelId
from ..protocol.settings import Placement
from ..system.units import format_bytes
from .estimate import is_small_mixture
from .inspection import InspectedModel, inspect_local
from .library import LibraryEntry
from .measured import WorkSpeedUp
from .rating import WORTHWHILE_GAIN, Rater, Rating, measured_on

LARGE_DRAFT_SHARE = 0.25  # guessed: where the warning begins
HOPELESS_SHARE = 0.5  # guessed: of the target's bytes a token; no larger draft saves any time


class Advice(Struct, frozen=True, kw_only=True):
    name: str
    path: str | None  # None until it is downloaded
    repository: str | None
    file: str
    verdict: VerdictKind
    reason: str
    llama_cpp_accepts: bool
    speed_up: float  # over the target alone
    speed_up_is: str  # "estimate" or "measured"
    size_bytes: int
    memory_bytes: int
    fit: Fit
    warnings: list[str]
    measured_on: list[WorkSpeedUp]  # empty for an estimate
    gain: float  # over lookup alone; the automatic choice goes by this
    gain_is: str  # an estimate until there are enough replies
    pays: bool

    @classmethod
    def of(
        cls,
        name: str,
        repository: str | None,
        file: str,
        target: Profile,
        draft: Profile,
        verdict: Verdict,
        rating: Rating,
    ) -> "Advice":
        """Without a repository, `file` is a path."""
        record = rating.record
        return cls(
            name=name,
            path=None if repository else file,
            repository=repository,
            file=file if repository else Path(file).name,
            verdict=verdict.verdict,
            reason=verdict.reason,
            llama_cpp_accepts=verdict.llama_cpp_accepts,
            speed_up=round(record.speed_up if record else rating.estimate, 3),
            speed_up_is="measured" if record else "estimate",
            size_bytes=draft.size_bytes,
            memory_bytes=rating.memory_bytes,
            fit=rating.fit,
            warnings=pair_warnings(target, draft),
            measured_on=record.by_work() if record else [],
            gain=round(rating.gain, 3),
            gain_is="measured" if rating.is_measured else "estimate",
            pays=rating.pays,
        )

    @property
    def speed_up_text(self) -> str:
        if self.measured_on:
            return f"{self.speed_up:.2f}× measured on {measured_on(self.measured_on)}"
        if self.speed_up < WORTHWHILE_GAIN:
            return "no gain, estimate"
        return f"{self.speed_up:.1f}× estimate"

    def cells(self) -> list[str]:
        """Name, speed-up, verdict, memory, fit and place."""
        memory = format_bytes(self.memory_bytes)
        place = self.path or f"{self.repository} {self.file}"
        return [self.name, self.speed_up_text, self.verdict, memory, self.fit, place]


def rank(
    target: InspectedModel, drafts: Iterable[InspectedModel], free: FreeMemory, placement: Placement
) -> list[Advice]:
    """Heads, relatives, and the drafts of other tokenizers that should pay, best first."""
    rater = Rater(target.profile, target.id, free, placement)
    ranked: list[tuple[ModelId, Advice]] = []
    for draft in drafts:
        # Local drafts come first, so a downloaded file hides its original on the Hub.
        if any(
            draft.id.matches(earlier_id) and draft.profile.size_bytes == earlier.size_bytes
            for earlier_id, earlier in ranked
        ):
            continue
        verdict = OWN_HEAD if draft.profile.head_of else judge(target.vocabulary, draft.vocabulary)
        rating = rater.rate(draft.profile, draft.id, translated=not verdict.shares_tokenizer)
        # One that was measured stays, to show why it is not chosen.
        if verdict.shares_tokenizer or rating.record or rating.gain >= WORTHWHILE_GAIN:
            place = draft.name, draft.repository, draft.file
            advice = Advice.of(*place, target.profile, draft.profile, verdict, rating)
            ranked.append((draft.id, advice))
    return best_first(advice for _, advice in ranked)


def best_first(drafts: Iterable[Advice]) -> list[Advice]:
    """Any that are too large for the memory come last."""
    return sorted(
        drafts, key=lambda advice: (advice.fit == "too large", -advice.gain, advice.size_bytes)
    )


def local_drafts(
    target: InspectedModel, entries: Sequence[LibraryEntry]
) -> Iterator[InspectedModel]:
    itself = None if target.repository else Path(target.file).resolve()
    for entry in entries:
        is_itself = Path(entry.path).resolve() == itself
        if entry.profile and not is_itself and could_draft(entry.profile, target.profile):
            with suppress(UnusableModelError):
                yield inspect_local(Path(entry.path), entry.name, or_head=True)


def could_draft(draft: Profile, target: Profile) -> bool:
    """A cheap first filter, which spares reading most vocabularies."""
    if draft.head_of:
        return draft.is_head_of(target)
    if may_share_tokenizer(draft.vocabulary_size, target.vocabulary_size):
        return draft.active_bytes <= target.active_bytes
    return not is_too_large_to_help(draft, target)


def is_too_large_to_help(draft: Profile, target: Profile) -> bool:
    return not draft.head_of and draft.active_bytes > HOPELESS_SHARE * target.active_bytes


SAME_MODEL = (
    "The draft is the target itself, or a model of just its size, so a guess costs as much as the "
    "token that it would save. Choose a much smaller draft, or none."
)


def pair_warnings(target: Profile, draft: Profile) -> list[str]:
    warnings = []
    if draft == target:
        warnings.append(SAME_MODEL)
    elif (
        not draft.head_of and draft.active_parameters > LARGE_DRAFT_SHARE * target.active_parameters
    ):
        share = draft.active_parameters / max(1, target.active_parameters)
        warnings.append(
            f"The draft is too large: {share:.0%} of the target's working size, so guessing costs "
            "most of what it saves. A tenth or less works best."
        )
    if is_small_mixture(target):
        warnings.append(
            "The target is a mixture of experts with few active parameters. It is quick alone, and "
            "checking guesses makes it use more experts, so expect little gain."
        )
    return warnings
