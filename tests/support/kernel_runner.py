"""Describes ggml operations as NumPy arrays, and runs them through tests/kernels/runner.cpp."""

import struct
import subprocess
from dataclasses import dataclass

import numpy as np
from gguf import GGML_QUANT_SIZES
from gguf import GGMLQuantizationType as Type

MUL_MAT, MUL_MAT_ID, FLASH_ATTN_EXT = 28, 29, 71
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
    options: tuple = (0.0, 0.0, 0.0)
    threads: int = 1
    packed: bool = False

    def encode(self):
        head = struct.pack("<3q4f", self.threads, self.packed, self.op, *self.options, 0)
        result = np.full(self.shape, np.nan, np.float32)
        return head + b"".join(map(_encode, (result, *self.sources, *[None] * 5)[:7]))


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
        columns, strides[0] = GGML_QUANT_SIZES[kind]
        counts[0] = counts[0] // strides[0] * columns
    memory = np.lib.stride_tricks.as_strided(array, [size // array.itemsize], [array.itemsize])
    return struct.pack("<10q", size, kind, *counts, *strides) + memory.tobytes()


def run_operations(command, operations):
    """Their results, or None if the processor lacks the instruction set."""
    request = b"".join(operation.encode() for operation in operations)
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
