"""What the user should know about how a target was loaded. It stands above each reply."""

from collections.abc import Iterator

from ..gguf.memory import window_saving_bytes
from ..llama.model import Model
from ..protocol.gpu_start import OFF, gpu_choice
from ..protocol.settings import Placement
from ..system.gpus import gpu_makers
from ..system.limits import memory_limit
from ..system.units import format_bytes

STAYS_MAPPED = (
    "The target does not fit in the free memory, so it is read from its file as it runs, which is "
    "slower. {}"
)
TAKES_TURNS = "This architecture's cache holds one sequence, so replies take turns."
NOTABLE_SAVING = 0.05  # guessed: of the size of the target's weights


def setup_notices(target: Model, placement: Placement) -> Iterator[str]:
    info, file, runtime = target.info, target.weights.file, target.weights.runtime
    if 0 < (trained := file.profile.context) < target.context:
        yield f"The target was trained on {trained:,} tokens of context, and degrades beyond."
    if not info.gpu_layers and _expects_gpu(placement, runtime.gpu_problem):
        cause = runtime.gpu_problem or "See `draftscope doctor`."
        yield f"No GPU can be used, so the CPU runs the target. {cause}"
    if placement.cpu_experts and not info.cpu_experts:
        cause = "No GPU is in use" if file.expert_bytes else "The target has no experts"
        yield f"{cause}, so the number of CPU expert layers (--cpu-experts) changes nothing."
    if info.mapped:
        remedy = "Close other programs, or use a smaller quantisation or context."
        yield STAYS_MAPPED.format(memory_limit() or remedy)
    if suggestion := _window_cache_suggestion(target, placement):
        yield suggestion
    if placement.cache_type != info.cache.type:
        yield "The target's heads do not divide into Q8_0's blocks, so its cache stays 16-bit."
    if placement.kernels == "auto" and info.uses_cpu and runtime.kernels_problem:
        yield runtime.kernels_problem


def _expects_gpu(placement: Placement, problem: str) -> bool:
    """Most processors of Intel's have graphics, which nobody misses."""
    if placement.gpu_layers is not None:
        return placement.gpu_layers != 0
    return bool(problem and gpu_choice() != OFF and set(gpu_makers()) - {"Intel"})


def _window_cache_suggestion(target: Model, placement: Placement) -> str:
    """Only where memory has cost the user something: layers on the GPU, speed or context."""
    info, profile = target.info, target.weights.file.profile
    is_split = placement.gpu_layers is None and info.gpu_layers and info.uses_cpu
    is_shortened = placement.context is None and info.context < profile.context
    saving_bytes = window_saving_bytes(profile, info.context, info.cache)
    if saving_bytes < NOTABLE_SAVING * info.size_bytes or not (
        is_split or is_shortened or info.mapped
    ):
        return ""
    gain = (
        "more layers on the GPU" if is_split else "the weights" if info.mapped else "more context"
    )
    return (
        f"Most of this model's layers read only a sliding window. The window-sized cache "
        f"(--window-cache) would free {format_bytes(saving_bytes)} for {gain}."
    )
