"""What each route does. Anything slow runs off the loop, so that /health always answers."""

import asyncio
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from ..client.service import EngineClient
from ..client.vocabulary import VocabularyClient
from ..gguf.memory import context_for
from ..gguf.model_file import open_model
from ..protocol.pipe import BuildPrompt, Tokenized
from ..protocol.requests import BuiltPrompt, Request, Setup
from ..protocol.settings import DEFAULT_CONTEXT, MAX_CONTEXT
from .answers import Answer
from .apis import anthropic, llama_cpp, openai
from .bodies import Body
from .choices import Json
from .health import Health
from .intake import LARGE_BYTES, Parsed, Post, SomeBody, parse_body
from .jobs import ServedJobs
from .json_responses import JsonResponse, RefusalResponse
from .models import Defaults, ServedModels
from .refusals import RefusalError
from .streaming import respond
from .uploads import ReadUploads, UploadReader

MANY_MESSAGES = 200  # measured: Gemma 4's template is quadratic, and takes 4.5 s for 960
MOST_TOKENISING = 4  # at once, each in a process that holds a vocabulary
MOST_READING_UPLOADS = 4  # requests at once

Result = TypeVar("Result")


class Translated(NamedTuple):
    defaults: Defaults
    requests: list[Request]
    is_large: bool
    notices: Sequence[str]


