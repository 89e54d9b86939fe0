"""The ASGI application: the table of routes, the access checks around them, and their errors."""

from collections.abc import Callable
from functools import partial

from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect
from starlette.requests import Request as HttpRequest
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from ..protocol.errors import CancelledError, DraftscopeError, InputError, PromptError
from ..system.failures import explained
from .answers import Answer
from .apis import anthropic, llama_cpp, openai
from .apis.responses import ResponsesAnswer
from .apis.responses_request import ResponsesBody
from .guards import Access
from .handlers import Handlers
from .intake import Handler, Intake, served_from
from .jobs import ServedJobs
from .json_responses import ErrorBody, RefusalResponse
from .refusals import RefusalError, UnreadBodyError, refusal_for

HEALTH = ("/health", "/v1/health")
MODELS = ("/v1/models", "/models", "/v1/models/{name:path}")
ANSWERS: dict[str, type[Answer]] = {
    "/v1/chat/completions": openai.ChatAnswer,
    "/chat/completions": openai.ChatAnswer,
    "/v1/completions": openai.CompletionAnswer,
    "/v1/responses": ResponsesAnswer,
    "/responses": ResponsesAnswer,
    "/v1/messages": anthropic.MessagesAnswer,
    "/completion": llama_cpp.NativeAnswer,
    "/infill": llama_cpp.InfillAnswer,
}
LLAMA_CPP_ROUTES = ("/completion", "/props", "/tokenize", "/detokenize", "/apply-template")
NO_ROUTE = (
    "There is no such route. Post to /v1/chat/completions, /v1/responses, /v1/messages, "
    "/v1/completions, /completion or /infill, or get /v1/models or /health."
)
DOUBLE_V1 = "The path has /v1 twice. This client adds that itself, so leave it out of the base URL."


def application(handlers: Handlers, jobs: ServedJobs, access: Access) -> ASGIApp:
    intake, on_prompt = Intake(), handlers.describe_prompt
    posts: dict[str, Handler] = {
        **{path: partial(handlers.generate, kind) for path, kind in ANSWERS.items()},
        "/v1/messages/count_tokens": partial(on_prompt, anthropic.MessagesBody, anthropic.count),
        "/v1/responses/input_tokens": partial(on_prompt, ResponsesBody, openai.count),
        "/apply-template": partial(on_prompt, llama_cpp.TemplateBody, llama_cpp.rendered),
        "/tokenize": partial(handlers.tokenize, llama_cpp.TokenizeBody),
        "/detokenize": partial(handlers.tokenize, llama_cpp.DetokenizeBody),
    }
    guarded = partial(_guarded, jobs=jobs)
    return Starlette(
        routes=[
            *(Route(path, handlers.health) for path in HEALTH),
            *(Route(path, handlers.models) for path in MODELS),
            Route("/props", handlers.properties),
            *(Route(path, intake.endpoint(post), methods=["POST"]) for path, post in posts.items()),
        ],
        middleware=[
            Middleware(guarded, access.check_source),
            # Only origins that are allowed get this far. A preflight carries no key.
            Middleware(
                CORSMiddleware, allow_origin_regex=".*", allow_methods=["*"], allow_headers=["*"]
            ),
            Middleware(guarded, access.check_key),
        ],
        exception_handlers=dict.fromkeys(
            (HTTPException, ClientDisconnect, DraftscopeError, Exception), partial(_failed, jobs)
        ),
    )


def _guarded(inner: ASGIApp, check: Callable[[Headers], None], jobs: ServedJobs) -> ASGIApp:
    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        answering, http = inner, HttpRequest(scope)
        try:
            if scope["path"] not in HEALTH:
                check(http.headers)
        except RefusalError as error:
            jobs.note_refusal(served_from(http), error)
            answering = RefusalResponse(error, _error_body_for(http), drains=True)
        await answering(scope, receive, send)

    return guard


async def _failed(jobs: ServedJobs, http: HttpRequest, error: Exception) -> Response:
    """Answers an error that was raised before the request was queued."""
    if isinstance(error, ClientDisconnect):
        return Response(status_code=400)
    if isinstance(error, HTTPException):
        is_doubled = http.scope["path"].startswith("/v1/v1/")
        error = UnreadBodyError(DOUBLE_V1 if is_doubled else NO_ROUTE, error.status_code)
    elif isinstance(error, InputError) and not isinstance(error, PromptError):
        error = RefusalError(str(error))
    refusal = refusal_for(explained(error))
    jobs.note_refusal(served_from(http), error if isinstance(error, CancelledError) else refusal)
    drains = isinstance(refusal, UnreadBodyError)
    return RefusalResponse(refusal, _error_body_for(http), drains=drains)


def _error_body_for(http: HttpRequest) -> ErrorBody:
    path = http.scope["path"]
    if path.startswith("/v1/messages") or anthropic.is_its_client(http.headers):
        return anthropic.error_body
    return llama_cpp.error_body if path in LLAMA_CPP_ROUTES else openai.error_body
