"""Compare: several prompts or configurations, run with one seed and one limit."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from ..protocol.requests import Request, Setup, messages_for
from ..protocol.settings import Options
from .configuration import Configuration

DEFAULT_TOKENS = 128


def lane_jobs(
    lanes: Iterable[tuple[str, Configuration]], setup: Setup, options: Options
) -> Iterator[tuple[Setup, Request]]:
    """A lane is a prompt and its configuration."""
    options = replace(options.seeded(), max_tokens=options.max_tokens or DEFAULT_TOKENS)
    for prompt, configuration in lanes:
        its_setup, its_options = configuration.applied_to(replace(setup, head=True), options)
        messages = messages_for(prompt, "")
        yield its_setup, Request(messages=messages, options=its_options, time_baseline=True)
