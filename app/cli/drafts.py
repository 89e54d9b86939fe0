"""`--draft`, which names a model or is `auto`."""

from pathlib import Path

from msgspec.structs import replace

from ..experiments.tune.other_tools import quoted
from ..models.automatic import AUTO, DraftChoice, choose_draft
from ..models.starter import choose_setup
from ..models.suggestion import Suggestion
from ..protocol.drafters import Speculation
from ..protocol.requests import Setup
from ..protocol.settings import Options, Placement
from ..system.progress import Monitor
from .flags import CommonFlags
from .terminal import say


def setup_from(
    flags: CommonFlags, options: Options, placement: Placement, monitor: Monitor, *, tuned: bool
) -> Setup:
    """For the commands that take one draft. With `tuned`, the winner's will replace it."""
    draft, projector = flags.one_draft(), flags.projector_choice()
    setup = choose_setup(flags.target, None if draft == AUTO else draft, placement, monitor)
    setup = replace(setup, projector=projector)
    if draft == AUTO and not tuned:
        return replace(setup, draft=automatic_draft(setup, options.speculation, monitor))
    return setup


def automatic_draft(setup: Setup, speculation: Speculation, monitor: Monitor) -> str | None:
    choice = choose_draft(Path(setup.target), setup.placement, monitor, speculation)
    say_choice(choice, setup.target)
    return choice.path


def say_choice(choice: DraftChoice, target: str) -> None:
    say(choice.sentence)
    if choice.suggestion:
        say_suggestion(choice.suggestion, target)


def say_suggestion(suggestion: Suggestion, target: str) -> None:
    command = quoted(["draftscope", "models", "drafts", target, "--fetch"])
    say(f"{suggestion.sentence} To fetch it: {command}")
