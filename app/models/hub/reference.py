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
QUANT_IN_NAME = re.compile(
    r"(?<![A-Z0-9])((?:UD[-_.])?(?:I?Q\d(?:_[A-Z0-9]{1,3}){1,3}|TQ\d_\d|BF16|FP?16|FP?32|MXFP4|NVFP4|FP?8(?:_E\dM\d)?))(?![A-Z0-9])"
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


def quantisation_in(file_name: str) -> str:
    found = QUANT_IN_NAME.findall(file_name.upper())
    return re.sub("^UD.", "UD-", found[-1]) if found else "unknown"


def search_words(model_name: str) -> str:
    """What finds a model's repositories, whose names have no quantisation and no Ollama tag."""
    words = re.sub(QUANT_IN_NAME.pattern, "", model_name.removesuffix(":latest"), flags=re.I)
    return words.replace(":", " ").strip("-_. ")
