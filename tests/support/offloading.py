"""Mixtures of any number of experts, and devices of any size."""

from unittest.mock import patch

from msgspec.structs import replace

from app.gguf.memory import device_room_bytes
from app.gguf.offload import offloaded_bytes
from app.llama.devices import DeviceHandle
from app.protocol.settings import PLAIN_CACHE

from . import architectures, tiny

CONTEXT = 2048  # the tiny models' own


def mixture(path, experts, **options):
    """Two layers, in which a token uses two of the experts."""
    with patch.object(architectures, "EXPERTS", experts):
        return tiny.random_model(path, architecture="qwen3moe", **options)


def just_enough_for(file, offload):
    """The free memory of a device that holds this, and no more."""
    sizes = offloaded_bytes(file, offload, CONTEXT, PLAIN_CACHE, is_target=True)
    return sum(sizes) - device_room_bytes(file.profile, 0)


def pretend_devices_have(monkeypatch, free_bytes):
    describe = DeviceHandle.describe
    monkeypatch.setattr(
        DeviceHandle, "describe", lambda device: replace(describe(device), free_bytes=free_bytes)
    )


def cpu_work(sequence, tokens):
    """Of one pass on the CPU: the experts' bytes that it read, and its products on stock."""
    kernels = sequence.model.weights.runtime.kernels
    experts, stock = kernels.expert_bytes(), kernels.stock_products()
    sequence.evaluate(tokens, 1)
    return kernels.expert_bytes() - experts, kernels.stock_products() - stock
