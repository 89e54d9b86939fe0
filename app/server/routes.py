"""The ASGI application: routes, access checks, and streaming of responses."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect
from starlette.requests import Request as HttpRequest
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from ..client.handle import Ended
from ..gguf.model_file import model_name
from ..protocol.errors import DraftscopeError, InputError
from ..protocol.events import RunEvent, RunStarted
from ..protocol.provenance import Served
from ..protocol.requests import MAX_PROMPT_BYTES, well_formed
from ..system.failures import explained
from ..system.units import format_bytes
from .answers import Answer, ChatAnswer, CompletionAnswer, InfillAnswer
from .bodies import Defaults, read_body
from .choices import ChoiceReader, Json
from .guards import Access
from .jobs import ServedJob, ServedJobs, cancel
from .refusals import RefusalError, refusal_for

MAX_BODY_BYTES = MAX_PROMPT_BYTES
SILENCE_SECONDS = 10.0  # a stream that is idle for this long gets an SSE comment, to keep it open
HEADERS_SECONDS = 240.0  # Node gives up on a response's headers after 300
DRAIN_SECONDS = 5.0
HEALTH = ("/health", "/v1/health")
ANSWERS: dict[str, type[Answer]] = {
    "/v1/chat/completions": ChatAnswer,
    "/chat/completions": ChatAnswer,
    "/v1/completions": CompletionAnswer,
    "/infill": InfillAnswer,
}
MODELS = ("/v1/models", "/models", "/v1/models/{name:path}")
NO_ROUTE = (
    "There is no such route. Post to /v1/chat/completions, /v1/completions or /infill, or get "
    "/v1/models or /health."
)
SSE_COMMENT = b":\n\n"


class JsonResponse(Response):
    """Compact, since llama.vim drops a reply with a space after `"content":`."""

    media_type = "application/json"

    def render(self, content: object) -> bytes:
        return msgspec.json.encode(content)


class RefusalResponse(JsonResponse):
    def __init__(self, error: RefusalError, *, drains: bool = False) -> None:
        headers = {"Retry-After": "1"} if error.status in (429, 503) else None
        super().__init__(error.body, error.status, headers)
        self._drains = drains

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """With `drains`, reads the rest of the request's body before finishing.

        Closing with unread data resets the connection, and the client would miss the error.
        """
        start = {"status": self.status_code, "headers": self.raw_headers}
        await send({"type": "http.response.start", **start})
        await send({"type": "http.response.body", "body": self.body, "more_body": True})
        with suppress(TimeoutError):
            async with asyncio.timeout(DRAIN_SECONDS):
                while self._drains and (await receive()).get("more_body"):
                    pass
        await send({"type": "http.response.body"})


class Api:
    def __init__(self, jobs: ServedJobs, access: Access, defaults: Callable[[], Defaults]) -> None:
        self.is_ready = False
        self._jobs, self._defaults, self._started = jobs, defaults, int(time.time())
        self._watching: set[asyncio.Task[None]] = set()
        self.application = Starlette(
            routes=[
                *(Route(path, self._health) for path in HEALTH),
                *(Route(path, self._models) for path in MODELS),
                *(
                    Route(path, partial(self._generate, kind), methods=["POST"])
                    for path, kind in ANSWERS.items()
                ),
            ],
            middleware=[
                Middleware(self._guarded, access.check_source),
                # Only origins that are allowed get this far. A preflight carries no key.
                Middleware(
                    CORSMiddleware,
                    allow_origin_regex=".*",
                    allow_methods=["*"],
                    allow_headers=["*"],
                ),
                Middleware(self._guarded, access.check_key),
            ],
            exception_handlers=dict.fromkeys(
                (HTTPException, ClientDisconnect, DraftscopeError, Exception), self._failed
            ),
        )

    def _guarded(self, inner: ASGIApp, check: Callable[[Headers], None]) -> ASGIApp:
        async def guard(scope: Scope, receive: Receive, send: Send) -> None:
            application = inner
            try:
                if scope["path"] not in HEALTH:
                    check(Headers(scope=scope))
            except RefusalError as error:
                self._jobs.note_refusal(_served(HttpRequest(scope)), error)
                application = RefusalResponse(error, drains=True)
            await application(scope, receive, send)

        return guard

    async def _failed(self, http: HttpRequest, error: Exception) -> Response:
        """Answers an error that was raised before the request was queued."""
        if isinstance(error, ClientDisconnect):
            return Response(status_code=400)
        if is_unrouted := isinstance(error, HTTPException):
            error = RefusalError(NO_ROUTE, error.status_code)
        elif isinstance(error, InputError):
            error = RefusalError(str(error))
        refusal = refusal_for(explained(error))
        self._jobs.note_refusal(_served(http), refusal)
        return RefusalResponse(refusal, drains=is_unrouted or refusal.status == 413)

    async def _health(self, _http: HttpRequest) -> Response:
        if self.is_ready:
            return JsonResponse({"status": "ok"})
        return RefusalResponse(RefusalError("The models are loading. Try again shortly.", 503))

    async def _models(self, http: HttpRequest) -> Response:
        """Lists the one served model, which also answers to any other name."""
        model = {"id": _name(self._defaults()), "object": "model", "created": self._started}
        model["owned_by"] = "draftscope"
        if loaded := self._jobs.loaded:  # as llama-server gives it
            model["meta"] = {"n_ctx": loaded.target.context}
        return JsonResponse(model if http.path_params else {"object": "list", "data": [model]})

    async def _generate(self, kind: type[Answer], http: HttpRequest) -> Response:
        body, defaults = read_body(await _read_content(http), kind.BODY), self._defaults()
        requests = body.requests(defaults)
        jobs = self._jobs.submit(defaults.setup, requests, _served(http), is_stored=body.limit != 0)
        self._watching.add(watch := asyncio.create_task(_cancel_on_disconnect(http, jobs)))
        watch.add_done_callback(self._watching.discard)
        answer = kind(body, _name(defaults))
        steps, deadline = _follow(answer, jobs), time.monotonic() + HEADERS_SECONDS
        try:
            # The headers wait for the run's start, so that a full context can be a 400.
            async for events in steps:
                if body.stream and (answer.choices or time.monotonic() > deadline):
                    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
                    stream = _stream(events, steps, answer.LAST_EVENT)
                    return StreamingResponse(stream, 200, headers, "text/event-stream")
        except DraftscopeError as error:
            return RefusalResponse(refusal_for(error))
        return JsonResponse(answer.whole())


async def _read_content(http: HttpRequest) -> bytes:
    declared, content = int(http.headers.get("content-length", 0)), bytearray()
    if declared <= MAX_BODY_BYTES:
        async for part in http.stream():
            content += part
            if len(content) > MAX_BODY_BYTES:
                break
        else:
            return bytes(content)
    raise RefusalError(f"The body is over {format_bytes(MAX_BODY_BYTES)}. Send less.", 413)


async def _cancel_on_disconnect(http: HttpRequest, jobs: list[ServedJob]) -> None:
    """ASGI also sends http.disconnect after a finished response, so this task always ends."""
    while (await http.receive())["type"] != "http.disconnect":
        pass
    cancel(jobs)


async def _follow(answer: Answer, jobs: list[ServedJob]) -> AsyncIterator[bytes]:
    """Feeds the jobs' events to `answer`, and yields server-sent events. Raises a job's error."""
    is_streamed, last_sent = answer.body.stream, time.monotonic()
    for index, job in enumerate(jobs):
        event = None
        while not isinstance(event, Ended):
            chunks, event = list[Json](), None
            with suppress(TimeoutError):
                async with asyncio.timeout(SILENCE_SECONDS):
                    event = await job.events.get()
            if isinstance(event, RunStarted):
                answer.choices.append(ChoiceReader(index, event, is_silent=answer.body.limit == 0))
                chunks += answer.opening(answer.choices[-1])
            elif isinstance(event, RunEvent):
                delta = answer.choices[-1].read(event)
                if is_streamed:
                    chunks += answer.chunks(answer.choices[-1], delta)
            is_idle = time.monotonic() > last_sent + SILENCE_SECONDS
            if chunks or is_idle or isinstance(event, RunStarted):
                last_sent = time.monotonic()
                yield _sse(chunks) or SSE_COMMENT
        if event.error:
            raise event.error
        answer.choices[-1].run.require_success()
        yield _sse([answer.finish(answer.choices[-1])])
    yield _sse(answer.closing())


async def _stream(first: bytes, rest: AsyncIterator[bytes], last: bytes) -> AsyncIterator[bytes]:
    yield first
    try:
        async for events in rest:
            yield events
    except Exception as error:  # to a client, a stream that merely ends looks whole
        yield _sse([refusal_for(explained(error)).body])
    else:
        yield last


def _sse(chunks: Iterable[Json]) -> bytes:
    """Server-sent events. Unicode's line separators are escaped: some clients split on them."""
    events = b"".join(b"data: %b\n\n" % msgspec.json.encode(chunk) for chunk in chunks)
    for character in "\x85\u2028\u2029":
        events = events.replace(character.encode(), b"\\u%04x" % ord(character))
    return events


def _served(http: HttpRequest) -> Served:
    agent = http.headers.get("user-agent", "").partition(" ")[0]
    return Served(http.scope["path"][:100], agent[:60])


def _name(defaults: Defaults) -> str:
    return well_formed(model_name(Path(defaults.setup.target)))
