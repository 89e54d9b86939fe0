"""`draftscope bench`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

from ..core.errors import InputError
from ..core.files import explaining_write_errors
from ..services.bench.prompt_sets import read_prompts
from ..services.choosing import choose_setup
from .options import Shared, with_shared_options
from .terminal import print_json, print_table, say, watching


@with_shared_options
def bench(
    shared: Shared,
    prompts: Annotated[Path, Option(help="Text, CSV, TSV, JSON or JSON Lines.")],
    out: Annotated[Path | None, Option(help="The folder for the tables and the report.")] = None,
    repeats: Annotated[int, Option(min=1, help="How often each prompt runs.")] = 3,
    peer: Annotated[Path | None, Option(help="A llama-server to run beside Draftscope.")] = None,
    peer_flags: Annotated[str, Option(help="More flags for the tuned llama-server.")] = "",
    dry_run: Annotated[bool, Option("--dry-run", help="Print the prompts and stop.")] = False,
) -> None:
    """Time a prompt set with speculation, without it and, with --peer, on llama-server."""
    prompt_set = read_prompts(prompts)
    if dry_run:
        print_json([prompt.text for prompt in prompt_set])
        return
    if out is None:
        raise InputError("Give a folder for the results: --out DIR.")
    try:
        extra_flags = shlex.split(peer_flags)
    except ValueError as error:
        raise InputError(f"--peer-flags cannot be split: {error}. Check its quotes.") from error
    options, placement = shared.options(), shared.placement()
    with explaining_write_errors(out):
        out.mkdir(parents=True, exist_ok=True)

    # These bring NumPy and an HTTP client, which the other commands start faster without.
    from ..services.bench.results import Results
    from ..services.bench.runner import Benchmark, Skipped, run_benchmark
    from ..services.bench.summary import summarise

    results = Results(out)
    with watching() as (watcher, _):
        setup = choose_setup(shared.target, shared.draft, placement, watcher)
        benchmark = Benchmark(
            setup, options, prompt_set, shared.messages, repeats, peer, extra_flags
        )
        try:
            for outcome in run_benchmark(benchmark, watcher):
                if isinstance(outcome, Skipped):
                    say(f"Skipped prompt {outcome.prompt + 1}: {outcome.reason}")
                else:
                    results.add(outcome)
        finally:
            if results.trials:
                results.write_report()
    if not results.trials:
        raise InputError("No prompt could run. The reasons are above.")
    for table in summarise(results.trials):
        print(f"\n{table.title}")
        print_table(table.header, table.rows)
