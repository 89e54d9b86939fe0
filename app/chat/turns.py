"""Rewrites a conversation for a template that cannot take it as it stands."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from ..protocol.requests import Message, ToolCall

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
FILLER = "…"  # a turn that only keeps the roles alternating; some templates refuse an empty one


def arguments_of(call: ToolCall) -> dict[str, Any]:
    """Templates want a mapping. A call that was cut short holds no valid JSON."""
    try:
        arguments = json.loads(call.arguments or "{}")
    except (ValueError, RecursionError):
        arguments = call.arguments
    return arguments if isinstance(arguments, dict) else {"arguments": arguments}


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
            written = _json({"name": call.name, "arguments": arguments_of(call)})
            texts.append(f"<tool_call>\n{written}\n</tool_call>")
        turns.append(replace(message, content="\n".join(filter(None, texts)), tool_calls=UNSET))
    if functions:
        preface = TOOLS_PREFACE.format("\n".join(map(_json, functions)))
        system = f"{turns.pop(0).content}\n\n" if turns[0].role == "system" else ""
        turns.insert(0, Message("system", system + preface))
    return turns


def one_call_per_turn(messages: Sequence[Message]) -> Iterator[Message]:
    """Splits parallel calls into turns of one call, each followed by its own result."""
    unanswered: list[ToolCall] = []
    for message in messages:
        if message.role != "tool":
            yield from (Message("assistant", "", tool_calls=(call,)) for call in unanswered)
            unanswered = list(message.tool_calls or ())
            if unanswered:
                # gpt-oss takes the text before a call as its reasoning, and refuses to have both.
                text = "" if message.reasoning_content else message.content
                calling_turn = Message("assistant", text, message.reasoning_content)
                continue
        elif unanswered:
            matching = (call for call in unanswered if call.id == message.tool_call_id)
            call = next(matching, unanswered[0])
            unanswered.remove(call)
            yield replace(calling_turn, tool_calls=(call,))
            calling_turn = Message("assistant", "")
        yield message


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


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
