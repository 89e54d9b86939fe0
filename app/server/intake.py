"""Receives a request's body and parses it, within limits that keep it from hurting the others."""

import asyncio
import json
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import msgspec
from starlette.requests import Request as HttpRequest
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from ..protocol.provenance import Served
from ..protocol.requests import MAX_PROMPT_BYTES
from ..system.json_input import as_clean_json, check_shape
from ..system.units import format_bytes
from .base64_runs import Base64Runs
from .bodies import ModelBody
from .jobs import ServedJob, cancel
from .refusals import RefusalError, UnreadBodyError
from .turns import Uploads

MAX_BODY_BYTES = 64_000_000
MAX_TEXT_BYTES = MAX_PROMPT_BYTES  # of a body, apart from the data of its images and files
# A body beyond either, apart from that data, is large: it could hold up other requests for
# longer than a pass does.
LARGE_BYTES, LARGE_VALUES = 100_000, 2000
MOST_HELD_BYTES = 128_000_000  # of all the large bodies that are arriving or being answered
TOO_MANY_LARGE = (
    f"The large requests in progress already take {format_bytes(MOST_HELD_BYTES)}. Try again when "
    "some have ended."
)
PAUSE_SECONDS, UPLOAD_SECONDS = 10.0, 120.0  # the most between a body's parts, and for all of them
# Fields that other servers support and we do not, each with the values that switch it off.
UNSUPPORTED: dict[str, tuple[object, ...]] = {
    "grammar": ("",),
    "functions": ([],),
    "modalities": (["text"],),
    "best_of": (1,),
    "lora": ([],),
    "mirostat": (0,),
    "typical_p": (1,),
    "dry_multiplier": (0,),
    "xtc_probability": (0,),
    "dynatemp_range": (0,),
    "top_n_sigma": (-1, 0),
}
INSTEAD = {"grammar": "Use response_format.", "functions": "Use tools."}

SomeBody = TypeVar("SomeBody", bound=ModelBody)


class Parsed(NamedTuple, Generic[SomeBody]):
    body: SomeBody
    uploads: Uploads
    is_large: bool


@dataclass(eq=False)
class Post:
    """A request whose body has arrived."""

    served: Served
    content: bytes = b""
    held_bytes: int = 0  # its part of MOST_HELD_BYTES
    is_abandoned: threading.Event = field(default_factory=threading.Event)
    jobs: list[ServedJob] = field(default_factory=list)

    def cancel_on_disconnect(self, jobs: list[ServedJob]) -> None:
        self.jobs = jobs
        if self.is_abandoned.is_set():
            cancel(jobs)

    async def watch(self, receive: Receive) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        self.abandon()

    def abandon(self) -> None:
        self.is_abandoned.set()
        cancel(self.jobs)


Handler = Callable[[Post], Awaitable[Response]]


@dataclass
class AsgiObject:
    """Starlette takes an object, unlike a function, as an ASGI application."""

    serve: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.serve(scope, receive, send)


class Intake:
    """It runs on the server's loop."""

    def __init__(self) -> None:
        self._posts: set[Post] = set()

    def endpoint(self, handler: Handler) -> ASGIApp:
        return AsgiObject(partial(self._serve, handler))

    async def _serve(self, handler: Handler, scope: Scope, receive: Receive, send: Send) -> None:
        """Lasts until the response's end, so that the body counts for as long as it is held."""
        http = HttpRequest(scope, receive)
        self._posts.add(post := Post(served_from(http)))
        watching = None
        try:
            await self._receive(http, post)
            watching = asyncio.create_task(post.watch(receive))
            response = await handler(post)
            await response(scope, receive, send)
        finally:
            self._posts.remove(post)
            post.abandon()
            if watching:
                watching.cancel()

    async def _receive(self, http: HttpRequest, post: Post) -> None:
        _refuse_size(int(http.headers.get("content-length", 0)))
        parts, size_bytes = [], 0
        async for part in _parts_in_time(http):
            parts.append(part)
            _refuse_size(size_bytes := size_bytes + len(part))
            if size_bytes > LARGE_BYTES:
                post.held_bytes = size_bytes
                if sum(other.held_bytes for other in self._posts) > MOST_HELD_BYTES:
                    parts.clear()  # the error's traceback keeps this frame while the rest drains
                    raise UnreadBodyError(TOO_MANY_LARGE, 429)
        post.content = b"".join(parts)


def served_from(http: HttpRequest) -> Served:
    agent = http.headers.get("user-agent", "").partition(" ")[0]
    return Served(http.scope["path"][:100], agent[:60])


async def _parts_in_time(http: HttpRequest) -> AsyncIterator[bytes]:
    parts, deadline = http.stream(), time.monotonic() + UPLOAD_SECONDS
    while True:
        try:
            async with asyncio.timeout(min(PAUSE_SECONDS, deadline - time.monotonic())):
                part = await anext(parts, None)
        except TimeoutError:
            raise RefusalError(
                f"The body did not arrive. Send it within {UPLOAD_SECONDS:.0f} s, with no pause of "
                f"{PAUSE_SECONDS:.0f} s, and check its Content-Length.",
                408,
            ) from None
        if part is None:
            return
        yield part


def _refuse_size(size_bytes: int) -> None:
    if size_bytes > MAX_BODY_BYTES:
        raise UnreadBodyError(f"The body is over {format_bytes(MAX_BODY_BYTES)}. Send less.", 413)


def _refuse_text(size_bytes: int) -> None:
    if size_bytes > MAX_TEXT_BYTES:
        most = format_bytes(MAX_TEXT_BYTES)
        raise RefusalError(f"Apart from images and files, the body is over {most}. Send less.", 413)


def parse_body(content: bytes, kind: type[SomeBody]) -> Parsed[SomeBody]:
    runs = Base64Runs(content)
    _refuse_text(len(runs.rest))
    text, values = _cleaned(runs.rest)
    try:
        body = msgspec.json.decode(runs.put_back(text.encode()), type=kind)
    except msgspec.DecodeError as error:
        place = str(error).partition(" - at `$.")[2].rstrip("`")
        message = f"The request is not valid: {str(error)[:300]}. Correct that field."
        raise RefusalError(message, param=place) from error
    uploads = body.uploads()
    _refuse_text(text_bytes := len(content) - sum(len(upload.source) for upload in uploads.all))
    return Parsed(body, uploads, text_bytes > LARGE_BYTES or values > LARGE_VALUES)


def _cleaned(content: bytes) -> tuple[str, int]:
    """As JSON that msgspec takes, with about how many values it has."""
    try:
        shape = check_shape(content)
        given = json.loads(content)
        if not isinstance(given, dict):
            raise ValueError("it must be an object")
        given = {key: value for key, value in given.items() if value is not None}
        text = as_clean_json(given)
    except (ValueError, RecursionError) as error:
        raise RefusalError(f"The body cannot be read as JSON: {error}. Correct it.") from error
    for name in given.keys() & UNSUPPORTED.keys():
        if given[name] not in UNSUPPORTED[name]:
            remedy = INSTEAD.get(name, "Leave it out.")
            raise RefusalError(f"{name} is not supported. {remedy}", param=name)
    return text, shape.values
