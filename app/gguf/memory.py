"""How much memory a pair needs, whether this machine has it, and how many layers a GPU holds."""

from bisect import bisect
from collections.abc import Sequence
from itertools import accumulate
from typing import Literal

from msgspec import Struct

from ..protocol.settings import DEFAULT_CONTEXT, PLAIN_CACHE, Cache, Placement
from ..system.units import format_bytes
from .cache_size import STATE_VALUE_BYTES
from .model_file import ModelFile
from .profile import Profile

# These three are fitted: the tests hold the estimate within 15% of SmolLM2's resident memory.
ENGINE_BYTES = 70_000_000  # Python, NumPy and llama.cpp before any model
BYTES_PER_VOCABULARY_TOKEN = 450  # the tokenizer's tables, and rows of logits
SCRATCH_BYTES_PER_WIDTH = 12_000
CACHE_STEP = 256  # llama.cpp pads the KV cache to this
SMALLEST_CACHE = 768  # the exactness probe needs this much, whatever context was asked for
SNAPSHOTS = 4  # copies of a recurrent target's state; longer drafts fall back on checkpoints
TARGET_STATES = SNAPSHOTS + 2  # with the state itself, and the checkpoint that a device keeps
CHECKPOINTS = 6  # further copies, of a draft's too, and always in RAM
WINDOW_CHECKPOINTS = 2  # copies of a window-sized cache's window
CPU_CHUNK, GPU_CHUNK = 128, 512  # n_ubatch: guessed for a CPU, and llama.cpp's default
# A mixture of experts gets a larger chunk, so that an expert is read for so many tokens. On two
# cores, Granite 3.1 1B-A400M gained 8% from 32 to 64, and nothing much beyond.
TOKENS_PER_EXPERT, LARGEST_CHUNK = 64, 1024
LARGEST_CHUNK_SHARE = 0.1  # of a model's memory, that the larger chunk may add
BYTES_PER_ROUTED_VALUE = 8  # measured: 6 on Granite 3.1 1B-A400M, 8 on a slice of Qwen3.5 35B-A3B
MASK_BYTES = 4  # for a token and a cell: llama.cpp's 16-bit mask, and our attention's sorted copy
Q8_0_SHARE = 34 / 64  # of a 16-bit cache
COMFORTABLE_SHARE = 0.85  # guessed: more leaves too little for other programs

Fit = Literal["fits", "tight", "split", "too large"]
RESERVE_BYTES = 600_000_000  # guessed: for the driver, the desktop and llama.cpp's own buffers
LARGEST_DRAFT_SHARE = 0.3  # guessed: of a GPU's memory, that the target gives up for its draft


class FreeMemory(Struct, frozen=True):
    """Free memory. A CPU-only build has no video memory to use."""

    ram_bytes: int
    vram_bytes: int = 0
    is_unified: bool = False  # the video memory is part of the RAM, as on Apple silicon

    def fit(self, needed_bytes: int) -> Fit:
        fast_bytes, all_bytes = self.vram_bytes or self.ram_bytes, self.ram_bytes + self.vram_bytes
        if self.is_unified:
            fast_bytes, all_bytes = min(fast_bytes, self.ram_bytes), self.ram_bytes
        if needed_bytes <= fast_bytes:
            return "fits" if needed_bytes <= COMFORTABLE_SHARE * fast_bytes else "tight"
        return "split" if needed_bytes <= all_bytes else "too large"

    def with_cpu_experts(self, model: Profile, layers: int) -> "FreeMemory":
        """The RAM that holds these layers' experts counts as video memory: nothing is split."""
        if not self.vram_bytes or self.is_unified:
            return self
        share = model.expert_parameters / max(1, model.parameters)
        share *= min(1, layers / max(1, model.layers))
        moved_bytes = min(int(share * model.size_bytes), self.ram_bytes)
        return FreeMemory(self.ram_bytes - moved_bytes, self.vram_bytes + moved_bytes)

    def usable_for(self, model: Profile, placement: Placement) -> "FreeMemory":
        """What the settings leave to this model: no GPU at 0 layers, and RAM for its experts."""
        if placement.gpu_layers == 0:
            return FreeMemory(self.ram_bytes)
        return self.with_cpu_experts(model, placement.cpu_experts or 0)

    def describe(self, needed_bytes: int, model: Profile | None = None) -> str:
        free = f"{format_bytes(self.ram_bytes)} of RAM"
        if self.vram_bytes and not self.is_unified:
            free = f"{format_bytes(self.vram_bytes)} of VRAM and {free}"
        split = " Only part fits on the GPU: lower the GPU layers, or choose a smaller file."
        if model and model.expert_parameters:
            split = " Only part fits on the GPU, so experts stay on the CPU."
        advice = {
            "fits": "",
            "tight": " That leaves little for other programs.",
            "split": split,
            "too large": " It does not fit: choose a smaller quantisation or context.",
        }[fit := self.fit(needed_bytes)]
        if model and model.window and fit in ("split", "too large"):
            advice += " At a long context, the window-sized cache (--window-cache) saves much."
        return f"Needs about {format_bytes(needed_bytes)}, with {free} free.{advice}"


