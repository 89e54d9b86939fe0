"""Understands what people paste: a repository id, with a file or a quantisation, or a Hub URL."""

import re
from dataclasses import dataclass
from urllib.parse import unquote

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
