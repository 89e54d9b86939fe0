"""The models on this computer, described from their headers and cached."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import combinations, starmap
from pathlib import Path

import msgspec
from msgspec import Struct

from .. import __version__
from ..gguf.folders import stamp_of
from ..gguf.kinds import wrong_kind
from ..gguf.model_file import UnusableModelError, model_paths, open_model
from ..gguf.pairing import Vocabulary, judge, may_share_tokenizer
from ..gguf.profile import Profile
from ..gguf.projectors import projectors_of, with_projector
from ..protocol.drafters import DRAFTERS
from ..protocol.errors import DraftscopeError, InputError
from ..protocol.events import Progress
from ..protocol.requests import well_formed
from ..system import paths
from ..system.progress import Monitor
from ..system.store import Stored
from ..system.units import format_bytes, format_parameters
from ..system.writing import explaining_write_errors
from .discovery import FoundModel, distinct, in_folder, in_other_apps
from .dry_run import DryRunner

OURS, ADDED = "Draftscope", "Added folder"
# A profile that was cached before one of its fields existed would hold that field's default.
CACHE_RELEASE = f"{__version__}, {len(Profile.__struct_fields__)} fields"


class LibraryEntry(Struct, kw_only=True):
    path: str
    name: str
    source: str
    usable: bool
    problem: str | None
    profile: Profile | None
    pairs_with: list[str] = []  # by path: models with its tokenizer, its heads, or its targets
    projector: str | None = None  # the path of the file by which it sees images

    def cells(self) -> list[str]:
        """Name, architecture, parameters, quantisation, size, context and source."""
        facts, model = ["cannot run", "", "", "", ""], self.profile
        if model:
            kind = DRAFTERS[model.drafter].file_kind if model.head_of else model.architecture
            facts = [kind, format_parameters(model.parameters), model.quantisation]
            facts += [format_bytes(model.stored_bytes), f"{model.context:,}"]
        return [self.name, *facts, self.source]


class Folders(Stored):
    FILE = "library.json"
    folders: list[str] = []


class Examined(Struct):
    """What is known of one model's files, for as long as their `stamp` stays the same."""

    stamp: list[int]  # the size, mtime and ctime of each shard
    problem: str | None
    profile: Profile | None
    had_dry_run: bool = msgspec.field(name="rehearsed", default=False)
    fingerprint: str = ""  # taken only of those that were considered as drafts

    @property
    def needs_dry_run(self) -> bool:
        return not self.problem and not self.had_dry_run

    def note_dry_run(self, problem: str | None) -> None:
        self.had_dry_run = True
        if problem:
            self.problem, self.profile = problem, None


class HeaderCache(Stored):
    """It only saves time, so a cache that another release wrote is discarded."""

    FILE = "library-cache.json"
    IS_CACHE = True
    release: str = CACHE_RELEASE
    files: dict[str, Examined] = {}
    shares_tokenizer: dict[str, bool] = {}

    def examined(self, path: Path) -> Examined:
        key, stamp = well_formed(str(path)), _stamp(path)
        if key != str(path):
            self.files[key] = Examined(stamp, "Its path is not valid UTF-8. Rename it.", None)
        elif key not in self.files or self.files[key].stamp != stamp:
            try:
                model = open_model(path, or_head=True)
                self.files[key] = Examined(stamp, wrong_kind(model.header), model.profile)
            except UnusableModelError as error:
                self.files[key] = Examined(stamp, error.problem, None)
        return self.files[key]

    def projectors(self, model: Path) -> list[Path]:
        """Best first. No header of a model is read again."""
        return list(projectors_of(model, lambda path: self.examined(path).profile))


@contextmanager
def header_cache() -> Iterator[HeaderCache]:
    """Saves it afterwards, if it has changed."""
    cache = HeaderCache.load()
    cache = cache if cache.release == CACHE_RELEASE else HeaderCache()
    before = msgspec.json.encode(cache)
    yield cache
    cache.files = {file: known for file, known in cache.files.items() if os.path.exists(file)}
    if msgspec.json.encode(cache) != before:
        with suppress(DraftscopeError):
            cache.save()


class Tokenizers:
    """Says which models share a tokenizer. Two vocabularies are compared only once."""

    def __init__(self, cache: HeaderCache) -> None:
        self._verdicts = cache.shares_tokenizer
        self._vocabularies: dict[str, Vocabulary] = {}

    def are_shared(self, path: Path, model: Profile, other_path: Path, other: Profile) -> bool:
        if model.vocabulary_digest == other.vocabulary_digest:
            return True
        if not may_share_tokenizer(model.vocabulary_size, other.vocabulary_size):
            return False
        key = " ".join(sorted((model.vocabulary_digest, other.vocabulary_digest)))
        if key not in self._verdicts:
            with suppress(UnusableModelError):  # the file changed since it was examined
                verdict = judge(self._vocabulary(path, model), self._vocabulary(other_path, other))
                self._verdicts[key] = verdict.shares_tokenizer
        return self._verdicts.get(key, False)

    def _vocabulary(self, path: Path, model: Profile) -> Vocabulary:
        if model.vocabulary_digest not in self._vocabularies:
            self._vocabularies[model.vocabulary_digest] = Vocabulary.of(open_model(path).header)
        return self._vocabularies[model.vocabulary_digest]


def added_folders() -> list[Path]:
    return [Path(folder) for folder in Folders.load().folders]


