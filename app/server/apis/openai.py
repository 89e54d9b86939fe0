"""OpenAI's /v1/chat/completions and /v1/completions, and what all its routes share."""

import time
from collections.abc import Iterator
from itertools import accumulate
from typing import Annotated, Any, ClassVar, Literal

from msgspec import UNSET, Meta
from msgspec.structs import replace

from ... import __version__
from ...protocol.errors import InputError
from ...protocol.events import Logprob, Token
from ...protocol.requests import BuiltPrompt, Infill, Message, Request
from ..answers import Answer
from ..bodies import Body, ChatInput, ConversationBody, TokenId, TopLogprobs, with_effort
from ..choices import Block, BlockDelta, ChoiceReader, Delta, Json, joined_text
from ..messages import WireMessage, WireTool, tools_of
from ..refusals import TOO_LONG, RefusalError
from ..turns import Readings, SentTurn

ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    500: "server_error",
    503: "unavailable_error",
}


def error_body(refusal: RefusalError) -> Json:
    message, code = str(refusal), refusal.code
    if full := refusal.full_context:  # LiteLLM knows it by these very words
        message = f"This model's maximum context length is {full.context} tokens. {message}"
        code = TOO_LONG
    kind = ERROR_TYPES.get(refusal.status, "invalid_request_error")
    codes = {"code": code or None, "param": refusal.param or None}
    return {"error": {"message": message, "type": kind, **codes}}


def model_entry(name: str, created_at: int, context: int | None, can_see: bool) -> Json:
    """For /v1/models. The context and the modalities are where llama-server gives them."""
    entry: Json = {"id": name, "object": "model", "created": created_at, "owned_by": "draftscope"}
    inputs = ["text", "image"] if can_see else ["text"]
    entry["architecture"] = {"input_modalities": inputs, "output_modalities": ["text"]}
    return entry | {"meta": {"n_ctx": context}} if context else entry


def count(prompt: BuiltPrompt) -> Json:
    tokens = len(prompt.tokens) + prompt.image_tokens
    return {"object": "response.input_tokens", "input_tokens": tokens}


class ChatBody(ConversationBody, kw_only=True):
    messages: Annotated[list[WireMessage], Meta(min_length=1)]
    tools: list[WireTool] = []
    tool_choice: Literal["auto", "required", "any", "none"] | WireTool = "auto"
    parallel_tool_calls: bool = True
    logprobs: bool = False
    top_logprobs: TopLogprobs = 0
    reasoning_effort: str = ""

    def _turns(self) -> list[SentTurn]:
        return [message.turn() for message in self.messages]

    def _conversation(self) -> ChatInput:
        choice, only = self.tool_choice, ""
        if isinstance(choice, WireTool):
            only, choice = choice.function.name, "required"
        functions = (tool.function for tool in self.tools)
        tools = tools_of(functions, choice, only, parallel=self.parallel_tool_calls)
        return with_effort(ChatInput(self._turns(), tools), self.reasoning_effort)

    def _with_prompts(self, common: Request, system: str, readings: Readings) -> Iterator[Request]:
        logprobs = self.top_logprobs if self.logprobs or self.top_logprobs else UNSET
        return super()._with_prompts(replace(common, logprobs=logprobs), system, readings)


class CompletionBody(Body, kw_only=True):
    prompt: str | list[str | TokenId | list[TokenId]]
    suffix: str = ""
    echo: bool = False
    logprobs: bool | TopLogprobs = False

    def _with_prompts(self, common: Request, system: str, readings: Readings) -> Iterator[Request]:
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


class ChoicesAnswer(Answer):
    """What the two routes share: a list of choices, and the usage of them all."""

    OBJECT: ClassVar[str]  # the "object" field of a whole response
    CHUNK_OBJECT: ClassVar[str]  # and of a streamed chunk
    ID_PREFIX: ClassVar[str]
    LAST_EVENT = b"data: [DONE]\n\n"
    error_body = staticmethod(error_body)

    def __init__(self, body: Body, model: str) -> None:
        super().__init__(body, model)
        self._head = {
            "id": f"{self.ID_PREFIX}-{self.id}",
            "created": int(time.time()),
            "model": model,
            "system_fingerprint": f"draftscope-{__version__}",
        }

    def whole(self) -> Json:
        choices = [
            self._choice(choice, self._whole(choice), is_last=True) for choice in self.choices
        ]
        return self._head | {"object": self.OBJECT, "choices": choices} | self._usage()

    def closing(self) -> Iterator[Json]:
        if self.body.stream_options and self.body.stream_options.include_usage:
            yield self._head | {"object": self.CHUNK_OBJECT, "choices": []} | self._usage()

    def _whole(self, choice: ChoiceReader) -> Json:
        raise NotImplementedError

    def _usage(self) -> Json:
        return {"usage": _usage_of(self.choices, self.body.n), "timings": self.choices[-1].timings}

    def _chunk(self, choice: ChoiceReader, fields: Json, *, is_last: bool = False) -> Json:
        choices = [self._choice(choice, fields, is_last=is_last)]
        timings = {"timings": choice.timings} if is_last else {}
        return self._head | {"object": self.CHUNK_OBJECT, "choices": choices} | timings

    def _choice(self, choice: ChoiceReader, fields: Json, *, is_last: bool) -> Json:
        reason = _finish_reason(choice) if is_last else None
        return {"index": choice.index, "logprobs": None, **fields, "finish_reason": reason}


