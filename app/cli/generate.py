"""`draftscope generate`."""

import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

from msgspec import UNSET
from msgspec.structs import replace
from typer import Option

from ..client.service import EngineClient
from ..experiments.tune.applied import required_tuning
from ..gguf.model_file import model_paths
from ..gguf.pairing import check_setup
from ..gguf.projectors import chosen_projector
from ..models.measured import remember
from ..protocol.errors import InputError
from ..protocol.events import Origin, RoundFinished, RunFinished, RunStarted
from ..protocol.pipe import Report
from ..protocol.provenance import Provenance
from ..protocol.requests import MAX_PROMPT_BYTES, MAX_SCHEMA_BYTES, Request
from ..runs.baseline import baseline_provenance, baseline_request, compare
from ..runs.export.as_json import to_json
from ..runs.journal import Journal
from ..runs.run import Run
from ..runs.schemas import checked_schema
from ..runs.session import Session
from ..runs.wording import part_lines, prompt_time
from ..system.reading import STDIN, named, read_text
from ..system.units import counted
from ..system.writing import check_output, write_output
from .drafts import setup_from
from .flags import CommonFlags, TunedFlag, with_common_flags
from .terminal import monitored, printable, say, write
from .user_message import PromptFlags, prompt_for_target

ANSI: dict[Origin, str] = {"accepted": "4;94", "corrected": "1;33", "bonus": "3;95", "plain": "0"}


@with_common_flags
def generate(
    flags: CommonFlags,
    prompt: Annotated[str | None, Option(help="What to answer.")] = None,
    prompt_file: Annotated[
        Path | None, Option(help="A text file or a PDF, or - for standard input.")
    ] = None,
    messages_file: Annotated[
        Path | None, Option("--messages", help="A JSON list of OpenAI-style messages, or -.")
    ] = None,
    image: Annotated[
        list[Path] | None, Option(help="An image that goes before the prompt. Repeatable.")
    ] = None,
    attach: Annotated[
        list[Path] | None, Option(help="A text file or a PDF that goes before it. Repeatable.")
    ] = None,
    log: Annotated[Path | None, Option(help="Also write the session's JSON export here.")] = None,
    compare: Annotated[
        bool, Option("--compare", help="Rerun with the target alone; report speed-up and sameness.")
    ] = False,
    tuned: TunedFlag = False,
    json_schema: Annotated[
        Path | None, Option(help="A file with the JSON schema that the reply must follow.")
    ] = None,
    prediction_file: Annotated[
        Path | None, Option(help="A text that the reply will probably resemble.")
    ] = None,
) -> None:
    """Generate one reply."""
    given = PromptFlags(prompt, prompt_file, messages_file, attach or (), image or ())
    inputs = [*given.paths, *filter(None, (json_schema, prediction_file))]
    if inputs.count(STDIN) > 1:
        raise InputError("Only one of the files can be standard input (-). Name the others.")
    messages, provenance = prompt_for_target(given, flags)
    asked = _with_schema_and_prediction(Request(messages=messages), json_schema, prediction_file)
    options, placement = flags.settings()
    if log:
        check_output(log, inputs)
    session = Session()
    journal, handles = Journal(session), []

    with monitored() as (monitor, line), closing(EngineClient()) as client:
        setup = setup_from(flags, options, placement, monitor, tuned=tuned)
        projector = chosen_projector(Path(setup.target), setup.projector)
        inputs += model_paths(setup.target, setup.draft, projector)
        if tuned:
            setup, options = required_tuning(setup.target).applied_to(setup, options)
            inputs += model_paths(setup.draft)
        if log:
            check_output(log, inputs)
        check_setup(setup)
        setup = setup.trimmed_for(options.speculation)

        def complete(request: Request, provenance: Provenance) -> Run:
            handles.append(handle := client.submit(setup, request, journal, provenance=provenance))
            for event in handle.follow(monitor):
                line.clear()
                if isinstance(event, RunStarted) and handle.run:
                    session.add(handle.run)
                if provenance.baseline_for is None:
                    _show(event)
            for sentence in session.runs[-1].dropped:
                say(f"Warning: {sentence}")
            session.runs[-1].require_success()
            return session.runs[-1]

        try:
            run = complete(replace(asked, options=options), provenance)
            say(_summary(run))
            if compare:
                alone = complete(baseline_request(run), baseline_provenance(run, 0))
                say(_comparison(run, alone))
            remember(run)
        finally:
            if handles and handles[-1].journal_problem:
                say(f"Warning: {handles[-1].journal_problem}")
            if log and session.runs:
                write_output(log, to_json(session), inputs)


def _with_schema_and_prediction(
    request: Request, schema: Path | None, prediction: Path | None
) -> Request:
    if schema:
        text = read_text(schema, MAX_SCHEMA_BYTES)
        request = replace(request, json_schema=checked_schema(text, named(schema)))
    if prediction:
        request = replace(request, prediction=read_text(prediction, MAX_PROMPT_BYTES) or UNSET)
    return request


def _show(event: Report) -> None:
    if isinstance(event, RunStarted):
        for notice in event.notices:
            say(f"Note: {notice}")
    elif isinstance(event, RoundFinished | RunFinished):
        text = "".join(token.text for token in event.tokens)
        if sys.stdout.isatty():
            marked = (
                f"\x1b[{ANSI[token.origin]}m{printable(token.text)}\x1b[0m"
                for token in event.tokens
            )
            text = "".join(marked) + ("\n" if isinstance(event, RunFinished) else "")
        write(text.encode())


def _summary(run: Run) -> str:
    stats = run.stats
    parts = [counted(stats.tokens, "token")]
    if stats.tokens_per_second:
        parts.append(f"{stats.tokens_per_second:.1f} tokens/s")
    if stats.drafted:
        parts.append(f"{stats.accepted} of {stats.drafted} guesses accepted")
        parts.append(f"{stats.tokens_per_pass:.2f} tokens a pass")
    parts.append(f"prompt {prompt_time(run)}")
    full = "\nThe context is full, so the reply was cut short. Raise --context for more."
    summary = "\n".join([", ".join(parts) + ".", *part_lines(run)])
    if run.request.json_schema and run.finish_reason in ("length", "stop"):
        summary += "\nThe reply was cut before its end, so it may not be whole JSON."
    return summary + (full if run.finish_reason == "context" else "")


def _comparison(run: Run, alone: Run) -> str:
    speed_up, sameness = run.speed_up, compare(run, alone).sentence()
    if speed_up is None:
        return f"Too short to time. {sameness}"
    speed = alone.stats.tokens_per_second
    return f"{speed_up}: the target alone made {speed:.1f} tokens/s. {sameness}"
