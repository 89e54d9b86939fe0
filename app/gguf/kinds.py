"""What kind of file a GGUF is: a model, a head that drafts for one, or neither."""

from ..protocol.drafters import DRAFTERS
from .header import Header

ASSISTANT, ASSISTED = "gemma4-assistant", "gemma4"  # the architectures of a head and its target
# The architectures for which llama.cpp builds a graph of the head (graph_mtp in src/models).
RUNS_ITS_HEAD = {
    *("qwen3next", "qwen35", "qwen35moe", "qwen4exp", "cohere2moe", "deepseek2"),
    *("deepseek32", "deepseek4", "xing4_0", "glm4moe", "glm-dsa", "nemotron_h_moe"),
    *("bailingmoe3", "hy_v3", "mimo2", "step35", "glm5-next", "mellum"),
}
CHOOSE_A_MODEL = "Choose a text-generation model instead."
# These heads read the inputs of the target's layers, which only some graphs expose (t_layer_inp).
FEATURE_HEADS = ("eagle3", "dflash")
EXPOSES_LAYER_INPUTS = {
    *("llama", "qwen3", "qwen3moe", "qwen3next", "qwen3vl", "qwen35", "qwen35moe", "qwen4exp"),
    *("gemma4", "gpt-oss", "lfm2", "lfm2moe", "lfm3", "mimo2", "nemotron_h", "nemotron_h_moe"),
    *("granite", "granitemoe", "granitehybrid", "graniteswitch", "granite_swa", "minicpm"),
    *("deepseek4", "deepseek41", "minimax-01", "minimax-m2", "minimax-m3", "mistral-large4"),
    *("hunyuan_vl", "hunyuan-dense", "muse-glimmer", "muse-spark", "bailingmoe3", "clover_moe"),
    *("flint", "k2-horizon", "maion-coder", "nanbeige", "ricursive", "sensenova_u1", "zaya1"),
}
# They share DFlash's architecture, but pick their guesses in other ways.
DFLASH_VARIANTS = {"markov_w1.weight": "DSpark", "selector_hidden.weight": "DFlash 2"}
HEAD = "drafter head"
OLLAMA_ARCHITECTURES = ("gptoss", "qwen25vl", "mllama", "glm4moelite", "deepseekocr", "olmo3")
UNSUPPORTED_KINDS = {
    "a diffusion model, which does not write token by token": (
        "dream", "llada", "llada-moe", "rnd1",
    ),
    "an encoder-decoder model, which Draftscope does not run": ("t5",),
    "part of a speech model, which writes sound": (
        "qwen3tts", "pockettts", "moshi", "zonos3", "kokoro", "tiny-voca", "wavtokenizer-dec",
    ),
    "a decision model, which gives scores and writes no text": ("clef", "vllm-decision2"),
}  # fmt: skip


def has_head(header: Header) -> bool:
    """Whether the file has an MTP head that llama.cpp can run, alone or built into a model."""
    if header.architecture == ASSISTANT:
        return True
    projects = any(".nextn.eh_proj" in tensor.name for tensor in header.tensors)
    return projects and head_layers(header) > 0 and header.architecture in RUNS_ITS_HEAD


def is_mtp_file(header: Header) -> bool:
    """An MTP head in a file of its own has its target's architecture, and none of its layers.

    Gemma 4's head is the exception: it is an architecture of its own.
    """
    has_trunk = any(tensor.name.startswith("blk.0.") for tensor in header.tensors)
    return header.architecture == ASSISTANT or (head_layers(header) > 0 and not has_trunk)


def head_drafter(header: Header) -> str:
    """The drafter that runs this file, if it is a head and can run."""
    if header.architecture in FEATURE_HEADS:
        return "" if _unsupported_head(header) else header.architecture
    return "head" if is_mtp_file(header) and has_head(header) else ""


def is_head(header: Header) -> bool:
    return bool(head_drafter(header))


def feature_layers(header: Header) -> tuple[int, ...]:
    """The target's layers whose inputs an EAGLE-3 or DFlash head reads."""
    return tuple(header.numbers(f"{header.architecture}.target_layers"))


