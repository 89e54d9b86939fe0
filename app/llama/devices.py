"""The devices that llama.cpp can compute on, here or over RPC. The bindings leave these out."""

import ctypes
import re
import socket
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import llama_cpp

from ..kernels.ggml import GPU_BACKENDS, Libraries
from ..protocol import gpu_start
from ..protocol.errors import DraftscopeError, InputError
from ..protocol.events import Device, DeviceKind
from ..protocol.settings import split_address
from ..system.machine import available_bytes

KINDS: dict[int, DeviceKind] = {0: "cpu", 1: "gpu", 2: "integrated"}  # ggml_backend_dev_type
ACCELERATOR = 3
# Guessed: the integrated GPUs that are quicker than their processor's cores on our kernels.
LARGE_INTEGRATED = re.compile(r"\bArc\b|Radeon.*\b([6-9][6-9]0M|\d{4}S|GFX115\d)\b|NVIDIA|Apple")
CONNECT_SECONDS = 5
POINTER, SIZE, TEXT = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_char_p


@cache
def libraries() -> Libraries:
    folder = llama_cpp.llama_cpp._base_path
    if not gpu_backends() or _is_gpu_off():
        return Libraries(folder, with_gpu=False)
    print(gpu_start.STARTING, file=sys.stderr, flush=True)
    started = Libraries(folder)
    print(gpu_start.STARTED, file=sys.stderr, flush=True)
    return started


def _is_gpu_off() -> bool:
    return gpu_start.gpu_choice() in (gpu_start.OFF, gpu_start.CRASHED)


def _call(name: str, result: Any, *arguments: Any) -> Any:
    return libraries().call(name, result, *arguments)


@dataclass(frozen=True)
class DeviceHandle:
    address: int
    kind: DeviceKind

    @property
    def shares_ram(self) -> bool:
        return self.kind == "integrated" or (self.kind == "gpu" and "Metal" in gpu_backends())

    @property
    def is_used_unasked(self) -> bool:
        """Every processor with graphics offers them through Vulkan, and most are slow."""
        if self.kind != "integrated" or gpu_start.gpu_choice():
            return True
        device = self.describe()
        return not device.name.startswith("Vulkan") or bool(
            LARGE_INTEGRATED.search(device.description)
        )

    def describe(self) -> Device:
        device, free, total = POINTER(self.address), SIZE(), SIZE()
        references = ctypes.byref(free), ctypes.byref(total)
        _call("ggml_backend_dev_memory", None, device, *references)
        name, description = (
            _call(f"ggml_backend_dev_{part}", TEXT, device).decode("utf-8", "replace")
            for part in ("name", "description")
        )
        # ggml reports all of the RAM as free.
        free_bytes = available_bytes() if self.kind == "cpu" else free.value
        return Device(name, description.strip(), self.kind, free_bytes, total.value)

    def round_trip_ms(self) -> float:
        times_ms = []
        for _ in range(3):
            began = time.perf_counter()
            self.describe()
            times_ms.append(1000 * (time.perf_counter() - began))
        return min(times_ms)


def gpu_backends() -> tuple[str, ...]:
    """By their files, since one whose driver is missing may not register at all."""
    folder = llama_cpp.llama_cpp._base_path
    return tuple(name for name in GPU_BACKENDS if any(folder.glob(f"*ggml-{name.lower()}.*")))


def _types_by_address() -> dict[int, int]:
    indices = range(_call("ggml_backend_dev_count", SIZE))
    addresses = (_call("ggml_backend_dev_get", POINTER, SIZE(index)) for index in indices)
    return {at: _call("ggml_backend_dev_type", ctypes.c_int, POINTER(at)) for at in addresses}


def local_devices() -> list[DeviceHandle]:
    types = _types_by_address().items()
    return [DeviceHandle(address, KINDS[kind]) for address, kind in types if kind in KINDS]


def has_accelerator() -> bool:
    """Such as Apple's BLAS, which takes over large products with any weights that it can read."""
    return ACCELERATOR in _types_by_address().values()


def local_gpus() -> list[DeviceHandle]:
    """As in llama.cpp, an integrated GPU is used only where there is no other."""
    gpus = [device for device in local_devices() if device.kind != "cpu"]
    if names := gpu_start.gpu_choice().replace(",", " ").split():
        return [gpu for gpu in gpus if gpu.describe().name.lower() in names]
    return [gpu for gpu in gpus if gpu.kind == "gpu"] or gpus


def gpu_problem(logged_cause: str = "") -> str:
    """Why a build for GPUs has none to use, and what to do. Empty if it has one, or is not such."""
    backend, choice = " and ".join(gpu_backends()), gpu_start.gpu_choice()
    if local_gpus() or not backend:
        return ""
    if choice == gpu_start.CRASHED:
        return f"The GPU's {backend} driver crashed as it started. Update or reinstall it."
    if choice == gpu_start.OFF or any(device.kind != "cpu" for device in local_devices()):
        return f"{gpu_start.GPU_VARIABLE} is {choice!r}, which names no GPU. Unset it to use one."
    remedy = f"Install or update the GPU's driver, with its {backend} support."
    if unloaded := libraries().unloaded:
        return f"{backend} could not be loaded ({'; '.join(unloaded.values())}). {remedy}"
    return f"{backend} found no GPU{f' ({logged_cause})' if logged_cause else ''}. {remedy}"


def remote_devices(addresses: Sequence[str]) -> list[DeviceHandle]:
    found = []
    for address in addresses:
        _require_rpc()
        _require_listener(address)
        added = _call("ggml_backend_rpc_add_server", POINTER, address.encode())
        server = POINTER(added)
        if not server:
            raise DraftscopeError(
                f"{address} does not answer as an RPC server of this llama.cpp version. Start "
                "`draftscope rpc-server` there, from the same release."
            )
        for index in range(_call("ggml_backend_reg_dev_count", SIZE, server)):
            device = _call("ggml_backend_reg_dev_get", POINTER, server, SIZE(index))
            found.append(DeviceHandle(device, "remote"))
    return found


def pointers(devices: Sequence[DeviceHandle]) -> "ctypes.Array[ctypes.c_void_p]":
    """Ends with a null, as llama.cpp expects."""
    return (POINTER * (len(devices) + 1))(*(device.address for device in devices))


def serve(address: str, threads: int) -> None:
    """Offers this machine's GPUs, or else its CPU, until the process ends."""
    _require_rpc()
    offered = local_gpus() or [device for device in local_devices() if device.kind == "cpu"]
    arguments = address.encode(), None, SIZE(threads), SIZE(len(offered)), pointers(offered)
    _call("ggml_backend_rpc_start_server", None, *arguments)
    raise DraftscopeError(
        f"Could not listen on {address}. Give an IPv4 address of this machine and a free port."
    )


def _require_rpc() -> None:
    if not llama_cpp.llama_supports_rpc():
        raise InputError(
            "This build of llama.cpp has no RPC. Get one with `python3 packaging/bootstrap.py "
            "--compile`, or reinstall llama-cpp-python with CMAKE_ARGS=-DGGML_RPC=ON."
        )


def _require_listener(address: str) -> None:
    """llama.cpp would wait minutes for a silent host, and give no reason for a refusal."""
    try:
        socket.create_connection(split_address(address), CONNECT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise DraftscopeError(
            f"The RPC server {address} cannot be reached ({error}). Start `draftscope rpc-server` "
            "there, or check the address."
        ) from error
