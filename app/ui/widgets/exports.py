"""A session as something that a page offers to export."""

import copy
from functools import partial

from ...runs.export.formats import FORMATS, export_session
from ...runs.session import Session
from .page import Exportable


def exportable_session(session: Session, name: str) -> Exportable:
    formats = {str(suffix): text for suffix, text in FORMATS.items()}
    return Exportable(name, formats, partial(export_session, _as_it_stands(session)))


def _as_it_stands(session: Session) -> Session:
    """A reply may be growing while the export is written."""
    if all(run.finished for run in session.runs):
        still = copy.copy(session)
        still.runs = list(session.runs)
        return still
    still = Session(session.created_at, session.title)
    still.opened_from = session.opened_from
    for run in session.runs:
        for event in run.events():
            still.apply(event)
    return still
