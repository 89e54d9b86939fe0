"""Anthropic's /v1/messages, which Claude Code speaks."""

import json
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Raw, Struct
from msgspec.structs import replace

from ...protocol.errors import InputError
from ...protocol.requests import BuiltPrompt, Request, ToolCall, Tools
from ...protocol.settings import Reasoning
from ..answers import Answer
from ..bodies import Body, ChatInput, ConversationBody, ResponseFormat, StopStrings
from ..choices import Block, ChoiceReader, Delta, Json
from ..messages import WireFunction, note_in_place_of, tools_of
from ..refusals import TOO_LONG, RefusalError
from ..turns import Readings, SentPart, SentTurn, Upload

# Claude Code's first system block. It differs in each conversation, and would spoil the cache.
BILLING_HEADER = "x-anthropic-billing-header:"
SIGNATURE = "draftscope"  # clients want one on each thinking block, and we check none
ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    408: "timeout_error",
    413: "request_too_large",
    429: "rate_limit_error",
    500: "api_error",
    503: "overloaded_error",
}
EFFORTS = {"xhigh": "high", "max": "high"}  # templates know low, medium and high


def error_body(refusal: RefusalError) -> Json:
    message = str(refusal)
    if full := refusal.full_context:  # Claude Code compacts only on these very words
        most = min(full.context, full.tokens - 1)
        message = f"prompt is too long: {full.tokens} tokens > {most} maximum. {message}"
    elif refusal.code == TOO_LONG:
        message = f"prompt is too long. {message}"
    kind = ERROR_TYPES.get(refusal.status, "invalid_request_error")
    return {"type": "error", "error": {"type": kind, "message": message}}


def is_its_client(headers: Mapping[str, str]) -> bool:
    return "anthropic-version" in headers


def model_entry(name: str, created_at: int, context: int | None) -> Json:
    entry = {"id": name, "type": "model", "display_name": name, "lifecycle": "active"}
    date = datetime.fromtimestamp(created_at, UTC).isoformat()
    return entry | {"created_at": date, "max_input_tokens": context}


def count(prompt: BuiltPrompt) -> Json:
    return {"input_tokens": len(prompt.tokens) + prompt.image_tokens}


class BlockSource(Struct):
    """An image's or a document's. A `file_id` leaves it without data."""

    type: str | None = None
    data: str | None = None  # base64, or plain if the type is "text"
    url: str | None = None
    content: "str | list[ContentBlock] | None" = None


class ContentBlock(Struct):
    """The fields of all the types of block."""

    type: str
    text: str | None = None
    thinking: str | None = None
    id: str | None = None  # this, `name` and `input` are a tool_use's
    name: str | None = None
    input: Any = None
    tool_use_id: str | None = None  # this and `content` are a tool_result's
    content: "str | list[ContentBlock] | Json | None" = None
    source: BlockSource | str | None = None  # a search_result's is a string
    title: str | None = None


Blocks = str | list[ContentBlock]


class AnthropicMessage(Struct):
    role: Literal["user", "assistant", "system"]
    content: Blocks

    def turns(self) -> Iterator[SentTurn]:
        """Each tool_result is a turn of its own, and they come before the user's text."""
        blocks = [] if isinstance(self.content, str) else self.content
        parts = _parts(self.content)
        if self.role == "assistant":
            thoughts = [block.thinking for block in blocks if block.thinking]
            calls = tuple(_call(block) for block in blocks if block.type == "tool_use")
            yield SentTurn("assistant", parts, "\n".join(thoughts) or UNSET, calls or UNSET)
            return
        results = [block for block in blocks if block.type == "tool_result"]
        for result in results:
            yield SentTurn("tool", _parts(result.content), tool_call_id=result.tool_use_id or UNSET)
        if parts or not results:
            yield SentTurn(self.role, parts)


