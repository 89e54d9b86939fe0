"""Tiny projectors that mtmd runs, targets that see through them, and pictures to show them."""

import io

import gguf
import numpy as np
import PIL.Image
from msgspec.structs import replace

from app.gguf.header import read_header
from app.protocol.requests import Message
from app.system.images import clean_image

from . import tiny

WIDTH, PATCH, LAYERS = 64, 4, 2
# Tiles of 16 cells; one non-causal pass of 144; and two that keep an image's shape.
PROJECTOR_OF = {"llama": "idefics3", "gemma3": "gemma3", "gemma4": "gemma4v"}
KEEPS_SHAPE = "qwen3vl_merger"  # 8 by 8 pixels to a cell, and M-RoPE where the target has that
IMAGE_SIZES = {"idefics3": 32, "gemma3": 48, "gemma4v": 48, KEEPS_SHAPE: 32}
MERGED = {"idefics3": 2, "gemma3": 1, "gemma4v": 1, KEEPS_SHAPE: 2}  # patches along a cell's edge
TILE_TOKENS = {"extra_controls": ["<fake_token_around_image>", "<global-img>"], "merges": ["Ċ Ċ"]}


def seeing_pair(folder, kind="qwen3vl", **options):
    """As `tiny.target_and_draft`, with the target's projector beside it."""
    architecture = kind.partition(" ")[0]
    projector = PROJECTOR_OF.get(architecture, KEEPS_SHAPE)
    if kind == "gemma3":  # all its layers slide, and the reply must reach back to the image
        options = {"window": 160} | options
    if kind == "llama":
        options |= TILE_TOKENS
    elif architecture == "llama":  # its head has the plain vocabulary
        projector = KEEPS_SHAPE
    target, draft = tiny.target_and_draft(folder, kind, **options)
    random_projector(target, projector)
    return target, draft


def random_projector(target, kind=KEEPS_SHAPE, *, seed=0, path=None):
    header = read_header(target)
    out = header.own("embedding_length")
    writer = gguf.GGUFWriter(path or target.with_name(f"mmproj-{target.name}"), "clip")
    writer.add_type("mmproj")
    writer.add_bool("clip.has_vision_encoder", True)
    writer.add_bool("clip.use_gelu", True)
    writer.add_string("clip.projector_type", kind)
    numbers = {
        "embedding_length": WIDTH, "feed_forward_length": 2 * WIDTH, "block_count": LAYERS,
        "attention.head_count": 2, "projection_dim": out, "patch_size": PATCH,
        "image_size": IMAGE_SIZES[kind], "projector.scale_factor": MERGED[kind],
        "preproc_image_size": 2 * IMAGE_SIZES[kind],
    }  # fmt: skip
    for key, number in numbers.items():
        writer.add_uint32(f"clip.vision.{key}", number)
    writer.add_float32("clip.vision.attention.layer_norm_epsilon", 1e-6)
    for key in ("image_mean", "image_std"):
        writer.add_array(f"clip.vision.{key}", [0.5] * 3)
    random = np.random.default_rng(seed)
    for name, shape in _tensor_shapes(kind, out).items():
        is_norm = ("ln" in name or "norm" in name) and name.endswith("weight")
        values = np.ones(shape) if is_norm else random.normal(0, 0.15, shape)
        is_half = len(shape) == 2 and "blk" in name
        writer.add_tensor(name, values.astype(np.float16 if is_half else np.float32))
    return tiny.finish(writer)


def _tensor_shapes(kind, out):
    patches, merged = (IMAGE_SIZES[kind] // PATCH) ** 2, WIDTH * MERGED[kind] ** 2
    shapes = {"v.patch_embd.weight": (WIDTH, 3, PATCH, PATCH), "v.patch_embd.bias": (WIDTH,)}
    shapes["v.position_embd.weight"] = (2, 256, WIDTH) if kind == "gemma4v" else (patches, WIDTH)
    rows = {"attn_qkv": 3 * WIDTH} if kind == KEEPS_SHAPE else {f"attn_{p}": WIDTH for p in "qkv"}
    linear = {name: (count, WIDTH) for name, count in rows.items()}
    linear |= {"attn_out": (WIDTH, WIDTH), "ln1": (WIDTH,), "ln2": (WIDTH,)}
    linear |= {"ffn_up": (2 * WIDTH, WIDTH), "ffn_down": (WIDTH, 2 * WIDTH)}
    parts = {f"v.blk.{n}.{name}": shape for n in range(LAYERS) for name, shape in linear.items()}
    if kind == KEEPS_SHAPE:
        shapes["v.patch_embd.weight.1"] = shapes["v.patch_embd.weight"]
        parts |= {"mm.0": (merged, merged), "mm.2": (out, merged)}
    elif kind == "idefics3":
        shapes["mm.model.fc.weight"] = (out, merged)
    elif kind == "gemma3":
        shapes |= {"mm.input_projection.weight": (WIDTH, out), "mm.soft_emb_norm.weight": (WIDTH,)}
    else:
        shapes["mm.input_projection.weight"] = (out, WIDTH)
    for name, shape in parts.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return shapes


def picture_bytes(seed=0, width=48, height=32, kind="PNG"):
    pixels = np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)
    PIL.Image.fromarray(pixels).save(content := io.BytesIO(), kind)
    return content.getvalue()


def picture(seed=0, width=48, height=32, *, at=0):
    return replace(clean_image(picture_bytes(seed, width, height), f"{seed}.png"), at=at)


def showing(text, *images, role="user"):
    return Message(role, text, images=images)
