"""Follows a request's jobs, and answers whole or with server-sent events."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress

import msgspec
from starlette.responses import Response, StreamingResponse

from ..client.handle import Ended, Event
from ..protocol.errors import DraftscopeError
from ..protocol.events import RunEvent, RunStarted
from ..system.failures import explained
from .answers import Answer
from .choices import ChoiceReader, Json
from .jobs import ServedJob
from .json_responses import JsonResponse, RefusalResponse
from .refusals import refusal_for

SILENCE_SECONDS = 10.0  # a stream that is idle for this long gets a keep-alive
HEADERS_SECONDS = 240.0  # Node and Codex give up on a response's headers after 300
SSE_COMMENT = b":\n\n"
STREAM_HEADERS = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}


async def respond(answer: Answer, jobs: list[ServedJob]) -> Response:
    """A stream's headers wait for the run's start, so that a full context can be a 400."""
    steps, deadline = _follow(answer, jobs), time.monotonic() + HEADERS_SECONDS
    unsent = b""
    try:
        async for events in steps:
            unsent += events
            if answer.body.stream and (answer.choices or time.monotonic() > deadline):
                stream = _stream(answer, unsent, steps)
                return StreamingResponse(stream, 200, STREAM_HEADERS, "text/event-stream")
    except DraftscopeError as error:
        return RefusalResponse(refusal_for(error), answer.error_body)
    return await asyncio.to_thread(lambda: JsonResponse(answer.whole()))


async def _follow(answer: Answer, jobs: list[ServedJob]) -> AsyncIterator[bytes]:
    """Feeds the jobs' events to `answer`, and yields a stream's events. Raises a job's error."""

    def encoded(chunks: Iterable[Json]) -> bytes:
        return _sse(answer, chunks) if answer.body.stream else b""

    last_sent = time.monotonic()
    for index, job in enumerate(jobs):
        event = None
        while not isinstance(event, Ended):
            events, event = b"", await _next_event(job, last_sent + SILENCE_SECONDS)
            if isinstance(event, RunStarted):
                choice = ChoiceReader(index, event, is_silent=answer.body.limit == 0)
                answer.choices.append(choice)
                events = encoded(answer.opening(choice))
            elif isinstance(event, RunEvent):
                events = encoded(answer.chunks(choice, choice.read(event)))
            is_idle = time.monotonic() >= last_sent + SILENCE_SECONDS
            if is_idle and not events:
                events = encoded(answer.keep_alive()) or SSE_COMMENT
            if events or isinstance(event, RunStarted):
                last_sent = time.monotonic()
                yield events
        if event.error:
            raise event.error
        choice.run.require_success()
        yield encoded(answer.finish(choice))
    yield encoded(answer.closing())


async def _next_event(job: ServedJob, deadline: float) -> Event | None:
    """None if there is none by then."""
    if not job.events.empty():
        await asyncio.sleep(0)  # a backlog must not keep the loop from other requests
        return job.events.get_nowait()
    with suppress(TimeoutError):
        async with asyncio.timeout(deadline - time.monotonic()):
            return await job.events.get()
    return None


async def _stream(answer: Answer, first: bytes, rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    yield first
    try:
        async for events in rest:
            yield events
    except Exception as error:
        yield _sse(answer, answer.failure(refusal_for(explained(error))))
    else:
        yield answer.LAST_EVENT


def _sse(answer: Answer, chunks: Iterable[Json]) -> bytes:
    """Unicode's line separators are escaped, since some clients split on them."""
    events = b""
    for chunk in chunks:
        if answer.NAMES_EVENTS:
            events += b"event: %b\n" % chunk["type"].encode()
        events += b"data: %b\n\n" % msgspec.json.encode(chunk)
    for character in "\x85\u2028\u2029":
        events = events.replace(character.encode(), b"\\u%04x" % ord(character))
    return events
