"""What a GGUF's name and place say about it: its quantisation, its model and its repository."""

import re
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ..system import paths
from .model_file import SHARD_NAME

QUANT_IN_NAME = re.compile(
    r"(?<![A-Z0-9])((?:UD[-_.])?(?:I?Q\d(?:_[A-Z0-9]{1,3}){1,3}|TQ\d_\d|BF16|FP?16|FP?32|MXFP4|NVFP4|FP?8(?:_E\dM\d)?))(?![A-Z0-9])"
)
# They name no model. I1 marks a quantisation that was made with an importance matrix.
FILLER_WORDS = {"MMPROJ", "PROJECTOR", "MODEL", "TEXT", "GGUF", "GGML", "I1", "HF", "MERGED"}
HUB_CACHE_FOLDER = re.compile(r"models--([\w.-]+?)--([\w.-]+)")
REPOSITORY_ID = re.compile(r"\w[\w.-]*/[\w.-]+")
LM_STUDIO_HOMES = (".lmstudio", "lm-studio")


class Origin(NamedTuple):
    repository: str
    root: Path  # the folder that stands for the repository's top


def quantisation_in(file_name: str) -> str:
    found = QUANT_IN_NAME.findall(file_name.upper())
    return re.sub("^UD.", "UD-", found[-1]) if found else "unknown"


@lru_cache(maxsize=4096)
def model_words(name: str) -> tuple[str, ...]:
    """("GEMMA", "3", "4B") for gemma-3-4b-Q8_0.gguf or its projector; none for mmproj-F16.gguf."""
    shard = SHARD_NAME.fullmatch(name)
    name = QUANT_IN_NAME.sub(" ", (shard["stem"] if shard else name).upper())
    return tuple(word for word in re.findall(r"[^\W_]+", name) if word not in FILLER_WORDS)


def origin_of(path: Path) -> Origin | None:
    """Known in Draftscope's folder, LM Studio's and the Hub's cache, which llama.cpp shares."""
    ours = paths.models_folder().absolute()
    for root in path.absolute().parents:
        shelf = root.parent.parent
        if root.parent.name == "snapshots" and (found := HUB_CACHE_FOLDER.fullmatch(shelf.name)):
            repository = f"{found[1]}/{found[2]}"
        elif shelf == ours or (shelf.name == "models" and shelf.parent.name in LM_STUDIO_HOMES):
            repository = f"{root.parent.name}/{root.name}"
        else:
            continue
        return Origin(repository, root) if REPOSITORY_ID.fullmatch(repository) else None
    return None
