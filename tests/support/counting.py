"""A target that recites the alphabet, and a head that guesses right only if its inputs are right.

A letter's embedding is two one-hot digits: its index modulo 5, and modulo 6. Index 8 is (3, 2).
The target's layers pass the embedding on unchanged. The head takes the first digit from its token's
embedding, and the second by adding one to that of the previous hidden state. So it fails if it gets
the wrong token, or the wrong position's state.

The target and each layer of the head write the second digit to dimensions of their own (a slot). A
layer reads only the previous layer's slot, so running the layers in the wrong order fails too.
"""

import numpy as np

from .architectures import ASSISTED_WIDTH, FEATURE_LAYERS, HEAD, HEAD_LAYERS, MASK, trunk_layers
from .tiny import END, model_with_head, write_model

SCRIPT = b":abcdefghijklmnopqrstuvwxyz"
FIRST, SECOND, SLOTS = 5, 6, 4


def counting_model_with_head(folder, kind):
    """A target, and its head's file or None. Fed zeros for a state, the head guesses "?"."""
    return model_with_head(folder, kind, make=_counting_model, quant="Q8_0")


def _counting_model(path, *, architecture, width=ASSISTED_WIDTH, **options):
    is_assistant = architecture == "gemma4-assistant"

    if architecture == "eagle3":
        options["values"] = {"eagle3.norm_before_residual": True}

    def weights(name, shape):
        if architecture in FEATURE_LAYERS:
            made = (_eagle3 if architecture == "eagle3" else _dflash)(name.split(".")[-2], shape)
            if made is not None:
                return made
        if "norm" in name or name.endswith(("rope_freqs.weight", "output_scale.weight")):
            return np.ones(shape)
        if name == "token_embd.weight":  # Gemma 4's head uses it only as its output matrix
            return _output(shape) if is_assistant else _embedding(shape)
        if name == "output.weight":
            return _output(shape)
        if "eh_proj" in name:
            layer = int(name.split(".")[1]) - trunk_layers(architecture)
            return _step(shape, layer, is_last=layer + 1 == HEAD_LAYERS[architecture])
        if "pre_projection" in name:
            return _step(shape, 0, is_last=True)
        if "post_projection" in name:  # scaled to the length of the target's states
            return np.eye(*shape) * np.sqrt(ASSISTED_WIDTH / width)
        return np.zeros(shape)

    return write_model(path, architecture, width, weights, **options)


def _second_digit(place, slot):
    return FIRST + slot * SECOND + place % SECOND


def _embedding(shape):
    values = np.zeros(shape)
    for place, token in enumerate(SCRIPT):
        values[token, [place % FIRST, _second_digit(place, 0)]] = np.sqrt(0.5)
    return values


def _output(shape):
    values = np.zeros(shape)
    for place, successor in enumerate([*SCRIPT[1:], END]):
        values[successor, [place % FIRST, *(_second_digit(place, n) for n in range(SLOTS))]] = 4
    values[ord("?"), :FIRST] = 6  # beats one matching digit, but not two
    return values


def _step(shape, layer, is_last):
    """The matrix from [a token's embedding, the previous hidden state] to the token's state."""
    values, state = np.zeros(shape), shape[1] // 2
    values[:FIRST, :FIRST] = np.eye(FIRST)
    for slot in (layer, layer + 1) if is_last else (layer,):  # the last reads its own slot too
        for place in range(SECOND):
            values[_second_digit(place + 1, layer + 1), state + _second_digit(place, slot)] = 1
    return values


def _eagle3(part, shape):
    """It attends to its own cell alone, and takes the same step as an MTP head."""
    values = np.zeros(shape)
    if part in ("attn_q", "attn_k"):  # with q = k, RoPE makes its own position score highest
        values[:HEAD, :FIRST] = 3
    elif part == "attn_v":
        values = _step(shape, 0, is_last=True)
    elif part in ("attn_output", "fc"):
        values = 100 * np.eye(*shape)
    else:
        return None
    return values


def _dflash(part, shape):
    """Each layer sets position p's first digit to that of p - 1 plus 1, and its second digit to
    that of p - 2 plus 2. For the first mask, p - 2 is known only through the target's features.
    """
    values, half = np.zeros(shape), HEAD // 2
    present = [*range(FIRST), shape[-1] - 1]  # a letter or a mask has one of these
    frequencies = 10_000 ** -(np.arange(half) / half)  # RoPE's, in radians a position
    if part == "token_embd":
        values = 1000 * _embedding(shape)  # so that a real token keeps its own digits
        values[MASK, -1] = 0.1
    elif part == "output":
        for place, token in enumerate([*SCRIPT, END]):
            values[token, [place % FIRST, _second_digit(place, 0)]] = 4
    elif part == "attn_q":
        query = np.concatenate(
            [f(-back * frequencies) for back in (1, 2) for f in (np.cos, np.sin)]
        )
        values[:, present] = query[:, None]
    elif part == "attn_k":
        values[np.ix_([*range(half), *range(HEAD, HEAD + half)], present)] = 1
    elif part == "attn_v":
        for place in range(FIRST * SECOND):
            values[(place + 1) % FIRST, place % FIRST] = 1
            values[HEAD + _second_digit(place + 2, 0), _second_digit(place, 0)] = 1
    elif part == "attn_output":
        values[:HEAD] = np.tile(np.eye(HEAD), 2)
    elif part in ("attn_q_norm", "fc"):
        values = np.eye(*shape) if part == "fc" else np.full(shape, 100.0)
    else:
        return None
    return values
