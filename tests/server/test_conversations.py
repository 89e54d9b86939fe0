"""What agents send, as the engine gets it."""

import json

import pytest
from msgspec import UNSET

from app.protocol.requests import Message, Setup, ToolCall
from app.protocol.settings import Options
from app.server.apis.anthropic import MessagesBody
from app.server.apis.openai import ChatBody
from app.server.apis.responses_request import REASONING_PREFIX, ResponsesBody
from app.server.intake import parse_body
from app.server.models import Defaults
from tests.support.serving import HI

UNKNOWN = {"type": "video", "source": {"type": "base64", "data": "AA=="}}


def translated(kind, options=None, **body):
    defaults = Defaults(Setup(target=""), options or Options())
    [request] = parse_body(json.dumps(body).encode(), kind).body.requests(defaults, {})
    return request


def text(words, kind="text"):
    return {"type": kind, "text": words}


def test_results_go_before_the_text_and_an_unknown_block_becomes_a_note():
    call = {"type": "tool_use", "id": "t1", "name": "read", "input": {"path": "a.png"}}
    hidden = {"type": "redacted_thinking", "data": "x"}
    result = {"type": "tool_result", "tool_use_id": "t1", "content": [text("Read"), UNKNOWN]}
    document = {"type": "document", "source": {"type": "text", "data": "A note"}}
    turns = [
        *HI,
        {"role": "assistant", "content": [hidden, call]},
        {"role": "user", "content": [document, result, text("And?")]},
    ]
    hosted = {"type": "web_search_20250305", "name": "web_search"}
    own = {"name": "read", "input_schema": {"type": "object"}, "cache_control": {"type": "x"}}
    passed_over = {"metadata": {"user_id": "u"}, "context_management": {"edits": []}}
    request = translated(MessagesBody, messages=turns, tools=[hosted, own], **passed_over)
    _, called, answered, asked = request.messages
    assert called == Message("assistant", "", UNSET, (ToolCall("t1", "read", '{"path": "a.png"}'),))
    assert (answered.role, answered.tool_call_id) == ("tool", "t1")
    assert answered.content.startswith("Read\n[A part of type video was left out")
    assert (asked, request.typed_text) == (Message("user", "A note\nAnd?"), "And?")
    assert [function["name"] for function in request.tools.functions] == ["read"]


@pytest.mark.parametrize(
    ("kind", "served", "asked", "reasoning", "effort"),
    [
        (MessagesBody, "auto", {}, "off", None),
        (MessagesBody, "on", {}, "on", None),
        (MessagesBody, "on", {"thinking": {"type": "disabled"}}, "off", None),
        (
            MessagesBody,
            "auto",
            {"thinking": {"type": "adaptive"}, "output_config": {"effort": "max"}},
            "on",
            "high",
        ),
        (ResponsesBody, "auto", {"reasoning": {"summary": "auto"}}, "auto", None),
        (ResponsesBody, "auto", {"reasoning": {"effort": "none"}}, "off", None),
        (ResponsesBody, "auto", {"reasoning": {"effort": "low"}}, "auto", "low"),
        (ChatBody, "off", {"chat_template_kwargs": {"enable_thinking": True}}, "on", None),
    ],
)
def test_reasoning_follows_the_request_and_then_the_server(kind, served, asked, reasoning, effort):
    request = translated(kind, Options(reasoning=served), messages=HI, input="Hi", **asked)
    assert request.options.reasoning == reasoning
    assert (request.template_values or {}).get("reasoning_effort") == effort


def test_a_reply_s_items_become_one_turn():
    sound = {"type": "input_audio", "audio_url": "data:,"}
    items = [
        {"role": "developer", "content": [text("Rules", "input_text")]},
        *HI,
        {"type": "reasoning", "summary": [], "encrypted_content": REASONING_PREFIX + "So."},
        {"type": "web_search_call", "status": "completed"},
        {"type": "message", "role": "assistant", "content": [text("On it.", "output_text")]},
        {"type": "function_call", "call_id": "c", "namespace": "mcp__a__", "name": "f"},
        {"type": "function_call_output", "call_id": "c", "output": [sound]},
        {"type": "reasoning", "summary": [], "encrypted_content": "gAAAA"},
        {"role": "assistant", "content": "One"},
        {"role": "assistant", "content": "Two"},
    ]
    system, _, reply, result, *texts = translated(ResponsesBody, input=items).messages
    assert system == Message("system", "Rules")
    assert reply == Message("assistant", "On it.", "So.", (ToolCall("c", "mcp__a__f", "{}"),))
    assert "input_audio was left out" in result.content
    assert texts == [Message("assistant", "One"), Message("assistant", "Two")]


def test_a_choice_of_tools_narrows_them():
    tools = [{"type": "function", "name": name} for name in "ab"]
    allowed = {"type": "allowed_tools", "mode": "required", "tools": tools[1:]}
    narrowed = translated(ResponsesBody, input="Hi", tools=tools, tool_choice=allowed).tools
    assert ([tool["name"] for tool in narrowed.functions], narrowed.choice) == (["b"], "required")
    single = {"type": "tool", "name": "a", "disable_parallel_tool_use": True}
    tools = [{"name": name, "input_schema": {}} for name in "ab"]
    named = translated(MessagesBody, messages=HI, tools=tools, tool_choice=single).tools
    assert (named.choice, named.only, named.parallel) == ("required", "a", False)


def test_a_schema_s_limit_is_in_utf_8_bytes():
    schema = {"type": "string", "description": "字" * 170_000}
    assert "字" in translated(ChatBody, messages=HI, json_schema=schema).json_schema
