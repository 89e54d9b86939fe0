"""Finds the projector (mmproj) by which a model sees images.

No key of a GGUF ties the two, and another model's projector of the same width loads and then
describes nonsense. So one is taken only where names, headers or the folder say that it belongs.
Every request asks, so a call lists a few folders, and reads a header only once.
"""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from ..protocol.requests import AUTO_PROJECTOR
from ..system import paths
from .folders import is_gguf_name, names_in, stamp_of
from .model_file import UnusableModelError, model_name, model_paths, open_model
from .names import QUANT_IN_NAME, model_words, origin_of
from .ollama import is_blob, ollama_models
from .profile import Profile
from .projector_file import ARCHITECTURES, NON_CAUSAL_CELLS, ProjectorFile, open_projector
from .projector_names import (
    SUBFOLDER,
    is_named_for,
    is_named_for_another,
    is_projector_name,
    names_agree,
    preference,
)

SIZE_WORD = re.compile(r"[AE]?\d+[BM]")  # as in 4B, E4B or 256M
ProfileOf = Callable[[Path], Profile | None]


def largest_non_causal_image(path: Path) -> int:
    """The cells that one pass of the target must have room for; 0 if an image may be split."""
    with suppress(UnusableModelError):
        return NON_CAUSAL_CELLS.get(open_projector(path).kind, 0)
    return 0


def projector_bytes(path: Path) -> int:
    """The memory that it takes once an image has come. 0 for a file that cannot be read."""
    with suppress(UnusableModelError):
        return open_projector(path).memory_bytes
    return 0


def with_projector(model: Profile, projector: Path | None) -> Profile:
    """The profile whose estimate of memory counts the projector."""
    with suppress(UnusableModelError):
        return open_projector(projector).added_to(model) if projector else model
    return model


def chosen_projector(target: Path, choice: str | None) -> Path | None:
    """`choice` is a set-up's: a path, AUTO_PROJECTOR or None."""
    if choice == AUTO_PROJECTOR:
        return projector_beside(target)
    return Path(choice) if choice else None


def model_profile(path: Path) -> Profile | None:
    """None for a file that is no model. Reads the header once for each state of the file."""
    return _profile(path, tuple(map(stamp_of, model_paths(path))))


def projector_beside(target: Path, profile_of: ProfileOf = model_profile) -> Path | None:
    return next(projectors_of(target, profile_of), None)


def projectors_of(target: Path, profile_of: ProfileOf = model_profile) -> Iterator[Path]:
    """Best first. `profile_of` lets the library answer from its cache."""
    for path in nearby_projectors(target := target.absolute()):
        try:
            projector = open_projector(path)
        except UnusableModelError:
            continue
        if (model := profile_of(target)) is None or model.head_of:
            return
        if not projector.misfit(model) and _belongs(path, projector, target, model, profile_of):
            yield path
    # A link to a model in another folder. The Hub's cache links to blobs, which have no suffix.
    real = Path(os.path.realpath(target))
    if os.path.islink(target) and is_gguf_name(real.name) and os.path.isfile(real):
        yield from projectors_of(real)


def nearby_projectors(target: Path) -> list[Path]:
    """The files that might be its projector, going by names alone, best first."""
    if is_blob(target := target.absolute()):
        return list(_ollama_projectors(target, stamp_of(target.parent)))
    found = [
        folder / name
        for folder in _folders(target)
        for name in names_in(folder)
        if is_projector_name(name)
    ]
    return sorted(found, key=lambda path: preference(path, target))


def _folders(target: Path) -> list[Path]:
    folders = [target.parent]
    if origin := origin_of(target):
        folders += [above for above in target.parents if above.is_relative_to(origin.root)]
        if origin.root.parent.name == "snapshots":  # each file lies under its own commit
            folders += [
                origin.root.with_name(name) for name in sorted(names_in(origin.root.parent))
            ]
        # We write in no other app's folder, so a projector fetched for its model lies in ours.
        folders += [origin.root, paths.models_folder() / origin.repository]
    elif _is_quantisation_folder(target):
        folders.append(target.parent.parent)
    folders += [folder / SUBFOLDER for folder in folders]
    return list(dict.fromkeys(folders))


def _is_quantisation_folder(model: Path) -> bool:
    """Repositories keep shards in folders such as Q8_0 or NAME-Q8_0, below their projector."""
    folder = model.parent.name
    is_its_name = folder == model_name(model) and QUANT_IN_NAME.search(folder.upper())
    return bool(is_its_name or QUANT_IN_NAME.fullmatch(folder.upper()))


def _belongs(
    path: Path, projector: ProjectorFile, target: Path, model: Profile, profile_of: ProfileOf
) -> bool:
    if is_blob(target) or is_named_for(path.name, target.name):
        return True
    if _is_same_name(projector.name, model.name):
        return True
    others = _other_models(target, path)
    if is_named_for_another(path.name, target.name, (other.name for other in others)):
        return False
    if origin_of(target):  # the two came from one repository
        return True
    if not names_agree(path.name, target.name) or not _may_be_for(projector, target, model):
        return False
    # Nothing names its model, so no other model here may be as likely.
    for other in others:
        if (rival := profile_of(other)) and not rival.head_of:
            is_likely = not projector.misfit(rival) and _may_be_for(projector, other, rival)
            is_ruled_out = projector.kind in ARCHITECTURES and not is_likely
            if not is_ruled_out and not _is_same_name(rival.name, model.name):
                return False
    return True


def _is_same_name(first: str, second: str) -> bool:
    return model_words(first) == model_words(second) != ()


def _may_be_for(projector: ProjectorFile, target: Path, model: Profile) -> bool:
    """general.name is often a folder's name, so it counts only where it gives a model's size."""
    if model.architecture not in ARCHITECTURES.get(projector.kind, (model.architecture,)):
        return False
    if not any(map(SIZE_WORD.fullmatch, model_words(projector.name))):
        return True
    names = [name for name in (model.name, model_name(target)) if model_words(name)]
    return not names or any(names_agree(projector.name, name) for name in names)


def _other_models(target: Path, projector: Path) -> list[Path]:
    """Those that could find this projector too, without the target's other quantisations."""
    top = projector.parent.parent if projector.parent.name == SUBFOLDER else projector.parent
    below = [top / name for name in names_in(top) if QUANT_IN_NAME.search(name.upper())]
    return [
        folder / name
        for folder in {top, target.parent, *below}
        for name in names_in(folder)
        if is_gguf_name(name)
        and not is_projector_name(name)
        and model_words(name) != model_words(target.name)
        and (folder in (top, target.parent) or _is_quantisation_folder(folder / name))
    ]


@lru_cache(maxsize=256)
def _profile(path: Path, _stamps: object) -> Profile | None:
    try:
        return open_model(path).profile
    except UnusableModelError:
        return None


@lru_cache(maxsize=64)
def _ollama_projectors(weights: Path, _blobs_stamp: object) -> tuple[Path, ...]:
    models = ollama_models(weights.parent.parent)
    return tuple(
        model.projector for model in models if model.weights == weights and model.projector
    )
