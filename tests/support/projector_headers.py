"""Models and projectors that have the headers of real ones, and next to no weights."""

import gguf
import numpy as np

from . import tiny


def model_header(path, architecture="gemma3", *, width=64, name="", tiles=False):
    writer = _writer(path, architecture, name)
    writer.add_embedding_length(width)
    writer.add_token_list(["a", "<fake_token_around_image>" if tiles else "b"])
    writer.add_tensor("token_embd.weight", np.zeros((2, width), np.float32))
    return tiny.finish(writer)


def projector_header(
    path, kind="gemma3", *, width=64, stated_width=None, name="", sees=True, deepstack=0
):
    writer = _writer(path, "clip", name)
    writer.add_bool("clip.has_vision_encoder", sees)
    writer.add_string("clip.projector_type", kind)
    writer.add_uint32("clip.vision.projection_dim", stated_width or width)
    # Its input is as wide as the usual model, which must not make the two fit.
    writer.add_tensor("mm.2.weight", np.zeros((width, 64), np.float32))
    for layer in range(deepstack):
        writer.add_tensor(f"v.deepstack.{layer}.fc1.weight", np.zeros((8, 8), np.float32))
    return tiny.finish(writer)


def _writer(path, architecture, name):
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(path, architecture)
    if name:
        writer.add_name(name)
    return writer
