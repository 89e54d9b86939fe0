"""The bundled prompts, by kind of work."""

from itertools import zip_longest
from typing import Literal

from ...core import paths
from ..bench.prompt_sets import Prompt, read_prompts

Workload = Literal["mixed", "code", "edits", "chat", "writing"]
CATEGORIES: dict[Workload, tuple[str, ...]] = {
    "mixed": ("code", "chat", "code edit", "writing", "json", "text edit"),
    "code": ("code",),
    "edits": ("code edit", "text edit"),
    "chat": ("chat",),
    "writing": ("writing",),
}


def workload_prompts(workload: Workload) -> list[Prompt]:
    prompts = read_prompts(paths.resource("prompts/sample.jsonl"))
    return dealt([one for kind in CATEGORIES[workload] for one in prompts if one.category == kind])


def dealt(prompts: list[Prompt]) -> list[Prompt]:
    """One of each category in turn, so that any first few are a fair sample."""
    piles: dict[str, list[Prompt]] = {}
    for prompt in prompts:
        piles.setdefault(prompt.category, []).append(prompt)
    return [prompt for hand in zip_longest(*piles.values()) for prompt in hand if prompt]
