"""Ranks the drafts that would work with a target, from the library and from the Hub."""

import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec import Struct

from ..decoding.calibration import latest_calibration
from ..decoding.control.costs import PassCosts
from ..gguf.memory import Fit, FreeMemory, estimate_bytes
from ..gguf.model_file import UnusableModelError
from ..gguf.pairing import OWN_HEAD, VerdictKind, judge, may_share_tokenizer
from ..gguf.profile import Profile
from ..kernels.library import expected_kernels
from ..protocol.errors import DraftscopeError
from ..protocol.events import LONGEST_FORECAST, ModelId
from ..protocol.settings import PLAIN_CACHE, STOCK, Cache, KernelChoice
from ..runs.analysis import PassCost, speed_up
from ..system.progress import Monitor
from ..system.units import format_bytes
from .catalogue import load_catalogue
from .inspection import InspectedModel, inspect_local, inspect_remote
from .library import LibraryEntry
from .measured import Measured

DRAFT_QUANTISATIONS = ("Q8_0", "Q4_0", "Q4_K_M")
SEARCHED_DRAFTS = 4
SEARCHED_SHARE = 0.3  # guessed: the largest draft, as a share of the target's parameters
# Guessed, for a target that is not yet calibrated: what each further token adds to a plain pass.
CPU_EXTRA, GPU_EXTRA, EXPERT_EXTRA = 0.33, 0.03, 0.2
OWN_KERNELS_EXTRA = 0.08  # guessed: 4 tokens measured 0 to 0.11 with VNNI, 0.16 to 0.25 with AVX2
# Guessed: a pass's fixed cost (launching its layers), as the bytes of weights that take as long.
CPU_STEP_FLOOR, GPU_STEP_FLOOR = 70e6, 900e6
# Measured on one family: SmolLM2-135M agrees with 1.7B on 3 tokens in 4, and 360M on 4 points more.
AGREEMENT_AT_A_TWELFTH, AGREEMENT_PER_DOUBLING = 0.75, 0.025
HEAD_AGREEMENT, DFLASH_BLOCK = 0.75, 16  # guessed: no trained head has been measured
SMALL_ACTIVE_PARAMETERS, LARGE_DRAFT_SHARE = 8e9, 0.25  # guessed: where the warnings begin


class Advice(Struct, frozen=True, kw_only=True):
    name: str
    path: str | None  # None until it is downloaded
    repository: str | None
    file: str
    verdict: VerdictKind
    reason: str
    llama_cpp_accepts: bool
    speed_up: float
    speed_up_is: str  # "estimate" or "measured"
    size_bytes: int
    memory_bytes: int
    fit: Fit
    warnings: list[str]

    @property
    def speed_up_text(self) -> str:
        if self.speed_up_is == "measured":
            return f"{self.speed_up:.2f}× measured"
        return f"{self.speed_up:.1f}× estimate" if self.speed_up >= 1.05 else "no gain, estimate"

    def cells(self) -> list[str]:
        """Name, speed-up, verdict, memory, fit and place."""
        memory = format_bytes(self.memory_bytes)
        place = self.path or f"{self.repository} {self.file}"
        return [self.name, self.speed_up_text, self.verdict, memory, self.fit, place]


def rank(
    target: InspectedModel,
    drafts: Iterable[InspectedModel],
    free: FreeMemory,
    context: int | None,
    choice: KernelChoice = "auto",
    cache: Cache = PLAIN_CACHE,
) -> list[Advice]:
    """The drafts that share the target's tokenizer, fastest first. Any too large come last."""
    kernels = STOCK if free.vram_bytes else expected_kernels(choice)
    measured, pass_cost = Measured.load(), _measured_pass_cost(target, kernels)
    expected = partial(
        expected_speed_up,
        on_gpu=bool(free.vram_bytes),
        measured=pass_cost,
        own_kernels=kernels != STOCK,
    )
    ranked: list[tuple[ModelId, Advice]] = []
    for draft in drafts:
        verdict = OWN_HEAD if draft.profile.head_of else judge(target.vocabulary, draft.vocabulary)
        size_bytes = draft.profile.size_bytes
        # Local drafts come first, so a downloaded file hides its original on the Hub.
        is_copy = any(
            draft.id.matches(earlier_id) and size_bytes == earlier.size_bytes
            for earlier_id, earlier in ranked
        )
        if is_copy or not verdict.shares_tokenizer:
            continue
        known = measured.speed_up(target.id, draft.id, kernels)
        needed = estimate_bytes(target.profile, draft.profile, context, cache)
        guessed = expected(target.profile, draft.profile)
        advice = Advice(
            name=draft.name,
            path=None if draft.repository else draft.file,
            repository=draft.repository,
            file=draft.file if draft.repository else draft.id.file,
            verdict=verdict.verdict,
            reason=verdict.reason,
            llama_cpp_accepts=verdict.llama_cpp_accepts,
            speed_up=round(known or guessed, 3),
            speed_up_is="measured" if known else "estimate",
            size_bytes=size_bytes,
            memory_bytes=needed,
            fit=free.fit(needed),
            warnings=pair_warnings(target.profile, draft.profile),
        )
        ranked.append((draft.id, advice))
    return sorted(
        (advice for _, advice in ranked),
        key=lambda advice: (advice.fit == "too large", -advice.speed_up, advice.size_bytes),
    )


