"""Reads a conversation from a file of OpenAI-style messages."""

from pathlib import Path
from typing import Literal

import msgspec
from msgspec import UNSET, Struct

from ..protocol.errors import InputError
from ..protocol.requests import MAX_PROMPT_BYTES, Message, Role
from ..system.reading import read_text

FORM = 'Give a JSON list such as [{"role": "user", "content": "Hi"}].'


class TextPart(Struct):
    type: Literal["text"]
    text: str


class WireMessage(Struct):
    role: Role | Literal["developer"]
    content: str | list[TextPart] | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None  # as Ollama and vLLM call it

    def message(self) -> Message:
        content = self.content or ""
        text = content if isinstance(content, str) else "\n".join(part.text for part in content)
        role = "system" if self.role == "developer" else self.role
        return Message(role, text, self.reasoning_content or self.reasoning or UNSET)


class RequestBody(Struct):
    messages: list[WireMessage]


def read_messages(path: Path, system: str) -> tuple[Message, ...]:
    try:
        text = read_text(path, MAX_PROMPT_BYTES)
        found = msgspec.json.decode(text, type=list[WireMessage] | RequestBody)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is no list of text messages ({error}). {FORM}") from error
    messages = [one.message() for one in (found if isinstance(found, list) else found.messages)]
    if not messages or messages[-1].role != "user":
        raise InputError(f"{path} must end with a message whose role is user. {FORM}")
    if system and messages[0].role == "system":
        raise InputError(f"{path} has a system prompt already. Leave that out, or --system.")
    return (*([Message("system", system)] if system else []), *messages)
