"""Pages that fetch nothing, from the templates in resources/pages.

A session's page has one script, which steps through the rounds. Its text is fixed, and the page's
policy allows it by its hash. Without it, all else can still be read.
"""

import base64
import hashlib
from collections import Counter
from collections.abc import Iterator

import jinja2
import msgspec
from markupsafe import Markup

from ...protocol.events import Guess, Token
from ...system import paths
from ..attachments import ComposedMessage
from ..baseline import compare
from ..charts import CHARTS
from ..colours import DARK, LIGHT
from ..run import Run
from ..session import Session
from ..verdict import explain
from ..wording import (
    MEANINGS,
    OUTCOMES,
    VISIBLE,
    drafter_name,
    request_notes,
    round_times,
    run_details,
    run_footer,
    setup_facts,
    what_happened,
    why_it_stopped,
)
from .html_charts import chart_svg
from .html_reply import FormulaSheet, ReplyRenderer, icon
from .images import ImageSheet


def to_html(session: Session) -> bytes:
    formulas, script = FormulaSheet(), paths.resource("pages/stepping.js").read_text("utf-8")
    images = ImageSheet()
    replies = [
        _reply(run, formulas) | {"label": label, "images": images.shown_with(run)}
        for run, label in zip(session.replies, _labels(session), strict=True)
    ]
    return render_page(
        "session.html",
        title=session.title,
        replies=replies,
        has_images=bool(images.urls),
        formulas=formulas.definitions,
        meanings=MEANINGS,
        outcomes=OUTCOMES,
        icon=icon,
        chart_svg=chart_svg,
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _labels(session: Session) -> Iterator[str]:
    """The page has every version of a reply, in the order in which they were written."""
    name, seen = "Lane" if session.is_comparison else "Version", Counter[int | None]()
    totals = Counter(run.provenance.follows for run in session.replies)
    for run in session.replies:
        seen[follows := run.provenance.follows] += 1
        yield f"{name} {seen[follows]} of {totals[follows]}" if totals[follows] > 1 else ""


def _reply(run: Run, formulas: FormulaSheet) -> dict[str, object]:
    messages = run.request.messages
    return {
        "system": "\n\n".join(turn.content for turn in messages if turn.role == "system"),
        "prompt": ComposedMessage.of(run.started.request),
        "notes": request_notes(run.started.request, with_files=False),
        "model": run.started.engine.target.file.removesuffix(".gguf"),
        "html": ReplyRenderer(run, formulas).render(),
        "footer": run_footer(run, "the user"),
        "explanation": explain(run),
        "sameness": compare(run, run.rerun).sentence() if run.rerun else "",
        "details": run_details(run),
        "charts": [make(run) for make in CHARTS] if len(run.rounds) > 1 else [],
        "setup_facts": setup_facts(run),
        "rounds": _rounds_json(run) if run.tokens else "",
    }


def _rounds_json(run: Run) -> Markup:
    """What stepping.js reads. Lists and a table of sentences keep a long session's page small."""
    sentences: dict[str, int] = {}
    rounds = []
    for number, finished in enumerate(run.rounds[: run.tokens[-1].round + 1]):
        told = what_happened(run, number), why_it_stopped(run, number), round_times(finished)
        places = [sentences.setdefault(sentence, len(sentences)) for sentence in told]
        rounds.append((run.first_token_of(number), places, list(map(_guess, finished.guesses))))
    record = {
        "sentences": list(sentences),
        "rounds": rounds,
        "tokens": list(map(_token, run.tokens)),
    }
    return Markup(msgspec.json.encode(record).decode().replace("<", "\\u003c"))


def _guess(guess: Guess) -> tuple[str, str, str]:
    caption = f"{drafter_name(guess.drafter)}, {guess.draft_probability:.0%}"
    return guess.label.translate(VISIBLE), guess.outcome, caption


def _token(token: Token) -> tuple[str, str, str, str]:
    top = (f"{rival.label.translate(VISIBLE)} {rival.probability:.0%}" for rival in token.top)
    return token.label.translate(VISIBLE), token.origin, f"{token.probability:.0%}", "   ".join(top)


def render_page(name: str, **values: object) -> bytes:
    loader = jinja2.FileSystemLoader(paths.resource("pages"))
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    return environment.get_template(name).render(light=LIGHT, dark=DARK, **values).encode()
