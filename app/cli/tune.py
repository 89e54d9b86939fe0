"""`draftscope tune`."""

import math
from collections import deque
from contextlib import closing
from pathlib import Path
from typing import Annotated

from msgspec.structs import replace
from typer import Option

from ..client.service import EngineClient
from ..experiments.prompts import Workload, interleave_categories, read_prompts, workload_prompts
from ..experiments.tune import applied
from ..experiments.tune.ranking import HEADER, Findings
from ..models.automatic import AUTO
from ..models.library import find_model
from ..models.starter import choose_setup
from ..protocol.errors import DraftscopeError, InputError
from ..protocol.requests import well_formed
from .drafts import automatic_draft
from .flags import CommonFlags, JsonFlag, with_common_flags
from .terminal import monitored, print_json, print_table, say, show


@with_common_flags
def tune(
    flags: CommonFlags,
    minutes: Annotated[float, Option(help="The time budget.")] = 3,
    workload: Annotated[
        Workload, Option(help="Which bundled prompts to use, or the server's stored requests.")
    ] = "mixed",
    prompts: Annotated[Path | None, Option(help="Your own prompts, in place of those.")] = None,
    apply: Annotated[bool, Option("--apply", help="Store the winner for this target.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Find the fastest set-up. Without --draft, it tries the library's drafts that suit it."""
    if not 0 < minutes < math.inf:
        raise InputError("Set --minutes to a number above 0.")
    prompt_set = (
        interleave_categories(read_prompts(prompts)) if prompts else workload_prompts(workload)
    )
    options, placement = flags.settings()
    named = flags.draft or []
    drafts = list(dict.fromkeys(str(find_model(draft)) for draft in named if draft != AUTO))

    from ..experiments.tune.search import Search  # these bring NumPy and an HTTP client
    from ..experiments.tune.state import Tuning

    found: deque[Findings] = deque(maxlen=1)
    try:
        with monitored() as (monitor, _), closing(EngineClient()) as client:
            projector = flags.projector_choice()
            setup = choose_setup(flags.target, None, placement, monitor)
            setup = replace(setup, projector=projector)
            chosen = automatic_draft(setup, "auto", monitor) if AUTO in named else None
            if chosen and chosen not in drafts:
                drafts.append(chosen)
            system = well_formed(flags.system or "")
            tuning = Tuning(
                setup, options, prompt_set, 60 * minutes, drafts if named else None, system
            )
            search = Search(tuning, client, monitor)
            found.extend(search.run())
    finally:  # the latest findings are printed even if the search failed
        if found and as_json:
            print_json(found[0])
        elif found:
            _print(found[0])
    if apply and (winner := found[0].winner):
        applied.apply(setup.target, winner)
        say("Stored. The window uses it for this target, and so does `generate --tuned`.")
    monitor.check()
    if apply and not found[0].winner:
        raise DraftscopeError("There is no winner to store. Raise --minutes.")
    if failed := [Path(draft).name for draft in drafts if draft in search.left_out]:
        raise DraftscopeError(
            f"The ranking lacks {', '.join(failed)}; see its notes for the cause."
        )


def _print(findings: Findings) -> None:
    print_table(HEADER, [row.cells() for row in findings.ranking])
    show("", findings.verdict, *findings.notes)
    if lines := findings.commands:
        show("", "For other programs, which use one draft length throughout (a prediction):")
        show(lines.llama_server, lines.koboldcpp, "", "LM Studio", lines.lm_studio)
