"""How many of a model's layers there is room for on GPUs or remote devices."""

from .memory import SCRATCH_BYTES_PER_WIDTH, cache_bytes
from .model_file import ModelFile
from .profile import Profile

RESERVE_BYTES = 600_000_000  # for the driver, the desktop and llama.cpp's own buffers
LARGEST_DRAFT_SHARE = 0.3


def layers_that_fit(file: ModelFile, context: int, free_bytes: int, *, is_target: bool) -> int:
    """llama.cpp counts the output as a layer, and offloads from the last one down."""
    profile = Profile.of(file.header, file.size_bytes)
    room = free_bytes - RESERVE_BYTES - profile.width * SCRATCH_BYTES_PER_WIDTH
    share = room / (file.size_bytes + cache_bytes(profile, context, is_target=is_target))
    if file.is_head:  # it counts its target's layers, but has only the last
        return file.layers + 1 if share >= 1 else 0
    return max(0, min(int(share * (file.layers + 1)), file.layers + 1))


def set_aside_for_draft(draft: ModelFile, context: int, free_bytes: int) -> int:
    """A draft runs several times a round, so its layers gain more than as many of the target's."""
    profile = Profile.of(draft.header, draft.size_bytes)
    needed = draft.size_bytes + cache_bytes(profile, context, is_target=False)
    return needed + RESERVE_BYTES // 2 if needed <= LARGEST_DRAFT_SHARE * free_bytes else 0
