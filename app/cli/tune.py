"""`draftscope tune`."""

import math
from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Option

from ..client.service import EngineClient
from ..experiments.prompts import Workload, dealt, read_prompts, workload_prompts
from ..experiments.tune import applied
from ..models.library import find_model
from ..models.starter import choose_setup
from ..protocol.errors import InputError
from ..protocol.requests import well_formed
from .flags import CommonFlags, JsonFlag, with_common_flags
from .terminal import monitored, print_json, print_table, printable, say


@with_common_flags
def tune(
    flags: CommonFlags,
    minutes: Annotated[float, Option(help="The time budget.")] = 3,
    workload: Annotated[Workload, Option(help="Which bundled prompts to use.")] = "mixed",
    prompts: Annotated[Path | None, Option(help="Your own prompts, in place of those.")] = None,
    apply: Annotated[bool, Option("--apply", help="Store the winner for this target.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Find the fastest set-up. Without --draft, it tries the library's compatible drafts."""
    if not 0 < minutes < math.inf:
        raise InputError("Set --minutes to a number above 0.")
    prompt_set = dealt(read_prompts(prompts)) if prompts else workload_prompts(workload)
    options, placement = flags.settings()
    drafts = list(dict.fromkeys(str(find_model(draft)) for draft in flags.draft or ()))

    from ..experiments.tune.ranking import HEADER  # these bring NumPy and an HTTP client
    from ..experiments.tune.search import Search, Tuning

    with monitored() as (monitor, _), closing(EngineClient()) as client:
        setup = choose_setup(flags.target, None, placement, monitor)
        system = well_formed(flags.system or "")
        tuning = Tuning(setup, options, prompt_set, 60 * minutes, drafts or None, system)
        *_earlier, findings = Search(tuning, client, monitor).run()
    if apply and findings.winner:
        applied.apply(setup.target, findings.winner)
        say("Stored. The window uses it for this target, and so does `generate --tuned`.")
    if as_json:
        print_json(findings)
    else:
        print_table(HEADER, [row.cells() for row in findings.ranking])
        parts = [findings.verdict, *findings.notes]
        if lines := findings.commands:
            parts.append("\nThe best fixed setting for other tools (a prediction):")
            parts += [lines.llama_server, lines.koboldcpp, f"\nLM Studio\n{lines.lm_studio}"]
        print(printable("\n".join(["", *parts])))
    monitor.check()
