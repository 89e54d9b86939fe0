"""The HTTP responses that are one JSON value."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import msgspec
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from .choices import Json
from .refusals import RefusalError

DRAIN_SECONDS = 5.0

ErrorBody = Callable[[RefusalError], Json]  # an API's way to write a refusal


class JsonResponse(Response):
    """Compact, since llama.vim drops a reply with a space after `"content":`."""

    media_type = "application/json"

    def render(self, content: object) -> bytes:
        return msgspec.json.encode(content)


class RefusalResponse(JsonResponse):
    def __init__(self, error: RefusalError, error_body: ErrorBody, *, drains: bool = False) -> None:
        headers = {"Retry-After": "1"} if error.status in (429, 503) else {}
        if error.status == 408:
            headers["Connection"] = "close"
        super().__init__(error_body(error), error.status, headers)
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