def usual_chunk(gpu_layers: int) -> int:
    return GPU_CHUNK if gpu_layers else CPU_CHUNK


def chunk_for(model: Profile, gpu_layers: int = 0, *, is_target: bool = True) -> int:
    """The most tokens in a pass. A drafter reads in short pieces, whatever it is."""
    chunk = usual_chunk(gpu_layers)
    budget_bytes = LARGEST_CHUNK_SHARE * (ENGINE_BYTES + model.size_bytes)
    while (
        is_target
        and chunk * model.experts_used < TOKENS_PER_EXPERT * model.experts
        and chunk < LARGEST_CHUNK
        and _further_scratch_bytes(model, 2 * chunk, DEFAULT_CONTEXT) <= budget_bytes
    ):
        chunk *= 2
    return chunk


def _further_scratch_bytes(model: Profile, chunk: int, context: int) -> int:
    """What the compute buffers take for a chunk's tokens beyond the usual number on a CPU."""
    routed_values = model.experts_used * (model.width + model.expert_width)
    return (chunk - CPU_CHUNK) * (routed_values * BYTES_PER_ROUTED_VALUE + context * MASK_BYTES)


def context_for(trained_context: int, asked: int | None) -> int:
    """What an estimate counts. With no context asked for, the engine gives more where it fits."""
    return asked or min(trained_context or DEFAULT_CONTEXT, DEFAULT_CONTEXT)


def possible_cache(model: Profile, wanted: Cache, *, is_target: bool) -> Cache:
    """A draft rolls back over several passes, which a window-sized cache cannot promise."""
    window = wanted.window and is_target and model.window > 0
    return Cache(wanted.type if model.cache_quantises else "f16", window)


def estimate_bytes(
    target: Profile, draft: Profile | None, context: int | None, cache: Cache = PLAIN_CACHE
) -> int:
    tokens = context_for(target.context, context)
    total = ENGINE_BYTES + _model_bytes(target, tokens, cache, is_target=True)
    total += target.vision_bytes  # a draft's projector is never loaded
    states = int(target.has_head or bool(draft and draft.drafter == "head"))
    if draft:  # a head reads the target's hidden states, which are kept for it
        its_tokens = tokens if draft.head_of else min(tokens, draft.context or tokens)
        total += _model_bytes(draft, its_tokens, cache, is_target=False)
        states += len(draft.feature_layers)
    return total + states * tokens * target.width * STATE_VALUE_BYTES


def best_fitting(needs_bytes: Sequence[int], free: FreeMemory) -> int:
    """The index of the largest that fits comfortably, or else of the smallest."""
    comfortable = [needed for needed in needs_bytes if free.fit(needed) == "fits"]
    return needs_bytes.index(max(comfortable, default=min(needs_bytes)))


