"""`draftscope generate`."""

import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

from msgspec.structs import replace
from typer import Option

from ..client.service import Chat, without_idle_drafters
from ..experiments.tune.applied import tuned_for
from ..gguf.pairing import check_setup
from ..models.measured import remember
from ..models.starter import choose_setup
from ..protocol.errors import InputError
from ..protocol.events import (
    Loaded,
    Origin,
    Progress,
    RoundFinished,
    RunFinished,
    RunStarted,
    Token,
)
from ..protocol.requests import MAX_PROMPT_BYTES, Request, Setup, messages_for
from ..runs.baseline import baseline_request, compare
from ..runs.export.as_json import to_json
from ..runs.journal import Journal
from ..runs.run import Run
from ..runs.session import Session
from ..system.files import check_output_file, read_text, write_bytes
from ..system.progress import Monitor
from ..system.units import counted, format_speed_up
from .flags import CommonFlags, with_common_flags
from .terminal import ProgressLine, monitored, printable, say

ANSI: dict[Origin, str] = {"accepted": "4;94", "corrected": "1;33", "bonus": "3;95", "plain": "0"}


@with_common_flags
def generate(
    shared: CommonFlags,
    prompt: Annotated[str | None, Option(help="What to answer.")] = None,
    prompt_file: Annotated[Path | None, Option(help="A text file that holds the prompt.")] = None,
    log: Annotated[Path | None, Option(help="Also write the session's JSON export here.")] = None,
    compare: Annotated[
        bool, Option("--compare", help="Rerun with the target alone; report speed-up and sameness.")
    ] = False,
    tuned: Annotated[bool, Option("--tuned", help="Use what `tune --apply` stored.")] = False,
) -> None:
    """Generate one reply."""
    request = Request(
        messages=messages_for(_prompt(prompt, prompt_file), shared.system or ""),
        options=shared.options(),
    )
    if log:
        check_output_file(log)
    session = Session()
    with monitored() as (monitor, line), closing(Chat()) as chat:
        setup = choose_setup(shared.target, shared.one_draft(), shared.placement(), monitor)
        if tuned:
            setup, request = _as_tuned(setup, request)
        check_setup(setup)
        setup = without_idle_drafters(setup, request.options)
        runner = _Runner(chat, setup, session, monitor, line)
        try:
            run = runner.run(request)
            say(_summary(run))
            if compare:
                say(_comparison(run, runner.run(baseline_request(run, 0))))
                remember(run)
        finally:
            if chat.journal_problem:
                say(f"Warning: {chat.journal_problem}")
            if log and session.runs:
                write_bytes(log, to_json(session))


class _Runner:
    def __init__(
        self, chat: Chat, setup: Setup, session: Session, monitor: Monitor, line: ProgressLine
    ) -> None:
        self._chat, self._setup, self._session = chat, setup, session
        self._monitor, self._line = monitor, line
        self._journal = Journal(session)

    def run(self, request: Request) -> Run:
        shown = request.baseline_for is None
        for update in self._chat.generate(
            self._setup, request, self._journal, self._monitor.cancel
        ):
            if isinstance(update, Progress):
                self._line.show(update)
            elif not isinstance(update, Loaded):
                self._line.clear()
                self._session.apply(update)
            if shown and isinstance(update, RunStarted):
                for notice in update.notices:
                    say(f"Note: {notice}")
            if shown and isinstance(update, RoundFinished | RunFinished):
                _write(update.tokens, last=isinstance(update, RunFinished))
        run = self._session.runs[-1]
        run.require_success()
        return run


def _as_tuned(setup: Setup, request: Request) -> tuple[Setup, Request]:
    winner = tuned_for(setup.target)
    if winner is None:
        raise InputError("Nothing is stored for this target. Run `draftscope tune --apply` first.")
    setup, options = winner.applied_to(setup, request.options)
    return setup, replace(request, options=options)


def _prompt(prompt: str | None, file: Path | None) -> str:
    if file and prompt is None:
        return read_text(file, MAX_PROMPT_BYTES)
    if file or prompt is None:
        raise InputError("Give the prompt in one way: --prompt TEXT or --prompt-file FILE.")
    return prompt


def _write(tokens: list[Token], *, last: bool) -> None:
    if sys.stdout.isatty():
        text = "".join(f"\x1b[{ANSI[t.origin]}m{printable(t.text)}\x1b[0m" for t in tokens)
        sys.stdout.write(text + "\n" * last)
    else:
        sys.stdout.buffer.write("".join(token.text for token in tokens).encode())
    sys.stdout.flush()


def _summary(run: Run) -> str:
    stats = run.stats
    parts = [counted(stats.tokens, "token")]
    if stats.tokens_per_second:
        parts.append(f"{stats.tokens_per_second:.1f} tokens/s")
    if stats.drafted:
        parts.append(f"{stats.accepted} of {stats.drafted} guesses accepted")
        parts.append(f"{stats.tokens_per_pass:.2f} tokens a pass")
    parts.append(f"prompt {stats.prompt_ms / 1000:.1f} s")
    full = "\nThe context is full, so the reply was cut short. Raise --context for more."
    return ", ".join(parts) + "." + (full if run.finish_reason == "context" else "")


def _comparison(run: Run, alone: Run) -> str:
    speed_up, sameness = run.stats.speed_up, compare(run, alone).sentence()
    if speed_up is None:
        return f"Too short to time. {sameness}"
    alone_speed = alone.stats.tokens_per_second
    return (
        f"{format_speed_up(speed_up)}: the target alone made {alone_speed:.1f} tokens/s. {sameness}"
    )
