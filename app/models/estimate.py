"""What a draft should gain, from the sizes of the two models. The fitted numbers are all here."""

import math

from msgspec.structs import replace

from ..decoding.control.experts import ExpertUse
from ..gguf.profile import Profile
from ..protocol.events import LONGEST_FORECAST
from ..runs.analysis import PassCost, speed_up

# Guessed, for a target that is not yet calibrated: what each further token adds to a plain pass.
CPU_EXTRA, GPU_EXTRA = 0.33, 0.03
OWN_KERNELS_EXTRA = 0.08  # guessed: 4 tokens measured 0 to 0.11 with VNNI, 0.16 to 0.25 with AVX2
# Guessed: a pass's fixed cost (launching its layers), as the bytes of weights that take as long.
CPU_STEP_FLOOR, GPU_STEP_FLOOR = 70e6, 900e6
# Measured on one family: SmolLM2-135M agrees with 1.7B on 3 tokens in 4, and 360M on 4 points more.
AGREEMENT_AT_A_TWELFTH, AGREEMENT_PER_DOUBLING = 0.75, 0.025
HEAD_AGREEMENT, DFLASH_BLOCK = 0.75, 16  # guessed: no trained head has been measured
# Measured with SmolLM2-135M through text: it guesses 56% of SmolLM3-3B's reasoning, and about two
# thirds of its and of Granite's prose. A guess takes about 1.35 of its steps. These estimate 1.3
# for SmolLM3-3B Q4_K_M, which gained 1.25 over lookup alone while reasoning, and 1.44 otherwise.
TRANSLATED_AGREEMENT, TRANSLATED_STEPS, TRANSLATED_PARAMETERS = 0.58, 1.35, 135e6
# Guessed: smaller models than that are toys, whose agreement falls fast.
TRANSLATED_LOSS_PER_HALVING, LEAST_TRANSLATED_AGREEMENT = 0.1, 0.35
SMALL_ACTIVE_PARAMETERS = 8e9  # guessed


def expected_speed_up(
    target: Profile,
    draft: Profile,
    *,
    on_gpu: bool,
    measured: PassCost | None,
    own_kernels: bool = False,
    translated: bool = False,
) -> float:
    """The estimate at the best fixed draft length. Below 1, the controller would not draft."""
    floor = GPU_STEP_FLOOR if on_gpu else CPU_STEP_FLOOR
    step_cost = (draft.active_bytes + floor) / (target.active_bytes + floor)
    if translated:
        step_cost *= TRANSLATED_STEPS
    acceptance = _translated_agreement(draft) if translated else _agreement(target, draft)
    cpu_extra = OWN_KERNELS_EXTRA if own_kernels else CPU_EXTRA
    extra = GPU_EXTRA if on_gpu else cpu_extra
    pass_cost = measured or (lambda size: 1 + extra * (size - 1) + _further_experts(target, size))
    lengths = range(1, LONGEST_FORECAST + 1)
    if draft.drafter == "dflash":  # it makes all its guesses in one pass over a block
        block_cost = step_cost * pass_cost(DFLASH_BLOCK)
        return max(speed_up(acceptance, k, block_cost / k, pass_cost) for k in lengths)
    return max(speed_up(acceptance, k, step_cost, pass_cost) for k in lengths)


def _further_experts(target: Profile, size: int) -> float:
    """The time to read the experts beyond those of a pass's first token, in plain passes."""
    if not target.is_mixture:
        return 0.0
    experts = ExpertUse(target.experts / target.experts_used, target.routed_share)
    return experts.time_share * (experts.expected(size) - 1)


def _agreement(target: Profile, draft: Profile) -> float:
    if draft.head_of:
        return HEAD_AGREEMENT
    doublings = math.log2(12 * max(1, draft.parameters) / max(1, target.parameters))
    return min(0.9, max(0.4, AGREEMENT_AT_A_TWELFTH + AGREEMENT_PER_DOUBLING * doublings))


def _translated_agreement(draft: Profile) -> float:
    """It depends on the draft alone: an unrelated target accepted as much as a related one."""
    doublings = math.log2(max(1, draft.active_parameters) / TRANSLATED_PARAMETERS)
    slope = AGREEMENT_PER_DOUBLING if doublings > 0 else TRANSLATED_LOSS_PER_HALVING
    return max(LEAST_TRANSLATED_AGREEMENT, TRANSLATED_AGREEMENT + slope * doublings)


def is_small_mixture(model: Profile) -> bool:
    """It is quick alone, and checking a draft wakes more experts, so a draft gains it little."""
    return model.is_mixture and model.active_parameters < SMALL_ACTIVE_PARAMETERS


def nominal_profile(
    target: Profile, size_bytes: int, parameters: int, drafter: str = ""
) -> Profile:
    """Stands for a draft whose header is not at hand. With `drafter`, it is a head."""
    # Guessed: a model's KV cache grows as the square root of its size, and a head has one layer.
    share = math.sqrt(min(1.0, parameters / max(1, target.parameters)))
    if drafter:
        share = 1 / max(1, target.layers)
    return replace(
        target,
        size_bytes=size_bytes,
        parameters=parameters,
        active_parameters=parameters,
        cache_bytes_per_token=int(share * target.cache_bytes_per_token),
        state_bytes=0,
        has_head=False,
        head_of=(target.architecture, target.width, target.vocabulary_size) if drafter else None,
        drafter=drafter,
    )


def built_in_head(target: Profile) -> Profile:
    """A step of it reads one layer and the output matrix."""
    output_share = target.vocabulary_size * target.width / max(1, target.active_parameters)
    share = min(1.0, 1 / max(1, target.layers) + output_share)
    parameters = int(share * target.active_parameters)
    return nominal_profile(target, int(share * target.active_bytes), parameters, "head")
