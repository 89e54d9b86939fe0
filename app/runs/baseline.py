"""A run against its rerun with the target alone: how to ask for one, and whether it is the same."""

import math

from msgspec import UNSET, Struct
from msgspec.structs import replace

from ..protocol.events import Token
from ..protocol.provenance import Provenance
from ..protocol.requests import Request, Setup
from ..protocol.settings import STOCK
from ..system.units import counted
from .run import Run


class Difference(Struct, frozen=True):
    index: int
    speculative: str
    alone: str
    logit_margin: float | None  # the target alone's logit for its token, less the other's


class Sameness(Struct, frozen=True):
    compared_tokens: int
    complete: bool
    difference: Difference | None

    def sentence(self) -> str:
        found = self.difference
        if found is None:
            tokens = counted(self.compared_tokens, "token")
            extent = f"all {tokens}" if self.complete else f"the {tokens} that both reached"
            return f"Identical to the target alone, in {extent}."
        margin = "The speculative token was outside the target's top five."
        if found.logit_margin is not None:
            margin = f"Their logits were {abs(found.logit_margin):.2f} apart."
        return (
            f"Differs at token {found.index + 1:,}: {found.speculative!r} here, "
            f"{found.alone!r} from the target alone. {margin}"
        )


def compare(run: Run, alone: Run) -> Sameness:
    for index, (ours, theirs) in enumerate(zip(run.tokens, alone.tokens, strict=False)):
        if ours.id != theirs.id:
            difference = Difference(index, ours.label, theirs.label, _margin(theirs, ours.id))
            return Sameness(index + 1, True, difference)
    compared = min(len(run.tokens), len(alone.tokens))
    return Sameness(compared, compared == len(run.tokens), None)


def _margin(chosen: Token, other_id: int) -> float | None:
    # Probabilities are recorded before temperature, so their log ratio is a logit difference.
    for candidate in chosen.top:
        if candidate.id == other_id and min(candidate.probability, chosen.probability) > 0:
            return math.log(chosen.probability / candidate.probability)
    return None


def baseline_request(run: Run) -> Request:
    """The same prompt and seed, for as many tokens, with the target alone."""
    request = run.request
    options = replace(request.options, speculation="off", draft_tokens=None)
    if run.finish_reason in ("cancelled", "error"):
        options = replace(options, max_tokens=max(2, len(run.tokens)))
    return replace(request, options=options, time_baseline=False, recall=False)


def baseline_provenance(run: Run, index: int) -> Provenance:
    """`index` is that of `run` in its session."""
    return replace(run.provenance, baseline_for=index, lane=UNSET)


def baseline_setup(run: Run, chosen: Setup) -> Setup:
    """`chosen`, placed as the run was, so that nothing but speculation differs."""
    target, stock = run.started.engine.target, run.started.engine.build.kernels_used == STOCK
    placement = replace(
        chosen.placement,
        context=target.context,
        threads=target.threads,
        gpu_layers=target.gpu_layers,
        cpu_experts=target.cpu_experts or 0,
        kernels=STOCK if stock else "auto",
        cache_type=target.cache.type,
        window_cache=target.cache.window,
    )
    return replace(chosen, placement=placement)
