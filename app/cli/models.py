"""`draftscope check` and `models …`. Each imports the Hub's client itself, since that is slow."""

from pathlib import Path
from typing import Annotated

import msgspec
from typer import Argument, Option, Typer

from ..client.doctor import free_memory
from ..gguf.memory import estimate_bytes
from ..gguf.model_file import model_name, open_model
from ..gguf.projectors import projector_beside
from ..models import starter as starter_pair
from ..models.advice import Advice, pair_warnings
from ..models.downloads import DownloadRequest, download_model
from ..models.hub.reference import parse_reference
from ..models.inspection import check_pair, inspect_named
from ..models.library import LibraryEntry, find_model, list_models
from ..models.shortlist import DraftRanking, shortlist_for, with_hub_drafts
from ..models.sight import missing_projector, projector_request
from ..models.traits import traits_of
from ..protocol.errors import InputError
from ..protocol.settings import Placement
from ..system.units import format_bytes
from ..system.writing import descriptor_of
from .drafts import say_suggestion
from .flags import ContextFlag, JsonFlag
from .terminal import monitored, print_json, print_table, say, show, show_path

ModelArgument = Annotated[str, Argument(help="A path, a library name, or a Hub id or address.")]
NO_DRAFT_PAYS = "No draft model is expected to speed up {}. Give --target without --draft."
models = Typer(help="Find, fetch and convert models.", no_args_is_help=True)


