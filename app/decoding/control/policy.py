"""Turns a run's options into its controller, and settles whether the run is exact."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...protocol.settings import Options
from ..calibration import Calibration
from ..drafters.base import Drafter
from ..interfaces import LARGEST_PASS
from .acceptance import AcceptanceModel
from .adaptive import CostAwareController
from .costs import PassCosts
from .draft import Controller, FixedLengthController

SHARED_IS_NOT_EXACT = (
    "On these kernels a reply rounds differently when it shares a pass, so its text may differ "
    "from the target's alone. Asking for the same text (--exact) makes replies take turns."
)


@dataclass(frozen=True)
class Policy:
    controller: Controller
    exact: bool
    notices: list[str]


def choose_policy(
    options: Options,
    drafters: Sequence[Drafter],
    calibration: Calibration,
    costs: PassCosts,
    acceptance: AcceptanceModel,
    is_end: Callable[[int], bool],
    *,
    may_share: bool,
    earlier_tokens: float = 0,
) -> Policy:
    """`may_share`: other replies may run meanwhile, and an exact one would make them wait."""
    exact, notices = options.exact, []
    if exact is None:
        exact = calibration.batch_invariant or (calibration.exactness_is_free and not may_share)
        if may_share and not exact:
            notices.append(SHARED_IS_NOT_EXACT)
    sizes = calibration.exact_sizes if exact else range(1, LARGEST_PASS + 1)
    length = options.draft_tokens if drafters else 0
    if length != 0 and max(sizes) == 1:
        length = 0
        notices.append(
            "No batch of this model gives the logits of single tokens on this device, so for the "
            "same text as the target alone it does not speculate. Do without that (--no-exact), or "
            "try a Q8_0 file on the CPU."
        )
    if length is None:
        controller = CostAwareController(drafters, costs, acceptance, sizes, is_end, earlier_tokens)
        return Policy(controller, exact, notices)
    if length + 1 not in sizes:
        length = max(size for size in sizes if size <= length) - 1
        notices.append(
            f"For the same text as the target alone (--exact), the draft length is {length} "
            f"instead of {options.draft_tokens}: larger batches of this model round differently."
        )
    return Policy(FixedLengthController(drafters, length, acceptance, sizes), exact, notices)