def local_drafts(
    target: InspectedModel, entries: Sequence[LibraryEntry]
) -> Iterator[InspectedModel]:
    itself = None if target.repository else Path(target.file).resolve()
    for entry in entries:
        is_itself = Path(entry.path).resolve() == itself
        if entry.profile and not is_itself and _could_draft(entry.profile, target.profile):
            with suppress(UnusableModelError):
                yield inspect_local(Path(entry.path), entry.name, or_head=True)


def hub_drafts(target: InspectedModel, monitor: Monitor) -> tuple[list[InspectedModel], list[str]]:
    """Returns the candidates on the Hub, and the messages of any requests that failed.

    They are the target's own head, smaller models of its family, and the catalogue's drafts.
    """
    from .hub.connection import NotOnHubError  # the Hub's client is slow to import
    from .hub.repository import fetch_repository
    from .hub.search import PARALLEL_REQUESTS, search

    profile, problems = target.profile, []
    wanted = {
        pair.draft.repository: (pair.draft.quantisation, *DRAFT_QUANTISATIONS)
        for pair in load_catalogue()
        if may_share_tokenizer(pair.vocabulary_size, profile.vocabulary_size)
    }
    try:
        hits = search(profile.family.replace("/", " "), monitor)
    except DraftscopeError as error:
        hits, problems = [], [str(error)]
    largest = SEARCHED_SHARE * profile.parameters
    small = [hit.id for hit in hits if 0 < (hit.parameters or 0) <= largest]
    candidates = [*wanted, *small[:SEARCHED_DRAFTS]]

    def fetch(name: str) -> InspectedModel | None:
        try:
            repository = fetch_repository(name, monitor)
            heads = repository.heads()
            if heads and (name == target.repository or not repository.models()):
                return inspect_remote(heads[0], monitor, or_head=True)
            if name in candidates:
                model = repository.preferred(wanted.get(name, DRAFT_QUANTISATIONS))
                return inspect_remote(model, monitor, or_head=True)
        except DraftscopeError as error:
            if not isinstance(error, NotOnHubError | UnusableModelError):
                problems.append(str(error))
        return None

    with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
        found = list(pool.map(fetch, dict.fromkeys(filter(None, [target.repository, *candidates]))))
    monitor.check()
    drafts = [draft for draft in found if draft and _could_draft(draft.profile, profile)]
    return drafts, list(dict.fromkeys(problems))


def _could_draft(draft: Profile, target: Profile) -> bool:
    if draft.head_of:
        return draft.is_head_of(target)
    alike = may_share_tokenizer(draft.vocabulary_size, target.vocabulary_size)
    return alike and draft.active_bytes <= target.active_bytes


def _measured_pass_cost(target: InspectedModel, kernels: str) -> PassCost | None:
    if calibration := latest_calibration(target.id, kernels):
        costs = PassCosts(calibration.pass_ms)
        return lambda size: costs.ms(size) / costs.single_ms
    return None


def expected_speed_up(
    target: Profile,
    draft: Profile,
    *,
    on_gpu: bool,
    measured: PassCost | None,
    own_kernels: bool = False,
) -> float:
    """The estimate at the best fixed draft length. Below 1, the controller would not draft."""
    floor = GPU_STEP_FLOOR if on_gpu else CPU_STEP_FLOOR
    step_cost = (draft.active_bytes + floor) / (target.active_bytes + floor)
    if draft.head_of:
        acceptance = HEAD_AGREEMENT
    else:
        doublings = math.log2(12 * max(1, draft.parameters) / max(1, target.parameters))
        acceptance = min(0.9, max(0.4, AGREEMENT_AT_A_TWELFTH + AGREEMENT_PER_DOUBLING * doublings))
    cpu_extra = OWN_KERNELS_EXTRA if own_kernels else CPU_EXTRA
    extra = GPU_EXTRA if on_gpu else cpu_extra
    if _is_mixture(target):
        extra += EXPERT_EXTRA
    pass_cost = measured or (lambda size: 1 + extra * (size - 1))
    lengths = range(1, LONGEST_FORECAST + 1)
    if draft.drafter == "dflash":  # it makes all its guesses in one pass over a block
        block_cost = step_cost * pass_cost(DFLASH_BLOCK)
        return max(speed_up(acceptance, k, block_cost / k, pass_cost) for k in lengths)
    return max(speed_up(acceptance, k, step_cost, pass_cost) for k in lengths)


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
    if _is_mixture(target) and target.active_parameters < SMALL_ACTIVE_PARAMETERS:
        warnings.append(
            "The target is a mixture of experts with few active parameters. It is quick alone, and "
            "checking a draft wakes more experts, so expect little gain."
        )
    return warnings


def _is_mixture(model: Profile) -> bool:
    return model.active_parameters < model.parameters
