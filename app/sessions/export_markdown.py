"""The conversation as Markdown. Prompts and replies sit in fences, where nothing is markup."""

import re

from ..core.explanation import explain
from ..core.sameness import compare
from ..core.wording import provenance, run_figures
from .session import Session


def to_markdown(session: Session) -> bytes:
    parts = ["# Draftscope session"]
    for number, run in enumerate(session.replies, 1):
        request = run.started.request
        parts.append(f"## Reply {number}")
        for message in request.messages[:1]:
            parts += ["System prompt:", _fenced(message.content)] * (message.role == "system")
        parts += ["Prompt:", _fenced(request.prompt), "Reply:", _fenced(run.text)]
        parts.append(f"{run_figures(run)}. {explain(run)}".strip())
        facts = [f"{name}: {value}" for name, value in provenance(run).items()]
        facts += [compare(run, run.rerun).sentence()] if run.rerun else []
        parts.append(_fenced("\n".join(facts)))
    return ("\n\n".join(parts) + "\n").encode()


def _fenced(text: str) -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}text\n{text}\n{fence}"
