"""How much a model's KV cache and recurrent state hold, as llama-hparams.cpp works it out."""

import re
from typing import NamedTuple

from .header import Header
from .kinds import ASSISTANT, head_drafter, head_layers

CACHE_VALUE_BYTES, STATE_VALUE_BYTES = 2, 4  # F16 and F32
Q8_0_BLOCK = 32
MOST_LAYERS = 512  # LLAMA_MAX_LAYERS
RECURRENT_TENSOR = re.compile(r"blk\.(\d{1,3})\.(?:ssm_|shortconv\.|time_mix_)")
ATTENTION_TENSOR = re.compile(r"blk\.(\d{1,3})\.attn_output")
# Every nth layer has full attention. These are the defaults for n in llama.cpp's load_swa_pattern.
WINDOW_PERIODS = {"gemma2": 2, "gpt-oss": 2, "gemma3n": 5, "gemma3": 6, "plamo3": 8}
WINDOW_PERIODS |= dict.fromkeys(("cohere2", "exaone-moe", "olmo2", "afmoe", "muse-glimmer"), 4)
GEMMA3N_CACHED_LAYERS = 20


class CacheSize(NamedTuple):
    """In bytes for each token, at 16 bits."""

    all_layers: int
    window_layers: int
    can_quantise: bool  # every head is a whole number of Q8_0 blocks


def cache_size(header: Header) -> CacheSize:
    heads, name = _heads(header), header.architecture
    key_heads = header.numbers(f"{name}.attention.head_count_kv") or heads
    head_size = header.own("embedding_length") // max(1, *heads)
    total, in_windows, can_quantise = 0, 0, True
    for layer in _cached_layers(header):
        key_length = header.own("attention.key_length", head_size)
        value_length = header.own("attention.value_length", head_size)
        if has_window := _has_window(header, layer):
            key_length = header.own("attention.key_length_swa", key_length)
            value_length = header.own("attention.value_length_swa", value_length)
        if header.own("attention.key_length_mla"):  # latent attention caches keys alone
            value_length = 0
        layer_heads = key_heads[min(layer, len(key_heads) - 1)]
        size = max(0, layer_heads * (key_length + value_length) * CACHE_VALUE_BYTES)
        total += size
        if has_window:
            in_windows += size
        if size and (key_length % Q8_0_BLOCK or value_length % Q8_0_BLOCK):
            can_quantise = False
    return CacheSize(total, in_windows, can_quantise)


def state_bytes(header: Header) -> int:
    """One copy of the recurrent state, whatever the text's length. 0 for attention alone."""
    layers = _layers_with(header, RECURRENT_TENSOR)
    return max(0, len(layers) * _state_values(header) * STATE_VALUE_BYTES)


def _cached_layers(header: Header) -> list[int]:
    """The layers with a KV cache of their own: not recurrent, and not sharing an earlier one's."""
    layers = min(header.own("block_count"), MOST_LAYERS)
    trunk = max(0, layers - max(0, head_layers(header)))
    if head_drafter(header) == "head":
        return [] if header.architecture == ASSISTANT else list(range(trunk, layers))
    if header.architecture == "gemma3n":
        unshared = min(trunk, GEMMA3N_CACHED_LAYERS)
    else:
        unshared = trunk - max(0, header.own("attention.shared_kv_layers"))
    interval = max(1, header.own("full_attention_interval"))
    recurrent = _layers_with(header, RECURRENT_TENSOR) - _layers_with(header, ATTENTION_TENSOR)
    candidates = range(interval - 1, unshared, interval)
    attending = (layer for layer in candidates if layer not in recurrent)
    return [*attending, *range(trunk, layers)]


def _layers_with(header: Header, pattern: re.Pattern[str]) -> set[int]:
    return {int(found[1]) for tensor in header.tensors if (found := pattern.match(tensor.name))}


def _has_window(header: Header, layer: int) -> bool:
    if header.own("attention.sliding_window") <= 0:
        return False
    pattern = header.numbers(f"{header.architecture}.attention.sliding_window_pattern")
    if len(pattern) > 1:
        return layer < len(pattern) and bool(pattern[layer])
    period = pattern[0] if pattern else WINDOW_PERIODS.get(header.architecture, 1)
    return period <= 0 or layer % period < period - 1


def _heads(header: Header) -> list[int]:
    return header.numbers(f"{header.architecture}.attention.head_count") or [0]


def _state_values(header: Header) -> int:
    """In one layer: llama-hparams.cpp's n_embd_r and n_embd_s, for the common families."""
    width, history = header.own("embedding_length"), header.own("ssm.conv_kernel", 4) - 1
    if size := header.own("wkv.head_size"):  # RWKV
        return width * (header.own("token_shift_count", 2) + size)
    if kernel := header.own("shortconv.l_cache"):  # LFM2
        return width * (kernel - 1)
    if size := header.own("kda.head_dim"):  # Kimi Linear
        return max(_heads(header)) * size * (3 * history + size)
    inner, size = header.own("ssm.inner_size"), header.own("ssm.state_size")  # Mamba, Qwen3.5
    return history * (inner + 2 * header.own("ssm.group_count") * size) + size * inner
