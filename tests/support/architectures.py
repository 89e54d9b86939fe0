"""The keys and tensors that llama.cpp wants of each architecture, at the smallest size."""

import gguf

ARCHITECTURES = ["llama", "gemma3", "gemma4", "lfm2", "qwen35", "mamba", "qwen3moe"]
# The further ones with delta nets, which only the kernels' tests run.
DELTA_NETS = ["qwen35moe", "qwen3next", "kimi-linear"]
HEAD, EXPERTS, FEED_FORWARD = 32, 4, 64
# Gemma 4 has four layers, of which the last two share the KV cache of the first two, as in E2B.
TRUNK_LAYERS = {"gemma4": 4, "eagle3": 1, "dflash": 5}
HEAD_LAYERS = {"qwen35": 1, "mimo2": 3}
ASSISTED_WIDTH, MAMBA_STATE = 64, 16
FEATURE_LAYERS = {"eagle3": [0, 1, 1], "dflash": [0, 1]}
BLOCK, MASK = 6, 259


def trunk_layers(architecture):
    return TRUNK_LAYERS.get(architecture, 2)


def all_layers(architecture, head):
    return trunk_layers(architecture) + (HEAD_LAYERS[architecture] if head else 0)


def describe(writer, architecture, width, head, window=16):
    heads, layers = _heads(architecture, width), all_layers(architecture, head)
    writer.add_block_count(layers)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(FEED_FORWARD)
    writer.add_head_count(heads)
    writer.add_head_count_kv({"lfm2": [0, heads], "kimi-linear": [0, 1]}.get(architecture, heads))
    writer.add_layer_norm_rms_eps(1e-5)
    if head:
        writer.add_nextn_predict_layers(HEAD_LAYERS[architecture])
    if architecture == "qwen3vl":  # M-RoPE, with no recurrent state
        writer.add_rope_dimension_sections([6, 5, 5, 0])
    if architecture == "lfm2":
        writer.add_shortconv_l_cache(3)
    if architecture.startswith(("gemma", "mimo2")):
        writer.add_sliding_window(window)
    if architecture.startswith(("gemma4", "mimo2")):
        writer.add_sliding_window_pattern([index != 1 and index != 3 for index in range(layers)])
    if architecture in ("qwen3moe", "mimo2", *DELTA_NETS):
        writer.add_expert_feed_forward_length(FEED_FORWARD)
    if architecture in ("qwen3moe", *DELTA_NETS):
        writer.add_expert_count(EXPERTS)
        writer.add_expert_used_count(2)
    if architecture in ("qwen35", "qwen35moe", "qwen3next"):
        _describe_qwen35(writer, heads)
    if architecture == "kimi-linear":
        _describe_kimi_linear(writer)
    if architecture == "mamba":
        writer.add_ssm_conv_kernel(4)
        writer.add_ssm_inner_size(2 * width)
        writer.add_ssm_state_size(MAMBA_STATE)
        writer.add_ssm_time_step_rank(HEAD)
    if architecture.startswith("gemma4"):
        _describe_gemma4(writer, architecture)
    if architecture in FEATURE_LAYERS:
        writer.add_array(f"{architecture}.target_layers", FEATURE_LAYERS[architecture])
    if architecture == "eagle3":
        writer.add_uint32("eagle3.target_hidden_size", width)
    if architecture == "dflash":
        writer.add_uint32("dflash.block_size", BLOCK)
        writer.add_mask_token_id(MASK)


