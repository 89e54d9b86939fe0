"""What kind of file a GGUF is: a model, a multi-token-prediction (MTP) head, or neither."""

from .header import Header

ASSISTANT, ASSISTED = "gemma4-assistant", "gemma4"
# The architectures for which llama.cpp builds a graph of the head (graph_mtp in src/models).
RUNS_ITS_HEAD = {
    *("qwen3next", "qwen35", "qwen35moe", "qwen4exp", "cohere2moe", "deepseek2"),
    *("deepseek32", "deepseek4", "xing4_0", "glm4moe", "glm-dsa", "nemotron_h_moe"),
    *("bailingmoe3", "hy_v3", "mimo2", "step35", "glm5-next", "mellum"),
}
CHOOSE_A_MODEL = "Choose a text-generation model instead."
HEADS = {"eagle3": "an EAGLE-3", "dflash": "a DFlash"}
HEAD = "drafter head"
DIFFUSION = {"dream", "llada", "llada-moe", "rnd1"}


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


def wrong_kind(header: Header) -> str | None:
    """What the file is and what to do about it, or None for a generative model."""
    kind, architecture = header.text("general.type"), header.architecture
    if kind == "mmproj" or architecture == "clip":
        return "It is a vision projector (mmproj). Choose the language model that it came with."
    if kind == "adapter" or header.text("adapter.type"):
        return "It is a LoRA adapter. Choose its base model, or a GGUF with the adapter merged in."
    if kind == "imatrix":
        return f"It is an importance matrix, used for quantising. {CHOOSE_A_MODEL}"
    if is_head(header):
        return f"It is an MTP {HEAD}, which cannot run alone. Choose it as its own model's draft."
    if architecture in HEADS or is_mtp_file(header):
        return (
            f"It is {HEADS.get(architecture, 'an MTP')} {HEAD} of a kind that Draftscope does not "
            "run. Choose the model that it belongs to."
        )
    if not header.tensors:
        return f"It is a bare vocabulary, with no weights. {CHOOSE_A_MODEL}"
    if _embeds(header):
        return f"It is an embedding or reranking model, which writes no text. {CHOOSE_A_MODEL}"
    if architecture in DIFFUSION:
        return f"It is a diffusion model, which does not write token by token. {CHOOSE_A_MODEL}"
    if architecture == "t5":
        return f"It is an encoder-decoder model, which Draftscope does not run. {CHOOSE_A_MODEL}"
    if not architecture or not header.strings("tokenizer.ggml.tokens"):
        return f"It has no vocabulary, so it is no language model. {CHOOSE_A_MODEL}"
    return None


def _embeds(header: Header) -> bool:
    architecture = header.architecture
    return (
        any(word in architecture for word in ("bert", "embed", "encoder"))
        or header.own("pooling_type") > 0
        or header.text("tokenizer.ggml.pre") == "whitespace"  # it has no token for a space
        or not header.own("attention.causal", 1)
    )
