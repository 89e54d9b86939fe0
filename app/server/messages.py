"""Messages and tools as OpenAI's clients write them, and what the other APIs share of that."""

import json
import re
from collections.abc import Iterable
from typing import Any, Literal

from msgspec import UNSET, Struct

from ..protocol.errors import InputError
from ..protocol.requests import Message, Role, ToolCall, Tools

FUNCTION_NAME = re.compile(r"[\w.:/-]{1,128}")  # wider than OpenAI's, for MCP's tools
MAX_TOOLS = 1000


class ContentPart(Struct):
    type: str
    text: str | None = None


Content = str | list[ContentPart] | None


def text_of(content: Content, separator: str = "\n") -> str:
    if not isinstance(content, list):
        return content or ""
    if other := next((part.type for part in content if part.text is None), None):
        raise InputError(f"Only text can be read, and a part is {other[:40]!r}. Leave it out.")
    return separator.join(part.text or "" for part in content)


class WireFunction(Struct):
    """A function as it appears in `tools`, in `tool_choice` or in a message's `tool_calls`."""

    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None
    arguments: str | dict[str, Any] | None = None


class WireTool(Struct):
    function: WireFunction
    id: str | None = None

    def call(self) -> ToolCall:
        arguments = self.function.arguments or "{}"
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        return ToolCall(self.id or "", self.function.name, text)


class WireMessage(Struct):
    role: Role | Literal["developer"]
    content: Content = None
    reasoning_content: str | None = None
    reasoning: str | None = None  # as Ollama and vLLM call it
    tool_calls: list[WireTool] | None = None
    tool_call_id: str | None = None

    def message(self) -> Message:
        return Message(
            "system" if self.role == "developer" else self.role,
            text_of(self.content),
            self.reasoning_content or self.reasoning or UNSET,
            tuple(tool.call() for tool in self.tool_calls or ()) or UNSET,
            self.tool_call_id or UNSET,
        )


def last_text(content: Content) -> str:
    """Of content that came in several parts."""
    return (content[-1].text or "") if isinstance(content, list) and len(content) > 1 else ""


def note_in_place_of(kind: str) -> str:
    """For a picture or a file. An agent sends it at each turn, so a 400 would end its work."""
    return f"[A part of type {kind[:40]} was left out here, since this model reads only text.]"


def tools_of(
    offered: Iterable[WireFunction], choice: str, only: str = "", *, parallel: bool
) -> Tools | None:
    """`choice` is "auto" or "none"; any other demands a call, of `only` if that names one."""
    functions = {function.name: function for function in offered}
    if len(functions) > MAX_TOOLS:
        raise InputError(f"There are {len(functions):,} tools. Offer at most {MAX_TOOLS:,}.")
    if invalid := [name for name in functions if not FUNCTION_NAME.fullmatch(name)]:
        raise InputError(
            f"A tool is named {invalid[0][:130]!r}. Use up to 128 letters, digits and _.:/-"
        )
    is_required = choice not in ("auto", "none")
    if (only and only not in functions) or (is_required and not functions):
        raise InputError("tool_choice asks for a tool that is not among the tools. Add it there.")
    described = tuple(
        {
            "name": function.name,
            "description": function.description or "",
            "parameters": function.parameters or {"type": "object", "properties": {}},
        }
        for function in functions.values()
    )
    mode: Any = "required" if is_required else choice
    return Tools(described, mode, only, parallel) if functions else None
