"""Recognises multi-token-prediction (MTP) heads, and the targets that they belong to."""

from .header import Header

ASSISTANT, ASSISTED = "gemma4-assistant", "gemma4"
# The architectures for which llama.cpp builds a graph of the head (graph_mtp in src/models).
RUNS_ITS_HEAD = {
    *("qwen3next", "qwen35", "qwen35moe", "qwen4exp", "cohere2moe", "deepseek2"),
    *("deepseek32", "deepseek4", "xing4_0", "glm4moe", "glm-dsa", "nemotron_h_moe"),
    *("bailingmoe3", "hy_v3", "mimo2", "step35", "glm5-next", "mellum"),
}


def has_head(header: Header) -> bool:
    """One that llama.cpp can run, whether or not the file has more."""
    if header.architecture == ASSISTANT:
        return True
    projects = any(".nextn.eh_proj" in tensor.name for tensor in header.tensors)
    return projects and head_layers(header) > 0 and header.architecture in RUNS_ITS_HEAD


def is_mtp_file(header: Header) -> bool:
    """Gemma 4's aside, it bears its target's architecture, but only the layers after the last."""
    has_trunk = any(tensor.name.startswith("blk.0.") for tensor in header.tensors)
    return header.architecture == ASSISTANT or (head_layers(header) > 0 and not has_trunk)


def is_head(header: Header) -> bool:
    return is_mtp_file(header) and has_head(header)


def head_layers(header: Header) -> int:
    return header.own("nextn_predict_layers")


def outline(header: Header) -> tuple[str, int, int]:
    """What a head has in common with its target: architecture, width and number of tokens."""
    tokens = len(header.strings("tokenizer.ggml.tokens"))
    if header.architecture == ASSISTANT:
        return ASSISTED, header.own("embedding_length_out"), tokens
    return header.architecture, header.own("embedding_length"), tokens
