"""Reads a conversation from a file of OpenAI-style messages."""

import json
import threading
from pathlib import Path

import msgspec
from msgspec import Struct

from ..protocol.errors import InputError, warn
from ..protocol.requests import MAX_PROMPT_BYTES, Message
from ..server.messages import WireMessage
from ..server.refusals import RefusalError
from ..server.turns import Readings, Uploads
from ..system.json_input import as_clean_json, check_shape
from ..system.reading import read_text

FORM = 'Give a JSON list such as [{"role": "user", "content": "Hi"}].'


class RequestBody(Struct):
    messages: list[WireMessage]


def read_messages(path: Path, system: str, *, can_see: bool = True) -> tuple[Message, ...]:
    try:
        text = read_text(path, MAX_PROMPT_BYTES)
        check_shape(text.encode())
        clean = as_clean_json(json.loads(text))
        found = msgspec.json.decode(clean, type=list[WireMessage] | RequestBody)
    except ValueError as error:
        raise InputError(f"{path} is no list of messages ({error}). {FORM}") from error
    sent = found if isinstance(found, list) else found.messages
    try:
        readings = _read(Uploads.of([message.turn() for message in sent]), can_see=can_see)
        messages = [message.message(readings) for message in sent]
    except (InputError, RefusalError) as error:
        raise InputError(f"{path} cannot be used. {error}") from error
    if not messages or messages[-1].role not in ("user", "tool"):
        raise InputError(f"{path} must end with a message whose role is user. {FORM}")
    if system and messages[0].role == "system":
        raise InputError(f"{path} has a system prompt already. Leave that out, or --system.")
    return (*([Message("system", system)] if system else []), *messages)


def _read(uploads: Uploads, *, can_see: bool) -> Readings:
    """As the server does, but an image stays one, so that a target that cannot see is refused."""
    if not uploads.all:
        return {}
    from ..server.uploads import UploadReader  # Pillow is slow to import

    has_images = any(upload.kind == "image" for upload in uploads.all)
    read = UploadReader().read(uploads, threading.Event(), can_see=can_see or has_images)
    for notice in read.notices:
        warn(notice)
    return read.readings
