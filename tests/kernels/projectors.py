"""Projectors with random weights, of any shape and type, and their output on either kernels."""

from contextlib import contextmanager
from dataclasses import dataclass

import gguf
import llama_cpp
import numpy as np

from app.gguf.header import read_header
from app.llama.projector import Projector
from tests.support import tiny

Type = gguf.GGMLQuantizationType
SIGLIP, QWEN, GEMMA = "idefics3", "qwen3vl_merger", "gemma4v"
MERGED = {SIGLIP: 2, QWEN: 2, GEMMA: 3}  # patches along a cell's edge
EPSILON = 1e-6


@dataclass(frozen=True)
class Encoder:
    kind: str
    width: int
    heads: int
    hidden: int  # the feed-forward's width
    layers: int = 2
    patch: int = 4
    side: int = 12  # in patches: of a tile, or of the learnt positions
    clamps: bool = False  # round each product, as in Gemma 4 E2B and E4B


def write_projector(path, target, encoder, stored=Type.F16, *, held=None):
    """Its matrices have the values that `stored` can hold, and the type `held` if that is given."""
    out = read_header(target).own("embedding_length")
    writer = gguf.GGUFWriter(path, "clip")
    writer.add_type("mmproj")
    writer.add_bool("clip.has_vision_encoder", True)
    writer.add_bool("clip.use_gelu", True)
    writer.add_string("clip.projector_type", encoder.kind)
    tile = encoder.side * encoder.patch
    numbers = {
        "embedding_length": encoder.width, "feed_forward_length": encoder.hidden,
        "block_count": encoder.layers, "attention.head_count": encoder.heads,
        "projection_dim": out, "patch_size": encoder.patch, "image_size": tile,
        "projector.scale_factor": MERGED[encoder.kind], "preproc_image_size": 2 * tile,
    }  # fmt: skip
    for key, number in numbers.items():
        writer.add_uint32(f"clip.vision.{key}", number)
    writer.add_float32("clip.vision.attention.layer_norm_epsilon", EPSILON)
    for key in ("image_mean", "image_std"):
        writer.add_array(f"clip.vision.{key}", [0.5] * 3)
    random = np.random.default_rng(0)
    for name, shape in _shapes(encoder, out).items():
        values = random.standard_normal(shape, np.float32)
        if name.endswith(("_min", "_max")):
            writer.add_tensor(name, np.float32([-2.5 if name.endswith("_min") else 2.5]))
        elif len(shape) == 1 or "position" in name:
            is_norm = len(shape) == 1 and name.endswith("weight")
            # Gemma's scores have no scale of their own: its norms of queries and keys set it.
            size = shape[0] ** -0.25 if name.endswith(("q_norm.weight", "k_norm.weight")) else 1
            writer.add_tensor(name, (is_norm + values / 8) * np.float32(size))
        else:
            values *= np.float32(np.prod(shape[1:]) ** -0.5)
            fits = len(shape) == 2 and shape[1] % gguf.GGML_QUANT_SIZES[stored][0] == 0
            kind = stored if fits else Type.F16
            data = gguf.quants.quantize(values, kind)
            if held is not None and len(shape) == 2:
                data, kind = gguf.quants.quantize(gguf.quants.dequantize(data, kind), held), held
            writer.add_tensor(name, data, raw_dtype=kind)
    return tiny.finish(writer)


