"""What file names say about which projector is a model's, on a disk or in a repository."""

import re
from collections.abc import Iterable
from pathlib import PurePath

from .folders import is_gguf_name
from .names import model_words, quantisation_in

SUBFOLDER = "mmproj"  # in which some repositories keep them
PROJECTOR_NAME = re.compile(r"mmproj|projector", re.IGNORECASE)
# llama.cpp's older cache is one folder, whose files are named owner_repository_file.
CACHE_PREFIX = re.compile(r"([^_]+_.+[-_.]gguf_).*mmproj", re.IGNORECASE)
UNQUANTISED = ("F16", "BF16", "F32")  # in order of preference


def is_projector_name(name: str) -> bool:
    return is_gguf_name(name) and bool(PROJECTOR_NAME.search(name))


def is_named_for(projector: str, model: str) -> bool:
    """Whatever the quantisation of each."""
    if projector == f"mmproj-{model}":
        return True
    if cached := CACHE_PREFIX.match(projector):
        return model.startswith(cached[1])
    return model_words(projector) == model_words(model) != ()


def is_named_for_another(projector: str, model: str, models: Iterable[str]) -> bool:
    """mmproj-model.gguf names no model, even beside a model.gguf."""
    if is_named_for(projector, model) or not model_words(projector):
        return False
    return any(is_named_for(projector, other) for other in models)


def names_agree(projector: str, model: str) -> bool:
    """One name may say less than the other, or nothing, but not something else."""
    first, second = set(model_words(projector)), set(model_words(model))
    return first <= second or second <= first


def preference(
    projector: PurePath, model: PurePath
) -> tuple[bool, bool, bool, bool, int, PurePath]:
    """Sorts a model's projectors, best first: by name, by folder, then by a type that suits it."""
    is_quantised = _type_of(model) not in UNQUANTISED
    types = ["Q8_0", *UNQUANTISED] if is_quantised else [*UNQUANTISED, "Q8_0"]
    return (
        projector.name != f"mmproj-{model.name}",
        not is_named_for(projector.name, model.name),
        projector.parent != model.parent,
        not names_agree(projector.name, model.name),
        types.index(_type_of(projector)) if _type_of(projector) in types else len(types),
        projector,
    )


def _type_of(file: PurePath) -> str:
    return quantisation_in(file.name).replace("FP", "F")