class ChatAnswer(ChoicesAnswer):
    BODY, ID_PREFIX = ChatBody, "chatcmpl"
    OBJECT, CHUNK_OBJECT = "chat.completion", "chat.completion.chunk"

    def opening(self, choice: ChoiceReader) -> Iterator[Json]:
        yield self._chunk(choice, {"delta": {"role": "assistant", "content": None}})

    def chunks(self, choice: ChoiceReader, delta: Delta) -> Iterator[Json]:
        """Reasoning, content and calls get a chunk each, since many clients read only one field."""
        bodies = [_chat_delta(choice, grown) for grown in delta.blocks]
        logprobs = _chat_logprobs(delta.tokens)
        if logprobs and not bodies:  # the tokens' text is held back, or is a marker
            bodies = [{}]
        for body in bodies:
            yield self._chunk(choice, {"delta": body, "logprobs": logprobs})
            logprobs = None  # only the first chunk carries them

    def finish(self, choice: ChoiceReader) -> Iterator[Json]:
        is_empty = not (choice.text_of("answer") or choice.calls)
        yield self._chunk(choice, {"delta": {"content": ""} if is_empty else {}}, is_last=True)

    def _whole(self, choice: ChoiceReader) -> Json:
        message: Json = {"role": "assistant", "content": choice.text_of("answer")}
        if reasoning := choice.text_of("reasoning"):
            message["reasoning_content"] = reasoning
        if calls := [_call(call, call.text) for call in choice.calls]:
            message |= {"content": message["content"] or None, "tool_calls": calls}
        return {"message": message, "logprobs": _chat_logprobs(choice.tokens)}


class CompletionAnswer(ChoicesAnswer):
    BODY, ID_PREFIX = CompletionBody, "cmpl"
    OBJECT = CHUNK_OBJECT = "text_completion"
    body: CompletionBody
    _offset = 0  # of the next chunk's text, within its choice

    def opening(self, choice: ChoiceReader) -> Iterator[Json]:
        self._offset = 0
        if echo := self._echo(choice):
            yield self._chunk(choice, {"text": echo})

    def chunks(self, choice: ChoiceReader, delta: Delta) -> Iterator[Json]:
        text, logprobs = joined_text(delta.tokens), _completion_logprobs(delta.tokens, self._offset)
        self._offset += len(text)
        if text or logprobs:
            yield self._chunk(choice, {"text": text, "logprobs": logprobs})

    def finish(self, choice: ChoiceReader) -> Iterator[Json]:
        yield self._chunk(choice, {"text": ""}, is_last=True)

    def _whole(self, choice: ChoiceReader) -> Json:
        text = self._echo(choice) + joined_text(choice.tokens)
        return {"text": text, "logprobs": _completion_logprobs(choice.tokens, 0)}

    def _echo(self, choice: ChoiceReader) -> str:
        run = choice.run
        return (run.request.prompt or run.started.rendered_prompt) if self.body.echo else ""


def _finish_reason(choice: ChoiceReader) -> str:
    if choice.was_cut:
        return "length"
    return "tool_calls" if choice.calls else "stop"


def _usage_of(choices: list[ChoiceReader], per_prompt: int) -> Json:
    """A prompt counts once, however many choices it has."""
    first_choices = choices[::per_prompt]
    prompt = sum(choice.prompt_tokens for choice in first_choices)
    completion = sum(len(choice.tokens) for choice in choices)
    predicted = [
        guess
        for choice in choices
        for finished in choice.run.rounds
        for guess in finished.guesses
        if guess.drafter == "prediction"
    ]
    accepted = sum(guess.outcome == "accepted" for guess in predicted)
    return {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
        "prompt_tokens_details": {
            "cached_tokens": sum(choice.cached_tokens for choice in first_choices)
        },
        "completion_tokens_details": {
            "reasoning_tokens": sum(choice.reasoning_tokens for choice in choices),
            "accepted_prediction_tokens": accepted,
            "rejected_prediction_tokens": len(predicted) - accepted,
        },
    }


def _chat_delta(choice: ChoiceReader, grown: BlockDelta) -> Json:
    block, text, is_first = grown
    if block.part != "tool_calls":
        return {"reasoning_content" if block.part == "reasoning" else "content": text}
    fields = _call(block, text) if is_first else {"function": {"arguments": text}}
    return {"tool_calls": [{"index": choice.calls.index(block)} | fields]}


def _call(call: Block, arguments: str) -> Json:
    function = {"name": call.name, "arguments": arguments}
    return {"id": f"call_{call.id}", "type": "function", "function": function}


def _with_logprobs(tokens: list[Token]) -> Iterator[tuple[Token, tuple[Logprob, ...]]]:
    """Leaves out tokens that add no text, such as the end token, but keeps partial characters."""
    for token in tokens:
        if token.logprobs and (token.text or "\ufffd" in _text(token.logprobs[0])):
            yield token, token.logprobs


def _text(entry: Logprob) -> str:
    return entry.spelling.decode(errors="replace")


def logprob_entry(entry: Logprob) -> Json:
    return {"token": _text(entry), "logprob": entry.logprob, "bytes": list(entry.spelling)}


def _chat_logprobs(tokens: list[Token]) -> Json | None:
    content = [
        logprob_entry(own) | {"top_logprobs": list(map(logprob_entry, top_logprobs))}
        for _, (own, *top_logprobs) in _with_logprobs(tokens)
    ]
    return {"content": content} if content else None


def _completion_logprobs(tokens: list[Token], offset: int) -> Json | None:
    if not (scored := list(_with_logprobs(tokens))):
        return None
    offsets = accumulate((len(token.text) for token, _ in scored[:-1]), initial=offset)
    return {
        "tokens": [_text(entries[0]) for _, entries in scored],
        "token_logprobs": [entries[0].logprob for _, entries in scored],
        "top_logprobs": [{_text(top): top.logprob for top in entries} for _, entries in scored],
        "text_offset": list(offsets),
    }
