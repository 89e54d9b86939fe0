"""Reads a conversation from a file of OpenAI-style messages."""

import json
from pathlib import Path

import msgspec
from msgspec import Struct

from ..protocol.errors import InputError
from ..protocol.requests import MAX_PROMPT_BYTES, Message
from ..server.messages import WireMessage
from ..system.json_input import as_clean_json, check_shape
from ..system.reading import read_text

FORM = 'Give a JSON list such as [{"role": "user", "content": "Hi"}].'


class RequestBody(Struct):
    messages: list[WireMessage]


def read_messages(path: Path, system: str) -> tuple[Message, ...]:
    try:
        text = read_text(path, MAX_PROMPT_BYTES)
        check_shape(text.encode())
        clean = as_clean_json(json.loads(text))
        found = msgspec.json.decode(clean, type=list[WireMessage] | RequestBody)
    except ValueError as error:
        raise InputError(f"{path} is no list of text messages ({error}). {FORM}") from error
    try:
        wire_messages = found if isinstance(found, list) else found.messages
        messages = [wire_message.message() for wire_message in wire_messages]
    except InputError as error:
        raise InputError(f"{path} is no list of text messages. {error}") from error
    if not messages or messages[-1].role not in ("user", "tool"):
        raise InputError(f"{path} must end with a message whose role is user. {FORM}")
    if system and messages[0].role == "system":
        raise InputError(f"{path} has a system prompt already. Leave that out, or --system.")
    return (*([Message("system", system)] if system else []), *messages)
