"""How much memory a pair needs, and whether this machine has it."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from ..core.requests import DEFAULT_CONTEXT
from ..core.units import format_bytes
from .profile import Profile

ENGINE_BYTES = 70_000_000  # Python, NumPy and llama.cpp before any model
BYTES_PER_VOCABULARY_TOKEN = 450  # the tokenizer's tables, and rows of logits
SCRATCH_BYTES_PER_WIDTH = 12_000
CACHE_STEP = 256
SMALLEST_CACHE = 768  # the exactness probe needs this much, whatever context was asked for
COMFORTABLE_SHARE = 0.85

Fit = Literal["fits", "tight", "split", "too large"]


class Room(Struct, frozen=True):
    """Free memory. A CPU-only build has no video memory to use."""

    ram_bytes: int
    vram_bytes: int = 0

    def fit(self, needed_bytes: int) -> Fit:
        fast_bytes = self.vram_bytes or self.ram_bytes
        if needed_bytes <= fast_bytes:
            return "fits" if needed_bytes <= COMFORTABLE_SHARE * fast_bytes else "tight"
        return "split" if needed_bytes <= self.ram_bytes + self.vram_bytes else "too large"

    def describe(self, needed_bytes: int) -> str:
        free = f"{format_bytes(self.ram_bytes)} of RAM"
        if self.vram_bytes:
            free = f"{format_bytes(self.vram_bytes)} of VRAM and {free}"
        advice = {
            "fits": "",
            "tight": " That leaves little for other programs.",
            "split": " Only part fits on the GPU: lower the GPU layers, or choose a smaller file.",
            "too large": " It does not fit: choose a smaller quantisation or context.",
        }[self.fit(needed_bytes)]
        return f"Needs about {format_bytes(needed_bytes)}, with {free} free.{advice}"


def context_for(trained_context: int, asked: int | None) -> int:
    return asked or min(trained_context or DEFAULT_CONTEXT, DEFAULT_CONTEXT)


def estimate_bytes(target: Profile, draft: Profile | None, context: int | None) -> int:
    tokens = context_for(target.context, context)
    total = ENGINE_BYTES + _model_bytes(target, tokens)
    return total + (_model_bytes(draft, min(tokens, draft.context or tokens)) if draft else 0)


def best_fitting(needs_bytes: Sequence[int], room: Room) -> int:
    """The index of the largest that fits comfortably, or else of the smallest."""
    comfortable = [needed for needed in needs_bytes if room.fit(needed) == "fits"]
    return needs_bytes.index(max(comfortable, default=min(needs_bytes)))


def cache_bytes(model: Profile, context: int) -> int:
    cells = -(-max(context, SMALLEST_CACHE) // CACHE_STEP) * CACHE_STEP
    return cells * model.cache_bytes_per_token


def _model_bytes(model: Profile, context: int) -> int:
    return (
        model.size_bytes
        + cache_bytes(model, context)
        + model.vocabulary_size * BYTES_PER_VOCABULARY_TOKEN
        + model.width * SCRATCH_BYTES_PER_WIDTH
    )