class Handlers:
    def __init__(
        self,
        client: EngineClient,
        jobs: ServedJobs,
        models: ServedModels,
        health: Health,
        parallel: int,
    ) -> None:
        self._client, self._jobs, self._models, self._health = client, jobs, models, health
        self._parallel, self._started_at = parallel, int(time.time())
        self._vocabulary = VocabularyClient()
        # One thread parses all large bodies, since each step of that holds the GIL.
        self._parsing, self._reading_library = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._tokenising = ThreadPoolExecutor(MOST_TOKENISING)
        self._uploads, self._decoding = UploadReader(), ThreadPoolExecutor(MOST_READING_UPLOADS)

    def close(self) -> None:
        self._vocabulary.close()
        for threads in (self._parsing, self._reading_library, self._tokenising, self._decoding):
            threads.shutdown(cancel_futures=True)

    def target_with_draft(self) -> Defaults:
        """For any thread but the loop's."""
        return self._reading_library.submit(self._models.named, "").result()

    async def health(self, _http: HttpRequest) -> Response:
        try:
            self._require_health()
        except RefusalError as error:  # it is asked too often to be listed among the requests
            return RefusalResponse(error, openai.error_body)
        return JsonResponse({"status": "ok"})

    async def models(self, http: HttpRequest) -> Response:
        """Any name that is not listed is the target's."""
        if name := http.path_params.get("name"):
            served = [await self._named(name)]
        else:
            served = await _on(self._reading_library, self._models.listed)
        listing: Json = {"object": "list", "data": [], "has_more": False}
        for model in served:
            described = model.name, self._started_at, self._client.context_of(model.setup)
            if anthropic.is_its_client(http.headers):
                listing["data"].append(anthropic.model_entry(*described))
            else:
                can_see = await asyncio.to_thread(model.can_see)
                listing["data"].append(openai.model_entry(*described, can_see))
                listing.setdefault("models", []).append(llama_cpp.model_entry(model.name, can_see))
        return JsonResponse(listing["data"][0] if name else listing)

    async def properties(self, http: HttpRequest) -> Response:
        defaults = await self._named(http.query_params.get("model", ""))
        if not (context := self._client.context_of(defaults.setup)):
            self._require_health()
        file = await asyncio.to_thread(open_model, Path(defaults.setup.target))
        context = context or context_for(file.profile.context, None)
        template = file.header.text("tokenizer.chat_template")
        can_see = await asyncio.to_thread(defaults.can_see)
        return JsonResponse(
            llama_cpp.properties(defaults, context, template, self._parallel, can_see=can_see)
        )

    async def generate(self, kind: type[Answer], post: Post) -> Response:
        parsed = await self._parsed(post, kind.BODY)
        body = parsed.body
        defaults, requests, is_large, notices = await self._translated(parsed, post)
        if is_large or len(requests[0].messages) > MANY_MESSAGES:
            build = partial(self._with_built_prompts, defaults.setup, post)
            requests = await _on(self._tokenising, build, requests, body.n)
        answer = kind(body, defaults.name)
        jobs = self._jobs.submit(
            defaults.setup, requests, post.served, notices, is_stored=body.limit != 0
        )
        post.cancel_on_disconnect(jobs)
        return await respond(answer, jobs)

    async def describe_prompt(
        self, kind: type[Body], describe: Callable[[BuiltPrompt], Json], post: Post
    ) -> Response:
        """Outside the queue, without loading the model, and however long the prompt is."""
        translated = await self._translated(await self._parsed(post, kind), post)
        job = _build_job(translated.defaults.setup, translated.requests[0], MAX_CONTEXT)
        built = await _on(self._tokenising, self._vocabulary.ask, job, post.is_abandoned)
        assert isinstance(built, BuiltPrompt)
        return JsonResponse(describe(built))

    async def tokenize(self, kind: type[llama_cpp.TokenizeBody], post: Post) -> Response:
        body = (await self._parsed(post, kind)).body
        job = body.job((await self._named(body.model)).setup.target)

        def answer() -> Response:
            found = self._vocabulary.ask(job, post.is_abandoned)
            assert isinstance(found, Tokenized)
            return JsonResponse(body.answer(found))

        return await _on(self._tokenising, answer)

    def _require_health(self) -> None:
        if problem := self._health.problem(self._models.target().setup.target):
            raise RefusalError(problem, 503)

    async def _parsed(self, post: Post, kind: type[SomeBody]) -> Parsed[SomeBody]:
        if len(post.content) > LARGE_BYTES:
            return await _on(self._parsing, parse_body, post.content, kind)
        return parse_body(post.content, kind)

    async def _translated(self, parsed: Parsed[Body], post: Post) -> Translated:
        body, uploads, is_large = parsed
        defaults, read = await self._named(body.model), ReadUploads()

        def read_uploads() -> ReadUploads:
            return self._uploads.read(uploads, post.is_abandoned, can_see=defaults.can_see())

        if uploads.all:
            read = await _on(self._decoding, read_uploads)
        if is_large := is_large or read.characters > LARGE_BYTES:
            requests = await _on(self._parsing, body.requests, defaults, read.readings)
        else:
            requests = body.requests(defaults, read.readings)
        return Translated(defaults, requests, is_large, read.notices)

    async def _named(self, name: object) -> Defaults:
        known = self._models.at_once(name)
        return known or await _on(self._reading_library, self._models.named, name)

    def _with_built_prompts(
        self, setup: Setup, post: Post, requests: list[Request], per_prompt: int
    ) -> list[Request]:
        """The engine would hold up every reply while it rendered and tokenised a large prompt."""
        context = self._client.context_of(setup)
        if context is None:  # the most that it can get; the engine checks the prompt again
            context = open_model(Path(setup.target)).profile.context or DEFAULT_CONTEXT
        completed = []
        for first in range(0, len(requests), per_prompt):
            job = _build_job(setup, requests[first], context)
            built = self._vocabulary.ask(job, post.is_abandoned)
            assert isinstance(built, BuiltPrompt)
            choices = requests[first : first + per_prompt]
            completed += [replace(request, built_prompt=built) for request in choices]
        return completed


def _build_job(setup: Setup, request: Request, context: int) -> BuildPrompt:
    """Without the images' data, since their tokens depend on their sizes alone."""
    messages = tuple(
        replace(message, images=tuple(replace(image, data=b"") for image in message.images))
        if message.images
        else message
        for message in request.messages
    )
    return BuildPrompt(setup.target, replace(request, messages=messages), context, setup.projector)


async def _on(threads: ThreadPoolExecutor, work: Callable[..., Result], *arguments: Any) -> Result:
    return await asyncio.get_running_loop().run_in_executor(threads, work, *arguments)