def cache_bytes(
    model: Profile, context: int, cache: Cache = PLAIN_CACHE, *, is_target: bool
) -> int:
    """What llama.cpp keeps beside the layers, on whichever device has them."""
    cache, cells = possible_cache(model, cache, is_target=is_target), _cells(context)
    chunk = chunk_for(model, is_target=is_target)
    unused = max(0, cells - _cells(model.window + chunk, 0)) if cache.window else 0
    size = cells * model.cache_bytes_per_token - unused * model.window_bytes_per_token
    states = TARGET_STATES if is_target else 1
    return _at_precision(size, cache) + states * model.state_bytes


def window_saving_bytes(model: Profile, context: int, cache: Cache) -> int:
    """What a window-sized cache would save on a target's, which keeps every layer's every cell."""
    whole, windowed = (
        cache_bytes(model, context, Cache(cache.type, window), is_target=True)
        for window in (cache.window, True)
    )
    return whole - windowed


def device_bytes(
    model: Profile, context: int, cache: Cache = PLAIN_CACHE, *, is_target: bool
) -> int:
    """The weights and their cache, which lie on the same device."""
    return model.size_bytes + cache_bytes(model, context, cache, is_target=is_target)


def _cells(tokens: int, least: int = SMALLEST_CACHE) -> int:
    return -(-max(tokens, least) // CACHE_STEP) * CACHE_STEP


def _at_precision(f16_bytes: int, cache: Cache) -> int:
    return int(f16_bytes * Q8_0_SHARE) if cache.type == "q8_0" else f16_bytes


def _model_bytes(model: Profile, context: int, cache: Cache, *, is_target: bool) -> int:
    cache = possible_cache(model, cache, is_target=is_target)
    chunk = chunk_for(model, is_target=is_target)
    windows = WINDOW_CHECKPOINTS if cache.window and context > model.window + chunk else 0
    return (
        device_bytes(model, context, cache, is_target=is_target)
        + windows * _at_precision(model.window * model.window_bytes_per_token, cache)
        + CHECKPOINTS * model.state_bytes
        + model.vocabulary_size * BYTES_PER_VOCABULARY_TOKEN
        + model.width * SCRATCH_BYTES_PER_WIDTH
        + _further_scratch_bytes(model, chunk, context)
    )


def device_room_bytes(model: Profile, free_bytes: int) -> int:
    """What a device's free memory leaves for weights and their cache."""
    scratch_bytes = model.width * SCRATCH_BYTES_PER_WIDTH
    scratch_bytes += _further_scratch_bytes(model, chunk_for(model), DEFAULT_CONTEXT)
    return free_bytes - RESERVE_BYTES - scratch_bytes


def layer_bytes(
    file: ModelFile, context: int, cache: Cache, cpu_experts: int, *, is_target: bool
) -> list[int]:
    """What each layer would take on a device, and last the output. All but experts count alike."""
    count, experts = file.layers + 1, file.expert_bytes
    total = device_bytes(file.profile, context, cache, is_target=is_target)
    own = (total - sum(experts.values())) // count
    return [own + (experts.get(layer, 0) if layer >= cpu_experts else 0) for layer in range(count)]


def layers_that_fit(
    file: ModelFile,
    context: int,
    free_bytes: int,
    cache: Cache = PLAIN_CACHE,
    cpu_experts: int = 0,
    *,
    is_target: bool,
) -> int:
    """llama.cpp counts the output as a layer, and offloads from the last one down."""
    sizes = layer_bytes(file, context, cache, cpu_experts, is_target=is_target)
    layers = bisect(list(accumulate(reversed(sizes))), device_room_bytes(file.profile, free_bytes))
    if file.profile.head_of and layers < len(sizes):
        return 0  # it counts its target's layers, but has only the last
    return layers


def set_aside_for_draft(draft: ModelFile, context: int, free_bytes: int) -> int:
    """A draft runs several times a round, so its layers gain more than as many of the target's."""
    needed = device_bytes(draft.profile, context, is_target=False)
    return needed + RESERVE_BYTES // 2 if needed <= LARGEST_DRAFT_SHARE * free_bytes else 0
