"""A vision projector (mmproj) as its header describes it: which models it fits, and its memory."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from msgspec.structs import replace

from .folders import stamp_of
from .header import Header
from .kinds import is_projector
from .model_file import UnusableModelError, read_checked_header
from .profile import Profile

GET_ITS_OWN = "Choose the mmproj file from the model's own repository."
# The most cells of an image, where they all attend to each other (mtmd_decode_use_non_causal).
# They are mtmd's defaults, by the projector's type.
NON_CAUSAL_CELLS = {
    "deepseek4v": 512, "gemma3": 256, "gemma4uv": 1120, "gemma4v": 1120, "sensenova_u1": 4096,
}  # fmt: skip
# The architectures of the models that the common types of projector are made for.
ARCHITECTURES = {
    "gemma3": ("gemma3",),
    "gemma3nv": ("gemma3n",),
    "gemma4v": ("gemma4",),
    "gemma4uv": ("gemma4",),
    "idefics3": ("llama",),
    "lfm2": ("lfm2", "lfm2moe"),
    "llama4": ("llama4",),
    "pixtral": ("llama", "mistral3"),
    "qwen2vl_merger": ("qwen2vl",),
    "qwen2.5vl_merger": ("qwen2vl",),
    "qwen3vl_merger": ("qwen3vl", "qwen3vlmoe", "qwen35", "qwen35moe"),
}
# Encoders that take an image whole, with the most patches that mtmd gives them. Others take
# squares of their image_size, one at a time.
MOST_PATCHES = {
    "gemma4v": 1120 * 9, "pixtral": 1024 * 4,
    "qwen2vl_merger": 4096 * 4, "qwen2.5vl_merger": 4096 * 4, "qwen3vl_merger": 4096 * 4,
}  # fmt: skip
WIDTHS_HELD, VALUE_BYTES = 4, 4
IMAGE_BYTES = 100_000_000


@dataclass(frozen=True)
class ProjectorFile:
    kind: str
    name: str  # its model's, from general.name
    widths: frozenset[int]  # that its rows may have
    deepstack_layers: int  # Qwen3-VL's gives further rows for so many of the model's layers
    size_bytes: int
    scratch_bytes: int

    @property
    def memory_bytes(self) -> int:
        return self.size_bytes + self.scratch_bytes

    @classmethod
    def of(cls, header: Header, size_bytes: int, file: Path | str) -> "ProjectorFile":
        if not is_projector(header):
            raise UnusableModelError(file, f"It is not a projector. {GET_ITS_OWN}")
        if not header.number("clip.has_vision_encoder"):
            raise UnusableModelError(
                file, f"It is a projector for sound, not images. {GET_ITS_OWN}"
            )
        if not header.tensors:
            raise UnusableModelError(file, f"It has no weights. {GET_ITS_OWN}")
        kind = header.text("clip.vision.projector_type") or header.text("clip.projector_type")
        deepstack = {
            t.name.split(".")[2] for t in header.tensors if t.name.startswith("v.deepstack.")
        }
        return cls(
            kind=kind,
            name=header.text("general.name"),
            widths=_widths(header),
            deepstack_layers=len(deepstack),
            size_bytes=size_bytes,
            scratch_bytes=_scratch_bytes(header, kind),
        )

    def misfit(self, model: Profile) -> str | None:
        """Why mtmd would refuse the two together."""
        if model.width not in self.widths:
            return f"its output does not have this model's width of {model.width:,}"
        if self.kind == "qwen3vl_merger" and self.deepstack_layers != model.deepstack_layers:
            return "it feeds other layers than this model reads images in"
        if self.kind == "idefics3" and not model.has_tile_tokens:
            return "it needs tokens for images that this model lacks"
        return None

    def added_to(self, model: Profile) -> Profile:
        return replace(model, projector_bytes=self.size_bytes, vision_bytes=self.memory_bytes)


def open_projector(path: Path) -> ProjectorFile:
    """Reads the header once for each state of the file."""
    found = _examine(path, stamp_of(path))
    if isinstance(found, str):
        raise UnusableModelError(path, found)
    return found


def require_own_projector(path: Path, model: Profile, model_name: str) -> None:
    if misfit := open_projector(path).misfit(model):
        problem = f"It is the projector of another model than {model_name}: {misfit}."
        raise UnusableModelError(path, f"{problem} {GET_ITS_OWN}")


@lru_cache(maxsize=256)
def _examine(path: Path, _stamp: tuple[int, ...]) -> ProjectorFile | str:
    try:
        if path.is_dir():
            return f"It is a folder. {GET_ITS_OWN}"
        return ProjectorFile.of(read_checked_header(path, "It"), path.stat().st_size, path)
    except UnusableModelError as error:
        return error.problem


def _widths(header: Header) -> frozenset[int]:
    """mtmd takes the width from a tensor of the connector, another for each type.

    projection_dim says the same, except in LLaVA's and MiniCPM's older files.
    """
    stated = header.number("clip.vision.projection_dim")
    connector = (tensor for tensor in header.tensors if not tensor.name.startswith(("v.", "a.")))
    sizes = {size for tensor in connector for size in tensor.shape}
    return frozenset({stated} if stated in sizes else {stated, *sizes})


def _scratch_bytes(header: Header, kind: str) -> int:
    width, hidden, image_size, patch_size = (
        max(1, header.number(f"clip.vision.{key}"))
        for key in ("embedding_length", "feed_forward_length", "image_size", "patch_size")
    )
    patches = MOST_PATCHES.get(kind, (image_size // patch_size) ** 2)
    return IMAGE_BYTES + patches * (WIDTHS_HELD * width + hidden) * VALUE_BYTES
