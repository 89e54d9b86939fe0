"""Messages and tools as OpenAI's clients write them, and what the other APIs share of that."""

import json
import re
from collections.abc import Iterable
from typing import Any, Literal

from msgspec import UNSET, Struct

from ..protocol.errors import InputError
from ..protocol.requests import Message, Role, ToolCall, Tools
from .turns import NO_READINGS, Readings, SentPart, SentTurn, Upload

FUNCTION_NAME = re.compile(r"[\w.:/-]{1,128}")  # wider than OpenAI's, for MCP's tools
MAX_TOOLS = 1000


class ImageUrl(Struct):
    url: str


class WireFile(Struct, kw_only=True):
    """A `file_id` leaves it without data."""

    file_data: str | None = None
    file_url: str | None = None
    filename: str | None = None

    def upload(self) -> Upload:
        return Upload("file", self.file_data or self.file_url or "", self.filename or "")


class ContentPart(WireFile, kw_only=True):
    """The fields of all the types of part, in chat completions and in the Responses API."""

    type: str
    text: str | None = None
    refusal: str | None = None
    image_url: str | ImageUrl | None = None
    file: WireFile | None = None

    def part(self) -> SentPart:
        if self.text is not None or self.refusal:
            return self.text or self.refusal or ""
        if self.type in ("image_url", "input_image"):
            url = self.image_url
            return Upload("image", url.url if isinstance(url, ImageUrl) else url or "")
        if self.type in ("file", "input_file"):
            return (self.file or self).upload()
        return Upload(self.type, "")


Content = str | list[ContentPart] | None


def parts_of(content: Content) -> list[SentPart]:
    return [part.part() for part in content] if isinstance(content, list) else [content or ""]


def text_of(content: Content, separator: str = "\n") -> str:
    """For a field that takes nothing but text."""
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

    def turn(self) -> SentTurn:
        return SentTurn(
            "system" if self.role == "developer" else self.role,
            parts_of(self.content),
            self.reasoning_content or self.reasoning or UNSET,
            tuple(tool.call() for tool in self.tool_calls or ()) or UNSET,
            self.tool_call_id or UNSET,
        )

    def message(self, readings: Readings = NO_READINGS) -> Message:
        return self.turn().message(readings)


def note_in_place_of(kind: str) -> str:
    """For a type of part that no model here reads."""
    return f"[A part of type {kind[:40]} was left out here, since this model cannot read it.]"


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
