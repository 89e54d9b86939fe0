"""The root of a model's keys: a hash of everything but the tokens that changes its cache's bits."""

import os

from ..gguf.pool import uses_long_rope
from ..llama.heads import Head
from ..llama.model import Model
from .entries import digest

ENVIRONMENT_PREFIXES = ("LLAMA_", "GGML_", "DRAFTSCOPE_ISA")  # these switch kernels on and off


def root_key(model: Model) -> str:
    weights, info = model.weights, model.info
    build, kernels = weights.runtime.build(weights.kernels), weights.runtime.kernels
    uses_stock = not weights.runtime.kernels_for(weights.kernels)
    return digest(
        # The fingerprint only samples the file, so an edit in place could leave it as it was.
        (info.fingerprint, weights.changed_ns),
        (build, kernels.digest if kernels else "", info.threads if uses_stock else 0),
        (info.gpu_layers, info.cpu_experts or 0, info.devices, weights.layout),
        (model.chunk, model.pool.holds_one_sequence),
        (info.cache.type, model.window, uses_long_rope(weights.file, model.pool)),
        (model.keeps_every_hidden, list(model.feature_layers)),
        (model.name, root_key(model.target)) if isinstance(model, Head) else (),
        sorted(
            ascii(item) for item in os.environ.items() if item[0].startswith(ENVIRONMENT_PREFIXES)
        ),
    )
