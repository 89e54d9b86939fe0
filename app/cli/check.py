"""`draftscope check`."""

from typing import Annotated

import msgspec
from typer import Argument

from ..models.memory import estimate_bytes
from ..models.prediction import pair_warnings
from ..services.room import measure_room
from ..services.subjects import check_pair
from .options import Context, Json
from .terminal import print_json, printable, watching

Model = Annotated[str, Argument(help="A path, a library name, or a Hub id or address.")]


def check(target: Model, draft: Model, context: Context = None, as_json: Json = False) -> None:
    """Judge a pair from its headers, without loading or downloading it."""
    with watching() as (watcher, _):
        verdict, subjects = check_pair(target, draft, watcher)
    needed, warnings = None, []
    if subjects:
        needed = estimate_bytes(subjects[0].profile, subjects[1].profile, context)
        warnings = pair_warnings(subjects[0].profile, subjects[1].profile)
    if as_json:
        print_json(msgspec.structs.asdict(verdict) | {"memory_bytes": needed, "warnings": warnings})
        return
    lines = [
        f"{verdict.verdict}: {verdict.reason}",
        f"llama.cpp itself would {'accept' if verdict.llama_cpp_accepts else 'refuse'} this pair.",
        *([measure_room().describe(needed)] if needed else []),
        *warnings,
    ]
    print(printable("\n".join(lines)))
