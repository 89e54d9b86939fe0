"""From what the user typed for --target and --draft to the files that will run."""

from pathlib import Path

from ..core.errors import InputError
from ..core.requests import Placement, Setup, well_formed
from ..core.watcher import Watcher
from ..models.library import OURS, find_models
from . import starter


def find_model(name: str) -> Path:
    """A path, or the name of a model in the library."""
    path = Path(name).expanduser()
    if well_formed(str(path.absolute())) != str(path.absolute()):
        raise InputError(f"The path {well_formed(name)} is not valid UTF-8. Rename it.")
    if path.exists():
        return path.absolute()
    wanted = name.strip().lower()
    found = [one for one in find_models() if wanted in (one.name.lower(), one.path.name.lower())]
    found = [one for one in found if one.source == OURS] or found
    if len(found) > 1:
        choices = " or ".join(str(one.path) for one in found[:3])
        raise InputError(f"Several models are called {name}. Give a path: {choices}.")
    if not found:
        raise InputError(
            f"{name} is neither a file nor a model in the library. Check the path, or see "
            "`draftscope models list`."
        )
    return found[0].path


def choose_setup(
    target: str | None, draft: str | None, placement: Placement, watcher: Watcher
) -> Setup:
    """With no target, the starter pair, which is fetched if it is missing."""
    draft_path = find_model(draft) if draft else None
    if target:
        target_path = find_model(target)
    else:
        target_path, starter_draft = starter.fetch_starter(watcher)
        draft_path = draft_path or starter_draft
    return Setup(
        target=str(target_path), draft=str(draft_path) if draft_path else None, placement=placement
    )
