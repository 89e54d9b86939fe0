"""What a token says when it is pointed at."""

from collections.abc import Sequence
from html import escape
from itertools import pairwise

from ...protocol.events import Candidate
from ...runs.markdown.tree import Formula
from ...runs.run import Run
from ...runs.wording import VISIBLE, token_lines

AROUND = 30  # characters of a formula's source on each side of the token


def token_tooltip(run: Run, index: int, formula: Formula | None = None) -> str:
    title, *rest = map(escape, token_lines(run, index))
    guess = run.guess_for(index)
    columns = {"Target": run.tokens[index].top, "Draft": guess.top if guess else ()}
    cells = "".join(f"<td>{_ranking(name, top)}</td>" for name, top in columns.items() if top)
    place = [_within(formula, run, index)] if formula else []
    lines = "<br>".join([f"<b>{title}</b>", *place, *rest])
    return f'<p style="white-space: pre">{lines}</p><table><tr>{cells}</tr></table>'


def _within(formula: Formula, run: Run, index: int) -> str:
    start, end = run.offsets[index : index + 2]
    cuts = max(formula.start, start - AROUND), start, end, min(formula.end, end + AROUND)
    before, token, after = (
        escape(run.text_between(first, max(first, last)).replace("\n", " "))
        for first, last in pairwise(cuts)
    )
    return f"In the formula <code>{before}<b><u>{token}</u></b>{after}</code>"


def _ranking(name: str, top: Sequence[Candidate]) -> str:
    rows = "".join(
        f'<tr><td align="right">{candidate.probability:.1%}&nbsp;</td>'
        f"<td><code>{escape(candidate.label.translate(VISIBLE))}</code>&nbsp;&nbsp;&nbsp;</td></tr>"
        for candidate in top
    )
    return f'<table><tr><td colspan="2"><b>{name}</b></td></tr>{rows}</table>'
