"""SmolVLM's encoder and connector in NumPy, read straight from the checkpoint."""

import json

import numpy as np


def siglip_rows(folder, tile):
    """The rows that the language model reads for one tile of bytes by row, column and colour."""
    config = json.loads((folder / "config.json").read_text())
    images = json.loads((folder / "preprocessor_config.json").read_text())
    vision, scale, weights = config["vision_config"], config["scale_factor"], _weights(folder)
    patch, heads = vision["patch_size"], vision["num_attention_heads"]
    side = vision["image_size"] // patch

    def linear(x, name):
        matrix = weights[f"{name}.weight"]
        return x @ matrix.reshape(len(matrix), -1).T + weights[f"{name}.bias"]

    def norm(x, name):
        x = (x - x.mean(-1)[:, None]) / np.sqrt(x.var(-1)[:, None] + vision["layer_norm_eps"])
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    pixels = ((tile / 255 - images["image_mean"]) / images["image_std"]).astype(np.float32)
    patches = pixels.reshape(side, patch, side, patch, 3).transpose(0, 2, 4, 1, 3)
    x = linear(patches.reshape(side**2, -1), "embeddings.patch_embedding")
    x += weights["embeddings.position_embedding.weight"]
    for index in range(vision["num_hidden_layers"]):
        layer = f"encoder.layers.{index}"
        normed = norm(x, f"{layer}.layer_norm1")
        q, k, v = (
            linear(normed, f"{layer}.self_attn.{part}_proj")
            .reshape(len(x), heads, -1)
            .swapaxes(0, 1)
            for part in "qkv"
        )
        scores = q @ k.swapaxes(1, 2) / q.shape[-1] ** 0.5
        scores = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = (scores / scores.sum(-1, keepdims=True)) @ v
        x += linear(mixed.swapaxes(0, 1).reshape(x.shape), f"{layer}.self_attn.out_proj")
        h = linear(norm(x, f"{layer}.layer_norm2"), f"{layer}.mlp.fc1")
        h = h / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (h + 0.044715 * h * h * h)))
        x += linear(h, f"{layer}.mlp.fc2")
    # The pixel shuffle: each square of scale by scale patches becomes one row.
    squares = norm(x, "post_layernorm").reshape(side // scale, scale, side // scale, scale, -1)
    merged = squares.swapaxes(1, 2).reshape((side // scale) ** 2, -1)
    return merged @ weights["model.connector.modality_projection.proj.weight"].T


def _weights(folder):
    content = (folder / "model.safetensors").read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    weights = {}
    for name, entry in json.loads(content[8:start]).items():
        if name.startswith(("model.vision_model.", "model.connector.")):
            first, last = entry["data_offsets"]
            bf16 = np.frombuffer(content, "<u2", (last - first) // 2, start + first)
            values = (bf16.astype(np.uint32) << 16).view(np.float32)
            weights[name.removeprefix("model.vision_model.")] = values.reshape(entry["shape"])
    return weights
