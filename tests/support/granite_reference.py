"""Granite's forward pass in NumPy, on the checkpoint's own tensor names and row order."""

import json

import numpy as np

from .checkpoints import HEADS, KEY_HEADS, checkpoint_weights


def granite_logits(folder, tokens):
    """For a folder from `write_checkpoint`; a row for each token."""
    config = json.loads((folder / "config.json").read_text())
    weights = {
        name.removeprefix("model.").removesuffix(".weight"): _as_bf16(values)
        for name, values in checkpoint_weights(config).items()
    }
    states = weights["embed_tokens"][tokens] * config["embedding_multiplier"]
    feed_forward = _experts if config["model_type"] == "granitemoe" else _dense
    for index in range(config["num_hidden_layers"]):
        layer = {name.removeprefix(f"layers.{index}."): values for name, values in weights.items()}
        for norm, block in (("input", _attention), ("post_attention", feed_forward)):
            normed = _rms_norm(states, config) * layer[f"{norm}_layernorm"]
            states = states + config["residual_multiplier"] * block(normed, layer, config)
    output = weights.get("lm_head", weights["embed_tokens"])
    return (_rms_norm(states, config) * weights["norm"]) @ output.T / config["logits_scaling"]


def _attention(states, layer, config):
    def heads(part, count):
        projected = states @ layer[f"self_attn.{part}_proj"].T
        by_head = projected.reshape(len(states), count, -1).swapaxes(0, 1)
        return by_head.repeat(HEADS // count, axis=0)

    queries, keys = _rope(heads("q", HEADS)), _rope(heads("k", KEY_HEADS))
    scores = queries @ keys.swapaxes(1, 2) * config["attention_multiplier"]
    is_visible = np.tri(len(states), dtype=bool)
    mixed = _softmax(np.where(is_visible, scores, -np.inf)) @ heads("v", KEY_HEADS)
    return mixed.swapaxes(0, 1).reshape(len(states), -1) @ layer["self_attn.o_proj"].T


def _dense(states, layer, _config):
    gate, up = (states @ layer[f"mlp.{part}_proj"].T for part in ("gate", "up"))
    return (_silu(gate) * up) @ layer["mlp.down_proj"].T


def _experts(states, layer, config):
    result = np.zeros_like(states)
    for position, state in enumerate(states):
        scores = layer["block_sparse_moe.router.layer"] @ state
        chosen = np.argsort(-scores)[: config["num_experts_per_tok"]]
        for expert, share in zip(chosen, _softmax(scores[chosen]), strict=True):
            gate, up = np.split(layer["block_sparse_moe.input_linear"][expert] @ state, 2)
            down = layer["block_sparse_moe.output_linear"][expert]
            result[position] += share * (down @ (_silu(gate) * up))
    return result


def _rope(heads, base=10_000):
    first, second = np.split(heads, 2, axis=-1)
    pairs = first.shape[-1]
    angles = np.outer(np.arange(heads.shape[1]), base ** (-np.arange(pairs) / pairs))
    cos, sin = np.cos(angles), np.sin(angles)
    return np.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


def _rms_norm(states, config):
    return states / np.sqrt(np.mean(states**2, axis=-1, keepdims=True) + config["rms_norm_eps"])


def _softmax(scores):
    raised = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return raised / raised.sum(axis=-1, keepdims=True)


def _silu(values):
    return values / (1 + np.exp(-values))


def _as_bf16(values):
    return (values.astype(np.float32).view(np.uint32) & 0xFFFF0000).view(np.float32)