def _unsupported_head(header: Header) -> str:
    """Names an EAGLE-3 or DFlash head that we cannot run, such as "a DSpark". Otherwise ""."""
    if header.architecture == "dflash":
        if variants := DFLASH_VARIANTS.keys() & {tensor.name for tensor in header.tensors}:
            return f"a {DFLASH_VARIANTS[min(variants)]}"
        if any("lilicorr" in key for key in header.values):
            return "a LiLiCorr"
        if header.number("tokenizer.ggml.mask_token_id", -1) < 0:
            return "a DFlash"
    if min(feature_layers(header), default=-1) < 0:
        return "an EAGLE-3" if header.architecture == "eagle3" else "a DFlash"
    return ""


def head_layers(header: Header) -> int:
    return header.own("nextn_predict_layers")


def target_signature(header: Header) -> tuple[str, int, int]:
    """What a head has in common with its target: architecture, width and number of tokens."""
    tokens = len(header.strings("tokenizer.ggml.tokens"))
    if header.architecture == ASSISTANT:
        return ASSISTED, header.own("embedding_length_out"), tokens
    width = header.own("embedding_length")
    if header.architecture in FEATURE_HEADS:  # they name no architecture
        return "", header.own("target_hidden_size", width), tokens
    return header.architecture, width, tokens


def is_projector(header: Header) -> bool:
    return header.text("general.type") == "mmproj" or header.architecture == "clip"


def wrong_kind(header: Header) -> str | None:
    """What the file is and what to do about it, or None for a generative model."""
    kind, architecture = header.text("general.type"), header.architecture
    if is_projector(header):
        return "It is a vision projector (mmproj). Choose the language model that it came with."
    if kind == "adapter" or header.text("adapter.type"):
        return "It is a LoRA adapter. Choose its base model, or a GGUF with the adapter merged in."
    if kind == "imatrix":
        return f"It is an importance matrix, used for quantising. {CHOOSE_A_MODEL}"
    if drafter := head_drafter(header):
        name = DRAFTERS[drafter].file_kind.replace("head", HEAD)
        article = "a" if drafter == "dflash" else "an"
        return (
            f"It is {article} {name}, which cannot run alone. Choose it as its own model's draft."
        )
    if architecture in FEATURE_HEADS or is_mtp_file(header):
        name = _unsupported_head(header) if architecture in FEATURE_HEADS else "an MTP"
        return (
            f"It is {name} {HEAD} of a kind that Draftscope does not run. Choose the model that "
            "it belongs to."
        )
    for what, architectures in UNSUPPORTED_KINDS.items():
        if architecture in architectures:
            return f"It is {what}. {CHOOSE_A_MODEL}"
    if not header.tensors:
        return f"It is a bare vocabulary, with no weights. {CHOOSE_A_MODEL}"
    if _is_embedding_model(header):
        return f"It is an embedding or reranking model, which writes no text. {CHOOSE_A_MODEL}"
    if not architecture or not header.strings("tokenizer.ggml.tokens"):
        return f"It has no vocabulary, so it is no language model. {CHOOSE_A_MODEL}"
    return None


def _is_embedding_model(header: Header) -> bool:
    # Despite its name, pangu-embedded is a chat model (for embedded devices).
    architecture = header.architecture.replace("pangu-embedded", "")
    return (
        any(word in architecture for word in ("bert", "embed", "encoder"))
        or header.own("pooling_type") > 0
        or header.text("tokenizer.ggml.pre") == "whitespace"  # it has no token for a space
        or not header.own("attention.causal", 1)
    )


def load_remedy(header: Header, cause: str) -> str:
    """What to get instead of a file that llama.cpp refused for `cause`."""
    sections = header.numbers(f"{header.architecture}.rope.dimension_sections")
    # Ollama puts the vision and audio encoders in the model's file, where llama.cpp has an mmproj.
    has_encoders = any(tensor.name.startswith(("v.", "a.", "mm.")) for tensor in header.tensors)
    if has_encoders or len(sections) == 3 or header.architecture in OLLAMA_ARCHITECTURES:
        return (
            "It is laid out as Ollama's own variant of the model, which only Ollama runs. Get the "
            "model's GGUF from Hugging Face instead: `draftscope models search` finds it."
        )
    if any(sign in cause for sign in ("unknown", "invalid ggml type", "unsupported")):
        return (
            "It was made for a newer llama.cpp, or for a fork. Update Draftscope, or get a GGUF of "
            "the model from another publisher."
        )
    return "Download it again, or get a GGUF of the model from another publisher."