class AnthropicTool(Struct):
    name: str = ""
    description: str | None = None
    input_schema: Json | None = None
    type: str | None = None  # any but "custom" is run by Anthropic, or has a schema only there


class AnthropicToolChoice(Struct):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str | None = None
    disable_parallel_tool_use: bool | None = None


class Thinking(Struct):
    type: str


class OutputConfig(Struct):
    effort: str | None = None
    format: ResponseFormat | None = None


class MessagesBody(ConversationBody, kw_only=True):
    messages: Annotated[list[AnthropicMessage], Meta(min_length=1)]
    system: Blocks = ""
    n: Literal[1] = 1
    stop_sequences: StopStrings | None = None
    tools: list[AnthropicTool] = []
    tool_choice: AnthropicToolChoice | None = None
    thinking: Thinking | None = None
    output_config: OutputConfig | None = None
    output_format: ResponseFormat | None = None  # the beta's name for output_config.format

    def _stop_strings(self) -> list[str] | None:
        return super()._stop_strings() if self.stop_sequences is None else self.stop_sequences

    def _response_format(self) -> ResponseFormat | None:
        return (self.output_config and self.output_config.format) or self.output_format

    def _with_prompts(self, common: Request, system: str, readings: Readings) -> Iterator[Request]:
        if common.options.reasoning == "auto":  # in this API it is off unless it is asked for
            common = replace(common, options=replace(common.options, reasoning="off"))
        return super()._with_prompts(common, system, readings)

    def _turns(self) -> list[SentTurn]:
        system = _parts(self.system)
        if system and isinstance(first := system[0], str) and first.startswith(BILLING_HEADER):
            # A proxy may have joined the blocks into one text, of which it is then the first line.
            system[0] = first.partition("\n")[2] if len(system) == 1 else ""
        system = [part for part in system if part]
        turns = [SentTurn("system", system)] if system else []
        return turns + [turn for message in self.messages for turn in message.turns()]

    def _conversation(self) -> ChatInput:
        reasoning: Reasoning = "auto"
        if self.thinking:
            reasoning = "off" if self.thinking.type == "disabled" else "on"
        effort = self.output_config and self.output_config.effort
        values = {"reasoning_effort": EFFORTS.get(effort, effort)} if effort else {}
        return ChatInput(self._turns(), self._tools(), reasoning, values)

    def _tools(self) -> Tools | None:
        choice = self.tool_choice or AnthropicToolChoice()
        if choice.type == "tool" and not choice.name:
            raise InputError("tool_choice is of type tool, and names none. Give its name.")
        functions = (
            WireFunction(tool.name, tool.description, tool.input_schema)
            for tool in self.tools
            if tool.type in (None, "custom")
        )
        only = (choice.name or "") if choice.type == "tool" else ""
        return tools_of(functions, choice.type, only, parallel=not choice.disable_parallel_tool_use)


def _parts(content: Blocks | Json | None) -> list[SentPart]:
    """Those of its blocks that are neither reasoning, calls nor results."""
    if not isinstance(content, list):
        return [content] if isinstance(content, str) else []
    others = ("thinking", "redacted_thinking", "tool_use", "tool_result")
    return [part for block in content if block.type not in others for part in _parts_of(block)]


def _parts_of(block: ContentBlock) -> list[SentPart]:
    if block.text is not None:
        return [block.text]
    if block.type not in ("image", "document"):
        return _parts(block.content) or [note_in_place_of(block.type)]
    source = block.source if isinstance(block.source, BlockSource) else BlockSource()
    if source.type == "text":
        return [source.data or ""]
    if source.type == "content":
        return _parts(source.content)
    kind = "image" if block.type == "image" else "file"
    return [Upload(kind, source.data or source.url or "", block.title or "")]


def _call(block: ContentBlock) -> ToolCall:
    return ToolCall(block.id or "", block.name or "", json.dumps(block.input or {}))


