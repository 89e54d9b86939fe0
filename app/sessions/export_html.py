"""One page that needs no network and runs no script."""

from ..core.explanation import explain
from ..core.pages import render_page
from ..core.run import Run
from ..core.sameness import compare
from ..core.wording import (
    MEANINGS,
    VISIBLE,
    origin_name,
    provenance,
    run_figures,
    token_lines,
)
from .export_charts import inline_svg
from .session import Session


def to_html(session: Session) -> bytes:
    replies = [
        {
            "system": [m.content for m in run.started.request.messages if m.role == "system"],
            "prompt": run.started.request.prompt,
            "tokens": [
                (t.origin, t.text, _tip(run, i)) for i, t in enumerate(run.tokens) if t.text
            ],
            "figures": run_figures(run),
            "explanation": explain(run),
            "sameness": compare(run, run.rerun).sentence() if run.rerun else "",
            "charts": inline_svg(run),
            "provenance": provenance(run),
        }
        for run in session.replies
    ]
    legend = [(origin, origin_name(origin), meaning) for origin, meaning in MEANINGS.items()]
    return render_page("session.html", title=session.title, replies=replies, legend=legend)


def _tip(run: Run, index: int) -> str:
    top = (f"{one.label.translate(VISIBLE)} {one.probability:.0%}" for one in run.tokens[index].top)
    return "\n".join([*token_lines(run, index), f"The target's likeliest: {'  '.join(top)}"])
