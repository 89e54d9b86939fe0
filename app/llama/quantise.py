"""llama.cpp's quantiser."""

import ctypes
import os

import llama_cpp

from ..core.errors import DraftscopeError
from ..core.machine import usable_cores
from ..core.requests import Quantise
from .library import Library

BUFFER_BYTES = 256 * 2**20


def quantise(library: Library, job: Quantise) -> None:
    parameters = llama_cpp.llama_model_quantize_default_params()
    prefix = "ALL" if job.quant == "F32" else "MOSTLY"
    parameters.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_{prefix}_{job.quant}")
    parameters.nthread = usable_cores()
    parameters.allow_requantize = True
    parameters.max_buf_size = BUFFER_BYTES
    source, output = os.fsencode(job.source), os.fsencode(job.output)
    if llama_cpp.llama_model_quantize(source, output, ctypes.byref(parameters)):
        raise DraftscopeError(
            f"llama.cpp could not quantise the model: {library.take_cause()}. "
            "Check the free disk space, or try Q8_0."
        )
