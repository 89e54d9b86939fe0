"""Rich text about one token. Everything from a model is escaped."""

from collections.abc import Sequence
from html import escape

from ...core.events import Candidate
from ...core.run import Run
from ...core.wording import VISIBLE, token_lines


def token_tooltip(run: Run, index: int) -> str:
    title, *rest = map(escape, token_lines(run, index))
    guess = run.guess_for(index)
    columns = {"Target": run.tokens[index].top, "Draft": guess.top if guess else ()}
    cells = "".join(f"<td>{_ranking(name, top)}</td>" for name, top in columns.items() if top)
    lines = "<br>".join([f"<b>{title}</b>", *rest])
    return f'<p style="white-space: pre">{lines}</p><table><tr>{cells}</tr></table>'


def _ranking(name: str, top: Sequence[Candidate]) -> str:
    rows = "".join(
        f'<tr><td align="right">{one.probability:.1%}&nbsp;</td>'
        f"<td><code>{escape(one.label.translate(VISIBLE))}</code>&nbsp;&nbsp;&nbsp;</td></tr>"
        for one in top
    )
    return f'<table><tr><td colspan="2"><b>{name}</b></td></tr>{rows}</table>'
