"""A model's tokenizer: text to ids, and ids to bytes."""

import ctypes
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import Any

import llama_cpp

from ..protocol.errors import PromptError
from .splitting import refuse_long_runs, with_stack_for

_PARSED_ONLY_ON_REQUEST = llama_cpp.LLAMA_TOKEN_ATTR_CONTROL | llama_cpp.LLAMA_TOKEN_ATTR_UNKNOWN
_ANCHOR = "\x01"  # merges with nothing
_UNTYPED = "\U0010fffd"
_ASCII_SPACE = " \t\n\v\f\r"


class Tokenizer:
    def __init__(self, vocab: Any, pre_tokenizer: str) -> None:
        self._vocab, self._pre_tokenizer = vocab, pre_tokenizer
        self._kind = llama_cpp.llama_vocab_type(vocab)
        self._pieces: dict[int, bytes] = {}
        self._labels: dict[int, str] = {}
        self.size: int = llama_cpp.llama_vocab_n_tokens(vocab)
        self.bos: int = llama_cpp.llama_vocab_bos(vocab)
        self.eos: int = llama_cpp.llama_vocab_eos(vocab)
        self.wants_bos = bool(llama_cpp.llama_vocab_get_add_bos(vocab)) and self.bos >= 0

    def piece(self, token: int) -> bytes:
        if token not in self._pieces:
            self._pieces[token] = self._to_bytes(token, special=False)
        return self._pieces[token]

    def spelling(self, token: int) -> bytes:
        return self.piece(token) or self.label(token).encode()

    def label(self, token: int) -> str:
        if token not in self._labels:
            piece = self._to_bytes(token, special=True)
            self._labels[token] = piece.decode("utf-8", "backslashreplace")
        return self._labels[token]

    def is_end(self, token: int) -> bool:
        return bool(llama_cpp.llama_vocab_is_eog(self._vocab, token))

    @cached_property
    def controls(self) -> dict[str, int]:
        """The control tokens, by their text."""
        tokens = (t for t in range(self.size) if self._has(t, _PARSED_ONLY_ON_REQUEST))
        return {self.label(token): token for token in tokens if self.label(token)}

    @cached_property
    def user_defined(self) -> set[str]:
        """The texts that llama.cpp turns into their tokens wherever they stand."""
        attribute = llama_cpp.LLAMA_TOKEN_ATTR_USER_DEFINED
        return {self.label(token) for token in range(self.size) if self._has(token, attribute)}

    @cached_property
    def suppressed(self) -> list[int]:
        """Tokens that the model's file forbids it to write."""
        count = ctypes.c_int32()
        tokens = llama_cpp.llama_vocab_get_suppress_tokens(self._vocab, ctypes.byref(count))
        return [tokens[index] for index in range(count.value)]

    @cached_property
    def fim(self) -> dict[str, int]:
        """Those of its tokens for filling in the middle that it has, by llama.cpp's names."""
        names = ("pre", "suf", "mid", "rep", "sep")
        found = {name: getattr(llama_cpp, f"llama_vocab_fim_{name}")(self._vocab) for name in names}
        return {name: token for name, token in found.items() if token >= 0}

    def encode(self, text: str) -> list[int]:
        """Plain text: anything that looks like a control token stays text."""
        data = text.encode("utf-8")
        fill = partial(llama_cpp.llama_tokenize, self._vocab, data, len(data))
        tokenize = partial(_filled, llama_cpp.llama_token, len(data) + 8, fill, False, False)
        if self._kind == llama_cpp.LLAMA_VOCAB_TYPE_BPE:
            refuse_long_runs(text, self._pre_tokenizer)
        elif self._kind == llama_cpp.LLAMA_VOCAB_TYPE_SPM:
            self._refuse_unspellable(text)
        return list(with_stack_for(text, tokenize))

    def encode_special(self, text: str) -> list[int]:
        return self.encode_marked(text, _UNTYPED)

    def encode_continuation(self, text: str, kept: Iterable[str] = ()) -> list[int]:
        """Text from the middle of other text, so with no space added in front.

        The control tokens in `kept` stay text.
        """
        marked = self.marked(text, kept, _UNTYPED)
        return self.encode_marked(_ANCHOR + marked, _UNTYPED)[self._anchor_length :]

    @cached_property
    def _anchor_length(self) -> int:
        return len(self.encode(_ANCHOR))

    def marked(self, text: str, kept: Iterable[str], mark: str) -> str:
        """Breaks each of `kept` with `mark`, so that neither a template nor encoding finds it."""
        for name in sorted((name for name in kept if name in text), key=len, reverse=True):
            cut = 2 * mark if name in self.user_defined else mark
            text = text.replace(name, f"{mark}{name[:-1]}{cut}{name[-1]}")
        return text

    def encode_marked(self, text: str, mark: str) -> list[int]:
        """Turns control tokens' text into control tokens, except where it has been `marked`."""
        present = sorted((name for name in self.controls if name in text), key=len, reverse=True)
        pattern = "|".join(map(re.escape, present))
        parts = re.split(f"(?<!{mark})({pattern})", text) if pattern else [text]
        controls: Sequence[int | None] = [None, *map(self.controls.get, parts[1::2]), None]
        tokens: list[int] = []
        for before, part, after in zip(controls, parts[::2], controls[1:], strict=False):
            if self._has(before, llama_cpp.LLAMA_TOKEN_ATTR_RSTRIP):
                part = part.lstrip(_ASCII_SPACE)
            if self._has(after, llama_cpp.LLAMA_TOKEN_ATTR_LSTRIP):
                part = part.rstrip(_ASCII_SPACE)
            first, *rest = (piece.replace(mark, "") for piece in part.split(2 * mark))
            tokens += self.encode(first)
            for piece in rest:
                tokens += self.encode_continuation(piece)
            if after is not None:
                tokens.append(after)
        return tokens

    def _refuse_unspellable(self, text: str) -> None:
        """SentencePiece falls back on byte tokens, and llama.cpp aborts where there are none."""
        known = self._spm_texts
        for character in set(f" {text}".replace(" ", "▁")) if known else ():
            data = character.encode()
            spellings = ({b"<0x%02X>" % byte, bytes([byte])} for byte in data)
            if data not in known and any(known.isdisjoint(either) for either in spellings):
                raise PromptError(
                    f"This model's tokenizer has no token for {character!r}. Take it out of the "
                    "prompt, or choose another model."
                )

    @cached_property
    def _spm_texts(self) -> set[bytes]:
        """Empty where every byte has a token, as is usual."""
        texts = {llama_cpp.llama_vocab_get_text(self._vocab, token) for token in range(self.size)}
        return set() if all(b"<0x%02X>" % byte in texts for byte in range(256)) else texts

    def _has(self, token: int | None, attribute: int) -> bool:
        return token is not None and bool(
            llama_cpp.llama_vocab_get_attr(self._vocab, token) & attribute
        )

    def _to_bytes(self, token: int, *, special: bool) -> bytes:
        if not 0 <= token < self.size:  # llama.cpp would abort
            return b""
        fill = partial(llama_cpp.llama_token_to_piece, self._vocab, token)
        return bytes(_filled(ctypes.c_char, 64, fill, 0, special))


def _filled(element: Any, size: int, fill: Callable[..., int], *options: int) -> Any:
    """llama.cpp answers a buffer that is too small with minus the size that it needs."""
    while (count := fill(buffer := (element * size)(), size, *options)) < 0:
        size = -count
    return buffer[:count]
