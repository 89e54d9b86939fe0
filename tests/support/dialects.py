"""One conversation with images and files, as each of the three APIs writes it.

A turn is a role and its parts. A part is text, a `Picture` or a `Document`. A tool's turn gets the
assistant's call before it.
"""

import base64
from typing import NamedTuple

from tests.support.vision import picture_bytes

TOOL = "look"


class Picture(NamedTuple):
    url: str


class Document(NamedTuple):
    url: str
    name: str = ""


def data_url(content, media_type="image/png"):
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def sent_picture(*arguments, **options):
    return Picture(data_url(picture_bytes(*arguments, **options)))


def chat_body(turns):
    def part(piece):
        if isinstance(piece, Picture):
            return {"type": "image_url", "image_url": {"url": piece.url, "detail": "auto"}}
        if isinstance(piece, Document):
            return {"type": "file", "file": {"file_data": piece.url, "filename": piece.name}}
        return {"type": "text", "text": piece}

    messages = []
    for role, *parts in turns:
        message = {"role": role, "content": list(map(part, parts))}
        if role == "tool":
            call = {"id": "c", "type": "function", "function": {"name": TOOL, "arguments": "{}"}}
            messages.append({"role": "assistant", "tool_calls": [call]})
            message["tool_call_id"] = "c"
        messages.append(message)
    return {"messages": messages}


def responses_body(turns):
    def part(piece):
        if isinstance(piece, Picture):
            return {"type": "input_image", "image_url": piece.url, "detail": "high"}
        if isinstance(piece, Document):
            field = "file_data" if piece.url.startswith("data:") else "file_url"
            return {"type": "input_file", field: piece.url, "filename": piece.name}
        return {"type": "input_text", "text": piece}

    items = []
    for role, *parts in turns:
        content = list(map(part, parts))
        if role == "tool":
            items.append({"type": "function_call", "call_id": "c", "name": TOOL, "arguments": "{}"})
            items.append({"type": "function_call_output", "call_id": "c", "output": content})
        else:
            items.append({"role": role, "content": content})
    return {"input": items}


def messages_body(turns):
    def block(piece):
        if isinstance(piece, str):
            return {"type": "text", "text": piece}
        header, is_data, data = piece.url.partition(";base64,")
        source = {"type": "base64", "media_type": header.removeprefix("data:"), "data": data}
        source = source if is_data else {"type": "url", "url": piece.url}
        if isinstance(piece, Picture):
            return {"type": "image", "source": source}
        return {"type": "document", "source": source, "title": piece.name}

    messages = []
    for role, *parts in turns:
        content = list(map(block, parts))
        if role == "tool":
            call = {"type": "tool_use", "id": "c", "name": TOOL, "input": {}}
            messages.append({"role": "assistant", "content": [call]})
            content = [{"type": "tool_result", "tool_use_id": "c", "content": content}]
        messages.append({"role": "user" if role == "tool" else role, "content": content})
    return {"messages": messages}


BODIES = {
    "/v1/chat/completions": chat_body,
    "/v1/responses": responses_body,
    "/v1/messages": messages_body,
}
