"""How long a context is by default, and how many cells and sequences a model's KV cache gets."""

from bisect import bisect
from collections.abc import Callable
from typing import NamedTuple

from ..protocol.settings import DEFAULT_CONTEXT, Cache
from .memory import SMALLEST_CACHE, TARGET_STATES
from .model_file import ModelFile

CONTEXT_STEP = 1024  # a default context is a multiple of this, unless it is the training context
LARGEST_POOL = 2**18  # unless the context is longer: llama.cpp keeps 50 bytes even for a free cell
# These are guessed. Beside the running replies, a pool has room for so many idle sequences.
IDLE_CONTEXTS, IDLE_SEQUENCES, IDLE_RECURRENT_SEQUENCES = 2, 8, 2
# Their caches have further parts, such as an indexer's, that we have not seen forked or saved.
ONE_SEQUENCE_ARCHITECTURES = {
    "deepseek32", "deepseek4", "deepseek41", "dots3note", "glm-dsa", "glm5-next", "hy_v4",
    "kimi-k31", "minimax-m3", "mistral-large4", "moshi", "qwen4exp",
}  # fmt: skip


class Pool(NamedTuple):
    cells: int  # shared by all sequences; never fewer than the context
    sequences: int  # running and idle
    parallel: int  # running
    holds_one_sequence: bool = False  # it is never forked, and its blocks are never stored


def tokens_that_fit(needed_bytes: Callable[[int], int], free_bytes: float) -> int:
    lengths = range(CONTEXT_STEP, 2**24, CONTEXT_STEP)
    return CONTEXT_STEP * bisect(lengths, free_bytes, key=needed_bytes)


def default_context(trained_context: int, fitting_tokens: int) -> int:
    return min(trained_context or DEFAULT_CONTEXT, max(DEFAULT_CONTEXT, fitting_tokens))


def plan_pool(
    file: ModelFile,
    context: int,
    parallel: int,
    fitting_tokens: int,
    cache: Cache,
    *,
    is_lazy: bool,
) -> Pool:
    """A lazy pool takes memory only as it is used. Any other takes it all at once."""
    least = max(context, SMALLEST_CACHE)
    if file.header.architecture in ONE_SEQUENCE_ARCHITECTURES:
        return Pool(least, 1, 1, holds_one_sequence=True)
    contexts = parallel + IDLE_CONTEXTS if is_lazy else parallel
    cells = min(least * contexts, fitting_tokens, LARGEST_POOL)
    if context <= (short_context := _short_rope_context(file)):
        cells = min(cells, short_context)
    idle = IDLE_SEQUENCES
    if file.profile.state_bytes:
        idle = IDLE_RECURRENT_SEQUENCES if is_lazy else 0
    if cache.window:  # each further sequence would take another window
        idle = 0
    return Pool(max(least, cells), parallel + idle, parallel)


def uses_long_rope(file: ModelFile, pool: Pool) -> bool:
    """LongRoPE, as in Phi-3, has two sets of factors. llama.cpp chooses by the pool's size."""
    return 0 < _short_rope_context(file) < pool.cells


def further_sequences_bytes(file: ModelFile, parallel: int, cache: Cache) -> int:
    """Each id beyond the first has a recurrent state or a window, and one id is spare."""
    profile = file.profile
    window_bytes = profile.window * profile.window_bytes_per_token if cache.window else 0
    return parallel * (TARGET_STATES * profile.state_bytes + window_bytes)


def _short_rope_context(file: ModelFile) -> int:
    has_two_sets = any("rope_factors_long" in tensor.name for tensor in file.header.tensors)
    return file.header.own("rope.scaling.original_context_length") if has_two_sets else 0
