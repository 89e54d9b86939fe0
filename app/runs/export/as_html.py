"""Pages that need no network and run no script, from the templates in resources/pages."""

from collections.abc import Iterator

import jinja2

from ...chat.parts import PartSpan
from ...system import paths
from ..baseline import compare
from ..colours import DARK, LIGHT
from ..run import Run
from ..session import Session
from ..verdict import explain
from ..wording import (
    MEANINGS,
    PART_NAMES,
    VISIBLE,
    origin_name,
    part_lines,
    run_figures,
    setup_facts,
    token_lines,
)


def to_html(session: Session) -> bytes:
    from .as_picture import inline_svg  # Matplotlib is slow to import

    replies = [
        {
            "system": [turn.content for turn in run.request.messages if turn.role == "system"],
            "prompt": run.request.prompt,
            "parts": [(span.part, _tokens(run, span)) for span in run.parts.finished().spans],
            "figures": run_figures(run),
            "part_lines": part_lines(run),
            "explanation": explain(run),
            "sameness": compare(run, run.rerun).sentence() if run.rerun else "",
            "charts": inline_svg(run),
            "setup_facts": setup_facts(run),
        }
        for run in session.replies
    ]
    legend = [(origin, origin_name(origin), meaning) for origin, meaning in MEANINGS.items()]
    return render_page(
        "session.html", title=session.title, replies=replies, legend=legend, part_names=PART_NAMES
    )


def _tokens(run: Run, span: PartSpan) -> Iterator[tuple[str, str, str, str]]:
    """Each token's origin, its text within the span, its tooltip, and the guess it replaced."""
    for index in range(run.token_at(span.start), run.token_at(span.end - 1) + 1):
        token, start = run.tokens[index], run.offsets[index]
        if text := token.text[max(0, span.start - start) : span.end - start]:
            guess = run.guess_for(index) if token.origin == "corrected" else None
            rejected = guess.label.translate(VISIBLE) if guess else ""
            yield token.origin, text, _tip(run, index), rejected


def _tip(run: Run, index: int) -> str:
    candidates = run.tokens[index].top
    top = (f"{token.label.translate(VISIBLE)} {token.probability:.0%}" for token in candidates)
    return "\n".join([*token_lines(run, index), f"The target's likeliest: {'  '.join(top)}"])


def render_page(name: str, **values: object) -> bytes:
    loader = jinja2.FileSystemLoader(paths.resource("pages"))
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    return environment.get_template(name).render(light=LIGHT, dark=DARK, **values).encode()
