"""A request to OpenAI's /v1/responses, which Codex speaks."""

import json
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from msgspec import UNSET, Struct

from ...protocol.errors import InputError
from ...protocol.requests import ToolCall, Tools
from ..bodies import ChatInput, ConversationBody, ResponseFormat, with_effort
from ..choices import Json
from ..messages import Content, ContentPart, WireFunction, note_in_place_of, parts_of, tools_of
from ..refusals import RefusalError
from ..turns import SentPart, SentTurn, Upload

# Some clients send back only a reasoning item's `encrypted_content`. Ours is this, then the text.
REASONING_PREFIX = "draftscope:"
RAW_INPUT = "input"  # a custom tool is offered as a function with this one string
NOT_STORED = "The server keeps no responses. Send the whole conversation in input."


class InputItem(Struct):
    """The fields of all the types of item."""

    type: str | None = None
    role: Literal["user", "assistant", "system", "developer"] | None = None
    content: Content = None
    summary: list[ContentPart] | None = None  # this and `encrypted_content` are reasoning's
    encrypted_content: str | None = None
    call_id: str | None = None
    name: str | None = None
    namespace: str | None = None
    arguments: Any = None  # a function_call's JSON
    input: Any = None  # a custom_tool_call's text
    output: Content | Json = None

    def turn(self) -> SentTurn | None:
        """None for the record of a tool that only OpenAI runs, such as a web search."""
        match self.type or "message":
            case "message" if self.role:
                role = "system" if self.role == "developer" else self.role
                return SentTurn(role, _parts(self.content))
            case "agent_message":  # Codex's, from one of its agents to another
                return SentTurn("user", _parts(self.content))
            case "reasoning":
                return SentTurn("assistant", reasoning=self._reasoning() or UNSET)
            case "function_call" | "custom_tool_call":
                return SentTurn("assistant", tool_calls=(self._call(),))
            case "function_call_output" | "custom_tool_call_output":
                return SentTurn("tool", _parts(self.output), tool_call_id=self.call_id or UNSET)
            case "message":
                raise InputError("A message in input has no role. Give it one.")
            case "item_reference":
                raise InputError(f"{NOT_STORED} An item_reference cannot stand for an item.")
        return None

    def _reasoning(self) -> str:
        carried = self.encrypted_content or ""
        if carried.startswith(REASONING_PREFIX):
            return carried.removeprefix(REASONING_PREFIX)
        return _text(self.content) or _text(self.summary)

    def _call(self) -> ToolCall:
        arguments = {RAW_INPUT: self.input} if self.type == "custom_tool_call" else self.arguments
        text = arguments if isinstance(arguments, str) else json.dumps(arguments or {})
        return ToolCall(self.call_id or "", flat_name(self.namespace, self.name or ""), text)


class CustomFormat(Struct):
    syntax: str | None = None
    definition: str | None = None


class ResponsesTool(Struct):
    """A function, a custom tool, a namespace of those, or a tool that only OpenAI runs."""

    type: str
    name: str = ""
    description: str | None = None
    parameters: Json | None = None
    format: CustomFormat | None = None
    tools: "list[ResponsesTool] | None" = None

    def function(self, name: str) -> WireFunction:
        if self.type == "function":
            return WireFunction(name, self.description, self.parameters)
        meaning = "The tool's whole input, as plain text."
        if self.format and self.format.definition:
            meaning += f" It follows this {self.format.syntax} grammar:\n{self.format.definition}"
        properties = {RAW_INPUT: {"type": "string", "description": meaning}}
        schema = {"type": "object", "properties": properties, "required": [RAW_INPUT]}
        return WireFunction(name, self.description, schema | {"additionalProperties": False})


class OfferedTool(NamedTuple):
    namespace: str | None
    tool: ResponsesTool


class NamedChoice(Struct):
    type: str
    name: str | None = None
    namespace: str | None = None
    mode: Literal["auto", "required"] = "auto"  # this and `tools` are of type allowed_tools
    tools: "list[NamedChoice] | None" = None

    @property
    def flat_name(self) -> str:
        return flat_name(self.namespace, self.name or self.type)


class ReasoningConfig(Struct):
    effort: str | None = None


class TextConfig(Struct):
    format: ResponseFormat | None = None


