"""Copies of made-up runs with other settings, rounds or endings."""

from msgspec.structs import replace

from app.protocol.events import RoundFinished, RunFinished
from app.runs.run import Run

from .made_up import made_up_run


def changed_run(run, options=None, *, rounds=None, end=None, **started):
    """`options`, `rounds` and `started` give new values for the fields of each."""
    request = started.pop("request", run.started.request)
    request = replace(request, options=replace(request.options, **options or {}))
    copy = Run(replace(run.started, request=request, **started))
    copy.rerun = run.rerun
    for event in list(run.events())[1:]:
        if isinstance(event, RoundFinished):
            event = replace(event, round=replace(event.round, **rounds or {}))
        elif isinstance(event, RunFinished):
            event = replace(event, reason=end or event.reason)
        copy.apply(event)
    return copy


def edited_run(edit, rest=""):
    """The user wrote `edit`. Without a `rest`, no model went on from it."""
    run = made_up_run(rest or "unused")
    request = replace(run.started.request, edited_reply=edit)
    if rest:
        return changed_run(run, request=request)
    saved = Run(replace(run.started, request=request, prompt_tokens=[], pass_ms={}, guess_ms={}))
    saved.apply(RunFinished("end"))
    return saved