def tensor_shapes(architecture, width, size, head):
    last_norm = "token_embd_norm" if architecture == "lfm2" else "output_norm"
    shapes = {"token_embd": (size, width), "output": (size, width), last_norm: (width,)}
    if architecture.startswith("gemma4"):
        shapes["rope_freqs"] = (HEAD // 2,)
    if architecture == "gemma4-assistant":
        del shapes["output"]
        shapes["nextn.pre_projection"] = (width, 2 * ASSISTED_WIDTH)
        shapes["nextn.post_projection"] = (ASSISTED_WIDTH, width)
    if architecture in FEATURE_LAYERS:
        if architecture == "eagle3":  # it uses the target's embeddings
            del shapes["token_embd"]
        shapes["fc"] = (width, len(FEATURE_LAYERS[architecture]) * width)
    if architecture == "dflash":
        shapes["enc.output_norm"] = (width,)
    for index in range(all_layers(architecture, head)):
        layer = _layer(architecture, index, width)
        if index >= trunk_layers(architecture):
            layer |= {"nextn.eh_proj": (width, 2 * width)}
            layer |= {"nextn.enorm": (width,), "nextn.hnorm": (width,)}
        shapes |= {f"blk.{index}.{name}": shape for name, shape in layer.items()}
    no_suffix = ("ssm_a", "ssm_d", ".bias")
    return {
        name if name.endswith(no_suffix) else f"{name}.weight": shape
        for name, shape in shapes.items()
    }


def _heads(architecture, width):
    return (ASSISTED_WIDTH if architecture == "gemma4-assistant" else width) // HEAD


def _describe_qwen35(writer, heads):
    writer.add_rope_dimension_count(16)
    writer.add_rope_dimension_sections([3, 3, 2, 0])
    writer.add_full_attention_interval(2)
    writer.add_ssm_conv_kernel(4)
    writer.add_ssm_inner_size(heads * HEAD)
    writer.add_ssm_state_size(HEAD)
    writer.add_ssm_time_step_rank(heads)
    writer.add_ssm_group_count(heads)


def _describe_kimi_linear(writer):
    writer.add_ssm_conv_kernel(4)
    writer.add_kda_head_dim(HEAD)
    writer.add_rope_dimension_count(16)
    writer.add_kv_lora_rank(HEAD)
    writer.add_key_length(HEAD + 16)
    writer.add_value_length(HEAD)
    writer.add_key_length_mla(HEAD + 16)
    writer.add_value_length_mla(HEAD)
    writer.add_expert_shared_count(1)
    writer.add_leading_dense_block_count(2)
    writer.add_expert_gating_func(gguf.ExpertGatingFuncType.SIGMOID)


def _describe_gemma4(writer, architecture):
    for name in ("key_length", "value_length", "key_length_swa", "value_length_swa"):
        writer.add_uint32(f"{architecture}.attention.{name}", HEAD)
    writer.add_embedding_length_per_layer_input(0)
    writer.add_shared_kv_layers(2)
    if architecture == "gemma4-assistant":
        writer.add_embedding_length_out(ASSISTED_WIDTH)
        writer.add_nextn_predict_layers(trunk_layers(architecture))


def _mamba_layer(width):
    inner = 2 * width
    layer = {"attn_norm": (width,), "ssm_in": (2 * inner, width), "ssm_out": (width, inner)}
    layer |= {"ssm_conv1d": (inner, 4), "ssm_conv1d.bias": (inner,), "ssm_d": (inner,)}
    layer |= {"ssm_x": (HEAD + 2 * MAMBA_STATE, inner), "ssm_a": (inner, MAMBA_STATE)}
    return layer | {"ssm_dt": (inner, HEAD), "ssm_dt.bias": (inner,)}


def _layer(architecture, index, width):
    if architecture == "mamba":
        return _mamba_layer(width)
    if architecture == "kimi-linear":
        return _kimi_linear_layer(index, width)
    layer = {"attn_norm": (width,), "ffn_norm": (width,), "ffn_down": (width, FEED_FORWARD)}
    layer |= {"ffn_gate": (FEED_FORWARD, width), "ffn_up": (FEED_FORWARD, width)}
    if architecture == "lfm2" and index == 0:
        layer |= {"shortconv.conv": (width, 3), "shortconv.in_proj": (3 * width, width)}
        layer |= {"shortconv.out_proj": (width, width)}
    elif architecture == "mimo2":
        layer |= {"attn_qkv": (3 * width, width), "attn_output": (width, width)}
    elif architecture == "eagle3":  # its input is an embedding and a hidden state, concatenated
        layer |= {f"attn_{part}": (width, 2 * width) for part in "qkv"}
        layer |= {"attn_output": (width, width), "attn_norm_2": (width,)}
    elif architecture == "gemma4-assistant":
        layer |= {"attn_q": (ASSISTED_WIDTH, width), "attn_output": (width, ASSISTED_WIDTH)}
        layer |= {"attn_q_norm": (HEAD,), "layer_output_scale": (1,)}
    else:
        layer |= {f"attn_{part}": (width, width) for part in ("q", "k", "v", "output")}
        if architecture != "llama":
            layer |= {"attn_q_norm": (HEAD,), "attn_k_norm": (HEAD,)}
    if architecture.startswith("gemma"):
        layer |= {"post_attention_norm": (width,), "post_ffw_norm": (width,)}
    if architecture in DELTA_NETS:
        layer |= {f"ffn_{part}_shexp": layer[f"ffn_{part}"] for part in ("gate", "up", "down")}
        layer["ffn_gate_inp_shexp"] = (width,)
    if architecture in ("qwen3moe", *DELTA_NETS):
        for part in ("gate", "up", "down"):
            layer[f"ffn_{part}_exps"] = (EXPERTS, *layer.pop(f"ffn_{part}"))
        layer["ffn_gate_inp"] = (EXPERTS, width)
    if architecture in ("qwen35", *DELTA_NETS):
        layer = _qwen35_layer(layer, index, width)
    if architecture == "qwen3next" and index == 0:
        layer["ssm_ba"] = (layer.pop("ssm_beta")[0] + layer.pop("ssm_alpha")[0], width)
    return layer


def _kimi_linear_layer(index, width):
    heads = width // HEAD
    layer = {"attn_norm": (width,), "ffn_norm": (width,), "ffn_down": (width, FEED_FORWARD)}
    layer |= {"ffn_gate": (FEED_FORWARD, width), "ffn_up": (FEED_FORWARD, width)}
    layer["attn_output"] = (width, width)
    if index > 0:  # latent attention
        layer |= {"attn_q": (heads * (HEAD + 16), width), "attn_kv_a_mqa": (HEAD + 16, width)}
        layer |= {"attn_k_b": (heads, HEAD, HEAD), "attn_v_b": (heads, HEAD, HEAD)}
        return layer | {"attn_kv_a_norm": (HEAD,)}
    for part in "qkv":
        layer |= {f"attn_{part}": (width, width), f"ssm_conv1d_{part}": (width, 1, 4)}
    for part in "fg":
        layer |= {f"ssm_{part}_a": (HEAD, width), f"ssm_{part}_b": (width, HEAD)}
    layer |= {"ssm_beta": (heads, width), "ssm_a": (heads, 1), "ssm_dt.bias": (width,)}
    return layer | {"ssm_norm": (HEAD,)}


def _qwen35_layer(layer, index, width):
    heads = width // HEAD
    layer["post_attention_norm"] = layer.pop("ffn_norm")
    layer["attn_q"] = (2 * width, width)
    if index > 0:
        return layer
    layer = {name: shape for name, shape in layer.items() if "attn_" not in name}
    layer |= {"attn_norm": (width,), "attn_qkv": (3 * width, width), "attn_gate": (width, width)}
    layer |= {"ssm_conv1d": (3 * width, 4), "ssm_dt.bias": (heads,), "ssm_a": (heads,)}
    layer |= {"ssm_beta": (heads, width), "ssm_alpha": (heads, width), "ssm_norm": (HEAD,)}
    return layer | {"ssm_out": (width, width)}