class ResponsesBody(ConversationBody, kw_only=True):
    input: str | list[InputItem] = []
    instructions: str = ""
    n: Literal[1] = 1
    max_output_tokens: int | None = None
    tools: list[ResponsesTool] = []
    tool_choice: Literal["auto", "required", "none"] | NamedChoice = "auto"
    parallel_tool_calls: bool = True
    reasoning: ReasoningConfig | None = None
    text: TextConfig | None = None
    include: list[str] = []
    metadata: Json = {}
    # Each of these needs state that the server does not keep.
    previous_response_id: Any = None
    conversation: Any = None
    prompt: Any = None
    background: bool = False

    @property
    def limit(self) -> int | None:
        return super().limit if self.max_output_tokens is None else self.max_output_tokens

    def offered_tools(self) -> dict[str, OfferedTool]:
        """By the name that the model knows. Templates have no namespaces."""
        offered: dict[str, OfferedTool] = {}
        for outer in self.tools:
            namespace = outer.name if outer.type == "namespace" else None
            for tool in (outer.tools or []) if namespace else [outer]:
                if tool.type in ("function", "custom"):
                    name = flat_name(namespace, tool.name)
                    if name in offered and offered[name].namespace != namespace:
                        raise InputError(f"Two tools would be called {name[:130]}. Rename one.")
                    offered[name] = OfferedTool(namespace, tool)
        return offered

    def _response_format(self) -> ResponseFormat | None:
        return (self.text and self.text.format) or self.response_format

    def _turns(self) -> list[SentTurn]:
        items = self.input
        if isinstance(items, str):
            items = [InputItem(role="user", content=items)]
        system = [SentTurn("system", [self.instructions])] if self.instructions else []
        return [*system, *_turns_of(items)]

    def _conversation(self) -> ChatInput:
        for field in ("previous_response_id", "conversation", "prompt", "background"):
            if getattr(self, field):
                raise RefusalError(f"{field} is not supported. {NOT_STORED}", param=field)
        conversation = ChatInput(self._turns(), self._tools())
        return with_effort(conversation, self.reasoning.effort if self.reasoning else None)

    def _tools(self) -> Tools | None:
        offered, choice, only = self.offered_tools(), self.tool_choice, ""
        if isinstance(choice, NamedChoice) and choice.type == "allowed_tools":
            allowed = {named.flat_name for named in choice.tools or ()}
            offered = {name: offered[name] for name in offered if name in allowed}
            choice = choice.mode
        elif isinstance(choice, NamedChoice):
            only, choice = choice.flat_name, "required"
        functions = (tool.function(name) for name, (_, tool) in offered.items())
        return tools_of(functions, choice, only, parallel=self.parallel_tool_calls)


def flat_name(namespace: str | None, name: str) -> str:
    return f"{namespace.removesuffix('__')}__{name}" if namespace else name


def _parts(content: Content | Json) -> list[SentPart]:
    """Codex has types of part that are its own, so an unknown one gets a note in any turn."""
    if isinstance(content, dict):
        return [json.dumps(content, ensure_ascii=False)]
    return [
        note_in_place_of(part.kind) if isinstance(part, Upload) and part.is_unknown else part
        for part in parts_of(content)
    ]


def _text(content: Content) -> str:
    return "\n".join(part for part in _parts(content) if isinstance(part, str))


def _turns_of(items: list[InputItem]) -> Iterator[SentTurn]:
    """A reply's reasoning, text and calls are items of their own, and become one turn."""
    reply: list[SentTurn] = []
    for turn in filter(None, (item.turn() for item in items)):
        if reply and not _continues(reply[-1], turn):
            yield _merged(reply)
            reply = []
        if turn.role == "assistant":
            reply.append(turn)
        else:
            yield turn
    if reply:
        yield _merged(reply)


def _continues(last: SentTurn, turn: SentTurn) -> bool:
    """Two texts in a row are two replies."""
    return turn.role == "assistant" and not (any(last.parts) and any(turn.parts))


def _merged(reply: list[SentTurn]) -> SentTurn:
    calls = tuple(call for piece in reply for call in piece.tool_calls or ())
    reasoning = "".join(piece.reasoning or "" for piece in reply)
    parts = [part for piece in reply if any(piece.parts) for part in piece.parts]
    return SentTurn("assistant", parts, reasoning or UNSET, calls or UNSET)
