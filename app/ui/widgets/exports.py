"""A session as something that a page offers to export."""

import copy
from functools import partial

from ...runs.export.formats import FORMATS, export_session
from ...runs.session import Session
from .page import Exportable


def exportable_session(session: Session, name: str) -> Exportable:
    formats = {str(suffix): text for suffix, text in FORMATS.items()}
    return Exportable(name, formats, partial(export_session, _snapshot(session)))


def _snapshot(session: Session) -> Session:
    """A copy for the export's thread, since a reply may still be growing."""
    if all(run.finished for run in session.runs):
        snapshot = copy.copy(session)
        snapshot.runs = list(session.runs)
        return snapshot
    snapshot = Session(session.created_at, session.title)
    snapshot.opened_from = session.opened_from
    for run in session.runs:
        for event in run.events():
            snapshot.apply(event)
    return snapshot
