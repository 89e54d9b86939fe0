"""Tiny Hugging Face checkpoints, the same on every machine. Needs NumPy alone."""

import json

import numpy as np

VOCABULARY, WIDTH, HEADS, KEY_HEADS, LAYERS, FEED_FORWARD = 320, 64, 4, 2, 2, 128
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS|"
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# These merges span places where pre-tokenizers split differently, so a wrong one changes the ids.
MERGES = "1 2,12 3,123 4,Ġ 1,Ġ t,h e,Ġt he,. Ċ,Ċ Ċ,( a,' S,Ġ Ġ,i n,in g"
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
FAMILIES = {
    "llama3": {"model_type": "llama", "rope_scaling": LLAMA3_ROPE, "attention_bias": True},
    "qwen2": {"model_type": "qwen2", "tie_word_embeddings": True},
    "qwen3": {
        "model_type": "qwen3",
        "head_dim": 32,
        "rope_parameters": {"rope_type": "default", "rope_theta": 1_000_000.0},
    },
}
GRANITE_SCALES = {
    "attention_multiplier": 0.5,
    "embedding_multiplier": 6.0,
    "residual_multiplier": 0.4,
    "logits_scaling": 0.7,
}
GRANITES = {  # held against granite_reference.py
    "granite": {"model_type": "granite", **GRANITE_SCALES},
    "granitemoe": {
        "model_type": "granitemoe",
        "tie_word_embeddings": True,
        "num_local_experts": 6,
        "num_experts_per_tok": 3,
        **GRANITE_SCALES,
    },
}
ENCODER = {
    "hidden_size": 96,
    "intermediate_size": 80,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "image_size": 32,
    "patch_size": 4,
    "layer_norm_eps": 1e-6,
}


def byte_characters():
    """The printable character that byte-level BPE uses for each byte."""
    printable = {*range(33, 127), *range(161, 173), *range(174, 256)}
    shifted = iter(range(256, 512))
    return [chr(byte if byte in printable else next(shifted)) for byte in range(256)]


def write_checkpoint(folder, family, shards=1):
    folder.mkdir(parents=True, exist_ok=True)
    config = {
        "hidden_size": WIDTH,
        "intermediate_size": FEED_FORWARD,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KEY_HEADS,
        "vocab_size": VOCABULARY,
        "max_position_embeddings": 512,
        "rms_norm_eps": 1e-5,
        "tie_word_embeddings": False,
        **(FAMILIES | GRANITES)[family],
    }
    _write_json(folder / "config.json", config)
    _write_tokenizer(folder, r"\p{N}{1,3}" if family == "llama3" else r"\p{N}")
    tensors = list(checkpoint_weights(config).items())
    names = [f"model-{index + 1:05}-of-{shards:05}.safetensors" for index in range(shards)]
    for index, name in enumerate(names if shards > 1 else ["model.safetensors"]):
        _write_safetensors(folder / name, dict(tensors[index::shards]))
    if shards > 1:
        placed = {name: names[index % shards] for index, (name, _) in enumerate(tensors)}
        _write_json(folder / "model.safetensors.index.json", {"weight_map": placed})
    return folder


def write_vision_checkpoint(folder):
    """Laid out as SmolVLM. The encoder's 80 hidden units are no whole number of Q8_0's blocks."""
    write_checkpoint(folder, "llama3")
    text = json.loads((folder / "config.json").read_text())
    config = {"model_type": "idefics3", "scale_factor": 2}
    _write_json(folder / "config.json", config | {"text_config": text, "vision_config": ENCODER})
    colours = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.3, 0.5, 0.4]}
    _write_json(folder / "preprocessor_config.json", colours | {"size": {"longest_edge": 64}})
    _write_tokenizer(folder, r"\p{N}{1,3}", ("<fake_token_around_image>", "<global-img>"))
    tensors = {
        name.replace("model.", "model.text_model."): values
        for name, values in checkpoint_weights(text).items()
    }
    _write_safetensors(folder / "model.safetensors", tensors | _encoder_weights())
    return folder