def set_added_folders(folders: Sequence[Path]) -> None:
    unique = dict.fromkeys(str(require_utf8(folder).absolute()) for folder in folders)
    Folders(folders=list(unique)).save()


def find_models(only: Sequence[Path] = ()) -> list[FoundModel]:
    """Draftscope's folder is searched first, so that a file in two places is listed as its own."""
    if only:
        return distinct(found for folder in only for found in in_folder(folder, "Folder"))
    added = [found for folder in added_folders() for found in in_folder(folder, ADDED)]
    return distinct([*in_folder(paths.models_folder(), OURS), *added, *in_other_apps()])


def list_models(only: Sequence[Path] = (), monitor: Monitor | None = None) -> list[LibraryEntry]:
    monitor = monitor or Monitor()
    with header_cache() as cache:
        found = [(model, cache.examined(model.path)) for model in find_models(only)]
        # If no engine can start, files are judged by their headers, and get a dry run next time.
        with suppress(DraftscopeError), closing(DryRunner(monitor)) as dry_runner:
            for done, (model, known) in enumerate(found):
                if known.needs_dry_run:
                    monitor.report(Progress("Checking new models (once)", done, len(found)))
                    known.note_dry_run(dry_runner.problem(model.path))
        entries = _with_projectors(list(starmap(_entry, found)), cache)
        _link_pairs(entries, Tokenizers(cache))
    return sorted(entries, key=lambda entry: (not entry.usable, entry.name.lower()))


def is_ours(path: Path) -> bool:
    """False for a file that only a link brings into our folder."""
    return path.parent.resolve().is_relative_to(paths.models_folder().resolve())


def delete_model(path: Path) -> None:
    """With its projector, unless another model needs that."""
    if not is_ours(path):
        raise InputError(
            f"{path.name} is not in Draftscope's folder. Delete it where it came from."
        )
    files = [*model_paths(path), *_projectors_only_of(path)]
    with explaining_write_errors(path):
        for file in files:
            file.unlink(missing_ok=True)


def _projectors_only_of(path: Path) -> list[Path]:
    """The one in use goes if no other model uses it, and a spare one if no other could."""
    with header_cache() as cache:
        if not (own := cache.projectors(path)):
            return []
        itself = {shard.resolve() for shard in model_paths(path)}
        others = [found.path for found in find_models() if found.path.resolve() not in itself]
        theirs = [[file.resolve() for file in cache.projectors(other)] for other in others]
    in_use = {files[0] for files in theirs if files}
    spare = {file for files in theirs for file in files[1:]} - {own[0].resolve()}
    return [file for file in own if is_ours(file) and file.resolve() not in in_use | spare]


def _with_projectors(entries: list[LibraryEntry], cache: HeaderCache) -> list[LibraryEntry]:
    """A projector that has a model is a part of that model's entry, and has none of its own."""
    paired = set[str]()
    for entry in entries:
        if entry.usable and entry.profile and (projectors := cache.projectors(Path(entry.path))):
            entry.projector = well_formed(str(projectors[0]))
            entry.profile = with_projector(entry.profile, projectors[0])
            paired.update(map(os.path.realpath, projectors))
    return [entry for entry in entries if os.path.realpath(entry.path) not in paired]


def _entry(found: FoundModel, known: Examined) -> LibraryEntry:
    return LibraryEntry(
        path=well_formed(str(found.path)),
        name=well_formed(found.name),
        source=found.source,
        usable=known.problem is None,
        problem=known.problem,
        profile=known.profile,
    )


def _stamp(path: Path) -> list[int]:
    return [number for shard in model_paths(path) for number in stamp_of(shard)]


def _link_pairs(entries: list[LibraryEntry], tokenizers: Tokenizers) -> None:
    """Fills in each entry's `pairs_with`."""
    profiled = [(entry, Path(entry.path), entry.profile) for entry in entries if entry.profile]
    for (first_entry, first_path, first), (second_entry, second_path, second) in combinations(
        profiled, 2
    ):
        if first.head_of or second.head_of:
            shared = first.is_head_of(second) or second.is_head_of(first)
        else:
            shared = tokenizers.are_shared(first_path, first, second_path, second)
        if shared:
            first_entry.pairs_with.append(second_entry.path)
            second_entry.pairs_with.append(first_entry.path)


def require_utf8(path: Path, remedy: str = "Rename it.") -> Path:
    """A model's path goes to the engine, and into stored files, as text."""
    if (text := well_formed(str(path.absolute()))) != str(path.absolute()):
        raise InputError(f"The path {text} is not valid UTF-8. {remedy}")
    return path


def require_usable_home() -> None:
    require_utf8(paths.home(), "Set DRAFTSCOPE_HOME to a folder whose path is, to keep models in.")


def find_model(name: str) -> Path:
    """A path, or the name of a model in the library."""
    path = Path(name).expanduser()
    require_utf8(path)
    if path.exists():
        return path.absolute()
    wanted = name.strip().lower()
    found = [
        model for model in find_models() if wanted in (model.name.lower(), model.path.name.lower())
    ]
    found = [model for model in found if model.source == OURS] or found
    if len(found) > 1:
        choices = " or ".join(str(model.path) for model in found[:3])
        raise InputError(f"Several models are called {name}. Give a path: {choices}.")
    if not found:
        raise InputError(
            f"{name} is neither a file nor a model in the library. Check the path, or see "
            "`draftscope models list`."
        )
    return require_utf8(found[0].path)
