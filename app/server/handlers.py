"""What each route does. Anything slow runs off the loop, so that /health always answers."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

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

MANY_MESSAGES = 200  # measured: Gemma 4's template is quadratic, and takes 4.5 s for 960
MOST_TOKENISING = 4  # at once, each in a process that holds a vocabulary

Result = TypeVar("Result")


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

    def close(self) -> None:
        self._vocabulary.close()
        for threads in (self._parsing, self._reading_library, self._tokenising):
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
        describe = openai.model_entry
        if anthropic.is_its_client(http.headers):
            describe = anthropic.model_entry
        if name := http.path_params.get("name"):
            served = [await self._named(name)]
        else:
            served = await _on(self._reading_library, self._models.listed)
        entries = [
            describe(model.name, self._started_at, self._client.context_of(model.setup))
            for model in served
        ]
        listing = {"object": "list", "data": entries, "has_more": False}
        return JsonResponse(entries[0] if name else listing)

    async def properties(self, http: HttpRequest) -> Response:
        defaults = await self._named(http.query_params.get("model", ""))
        if not (context := self._client.context_of(defaults.setup)):
            self._require_health()
        file = await asyncio.to_thread(open_model, Path(defaults.setup.target))
        context = context or context_for(file.profile.context, None)
        template = file.header.text("tokenizer.chat_template")
        return JsonResponse(llama_cpp.properties(defaults, context, template, self._parallel))

    async def generate(self, kind: type[Answer], post: Post) -> Response:
        body, is_large = await self._parsed(post, kind.BODY)
        defaults, requests = await self._translated(body, is_large)
        if is_large or len(requests[0].messages) > MANY_MESSAGES:
            build = partial(self._with_built_prompts, defaults.setup, post)
            requests = await _on(self._tokenising, build, requests, body.n)
        answer = kind(body, defaults.name)
        jobs = self._jobs.submit(defaults.setup, requests, post.served, is_stored=body.limit != 0)
        post.cancel_on_disconnect(jobs)
        return await respond(answer, jobs)

    async def describe_prompt(
        self, kind: type[Body], describe: Callable[[BuiltPrompt], Json], post: Post
    ) -> Response:
        """Outside the queue, without loading the model, and however long the prompt is."""
        defaults, (request, *_) = await self._translated(*await self._parsed(post, kind))
        job = BuildPrompt(defaults.setup.target, request, MAX_CONTEXT)
        built = await _on(self._tokenising, self._vocabulary.ask, job, post.is_abandoned)
        assert isinstance(built, BuiltPrompt)
        return JsonResponse(describe(built))

    async def tokenize(self, kind: type[llama_cpp.TokenizeBody], post: Post) -> Response:
        body, _ = await self._parsed(post, kind)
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

    async def _translated(self, body: Body, is_large: bool) -> tuple[Defaults, list[Request]]:
        defaults = await self._named(body.model)
        if is_large:
            return defaults, await _on(self._parsing, body.requests, defaults)
        return defaults, body.requests(defaults)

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
            job = BuildPrompt(setup.target, requests[first], context)
            built = self._vocabulary.ask(job, post.is_abandoned)
            assert isinstance(built, BuiltPrompt)
            choices = requests[first : first + per_prompt]
            completed += [replace(request, built_prompt=built) for request in choices]
        return completed


async def _on(threads: ThreadPoolExecutor, work: Callable[..., Result], *arguments: Any) -> Result:
    return await asyncio.get_running_loop().run_in_executor(threads, work, *arguments)
