"""From the body of an HTTP request to the engine's requests.

Unknown fields and nulls are ignored. Only what would change the answer is refused.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import replace

from ..protocol.errors import InputError
from ..protocol.requests import MAX_SCHEMA_BYTES, Biases, Message, Request, Tools
from ..protocol.settings import INT32, INT64, Options, Reasoning
from ..system.json_input import as_clean_json
from ..system.units import format_bytes
from .messages import Content, text_of
from .models import Defaults
from .turns import NO_READINGS, Readings, SentTurn, Uploads

MAX_CHOICES = 16
MAX_TOP_LOGPROBS = 20
MAX_MESSAGES = 10_000
MAX_STOPS = 256
PREDICTION_CHARACTERS = 500_000  # the rest is left out, which changes only the speed
BANNED = -100.0  # OpenAI's lowest bias
Penalty = Annotated[float, Meta(ge=-100, le=100)]
TopLogprobs = Annotated[int, Meta(ge=0, le=MAX_TOP_LOGPROBS)]
StopStrings = Annotated[list[str], Meta(max_length=MAX_STOPS)]
TokenId = Annotated[int, Meta(ge=0, le=INT32)]


class StreamOptions(Struct):
    include_usage: bool | None = None


class SchemaHolder(Struct):
    schema: dict[str, Any] | None = None


class ResponseFormat(SchemaHolder, kw_only=True):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: SchemaHolder | None = None


class Prediction(Struct):
    content: Content


class ModelBody(Struct, kw_only=True):
    model: Any = ""  # any value that is not a served model's name gets the target

    def uploads(self) -> Uploads:
        return Uploads()


class Body(ModelBody, kw_only=True):
    """The fields that every route for generation takes."""

    stream: bool = False
    stream_options: StreamOptions | None = None
    n: Annotated[int, Meta(ge=1, le=MAX_CHOICES)] = 1
    max_completion_tokens: int | None = None
    max_tokens: int | None = None
    n_predict: int | None = None
    stop: str | StopStrings | None = None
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

    def requests(self, defaults: Defaults, readings: Readings = NO_READINGS) -> list[Request]:
        """A request for each choice. The n choices of a prompt get consecutive seeds."""
        options = self._options(defaults.options).seeded()
        options.check()
        prediction = text_of(self.prediction.content, "") if self.prediction else ""
        common = Request(
            messages=(),
            options=options,
            reuse_cache=self.cache_prompt,
            recall=self.cache_prompt,
            json_schema=self._schema(),
            prediction=prediction[:PREDICTION_CHARACTERS] or UNSET,
            biases=self._biases(),
        )
        prompts = self._with_prompts(common, defaults.system, readings)
        prompted = list(islice(prompts, MAX_CHOICES + 1))
        if not 0 < len(prompted) * self.n <= MAX_CHOICES:
            raise InputError(f"Ask for 1 to {MAX_CHOICES} replies at a time.")
        return [_reseeded(request, step) for request in prompted for step in range(self.n)]

    def _with_prompts(self, common: Request, system: str, readings: Readings) -> Iterator[Request]:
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
        stops = self._stop_strings()
        limit = defaults.max_tokens if self.limit is None or self.limit < 0 else max(1, self.limit)
        stop = defaults.stop if stops is None else tuple(filter(None, stops))
        return replace(defaults, sampling=sampling, max_tokens=limit, stop=stop)

    def _stop_strings(self) -> list[str] | None:
        return [self.stop] if isinstance(self.stop, str) else self.stop

    def _response_format(self) -> ResponseFormat | None:
        return self.response_format

    def _schema(self) -> str | UnsetType:
        schema, wanted = self.json_schema, self._response_format()
        if wanted and wanted.type != "text":
            schema = (wanted.json_schema or wanted).schema
            if schema is None and wanted.type == "json_schema":
                raise InputError("response_format has no schema. Put it in json_schema.schema.")
            schema = {"type": "object"} if schema is None else schema
        if len((text := as_clean_json(schema)).encode()) > MAX_SCHEMA_BYTES:
            raise InputError(f"The schema is over {format_bytes(MAX_SCHEMA_BYTES)}. Shorten it.")
        return UNSET if schema is None else text

    def _biases(self) -> Biases | UnsetType:
        by_token = {
            token: BANNED if bias is False else max(BANNED, min(float(bias), -BANNED))
            for token, bias in dict(self.logit_bias).items()
        }
        biases = Biases(self.presence_penalty, self.frequency_penalty, by_token, self.ignore_eos)
        return UNSET if biases == Biases() else biases


class ChatInput(NamedTuple):
    """What every API for chat is translated to, so that all give the same prompt."""

    turns: list[SentTurn]
    tools: Tools | None = None
    reasoning: Reasoning = "auto"  # "auto" leaves it to the server's setting
    template_values: dict[str, Any] = {}

    def request(self, common: Request, system: str, readings: Readings) -> Request:
        """`system` is the server's, for a conversation that has none."""
        turns, tools, options = self.turns, self.tools, common.options
        if not 0 < len(turns) <= MAX_MESSAGES:
            raise InputError(f"There are {len(turns):,} messages. Send 1 to {MAX_MESSAGES:,}.")
        messages = [turn.message(readings) for turn in turns]
        if system and messages[0].role != "system":
            messages = [Message("system", system), *messages]
        if self.reasoning != "auto":
            options = replace(options, reasoning=self.reasoning)
        request = replace(
            common,
            messages=tuple(messages),
            options=options,
            tools=tools or UNSET,
            template_values=self.template_values or UNSET,
            typed_text=turns[-1].typed_text,
        )
        is_constrained = request.json_schema or (tools and tools.choice == "required")
        if request.has_assistant_prefill and request.prompt and is_constrained:
            raise InputError(
                "A reply that is already begun cannot be held to a schema or to a tool call. "
                "Leave out the last message."
            )
        return request


class ConversationBody(Body, kw_only=True):
    chat_template_kwargs: dict[str, Any] = {}

    def uploads(self) -> Uploads:
        return Uploads.of(self._turns())

    def _turns(self) -> list[SentTurn]:
        raise NotImplementedError

    def _conversation(self) -> ChatInput:
        raise NotImplementedError

    def _with_prompts(self, common: Request, system: str, readings: Readings) -> Iterator[Request]:
        conversation, switch = self._conversation(), {"true": "on", "false": "off"}
        values = conversation.template_values | self.chat_template_kwargs
        thinking = str(values.pop("enable_thinking", "")).lower()
        reasoning: Any = switch.get(thinking, conversation.reasoning)
        conversation = conversation._replace(reasoning=reasoning, template_values=values)
        yield conversation.request(common, system, readings)


def with_effort(conversation: ChatInput, effort: str | None) -> ChatInput:
    """OpenAI's reasoning effort goes to the template, except that "none" switches reasoning off."""
    if effort == "none":
        return conversation._replace(reasoning="off")
    return conversation._replace(template_values={"reasoning_effort": effort} if effort else {})


def _reseeded(request: Request, step: int) -> Request:
    sampling = request.options.sampling
    sampling = replace(sampling, seed=((sampling.seed or 0) + step) & INT64)
    return replace(request, options=replace(request.options, sampling=sampling))
