"""Which of a model's layers and experts go to its devices, and which stay on the CPU."""

from bisect import bisect
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from ..protocol.settings import PLAIN_CACHE, Cache
from .memory import device_room_bytes, layer_bytes, layers_that_fit
from .model_file import ModelFile

RETRY_SHARE = 0.8  # guessed: of what the devices held, to try again with after memory ran out


class Offload(NamedTuple):
    gpu_layers: int = 0  # the last so many, as in llama.cpp; the output counts as one
    cpu_experts: int = 0  # the first so many layers keep their experts on the CPU


class AskedOffload(NamedTuple):
    """None leaves the number to us."""

    gpu_layers: int | None = None  # -1 is all
    cpu_experts: int | None = None


def plan_offload(
    file: ModelFile,
    asked: AskedOffload,
    context: int,
    free_bytes: int,
    cache: Cache = PLAIN_CACHE,
    *,
    is_target: bool,
) -> Offload:
    """Experts leave the device before layers do: they are most of the bytes, and few are read."""
    if not free_bytes:
        return Offload()
    layers = file.layers + 1
    if asked.gpu_layers is not None and asked.gpu_layers >= 0:
        layers = min(layers, asked.gpu_layers)

    def needed_bytes(cpu_experts: int) -> int:
        offload = Offload(layers, cpu_experts)
        return sum(offloaded_bytes(file, offload, context, cache, is_target=is_target))

    if not file.expert_bytes:
        cpu_experts = 0
    elif asked.cpu_experts is not None:
        cpu_experts = min(asked.cpu_experts, file.layers)
    elif asked.gpu_layers is not None and needed_bytes(0) <= free_bytes:
        cpu_experts = 0  # whoever sets the layers by hand may spend our reserve
    else:
        room_bytes = device_room_bytes(file.profile, free_bytes)
        enough = (count for count in range(file.layers) if needed_bytes(count) <= room_bytes)
        cpu_experts = next(enough, file.layers)
    if asked.gpu_layers is None:
        layers = layers_that_fit(file, context, free_bytes, cache, cpu_experts, is_target=is_target)
    return Offload(layers, cpu_experts if layers else 0)


def smaller_offload(file: ModelFile, asked: AskedOffload, failed: Offload) -> Offload | None:
    """What to try after memory ran out. None if nothing that was left to us can be lowered."""
    if not failed.gpu_layers:
        return None
    with_experts = min(failed.gpu_layers - 1, file.layers - failed.cpu_experts)
    if asked.cpu_experts is None and file.expert_bytes and with_experts:
        return Offload(failed.gpu_layers, file.layers - int(RETRY_SHARE * with_experts))
    if asked.gpu_layers is not None:
        return None
    layers = 0 if file.profile.head_of else int(RETRY_SHARE * failed.gpu_layers)
    return Offload(layers, failed.cpu_experts if layers else 0)


def offloaded_bytes(
    file: ModelFile, offload: Offload, context: int, cache: Cache, *, is_target: bool
) -> list[int]:
    """For each layer that is on a device."""
    sizes = layer_bytes(file, context, cache, offload.cpu_experts, is_target=is_target)
    return sizes[len(sizes) - offload.gpu_layers :]


def layers_by_device(sizes_bytes: Sequence[int], free_bytes: Sequence[int]) -> list[int]:
    """Shares out consecutive layers, so that each device gets bytes in proportion to its room."""
    scale = sum(sizes_bytes) / max(1, sum(free_bytes))
    borders = [scale * total for total in accumulate(free_bytes[:-1])]
    counts = [0] * len(free_bytes)
    for size, end in zip(sizes_bytes, accumulate(sizes_bytes), strict=True):
        counts[bisect(borders, end - size / 2)] += 1
    return counts