def _shapes(encoder, out):
    width, hidden, kind = encoder.width, encoder.hidden, encoder.kind
    merged, patches = width * MERGED[kind] ** 2, (width, 3, encoder.patch, encoder.patch)
    rows = {"attn_qkv": 3 * width} if kind == QWEN else {f"attn_{part}": width for part in "qkv"}
    layer = {name: (count, width) for name, count in rows.items()}
    layer |= {"attn_out": (width, width), "ffn_up": (hidden, width), "ffn_down": (width, hidden)}
    layer |= {"ln1": (width,), "ln2": (width,)}
    parts, shapes = {"v.patch_embd": patches}, {"v.position_embd.weight": (encoder.side**2, width)}
    if kind == GEMMA:
        layer |= {"ffn_gate": (hidden, width), "attn_post_norm": (width,)}
        layer |= {f"attn_{part}_norm": (width // encoder.heads,) for part in "qk"}
        layer["ffn_post_norm"] = (width,)
        shapes = {"v.position_embd.weight": (2, 256, width)}
        parts["mm.input_projection"] = (out, width)
    elif kind == QWEN:
        shapes["v.patch_embd.weight.1"] = patches
        parts |= {"v.post_ln": (width,), "mm.0": (merged, merged), "mm.2": (out, merged)}
    else:
        shapes["mm.model.fc.weight"] = (out, merged)
        parts["v.post_ln"] = (width,)
    for number in range(encoder.layers):
        parts |= {f"v.blk.{number}.{name}": shape for name, shape in layer.items()}
    for name, shape in parts.items():
        shapes[f"{name}.weight"] = shape
        if kind != GEMMA:
            shapes[f"{name}.bias"] = shape[:1]
        if encoder.clamps and len(shape) == 2 and "blk" in name:
            limits = ("input_min", "input_max", "output_min", "output_max")
            shapes |= {f"{name}.{limit}": (1,) for limit in limits}
    return shapes


@contextmanager
def encoding(runtime, target, path, kernels="auto", threads=1):
    """Gives a function from an array of pixels to the rows of each chunk."""

    def use_kernels():
        runtime.use_kernels(kernels, threads)

    def encode(pixels, after_layer=lambda: None):
        def pause():
            after_layer()
            use_kernels()

        use_kernels()
        return list(projector.encode(pixels.shape[1], pixels.shape[0], pixels.tobytes(), pause))

    use_kernels()
    model = llama_cpp.llama_model_load_from_file(
        bytes(target), llama_cpp.llama_model_default_params()
    )
    projector = Projector(runtime, path, model, threads, use_gpu=False)
    try:
        yield encode
    finally:
        projector.close()
        llama_cpp.llama_model_free(model)


def exact_siglip(path, tile):
    """An Idefics3 projector's rows for one tile of pixels, in float64 and without llama.cpp."""
    reader = gguf.GGUFReader(path)
    tensors = {tensor.name: tensor for tensor in reader.tensors}

    def number(key):
        return reader.fields[f"clip.vision.{key}"].contents()

    def tensor(name):
        return gguf.quants.dequantize(tensors[name].data, tensors[name].tensor_type).astype(float)

    def linear(name, x):
        weights = tensor(f"{name}.weight")
        return x @ weights.reshape(len(weights), -1).T + tensor(f"{name}.bias")

    def norm(name, x):
        x = x - x.mean(1, keepdims=True)
        x /= np.sqrt(x.var(1, keepdims=True) + number("attention.layer_norm_epsilon"))
        return x * tensor(f"{name}.weight") + tensor(f"{name}.bias")

    patch, heads = number("patch_size"), number("attention.head_count")
    side, merged = len(tile) // patch, number("projector.scale_factor")
    x = (tile / 127.5 - 1).reshape(side, patch, side, patch, 3).transpose(0, 2, 4, 1, 3)
    x = linear("v.patch_embd", x.reshape(side**2, -1)) + tensor("v.position_embd.weight")
    for layer in (f"v.blk.{index}" for index in range(number("block_count"))):
        normed = norm(f"{layer}.ln1", x)
        q, k, v = (
            linear(f"{layer}.attn_{part}", normed).reshape(len(x), heads, -1).swapaxes(0, 1)
            for part in "qkv"
        )
        scores = q @ k.swapaxes(1, 2) / q.shape[2] ** 0.5
        weights = np.exp(scores - scores.max(2, keepdims=True))
        mixed = weights @ v / weights.sum(2, keepdims=True)
        x += linear(f"{layer}.attn_out", mixed.swapaxes(0, 1).reshape(x.shape))
        up = linear(f"{layer}.ffn_up", norm(f"{layer}.ln2", x))
        bend = np.tanh((2 / np.pi) ** 0.5 * up * (1 + 0.044715 * up * up))
        x += linear(f"{layer}.ffn_down", up * (1 + bend) / 2)
    cells = side // merged
    x = norm("v.post_ln", x).reshape(cells, merged, cells, -1).swapaxes(1, 2)
    return x.reshape(cells**2, -1) @ tensor("mm.model.fc.weight").T


def relative_error(rows, reference):
    return float(np.linalg.norm(np.subtract(rows, reference)) / np.linalg.norm(reference))
