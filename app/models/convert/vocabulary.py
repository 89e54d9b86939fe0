"""A checkpoint's tokenizer.json, as a GGUF vocabulary."""

from pathlib import Path

import gguf
import msgspec

from ...protocol.errors import InputError
from .config import USE_READY_GGUF, read_json_text


def _word_pattern(digits: str) -> str:
    return (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
        + digits
        + r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )


# The value of tokenizer.ggml.pre, by the steps of the checkpoint's pre-tokenizer. A wrong value
# still loads and then tokenises wrongly, so anything unlisted is refused.
PRE_TOKENIZERS: dict[tuple[str, ...], str] = {
    ("words",): "gpt-2",
    ("digits", "words"): "smollm",
    (_word_pattern(r"\p{N}{1,3}"), "bytes"): "llama-bpe",
    (_word_pattern(r"\p{N}"), "bytes"): "qwen2",
}


class Step(msgspec.Struct):
    type: str
    pretokenizers: list["Step"] = []
    pattern: dict[str, str] = {}
    use_regex: bool = True
    individual_digits: bool = False
    add_prefix_space: bool = False

    def signature(self) -> tuple[str, ...]:
        match self.type:
            case "Sequence":
                return tuple(part for step in self.pretokenizers for part in step.signature())
            case "Split":
                return (self.pattern.get("Regex", ""),)
            case "ByteLevel" if not self.add_prefix_space:
                return ("words" if self.use_regex else "bytes",)
            case "Digits" if self.individual_digits:
                return ("digits",)
        return (self.type,)


class AddedToken(msgspec.Struct):
    id: int
    content: str
    special: bool = False

    @property
    def token_type(self) -> gguf.TokenType:
        # Publishers leave some markers such as <|fim_pad|> unflagged; llama.cpp's files do not.
        marker = self.content.startswith(("<|", "<｜")) and self.content.endswith(("|>", "｜>"))
        return gguf.TokenType.CONTROL if self.special or marker else gguf.TokenType.USER_DEFINED


class Pieces(msgspec.Struct):
    vocab: dict[str, int] | list[object]


class TokenizerJson(msgspec.Struct):
    model: Pieces
    pre_tokenizer: Step | None = None
    added_tokens: list[AddedToken] = []


def write_vocabulary(writer: gguf.GGUFWriter, folder: Path, size: int) -> None:
    tokenizer = msgspec.json.decode(read_json_text(folder / "tokenizer.json"), type=TokenizerJson)
    steps = tokenizer.pre_tokenizer
    pre_tokenizer = PRE_TOKENIZERS.get(steps.signature()) if steps else None
    if not pre_tokenizer or not isinstance(tokenizer.model.vocab, dict):
        raise InputError(
            "The converter reads the tokenizers of Llama 3, Qwen, SmolLM, Granite and GPT-2, and "
            f"this model has another kind. {USE_READY_GGUF}"
        )
    entries = {
        token: (text, gguf.TokenType.NORMAL) for text, token in tokenizer.model.vocab.items()
    }
    entries |= {added.id: (added.content, added.token_type) for added in tokenizer.added_tokens}
    if max(entries) >= size:
        raise InputError(
            f"tokenizer.json has {max(entries) + 1:,} tokens but config.json allows {size:,}. "
            "Take both files from the same model."
        )
    rows = [entries.get(token, (f"[PAD{token}]", gguf.TokenType.UNUSED)) for token in range(size)]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre_tokenizer)
    writer.add_token_list([text for text, _ in rows])
    writer.add_token_types([token_type for _, token_type in rows])
    special = gguf.SpecialVocab(folder, load_merges=True, n_vocab=size)
    # Without this key, llama.cpp adds a BOS token for some pre-tokenizers, such as llama-bpe.
    special.add_special_token.setdefault("bos", False)
    special.add_to_gguf(writer, quiet=True)
