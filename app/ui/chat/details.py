"""The words that describe a token and a finished run."""

from html import escape

from ...core.events import Candidate, DraftEnd, FinishReason
from ...core.run import Run
from ...core.units import counted
from .origins import LOOKS

DRAFTERS = {"model": "the draft model", "lookup": "lookup"}
ENDINGS: dict[FinishReason, str] = {
    "end": "",
    "length": "reached the token limit",
    "stop": "reached a stop string",
    "context": "the context is full",
    "cancelled": "stopped",
    "error": "ended by an error",
}
NO_DRAFT: dict[DraftEnd, str] = {
    "off": "Speculation was off.",
    "first": "The first token always comes alone.",
    "fixed": "No exact batch was small enough.",
    "limit": "There was no room for a guess.",
    "no_guess": "No drafter had a guess.",
    "not_worth_it": "No guess was likely enough to pay for its checking.",
}
VISIBLE = str.maketrans({" ": "·", "\n": "↵", "\t": "→", "\r": "␍"})


def token_details(run: Run, index: int) -> str:
    """Rich text for a tooltip. Everything from a model is escaped."""
    token, guess = run.tokens[index], run.guess_for(index)
    look, finished = LOOKS[token.origin], run.rounds[token.round]
    lines = [
        f"<b>{look.symbol} {look.name}</b> &nbsp;{_code(token.label)} &nbsp;id {token.id}",
        look.meaning,
    ]
    if guess:
        drafter = escape(DRAFTERS.get(guess.drafter, guess.drafter))
        lines.append(
            f"Guess of {drafter}: {_code(guess.label)}, {guess.draft_probability:.0%} by its own "
            f"reckoning and {guess.target_probability or 0:.0%} by the target's."
        )
    elif token.origin == "plain":
        lines.append(NO_DRAFT[finished.draft_end])
    kept = f"{finished.accepted} of {len(finished.drafted)} kept, " if finished.drafted else ""
    lines.append(
        f"Round {token.round + 1}: {kept}{finished.draft_ms:.0f} ms drafting, "
        f"{finished.verify_ms:.0f} ms in the target."
    )
    columns = {"Target": token.top} | ({"Draft": guess.top} if guess and guess.top else {})
    cells = "".join(f"<td>{_ranking(name, top)}</td>" for name, top in columns.items())
    return f'<p style="white-space: pre">{"<br>".join(lines)}</p><table><tr>{cells}</tr></table>'


def _ranking(name: str, top: list[Candidate]) -> str:
    rows = "".join(
        f'<tr><td align="right">{one.probability:.1%}&nbsp;</td>'
        f"<td>{_code(one.label)}&nbsp;&nbsp;&nbsp;</td></tr>"
        for one in top
    )
    return f'<table><tr><td colspan="2"><b>{name}</b></td></tr>{rows}</table>'


def _code(text: str) -> str:
    return f"<code>{escape(text.translate(VISIBLE))}</code>"


def run_footer(run: Run) -> str:
    stats = run.stats
    parts = [counted(stats.tokens, "token")]
    if stats.tokens_per_second:
        parts.append(f"{stats.tokens_per_second:.1f} tokens/s")
    parts += ["exact"] * run.started.exact
    parts.append(ENDINGS[run.finish_reason])
    return " · ".join(filter(None, parts))
