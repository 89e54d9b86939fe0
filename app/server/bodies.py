"""From the body of an HTTP request to the engine's requests.

Unknown fields and nulls are ignored. Only what would change the answer is refused.
"""

import json
from collections.abc import Iterator
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import replace

from ..protocol.errors import InputError
from ..protocol.requests import (
    MAX_SCHEMA_BYTES,
    Biases,
    Infill,
    Message,
    Request,
    Setup,
    well_formed,
)
from ..protocol.settings import INT32, INT64, Options, Reasoning
from ..system.units import format_bytes
from .messages import Content, ToolChoice, WireMessage, WireTool, text_of, tools_of
from .refusals import RefusalError

MAX_CHOICES = 16
MAX_TOP_LOGPROBS = 20
MAX_JSON_DEPTH = 64
MAX_STOPS = 256
BANNED = -100.0  # OpenAI's lowest bias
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
Penalty = Annotated[float, Meta(ge=-100, le=100)]
TopLogprobs = Annotated[int, Meta(ge=0, le=MAX_TOP_LOGPROBS)]
TokenId = Annotated[int, Meta(ge=0, le=INT32)]


class Defaults(NamedTuple):
    """The models that are served, and the settings for whatever a request leaves out."""

    setup: Setup
    options: Options
    system: str = ""


class StreamOptions(Struct):
    include_usage: bool | None = None


class SchemaHolder(Struct):
    schema: dict[str, Any] | None = None


class ResponseFormat(SchemaHolder, kw_only=True):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: SchemaHolder | None = None


class Prediction(Struct):
    content: Content


class Body(Struct, kw_only=True):
    """The fields that every route takes."""

    stream: bool = False
    stream_options: StreamOptions | None = None
    n: Annotated[int, Meta(ge=1, le=MAX_CHOICES)] = 1
    max_completion_tokens: int | None = None
    max_tokens: int | None = None
    n_predict: int | None = None
    stop: str | Annotated[list[str], Meta(max_length=MAX_STOPS)] | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    repeat_penalty: float | None = None
    repetition_penalty: float | None = None  # as vLLM calls it
    seed: int | None = None
    presence_penalty: Penalty = 0.0
    frequency_penalty: Penalty = 0.0
    logit_bias: dict[TokenId, float | bool] | list[tuple[TokenId, float | bool]] = {}
    ignore_eos: bool = False
    cache_prompt: bool = True
    response_format: ResponseFormat | None = None
    json_schema: dict[str, Any] | None = None  # as llama-server takes it
    prediction: Prediction | None = None

    @property
    def limit(self) -> int | None:
        """The token limit as sent. 0 only fills the prompt cache; a negative one means none."""
        given = (self.max_completion_tokens, self.max_tokens, self.n_predict)
        return next((limit for limit in given if limit is not None), None)

    def requests(self, defaults: Defaults) -> list[Request]:
        """A request for each choice. The n choices of a prompt get consecutive seeds."""
        options = self._options(defaults.options).seeded()
        options.check()
        common = Request(
            messages=(),
            options=options,
            reuse_cache=self.cache_prompt,
            recall=self.cache_prompt,
            json_schema=self._schema(),
            prediction=(self.prediction and text_of(self.prediction.content, "")) or UNSET,
            biases=self._biases(),
        )
        prompted = list(self._with_prompts(common, defaults.system))
        if not 0 < len(prompted) * self.n <= MAX_CHOICES:
            raise InputError(f"Ask for 1 to {MAX_CHOICES} replies at a time.")
        return [_reseeded(request, step) for request in prompted for step in range(self.n)]

    def _with_prompts(self, common: Request, system: str) -> Iterator[Request]:
        """`common`, completed for each of the body's prompts."""
        raise NotImplementedError

    def _options(self, defaults: Options) -> Options:
        given: dict[str, Any] = {
            "temperature": self.temperature,
            "top_k": self.top_k and max(0, self.top_k),  # vLLM's "off" is -1
            "top_p": self.top_p,
            "min_p": self.min_p,
            "repeat_penalty": self.repeat_penalty or self.repetition_penalty or None,
            "seed": None if self.seed is None or self.seed == -1 else self.seed & INT64,
        }
        given = {name: value for name, value in given.items() if value is not None}
        sampling = replace(defaults.sampling, **given)
        stops = [self.stop] if isinstance(self.stop, str) else self.stop
        limit = defaults.max_tokens if self.limit is None or self.limit < 0 else max(1, self.limit)
        stop = defaults.stop if stops is None else tuple(filter(None, stops))
        return replace(defaults, sampling=sampling, max_tokens=limit, stop=stop)

    def _schema(self) -> str | UnsetType:
        schema, wanted = self.json_schema, self.response_format
        if wanted and wanted.type != "text":
            schema = (wanted.json_schema or wanted).schema
            if schema is None and wanted.type == "json_schema":
                raise InputError("response_format has no schema. Put it in json_schema.schema.")
            schema = {"type": "object"} if schema is None else schema
        if len(text := json.dumps(schema)) > MAX_SCHEMA_BYTES:
            raise InputError(f"The schema is over {format_bytes(MAX_SCHEMA_BYTES)}. Shorten it.")
        return UNSET if schema is None else text

    def _biases(self) -> Biases | UnsetType:
        by_token = {
            token: BANNED if bias is False else max(BANNED, min(float(bias), -BANNED))
            for token, bias in dict(self.logit_bias).items()
        }
        biases = Biases(self.presence_penalty, self.frequency_penalty, by_token, self.ignore_eos)
        return UNSET if biases == Biases() else biases


