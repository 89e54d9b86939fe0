"""Understands what people paste: a repository id, with a file or a quantisation, or a Hub URL."""

import re
from dataclasses import dataclass
from urllib.parse import unquote

from ...gguf.names import QUANT_IN_NAME

REFERENCE = re.compile(
    r"(?:(?:https?://)?(?:www\.)?(?:huggingface|hf)\.co/|hf://)?"
    r"(?P<repository>\w[\w.-]*/[\w.-]+)"
    r"(?::(?P<quantisation>[\w-]+)"
    r"|/(?:(?:blob|resolve)/[^/]+/)?(?P<file>[^?#]+\.gguf)"
    r"|/(?:tree/[^?#]*)?)?"
    r"(?:[?#].*)?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Reference:
    repository: str
    file: str | None = None
    quantisation: str | None = None


def parse_reference(text: str) -> Reference | None:
    found = REFERENCE.fullmatch(text.strip())
    if not found or found["repository"].lower().endswith(".gguf"):
        return None
    file, quantisation = found["file"], found["quantisation"]
    return Reference(
        found["repository"], file and unquote(file), quantisation and quantisation.upper()
    )


def search_words(model_name: str) -> str:
    """What finds a model's repositories, whose names have no quantisation and no Ollama tag."""
    words = re.sub(QUANT_IN_NAME.pattern, "", model_name.removesuffix(":latest"), flags=re.I)
    return words.replace(":", " ").strip("-_. ")
