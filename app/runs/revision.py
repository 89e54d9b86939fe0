"""Changes to a chat that no model makes: a reply that the user edited, and a deleted message."""

import copy
from datetime import UTC, datetime

from msgspec import UNSET
from msgspec.structs import replace

from ..chat.families import candidate_markers
from ..chat.parts import opened_by
from ..protocol.events import RunStarted
from ..protocol.requests import Message
from .run import Run
from .session import Session


def has_recorded_prompt(run: Run) -> bool:
    """False for a saved edit, and after an earlier message was deleted. Neither can be rerun."""
    return bool(run.started.prompt_tokens)


def saved_edit(run: Run, text: str) -> RunStarted:
    """The start of a version of `run` whose whole reply is the user's text."""
    request = replace(
        run.started.request,
        edited_reply=text,
        json_schema=UNSET,
        tools=UNSET,
        lane=UNSET,
        recall=True,  # marks it as a chat's: see Session.is_comparison
    )
    return RunStarted(
        started_at=datetime.now(UTC).isoformat(timespec="seconds"),
        request=request,
        engine=run.started.engine,
        rendered_prompt="",
        prompt_tokens=[],
    )


def without(session: Session, deleted: Run) -> Session:
    """A copy without that reply and its prompt. The turns after it follow the one before it."""
    gone = [deleted, *(run for run in session.runs if _repeated_by(session, run) is deleted)]
    kept = [run for run in session.runs if run not in gone]
    places = {run: place for place, run in enumerate(kept)}
    revised = Session(session.created_at, session.title)
    for run in kept:
        started, before, repeated = run.started, session.before(run), _repeated_by(session, run)
        earlier = session.leading_to(before)
        if deleted in earlier:
            started = _forgetting(started, turns_back=len(earlier) - earlier.index(deleted))
        if before is deleted:
            before = session.before(deleted)
        request = replace(
            started.request,
            follows=places[before] if before else None,
            baseline_for=places[repeated] if repeated else None,
        )
        revised.add(_restarted(run, replace(started, request=request)))
    if shown := _branch_to_show(session, deleted):
        revised.switch_to(revised.runs[places[shown]])
    return revised


def _repeated_by(session: Session, run: Run) -> Run | None:
    index = run.provenance.baseline_for
    return None if index is None else session.runs[index]


def _branch_to_show(session: Session, deleted: Run) -> Run | None:
    if (last := session.turns[-1]) is not deleted:
        return last
    others = [run for run in session.versions(deleted) if run is not deleted]
    return others[-1] if others else session.before(deleted)


def _forgetting(started: RunStarted, turns_back: int) -> RunStarted:
    """A run records its whole prompt, which holds the deleted text, so that record goes too.

    All that stays of it is the marker that opened the reasoning, by which the reply is parted.
    """
    messages: list[Message] = list(started.request.messages)
    first = len(messages) - 1 - 2 * turns_back
    if first >= 0 and messages[first].role != "system":  # else a full context had left it out
        del messages[first : first + 2]
    opened = opened_by(started.rendered_prompt, candidate_markers(started.markers or None))
    return replace(
        started,
        request=replace(started.request, messages=tuple(messages)),
        rendered_prompt=opened.open + opened.body if opened else "",
        prompt_tokens=[],
    )


def _restarted(run: Run, started: RunStarted) -> Run:
    """Shares the tokens and the rounds with `run`, since folding a long one again is slow."""
    changed = copy.copy(run)
    changed.started, changed.request = started, started.request.to_request()
    changed.provenance, changed.rerun = started.request.to_provenance(), None
    return changed