def _encoder_weights():
    width, hidden, patch = (
        ENCODER[key] for key in ("hidden_size", "intermediate_size", "patch_size")
    )
    layer = {f"self_attn.{part}_proj": (width, width) for part in ("q", "k", "v", "out")}
    layer |= {"mlp.fc1": (hidden, width), "mlp.fc2": (width, hidden)}
    layer |= {"layer_norm1": (width,), "layer_norm2": (width,)}
    parts = {"embeddings.patch_embedding": (width, 3, patch, patch), "post_layernorm": (width,)}
    for index in range(ENCODER["num_hidden_layers"]):
        parts |= {f"encoder.layers.{index}.{name}": shape for name, shape in layer.items()}
    shapes = {
        "embeddings.position_embedding.weight": ((ENCODER["image_size"] // patch) ** 2, width)
    }
    for name, shape in parts.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    shapes = {f"model.vision_model.{name}": shape for name, shape in shapes.items()}
    shapes["model.connector.modality_projection.proj.weight"] = (WIDTH, 4 * width)
    random = np.random.RandomState(8)
    return {
        name: random.normal(1 if "norm" in name and "weight" in name else 0, 0.15, shape)
        for name, shape in shapes.items()
    }


def checkpoint_weights(config):
    random = np.random.RandomState(7)  # the legacy stream is frozen across NumPy versions
    head, kind = config.get("head_dim", WIDTH // HEADS), config["model_type"]
    shapes = {"model.embed_tokens.weight": (VOCABULARY, WIDTH), "model.norm.weight": (WIDTH,)}
    if not config["tie_word_embeddings"]:
        shapes["lm_head.weight"] = (VOCABULARY, WIDTH)
    rows = {"q": HEADS * head, "k": KEY_HEADS * head, "v": KEY_HEADS * head}
    layer = {f"self_attn.{part}_proj.weight": (count, WIDTH) for part, count in rows.items()}
    layer["self_attn.o_proj.weight"] = (WIDTH, HEADS * head)
    if experts := config.get("num_local_experts"):
        layer["block_sparse_moe.router.layer.weight"] = (experts, WIDTH)
        layer["block_sparse_moe.input_linear.weight"] = (experts, 2 * FEED_FORWARD, WIDTH)
        layer["block_sparse_moe.output_linear.weight"] = (experts, WIDTH, FEED_FORWARD)
    else:
        layer |= {f"mlp.{part}_proj.weight": (FEED_FORWARD, WIDTH) for part in ("gate", "up")}
        layer["mlp.down_proj.weight"] = (WIDTH, FEED_FORWARD)
    layer |= {f"{part}_layernorm.weight": (WIDTH,) for part in ("input", "post_attention")}
    if kind == "qwen3":
        layer |= {f"self_attn.{part}_norm.weight": (head,) for part in "qk"}
    elif kind in ("llama", "qwen2"):
        layer |= {f"self_attn.{part}_proj.bias": (count,) for part, count in rows.items()}
    if kind == "llama":
        layer["self_attn.o_proj.bias"] = (WIDTH,)
    for index in range(LAYERS):
        shapes |= {f"model.layers.{index}.{name}": shape for name, shape in layer.items()}
    return {
        name: random.normal(1 if "norm" in name else 0, 0.15, shape)
        for name, shape in shapes.items()
    }


def _write_safetensors(path, tensors):
    header, data = {}, b""
    for name, values in tensors.items():
        bf16 = (values.astype(np.float32).view(np.uint32) >> 16).astype("<u2").tobytes()
        offsets = [len(data), len(data) + len(bf16)]
        header[name] = {"dtype": "BF16", "shape": values.shape, "data_offsets": offsets}
        data += bf16
    encoded = json.dumps(header).encode()
    path.write_bytes(len(encoded).to_bytes(8, "little") + encoded + data)


def _write_tokenizer(folder, digits, specials=()):
    merges = [merge.split(" ") for merge in MERGES.split(",")]
    pieces = [*byte_characters(), *("".join(merge) for merge in merges)]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added = [
        {"id": len(pieces) + index, "content": text, "special": text != "<think>", **flags}
        for index, text in enumerate(("<|im_start|>", "<|im_end|>", "<think>", *specials))
    ]
    split = {"Regex": WORDS.replace("DIGITS", digits)}
    steps = [
        {"type": "Split", "pattern": split, "behavior": "Isolated", "invert": False},
        {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False},
    ]
    tokenizer = {
        "version": "1.0",
        "added_tokens": added,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "model": {"type": "BPE", "vocab": {p: i for i, p in enumerate(pieces)}, "merges": merges},
    }
    _write_json(folder / "tokenizer.json", tokenizer)
    template = "{% for m in messages %}<|im_start|>{{ m.content }}<|im_end|>{% endfor %}"
    _write_json(
        folder / "tokenizer_config.json", {"eos_token": "<|im_end|>", "chat_template": template}
    )


def _write_json(path, value):
    path.write_text(json.dumps(value), "utf-8")