class MessagesAnswer(Answer):
    BODY, NAMES_EVENTS = MessagesBody, True
    error_body = staticmethod(error_body)

    def __init__(self, body: Body, model: str) -> None:
        super().__init__(body, model)
        self._has_started = False
        self._streamed: list[Block] = []  # the last is open

    def whole(self) -> Json:
        """A call that was cut short is left out, since `input` could hold only a part of it."""
        [choice] = self.choices
        blocks = [block for block in choice.blocks if not block.name or block.arguments is not None]
        content = [_content_block(block, is_whole=True) for block in blocks]
        return self._message() | {"content": content, **_stop(choice)}

    def chunks(self, choice: ChoiceReader, delta: Delta) -> Iterator[Json]:
        yield from self._start()
        for block, text, is_first in delta.blocks:
            if is_first:
                yield from self._end_block()
                self._streamed.append(block)
                opened = _content_block(block, is_whole=False)
                yield self._block_event("content_block_start", content_block=opened)
            if text:
                yield self._block_event("content_block_delta", delta=_block_delta(block, text))

    def finish(self, choice: ChoiceReader) -> Iterator[Json]:
        yield from self._end_block()
        yield {"type": "message_delta", "delta": _stop(choice), "usage": _usage(choice)}
        yield {"type": "message_stop"}

    def keep_alive(self) -> Iterator[Json]:
        yield from self._start()
        yield {"type": "ping"}

    def _start(self) -> Iterator[Json]:
        """It waits for the prompt, so as to tell the cached tokens, unless that takes long."""
        if not self._has_started:
            self._has_started = True
            yield {"type": "message_start", "message": self._message()}

    def _message(self) -> Json:
        usage = _usage(self.choices[0]) if self.choices else {"input_tokens": 0, "output_tokens": 0}
        return {
            "id": f"msg_{self.id}",
            "type": "message",
            "role": "assistant",
            "model": self.model,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": usage,
        }

    def _end_block(self) -> Iterator[Json]:
        if not self._streamed:
            return
        if self._streamed[-1].part == "reasoning":
            signature = {"type": "signature_delta", "signature": SIGNATURE}
            yield self._block_event("content_block_delta", delta=signature)
        yield self._block_event("content_block_stop")

    def _block_event(self, kind: str, **fields: Json) -> Json:
        return {"type": kind, "index": len(self._streamed) - 1, **fields}


def _content_block(block: Block, *, is_whole: bool) -> Json:
    """Or else empty, as a stream opens it."""
    text = block.text if is_whole else ""
    if block.part == "reasoning":
        return {"type": "thinking", "thinking": text, "signature": SIGNATURE if is_whole else ""}
    if block.part == "answer":
        return {"type": "text", "text": text}
    arguments = Raw(block.text if is_whole else "{}")  # parsing could round a number
    return {"type": "tool_use", "id": f"toolu_{block.id}", "name": block.name, "input": arguments}


def _block_delta(block: Block, text: str) -> Json:
    if block.part == "reasoning":
        return {"type": "thinking_delta", "thinking": text}
    if block.part == "answer":
        return {"type": "text_delta", "text": text}
    return {"type": "input_json_delta", "partial_json": text}


def _stop(choice: ChoiceReader) -> Json:
    reason, sequence = "end_turn", None
    if choice.was_cut:
        is_full = choice.run.finish_reason == "context"
        reason = "model_context_window_exceeded" if is_full else "max_tokens"
    elif choice.calls:
        reason = "tool_use"
    elif choice.stop_string:
        reason, sequence = "stop_sequence", choice.stop_string
    return {"stop_reason": reason, "stop_sequence": sequence}


def _usage(choice: ChoiceReader) -> Json:
    """Here `input_tokens` leaves out those that came from the cache."""
    return {
        "input_tokens": choice.prompt_tokens - choice.cached_tokens,
        "cache_read_input_tokens": choice.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": len(choice.tokens),
    }