def check(
    target: ModelArgument,
    draft: ModelArgument,
    context: ContextFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Judge a pair from its headers, without loading or downloading it."""
    with monitored() as (monitor, _):
        verdict, inspected = check_pair(target, draft, monitor)
    needed, warnings = None, []
    if inspected:
        needed = estimate_bytes(inspected[0].profile, inspected[1].profile, context)
        warnings = pair_warnings(inspected[0].profile, inspected[1].profile)
    if as_json:
        print_json(msgspec.structs.asdict(verdict) | {"memory_bytes": needed, "warnings": warnings})
        return
    lines = [
        f"{verdict.verdict}: {verdict.reason}",
        f"llama.cpp itself would {'accept' if verdict.llama_cpp_accepts else 'refuse'} this pair.",
    ]
    if inspected and needed:
        lines += [free_memory(monitor).describe(needed, inspected[0].profile), *warnings]
    show(*lines)


@models.command("list")
def list_(
    folders: Annotated[
        list[Path] | None, Option("--dir", help="Only this folder. Repeatable.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """List the models on this computer, other apps' included."""
    for folder in folders or ():
        if not folder.exists():
            raise InputError(f"The folder {folder} does not exist. Check the path.")
    with monitored() as (monitor, _):
        entries = list_models(folders or (), monitor)
    monitor.check()
    if as_json:
        print_json(entries)
    elif not entries:
        say("No models were found. `draftscope models starter` fetches a pair.")
    else:
        header = ["name", "architecture", "parameters", "quant", "size", "context", "source"]
        names = {entry.path: entry.name for entry in entries}
        rows = [_library_row(entry, names) for entry in entries if entry.profile]
        print_table([*header, "pairs with", "has"], rows)
        for entry in entries:
            if not entry.profile:
                show(f"Cannot run {entry.path}: {entry.problem}")
            elif entry.projector:
                show(f"{entry.name} sees through {entry.projector}")
            elif entry.usable and entry.profile.is_made_to_see:
                show(missing_projector(Path(entry.path), entry.name).sentence_for_terminal)


def _library_row(entry: LibraryEntry, names: dict[str, str]) -> list[str]:
    partners = [names[path] for path in entry.pairs_with]
    more = f" and {len(partners) - 2} more" if len(partners) > 2 else ""
    traits = [trait.name.lower() for trait in traits_of(entry.profile)] if entry.profile else []
    return [*entry.cells(), ", ".join(partners[:2]) + more, ", ".join(traits)]


@models.command()
def search(
    words: Annotated[list[str], Argument(help="Words, or a repository id or address.")],
    as_json: JsonFlag = False,
) -> None:
    """Search the Hub for GGUF models."""
    from ..models.hub import search as hub

    with monitored() as (monitor, _):
        hits = hub.add_files(hub.search(" ".join(words), monitor), monitor)
    if as_json:
        print_json(hits)
    elif not hits:
        say("Nothing on the Hub matches. Try fewer words.")
    else:
        sizes = [
            ", ".join(
                f"{file.quantisation} {format_bytes(file.size_bytes + file.projector_bytes)}"
                for file in hit.files
            )
            for hit in hits
        ]
        rows = [[*hit.cells(), offered] for hit, offered in zip(hits, sizes, strict=True)]
        print_table(("repository", "parameters", "downloads", "licence", "access", "files"), rows)


@models.command()
def drafts(
    target: ModelArgument,
    local: Annotated[bool, Option("--local", help="Do not ask the Hub for drafts.")] = False,
    fetch: Annotated[
        bool, Option("--fetch", help="If no draft in the library would help, download one.")
    ] = False,
    context: ContextFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Rank the drafts that would work with a target, or fetch the suggested one."""
    placement = Placement(context=context)
    with monitored() as (monitor, _):
        inspected = inspect_named(target, monitor)
        shortlist = shortlist_for(inspected, list_models(), monitor)
        if not (local or fetch):
            shortlist = with_hub_drafts(shortlist, monitor)
        ranking = shortlist.ranked(inspected, placement)
        fetched = None
        if fetch and ranking.suggestion:
            say(ranking.suggestion.sentence)
            fetched = download_model(ranking.suggestion.wanted, monitor)
            shortlist = shortlist_for(inspected, list_models(), monitor)
            ranking = DraftRanking(shortlist.ranked(inspected, placement).found, None)
    for problem in shortlist.problems:
        say(f"Warning: some drafts may be missing. {problem}")
    ranked = ranking.found if local else ranking.with_suggestion
    if as_json:
        print_json(ranked)
    elif fetch:
        _show_fetched(fetched, ranked, inspected.name)
    elif ranked:
        rows = [draft.cells() for draft in ranked]
        print_table(("draft", "speed-up", "verdict", "pair's memory", "fit", "where"), rows)
        warnings = (f"{draft.name}: {text}" for draft in ranked for text in draft.warnings)
        for warning in dict.fromkeys(warnings):
            say(warning)
    elif not ranking.suggestion:
        say(NO_DRAFT_PAYS.format(inspected.name))
    if ranking.suggestion:
        say_suggestion(ranking.suggestion, target)


def _show_fetched(fetched: Path | None, ranked: list[Advice], target_name: str) -> None:
    at_hand = next((draft.path for draft in ranked if draft.pays), None)
    if fetched:
        say("It is in the library now, where `--draft auto` and the window find it.")
        show_path(fetched)
    elif at_hand:
        say("Nothing was fetched: the library has a draft that should help.")
        show_path(Path(at_hand))
    else:
        say(f"Nothing was fetched. {NO_DRAFT_PAYS.format(target_name)}")


@models.command()
def download(
    repository: Annotated[str, Argument(help="A repository id or address.")],
    file: Annotated[str | None, Argument(help="A GGUF's name, or a quantisation.")] = None,
    text_only: Annotated[
        bool, Option("--no-projector", help="Leave out a vision model's mmproj file.")
    ] = False,
) -> None:
    """Download a GGUF with its shards and projector, and print its path. Run it again to resume."""
    reference = parse_reference(repository)
    if reference is None:
        raise InputError(f"{repository} is not a repository id. Write it as owner/name.")
    choice = file or reference.file or reference.quantisation
    if choice is None:
        raise InputError(
            f"Name a file. `draftscope models search {reference.repository}` lists them."
        )
    wanted = DownloadRequest(
        name=choice, repository=reference.repository, file=choice, with_projector=not text_only
    )
    if "." not in choice:
        wanted.file, wanted.quantisation = None, choice.upper()
    with monitored() as (monitor, _):
        path = download_model(wanted, monitor)
    if beside := projector_beside(path):
        say(f"Its projector, by which it sees images, is {beside}.")
    elif wanted.projector:
        say(f"{wanted.projector} came with it, but is not a projector by which it can see images.")
    show_path(path)


@models.command()
def projector(target: Annotated[str, Argument(help="A path or a library name.")]) -> None:
    """Download the projector that a model lacks for seeing images, and print its path."""
    path = open_model(find_model(target)).path
    if not projector_beside(path):
        if (wanted := projector_request(path, model_name(path))) is None:
            raise InputError(
                f"The repository that {path.name} came from is not known. If it has an mmproj "
                f"file, put that beside the model as mmproj-{path.name}."
            )
        with monitored() as (monitor, _):
            download_model(wanted, monitor)
    if found := projector_beside(path):
        show_path(found)


@models.command()
def starter(as_json: JsonFlag = False) -> None:
    """Fetch the starter pair if it is missing, and print its paths."""
    if missing := starter_pair.missing_models():
        ready = format_bytes(sum(model.gguf_bytes for model in missing))
        converted = format_bytes(sum(model.checkpoint_bytes for model in missing))
        say(f"Fetching {ready}, or {converted} if it must be converted. Ctrl-C cancels.")
    with monitored() as (monitor, _):
        target, draft = starter_pair.fetch_starter(monitor)
    if as_json:
        print_json({"target": str(target), "draft": str(draft)})
    else:
        show(f"target: {target}", f"draft:  {draft}")


@models.command()
def convert(
    source: Annotated[str, Argument(help="A repository id, a checkpoint folder or a GGUF.")],
    output: Annotated[Path, Option(help="The GGUF to write.")],
    quant: Annotated[str, Option(help="F16, Q8_0, Q4_0, Q4_K_M and others.")] = "Q8_0",
) -> None:
    """Convert safetensors to GGUF, or requantise a GGUF."""
    from ..models import conversion

    with monitored() as (monitor, _):
        beside = conversion.convert(source, quant, output, monitor)
    if beside:
        say(f"Its projector, by which it sees images, is {beside}. Keep the two together.")
    if descriptor_of(output) != 1:  # if the model went to stdout, its path would corrupt it
        show_path(output)
