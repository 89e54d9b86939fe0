"""Recognises GGUF files that are sound but do not generate text."""

from .header import Header
from .heads import is_head, is_mtp_file

CHOOSE_A_MODEL = "Choose a text-generation model instead."
HEADS = {"eagle3": "an EAGLE-3", "dflash": "a DFlash"}
HEAD = "drafter head"
DIFFUSION = {"dream", "llada", "llada-moe", "rnd1"}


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
        or not header.own("attention.causal", 1)
    )