class ChatBody(Body, kw_only=True):
    messages: Annotated[list[WireMessage], Meta(min_length=1)]
    tools: list[WireTool] = []
    tool_choice: ToolChoice = "auto"
    parallel_tool_calls: bool = True
    logprobs: bool = False
    top_logprobs: TopLogprobs = 0
    reasoning_effort: str = ""
    chat_template_kwargs: dict[str, Any] = {}

    def _with_prompts(self, common: Request, system: str) -> Iterator[Request]:
        messages = [message.message() for message in self.messages]
        if system and messages[0].role != "system":
            messages.insert(0, Message("system", system))
        values, reasoning = dict(self.chat_template_kwargs), common.options.reasoning
        if self.reasoning_effort == "none":
            reasoning = "off"
        elif self.reasoning_effort:
            values.setdefault("reasoning_effort", self.reasoning_effort)
        switch: dict[str, Reasoning] = {"true": "on", "false": "off"}
        reasoning = switch.get(str(values.pop("enable_thinking", "")).lower(), reasoning)
        tools = tools_of(self.tools, self.tool_choice, parallel=self.parallel_tool_calls)
        request = replace(
            common,
            messages=tuple(messages),
            options=replace(common.options, reasoning=reasoning),
            tools=tools or UNSET,
            logprobs=self.top_logprobs if self.logprobs or self.top_logprobs else UNSET,
            template_values=values or UNSET,
        )
        is_constrained = request.json_schema or (tools and tools.choice == "required")
        if request.has_assistant_prefill and request.prompt and is_constrained:
            raise InputError(
                "A reply that is already begun cannot be held to a schema or to a tool call. "
                "Leave out the last message."
            )
        yield request


class CompletionBody(Body, kw_only=True):
    prompt: str | list[str | TokenId | list[TokenId]]
    suffix: str = ""
    echo: bool = False
    logprobs: bool | TopLogprobs = False

    def _with_prompts(self, common: Request, system: str) -> Iterator[Request]:
        if self.echo and self.logprobs is not False:
            raise InputError("A prompt's own logprobs are not computed. Leave out echo.")
        common = replace(
            common,
            options=replace(common.options, raw=True),
            parse_special=True,  # Continue writes the FIM tokens into the prompt itself
            infill=Infill(self.suffix) if self.suffix else UNSET,
            logprobs=UNSET if self.logprobs is False else int(self.logprobs),
        )
        prompts: list[Any] = [self.prompt] if isinstance(self.prompt, str) else self.prompt
        if all(isinstance(item, int) for item in prompts):  # a single prompt, as token ids
            prompts = [prompts]
        for prompt in prompts:
            if isinstance(prompt, str):
                yield replace(common, messages=(Message("user", prompt),))
            elif isinstance(prompt, list) and prompt and not self.suffix:
                yield replace(common, prompt_tokens=tuple(prompt))
            else:
                raise InputError("Give the prompt as text or, without a suffix, as token ids.")


class ExtraFile(Struct):
    text: str
    filename: str | None = None


class InfillBody(Body, kw_only=True):
    input_prefix: str
    input_suffix: str
    prompt: str = ""  # the cursor's line, up to the cursor
    input_extra: list[ExtraFile] = []
    n: Literal[1] = 1
    n_indent: Annotated[int, Meta(le=INT32)] = 0
    t_max_predict_ms: float = 0.0

    def _with_prompts(self, common: Request, system: str) -> Iterator[Request]:
        extra = tuple((file.filename or "tmp", file.text) for file in self.input_extra)
        patience_ms = self.t_max_predict_ms if 0 < self.t_max_predict_ms < INT32 else 0.0
        yield replace(
            common,
            messages=(Message("user", self.input_prefix + self.prompt),),
            options=replace(common.options, raw=True),
            infill=Infill(self.input_suffix, extra, max(0, self.n_indent), patience_ms),
        )


SomeBody = TypeVar("SomeBody", bound=Body)


def read_body(content: bytes, kind: type[SomeBody]) -> SomeBody:
    """Parses with `json` first, so as to replace lone surrogates, which msgspec refuses.

    An editor sends those when it cuts its text inside an emoji.
    """
    try:
        given = json.loads(content)
        if not isinstance(given, dict) or _is_too_deep(given):
            raise ValueError(f"it must be an object, nested at most {MAX_JSON_DEPTH} deep")
        given = {key: value for key, value in given.items() if value is not None}
        text = well_formed(json.dumps(given, ensure_ascii=False, allow_nan=False))
    except (ValueError, RecursionError) as error:
        raise RefusalError(f"The body cannot be read as JSON: {error}. Correct it.") from error
    for name in given.keys() & UNSUPPORTED.keys():
        if given[name] not in UNSUPPORTED[name]:
            remedy = INSTEAD.get(name, "Leave it out.")
            raise RefusalError(f"{name} is not supported. {remedy}", param=name)
    try:
        return msgspec.json.decode(text, type=kind)
    except msgspec.DecodeError as error:
        place = str(error).partition(" - at `$.")[2].rstrip("`")
        message = f"The request is not valid: {str(error)[:300]}. Correct that field."
        raise RefusalError(message, param=place) from error


def _is_too_deep(value: object) -> bool:
    level: list[Any] = [value]  # the objects and arrays at one depth
    for _ in range(MAX_JSON_DEPTH):
        inner = (node.values() if isinstance(node, dict) else node for node in level)
        level = [item for items in inner for item in items if isinstance(item, dict | list)]
    return bool(level)


def _reseeded(request: Request, step: int) -> Request:
    sampling = request.options.sampling
    sampling = replace(sampling, seed=((sampling.seed or 0) + step) & INT64)
    return replace(request, options=replace(request.options, sampling=sampling))
