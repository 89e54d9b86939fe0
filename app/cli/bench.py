"""`draftscope bench`."""

import re
import shlex
from contextlib import closing
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec.structs import replace
from typer import Option

from ..client.service import EngineClient
from ..experiments.bench.ledger import has_trials_of
from ..experiments.bench.measurement import MAX_REPEATS, Benchmark, Skipped
from ..experiments.configuration import Configuration
from ..experiments.prompts import Workload, read_prompts, workload_prompts
from ..gguf.model_file import model_name
from ..gguf.pairing import check_setup
from ..models.automatic import AUTO, choose_draft
from ..models.library import find_model
from ..models.starter import choose_setup
from ..protocol.errors import InputError
from ..protocol.requests import Setup, well_formed
from ..protocol.settings import Options
from ..system.progress import Monitor
from ..system.units import counted
from .drafts import say_choice
from .flags import CommonFlags, with_common_flags
from .terminal import monitored, print_json, print_table, say, show

CONFIG_HELP = "One more configuration, such as speculation=lookup or draft=D,draft-tokens=3."


@with_common_flags
def bench(
    flags: CommonFlags,
    prompts: Annotated[Path | None, Option(help="Text, CSV, TSV, JSON or JSON Lines.")] = None,
    out: Annotated[Path | None, Option(help="The results' folder. A rerun resumes.")] = None,
    repeats: Annotated[int, Option(min=1, max=MAX_REPEATS, help="How often each prompt runs.")] = 3,
    config: Annotated[list[str] | None, Option(help=CONFIG_HELP)] = None,
    peer: Annotated[Path | None, Option(help="A llama-server to run beside Draftscope.")] = None,
    peer_flags: Annotated[str, Option(help="More flags for the tuned llama-server.")] = "",
    dry_run: Annotated[bool, Option("--dry-run", help="Print the prompts and stop.")] = False,
    workload: Annotated[
        Workload | None, Option(help="Bundled prompts, or the server's stored requests.")
    ] = None,
) -> None:
    """Time a prompt set with each --draft and --config, and with the target alone."""
    if (prompts is None) == (workload is None):
        raise InputError("Give the prompts in one way: --prompts FILE or --workload NAME.")
    if peer and workload == "served":
        raise InputError("A peer is sent bare prompts, not served requests. Leave out --peer.")
    prompt_set = read_prompts(prompts) if prompts else workload_prompts(workload or "mixed")
    if dry_run:
        print_json([prompt.text for prompt in prompt_set])
        return
    if out is None:
        raise InputError("Give a folder for the results: --out DIR.")
    try:
        extra_flags = shlex.split(peer_flags)
    except ValueError as error:
        raise InputError(f"--peer-flags cannot be split: {error}. Check its quotes.") from error
    options, placement = flags.settings()

    from ..experiments.bench.answer import AnswerSums
    from ..experiments.bench.results import Results  # these bring Jinja and an HTTP client
    from ..experiments.bench.runner import run_benchmark
    from ..experiments.bench.summary import summarise

    projector = flags.projector_choice()
    with monitored() as (monitor, line), closing(EngineClient()) as client:
        setup = choose_setup(flags.target, None, placement, monitor)
        benchmark = Benchmark(
            setup=replace(setup, draft=None, projector=projector),
            options=options,
            configurations=_configurations(setup, options, flags.draft or [], config or []),
            prompts=prompt_set,
            system=well_formed(flags.system or ""),
            repeats=repeats,
            peer=well_formed(str(peer)) if peer else None,
            peer_flags=extra_flags,
        )
        if any(configuration.draft == AUTO for configuration in benchmark.configurations):
            benchmark = _with_automatic_draft(benchmark, out, monitor)
        with closing(Results(out, benchmark, [prompts] if prompts else [])) as results:
            if results.trials:
                say(f"Resuming: {counted(len(results.trials), 'trial')} done already.")
            try:
                for outcome in run_benchmark(results, client, monitor):
                    if isinstance(outcome, Skipped):
                        say(f"Skipped prompt {outcome.prompt + 1}: {outcome.reason}")
            finally:
                line.clear()
                for table in summarise(results.trials) if results.trials else ():
                    show("", table.title)
                    print_table(table.header, table.rows)
                if answer := AnswerSums(benchmark).add(results.trials):
                    show("", answer.sentence, answer.detail)
                if results.trials and (left := len(results.pending())):
                    done = counted(len(results.trials), "trial")
                    say(f"{done} saved, and {left:,} left. Run the same command again to resume.")
    if not results.trials:
        raise InputError(f"No prompt could run. {next(iter(results.skipped.values()))}")


def _draft_path(name: str) -> str:
    """AUTO stays, until `_with_automatic_draft` replaces it."""
    return name if name == AUTO else str(find_model(name))


def _with_automatic_draft(benchmark: Benchmark, out: Path, monitor: Monitor) -> Benchmark:
    """Its own measurements can change the choice, so a benchmark resumes with its earlier one."""

    def with_draft(path: str | None) -> Benchmark:
        configurations = [
            replace(configuration, draft=path) if configuration.draft == AUTO else configuration
            for configuration in benchmark.configurations
        ]
        return replace(benchmark, configurations=configurations)

    setup = benchmark.setup
    first = next(found for found in benchmark.configurations if found.draft == AUTO)
    choice = choose_draft(Path(setup.target), setup.placement, monitor, first.speculation)
    if not has_trials_of(out, with_draft(choice.path)):
        for path in (*choice.considered, None):
            if has_trials_of(out, with_draft(path)):
                name = model_name(Path(path)) if path else "none"
                say(f"Automatic draft: {name}, as when this benchmark began.")
                return with_draft(path)
    say_choice(choice, setup.target)
    return with_draft(choice.path)


def _configurations(
    setup: Setup, options: Options, drafts: list[str], specs: list[str]
) -> list[Configuration]:
    given = Configuration(speculation=options.speculation, draft_tokens=options.draft_tokens)
    paths: list[str | None] = [_draft_path(draft) for draft in drafts]
    found = [replace(given, draft=path) for path in paths or [setup.draft]]
    found += [_parsed(spec, found[0]) for spec in specs]
    for configuration in found:
        its_setup, its_options = configuration.applied_to(setup, options)
        named = None if configuration.draft == AUTO else configuration.draft
        check_setup(replace(its_setup, draft=named))
        its_options.check()
    return [
        configuration if configuration.uses_draft else replace(configuration, draft=None)
        for configuration in found
    ]


def _parsed(spec: str, first: Configuration) -> Configuration:
    """Reads a --config such as "draft=D,threads=2". Other fields keep the values of `first`."""
    values: dict[str, object] = msgspec.structs.asdict(first)
    for part in re.split(r",\s*(?=[\w-]+=)", spec):
        key, _, value = (text.strip() for text in part.partition("="))
        name = key.replace("-", "_")
        if name not in values or not value:
            known = ", ".join(values).replace("_", "-")
            raise InputError(f"--config cannot read {part!r}. Give NAME=VALUE, for: {known}.")
        if value == "none" or (name, value) == ("draft_tokens", "auto"):
            values[name] = None
        elif name == "draft":
            values[name] = _draft_path(value)
        else:
            values[name] = value
    try:
        return msgspec.convert(values, Configuration, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"--config {spec!r} has a wrong value ({error}). Correct it.") from error
