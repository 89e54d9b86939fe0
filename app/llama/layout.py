"""How the weights that stay on the CPU are held. Our kernels give the same bits in each layout.

packed: copied into panels, or by stock into its own layouts. It is the quickest to decode with,
    but only the CPU can read it.
plain: as in the file. For a large pass, llama.cpp sends such weights to the GPU and multiplies
    there (ggml-backend.cpp, op_offload), which is how a GPU reads a prompt for the CPU's layers.
mapped: plain, and never copied, since there is no room. The system reads them as they are needed.
"""

from collections.abc import Sequence
from typing import Literal

from ..gguf.memory import GPU_CHUNK, FreeMemory, estimate_bytes
from ..gguf.model_file import ModelFile
from ..gguf.offload import Offload, offloaded_bytes
from ..protocol.settings import DEFAULT_CONTEXT, Cache
from ..system.machine import available_bytes
from .devices import DeviceHandle

Layout = Literal["packed", "plain", "mapped"]

# ggml's GPU backends fetch a weight for so many tokens or more. They count a pass's tokens even
# for experts, each of which gets only a few of those.
TOKENS_WORTH_A_TRANSFER = 32


def choose_layout(
    file: ModelFile,
    offload: Offload,
    devices: Sequence[DeviceHandle],
    context: int,
    cache: Cache,
    *,
    on_our_kernels: bool,
) -> Layout:
    """`devices` are those that get layers."""
    has_cpu_layers = offload.gpu_layers <= file.layers
    uses_cpu = has_cpu_layers or offload.cpu_experts
    if uses_cpu and not _fits(file, offload, devices, context, cache):
        return "mapped"
    if all(device.kind == "remote" for device in devices):
        return "packed"
    if has_cpu_layers or not (offload.cpu_experts and on_our_kernels):
        return "plain"
    tokens_per_expert = GPU_CHUNK * file.profile.experts_used / file.profile.experts
    return "plain" if tokens_per_expert > TOKENS_WORTH_A_TRANSFER else "packed"


def _fits(
    file: ModelFile, offload: Offload, devices: Sequence[DeviceHandle], context: int, cache: Cache
) -> bool:
    """The KV cache takes memory only as it is used, so a long context does not count."""
    context = min(context, DEFAULT_CONTEXT)
    needed_bytes = estimate_bytes(file.profile, None, context, cache)
    if not any(device.shares_ram for device in devices):
        needed_bytes -= sum(offloaded_bytes(file, offload, context, cache, is_target=True))
    return FreeMemory(available_bytes()).fit(needed_bytes) == "fits"
