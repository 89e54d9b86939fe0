"""How much video memory llama.cpp can use. The bindings leave ggml's device calls undeclared."""

import ctypes

import llama_cpp

DEDICATED_GPU = 1  # GGML_BACKEND_DEVICE_TYPE_GPU; an integrated one shares the RAM


def free_vram_bytes() -> int:
    if not llama_cpp.llama_supports_gpu_offload():
        return 0
    return sum(free for kind, free in device_memory() if kind == DEDICATED_GPU)


def device_memory() -> list[tuple[int, int]]:
    """Each device's type and free bytes."""
    bindings = llama_cpp.llama_cpp
    registry, base = (
        bindings.load_shared_library(name, bindings._base_path) for name in ("ggml", "ggml-base")
    )
    registry.ggml_backend_dev_count.restype = ctypes.c_size_t
    registry.ggml_backend_dev_get.restype = ctypes.c_void_p
    found = []
    for index in range(registry.ggml_backend_dev_count()):
        device = ctypes.c_void_p(registry.ggml_backend_dev_get(ctypes.c_size_t(index)))
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        base.ggml_backend_dev_memory(device, ctypes.byref(free), ctypes.byref(total))
        found.append((base.ggml_backend_dev_type(device), free.value))
    return found
