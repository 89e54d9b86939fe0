"""Describes ggml operations as NumPy arrays, and runs them through tests/kernels/runner.cpp."""

import ctypes
import struct
import subprocess
from dataclasses import dataclass, field
from enum import IntEnum

import gguf
import numpy as np

from app.kernels.codebooks import codebooks
from app.llama.devices import libraries

# The pinned llama.cpp has two types that the gguf package lacks.
Type = IntEnum("Type", {**gguf.GGMLQuantizationType.__members__, "Q2_0": 42, "F8_E4M3": 43})
BLOCK_SIZES = gguf.GGML_QUANT_SIZES | {Type.Q2_0: (64, 18), Type.F8_E4M3: (1, 1)}
MUL, MUL_MAT, MUL_MAT_ID, FLASH_ATTN_EXT, SSM_CONV, GATED_DELTA_NET = 6, 28, 29, 71, 73, 83
ADD, NORM, CLAMP, UNARY, GLU = 2, 23, 47, 89, 98
SOURCES, PARAMS = 8, 16
TYPES = {"float32": Type.F32, "float16": Type.F16, "int32": Type.I32}
LACKS_THE_INSTRUCTIONS = 77


@dataclass(frozen=True)
class Blocks:
    """Rows of weights, as bytes in ggml's layout."""

    kind: Type
    data: np.ndarray


@dataclass(frozen=True)
class Operation:
    """Arrays have NumPy's order of axes, the reverse of ggml's, and keep their strides."""

    op: int
    sources: tuple
    shape: tuple
    params: dict = field(default_factory=dict)  # op_params by index: whole numbers or floats
    threads: int = 1
    packed: bool = False
    in_encoder: bool = False

    def encode(self):
        params = [self.params.get(index, 0) for index in range(PARAMS)]
        layout = "".join("f" if isinstance(param, float) else "i" for param in params)
        numbers = self.threads, self.packed, self.in_encoder, self.op
        head = struct.pack(f"<4q{layout}", *numbers, *params)
        result = np.full(self.shape, np.nan, np.float32)
        sources = (*self.sources, *[None] * SOURCES)[:SOURCES]
        return head + b"".join(map(_encode, (result, *sources)))


def dequantise(kind, data):
    """By ggml's own function for the type."""
    if kind == Type.F32:
        return data.view(np.float32)
    columns, size = BLOCK_SIZES[kind]
    values = np.empty((*data.shape[:-1], data.shape[-1] // size * columns), np.float32)
    traits = ctypes.cast(
        libraries().ggml_get_type_traits,
        ctypes.CFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.c_int),
    )(kind)
    to_float = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)(traits[5])
    to_float(data.ctypes.data, values.ctypes.data, values.size)
    return values


def _encode(tensor):
    if tensor is None:
        return struct.pack("<q", 0)
    array = tensor.data if isinstance(tensor, Blocks) else tensor
    kind = tensor.kind if isinstance(tensor, Blocks) else TYPES[array.dtype.name]
    counts, strides = list(array.shape[::-1]), list(array.strides[::-1])
    size = array.itemsize + sum((n - 1) * step for n, step in zip(counts, strides, strict=True))
    while len(counts) < 4:
        counts, strides = [*counts, 1], [*strides, counts[-1] * strides[-1]]
    if isinstance(tensor, Blocks):
        columns, strides[0] = BLOCK_SIZES[kind]
        counts[0] = counts[0] // strides[0] * columns
    memory = np.lib.stride_tricks.as_strided(array, [size // array.itemsize], [array.itemsize])
    return struct.pack("<10q", size, kind, *counts, *strides) + memory.tobytes()


def run_operations(command, operations):
    """Their results, or None if the processor lacks the instruction set."""
    request = b"".join(
        struct.pack("<2q", kind, len(entries)) + entries.tobytes()
        for kind, entries in codebooks().items()
    )
    request += struct.pack("<q", 0) + b"".join(operation.encode() for operation in operations)
    done = subprocess.run(command, input=request, capture_output=True)
    if done.returncode == LACKS_THE_INSTRUCTIONS:
        return None
    assert done.returncode == 0, done.stderr.decode()
    ends = np.cumsum([np.prod(operation.shape) for operation in operations])
    results = np.split(np.frombuffer(done.stdout, np.float32), ends[:-1])
    return [
        result.reshape(operation.shape)
        for result, operation in zip(results, operations, strict=True)
    ]
