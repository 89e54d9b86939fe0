"""Rewrites a conversation for a template that cannot take it as it stands."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from ..protocol.requests import Message, ToolCall
from ..system.json_input import MAX_JSON_DEPTH, check_shape
from .streamed_text import json_text

TOOLS_PREFACE = """\
You can call these functions:
<tools>
{}
</tools>
To call one, write:
<tool_call>
{{"name": "its name", "arguments": {{"key": "value"}}}}
</tool_call>
The result will come back in <tool_response> tags. If you need no function, just answer."""
NO_PREFACE = Message("assistant", "")
FILLER = "…"  # a turn that only keeps the roles alternating; some templates refuse an empty one


def arguments_of(call: ToolCall) -> dict[str, Any]:
    """Templates want a mapping. What was cut short, or is nested too deep, goes in as text."""
    try:
        if call.arguments.count("[") + call.arguments.count("{") > MAX_JSON_DEPTH:
            check_shape(call.arguments.encode())
        arguments = json.loads(call.arguments or "{}")
    except ValueError:
        arguments = call.arguments
    return arguments if isinstance(arguments, dict) else {"arguments": arguments}


def with_system_joined(messages: Sequence[Message]) -> list[Message]:
    """Leaves one system message at most, at the start. Each later one joins the turn before it.

    Templates refuse a later one, or move it to the top, which would spoil the cached prefix. One
    that follows the assistant goes before the next turn's text instead, or is a user's turn.
    """
    turns: list[Message] = []
    waiting: list[str] = []
    for message in messages:
        if message.role == "system" and turns:
            if turns[-1].role == "assistant":
                waiting.append(message.content)
            else:
                turns[-1] = replace(turns[-1], content=_joined(turns[-1].content, message.content))
            continue
        if waiting and message.role == "assistant":
            turns.append(Message("user", _joined(*waiting)))
        elif waiting:
            message = replace(message, content=_joined(*waiting, message.content))
        turns.append(message)
        waiting = []
    return [*turns, Message("user", _joined(*waiting))] if waiting else turns


def text_before_calls(messages: Sequence[Message]) -> Iterator[Message]:
    """For a template that drops the text of a turn with calls: that gets a turn of its own."""
    for message in messages:
        if message.tool_calls and message.content.strip():
            yield replace(message, tool_calls=UNSET)
            yield Message("assistant", "", tool_calls=message.tool_calls)
        else:
            yield message


def with_tools_as_text(
    messages: Sequence[Message], functions: Sequence[dict[str, Any]]
) -> list[Message]:
    """Writes tools, calls and results into the text in Hermes's syntax, for any template."""
    turns: list[Message] = []
    for before, message in zip([None, *messages], messages, strict=False):
        if message.role == "tool":
            text = f"<tool_response>\n{message.content}\n</tool_response>"
            if before and before.role == "tool":
                text = f"{turns.pop().content}\n{text}"
            turns.append(Message("user", text))
            continue
        texts = [message.content]
        for call in message.tool_calls or ():
            written = json_text({"name": call.name, "arguments": arguments_of(call)})
            texts.append(f"<tool_call>\n{written}\n</tool_call>")
        turns.append(replace(message, content="\n".join(filter(None, texts)), tool_calls=UNSET))
    if functions:
        preface = TOOLS_PREFACE.format("\n".join(map(json_text, functions)))
        system = f"{turns.pop(0).content}\n\n" if turns[0].role == "system" else ""
        turns.insert(0, Message("system", system + preface))
    return turns


def one_call_per_turn(messages: Sequence[Message]) -> Iterator[Message]:
    """Splits parallel calls into turns of one call, each followed by its own result."""
    unanswered: list[ToolCall] = []
    preface = NO_PREFACE  # the text and reasoning of a turn, which go with its first call

    def calling_turn(call: ToolCall) -> Message:
        nonlocal preface
        turn, preface = replace(preface, tool_calls=(call,)), NO_PREFACE
        return turn

    for message in messages:
        if message.role != "tool":
            yield from map(calling_turn, unanswered)
            unanswered = list(message.tool_calls or ())
            if unanswered:
                preface = message
                # gpt-oss takes the text before a call as its reasoning, and refuses to have both.
                if message.reasoning_content:
                    reasoning = _joined(message.reasoning_content, message.content)
                    preface = Message("assistant", "", reasoning)
                continue
        elif unanswered:
            matching = (call for call in unanswered if call.id == message.tool_call_id)
            call = next(matching, unanswered[0])
            unanswered.remove(call)
            yield calling_turn(call)
        yield message
    yield from map(calling_turn, unanswered)


def alternating(messages: Sequence[Message]) -> list[Message]:
    """One system turn at most, then the user and the assistant in turn."""
    turns: list[Message] = []
    for message in messages:
        last = turns[-1].role if turns else "system"
        if message.role == "system" and last != "system":
            message = replace(message, role="user")
        repeats_role = bool(turns) and message.role == last and last != "tool"
        if repeats_role and not turns[-1].tool_calls:
            message = replace(message, content=f"{turns.pop().content}\n\n{message.content}")
        elif (last, message.role) in (("system", "assistant"), ("tool", "user")):
            turns.append(Message("user" if last == "system" else "assistant", FILLER))
        turns.append(message)
    return turns


def _joined(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))
