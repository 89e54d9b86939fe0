"""The JSON export. It holds the whole session, so it can be opened and exported again."""

import copy
from itertools import accumulate
from pathlib import Path
from typing import Any

import msgspec
from msgspec import UNSET, Struct, UnsetType

from ...chat.parts import Part
from ...protocol import events
from ...protocol.markers import Markers
from ...protocol.stored_request import StoredRequest
from ...system.store import Versioned, require_known_version
from ..baseline import Sameness, compare
from ..run import PartStats, Run, Stats
from ..session import FORMAT_VERSION, Session
from ..stored_images import KnownImages


class ExportedRun(Struct, kw_only=True):
    """One reply, with everything that produced it."""

    started_at: str
    request: StoredRequest
    engine: events.Loaded
    exact: bool
    pass_ms: dict[int, events.Ms]
    guess_ms: dict[str, events.Ms]
    idle: list[str]
    notices: list[str]
    markers: Markers | UnsetType = UNSET
    call_syntax: str | UnsetType = UNSET
    rendered_prompt: str
    prompt_tokens: list[int]
    prompt_read: events.PromptRead | None
    text: str
    reasoning: str = ""
    answer: str = ""
    finish_reason: events.FinishReason
    error: str | None
    closing_pass_ms: list[events.Ms] | UnsetType = UNSET
    stats: Stats
    part_stats: dict[Part, PartStats] | UnsetType = UNSET
    sameness: Sameness | None
    tokens: list[events.Token]
    rounds: list[events.Round]


class Export(Struct, kw_only=True):
    """A Draftscope session."""

    format_version: int
    created_at: str
    title: str
    runs: list[ExportedRun]


def to_json(session: Session) -> bytes:
    images = KnownImages()
    runs = [_exported(run, images) for run in session.runs]
    export = Export(**msgspec.structs.asdict(session.header), runs=runs)
    return msgspec.json.encode(export) + b"\n"


def schema() -> dict[str, Any]:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    # msgspec names a definition after its class, and this one was published as "Request".
    published = msgspec.json.encode(msgspec.json.schema(Export))
    published = published.replace(StoredRequest.__name__.encode(), b"Request")
    return dialect | msgspec.json.decode(published, type=dict[str, Any])


def from_json(path: Path, content: str) -> Session:
    version = msgspec.json.decode(content, type=Versioned).format_version
    require_known_version(path, version, FORMAT_VERSION)
    export = msgspec.json.decode(content, type=Export)
    session, images = Session(export.created_at, export.title), KnownImages()
    for run in export.runs:
        fields = {name: getattr(run, name) for name in events.RunStarted.__struct_fields__}
        session.apply(images.put_back_into(events.RunStarted(**fields)))
        if run.prompt_read:
            session.apply(run.prompt_read)
        ends = list(accumulate(finished.accepted + 1 for finished in run.rounds))
        for finished, start, end in zip(run.rounds, [0, *ends], ends, strict=False):
            session.apply(events.RoundFinished(finished, run.tokens[start:end]))
        rest = run.tokens[len(session.runs[-1].tokens) :]
        session.apply(events.RunFinished(run.finish_reason, rest, run.error, run.closing_pass_ms))
    return session


def _exported(run: Run, images: KnownImages) -> ExportedRun:
    if not run.finished:  # as it would stand had it been stopped here
        run = copy.copy(run)
        run.finished = events.RunFinished(run.finish_reason)
    return ExportedRun(
        **msgspec.structs.asdict(images.left_out_of(run.started)),
        prompt_read=run.prompt_read,
        text=run.generated_text,
        reasoning=run.reasoning,
        answer=run.answer,
        finish_reason=run.finish_reason,
        error=run.finished.error,
        closing_pass_ms=run.finished.baseline_pass_ms,
        stats=run.stats,
        part_stats=run.part_stats() or UNSET,
        sameness=compare(run, run.rerun) if run.rerun else None,
        tokens=run.tokens,
        rounds=run.rounds,
    )
