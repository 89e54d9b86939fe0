"""Calls in each syntax, on a publisher's template: through the masks, and through the engine."""

import json
from typing import Literal

import jsonschema
import pytest
from pydantic import BaseModel

from app.chat.parts import ReplyParser
from app.protocol.requests import Biases
from tests.support import tiny
from tests.support.call_writers import STYLES, WRITERS
from tests.support.running import generate, ids, request
from tests.support.scripted_replies import Reply, read_reply, tools_of

TEXT, INTEGER = {"type": "string"}, {"type": "integer"}


def closed(*required, **properties):
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return schema | {"additionalProperties": False}


READ = closed("path", path=TEXT, offset=INTEGER, limit=INTEGER | {"minimum": 1, "maximum": 500})
TOOLS = tools_of(read=READ, reset=closed())
CALL = ("read", {"limit": 20, "offset": 100, "path": "a.txt"})
RESET = ("reset", {})


def arguments_received(chat, schema, arguments, style=STYLES[0]):
    reply = chat.after_reasoning() + chat.write(("f", arguments), style=style)
    [(_, received)] = chat.received(reply, tools_of(f=schema)).calls
    return received


def is_blocked(chat, schema, arguments):
    reply = chat.after_reasoning() + chat.write(("f", arguments))
    return chat.blocked_at(reply, tools=tools_of(f=schema)) is not None


def test_a_scripted_model_makes_its_call_with_and_without_a_draft(chat):
    calls = (CALL, RESET) if chat.dialect.calls.next_call else (CALL,)
    reply, asked = chat.after_reasoning() + chat.write(*calls), {"tools": TOOLS, "reasoning": "on"}
    engine = chat.engine_that_says(reply, request(**asked), with_draft=True)
    plain = generate(engine, speculation="off", **asked)
    drafted = generate(engine, speculation="model", draft_tokens=4, **asked)
    assert (plain.text, ids(drafted)) == (reply, ids(plain))
    assert 0 < drafted.stats.accepted < drafted.stats.drafted
    pieces = [token.text for token in drafted.tokens]
    received = read_reply(ReplyParser.for_run(drafted.started), TOOLS, pieces)
    assert (received.answer, received.calls) == ("", calls)
    engine.pair.target.close()


def test_invalid_arguments_are_stopped(chat):
    for arguments in (
        {},
        {"path": "a", "limit": 501},
        {"path": "a", "offset": "x"},
        {"path": "a", "b": 1},
    ):
        assert is_blocked(chat, READ, arguments), arguments
    twice = chat.after_reasoning() + chat.write(CALL).replace("offset", "limit")
    assert chat.blocked_at(twice, tools=TOOLS)


def test_a_mention_of_the_syntax_and_a_name_that_was_not_offered_are_text(chat):
    unknown = chat.write(("read_all", {"path": "a"})), chat.write(("res", {}))
    mentions = [f"It looks for `{trigger}` in the text" for trigger in chat.dialect.calls.triggers]
    ends_with_one = f"The tag is {chat.dialect.calls.triggers[-1]}"
    final = "<|channel|>final<|message|>" if chat.dialect.call_syntax == "gpt-oss" else ""
    for text in (*mentions, ends_with_one):
        received = chat.received(chat.after_reasoning() + final + text, TOOLS)
        assert (received.answer, received.calls) == (text, ())
    for text in unknown:
        received = chat.received(chat.after_reasoning() + text, TOOLS)
        assert (received.calls, bool(received.answer)) == ((), True)


@pytest.mark.parametrize("syntax", [name for name in WRITERS if name not in ("Llama 3", "gpt-oss")])
def test_text_may_stand_before_between_and_after_calls(chat_on, syntax):
    chat = chat_on(WRITERS[syntax].template)
    reply = f"{chat.after_reasoning()}First.\n{chat.write(CALL)}\nThen.{chat.write(RESET)} Done."
    received = chat.received(reply, TOOLS)
    assert (received.answer, received.calls) == ("First.\n\nThen.\n\nDone.", (CALL, RESET))
    received = chat.received(chat.after_reasoning() + chat.write(CALL, ("rese", {})), TOOLS)
    assert (received.calls, "rese" in received.answer) == ((CALL,), True)
    one_only = tools_of(parallel=False, read=READ, reset=closed())
    assert chat.blocked_at(chat.after_reasoning() + chat.write(CALL, RESET), tools=one_only)


@pytest.mark.parametrize("choice", ["auto", "required"])
@pytest.mark.parametrize("syntax", ["Qwen3-Coder", "Gemma 4", "Hermes", "Kimi K2", "DeepSeek V4"])
def test_a_call_within_reasoning_counts_only_if_the_reply_ends_with_it(chat_on, syntax, choice):
    chat, tools = chat_on(WRITERS[syntax].template), tools_of(choice, read=READ, reset=closed())
    unclosed = f"{chat.begin_reasoning()}So.\n{chat.write(CALL, RESET)}\n"
    assert chat.received(unclosed, tools) == Reply("So.", "", (CALL, RESET))
    thought = f"Perhaps {chat.write(RESET)}, or rather not."
    drafted = chat.after_reasoning(thought) + chat.write(CALL)
    assert chat.received(drafted, tools) == Reply(thought, "", (CALL,))
    ends_in_reasoning = chat.blocked_at(chat.begin_reasoning() + thought, tools=tools) is None
    assert ends_in_reasoning == (choice == "auto")


@pytest.mark.parametrize("choice", ["auto", "required"])
@pytest.mark.parametrize("syntax", ["Hermes", "Qwen3-Coder", "GLM"])
def test_a_model_cannot_go_on_to_invent_a_result(chat_on, syntax, choice):
    chat, tools = chat_on(WRITERS[syntax].template), tools_of(choice, read=READ)
    reply = f"{chat.after_reasoning()}{chat.write(CALL)}\n<tool_response>"
    assert chat.received(reply, tools) == Reply("So.", "", (CALL,))
    assert chat.blocked_at(f"{reply} Done", tools=tools).startswith(" Done")


def test_the_token_that_a_template_puts_after_calls_ends_the_reply(chat_on):
    chat = chat_on(WRITERS["GLM"].template)
    assert chat.tokenizer.controls["<|observation|>"] in chat.dialect.ends


def test_a_required_or_named_call_cannot_be_avoided(chat):
    start, named = (
        chat.after_reasoning(),
        tools_of("required", only="reset", read=READ, reset=closed()),
    )
    assert chat.blocked_at(f"{start}No.", tools=named)
    assert chat.blocked_at(start + chat.write(CALL), tools=named)
    assert chat.received(start + chat.write(RESET), named).calls == (RESET,)


def test_beside_a_schema_the_reply_is_a_call_or_the_json(chat):
    schema = json.dumps(closed("name", "age", name=TEXT, age=INTEGER))
    start, answer = chat.after_reasoning(), '{"name": "read", "age": 36}'
    assert chat.received(start + chat.write(CALL), TOOLS, json_schema=schema).calls == (CALL,)
    final = "<|channel|>final<|message|>" if chat.dialect.call_syntax == "gpt-oss" else ""
    received = chat.received(start + final + answer, TOOLS, json_schema=schema)
    assert (received.answer, received.calls) == (answer, ())
    assert chat.blocked_at(f"{start}No.", tools=TOOLS, json_schema=schema)


@pytest.mark.parametrize(
    "keyword",
    [
        {"type": "string", "pattern": r"(?<=a)\b"},
        {"type": "string", "pattern": "("},
        {"$ref": "#/$defs/missing"},
        {"$ref": "https://example.org/schema"},
        {"type": "text"},
        {"type": "string", "not": {"const": "a"}},
        {"type": "string", "minLength": 2, "maxLength": 1},
        {"type": "string", "enum": [f"value {number}" for number in range(3000)]},
    ],
    ids=range(8),
)
@pytest.mark.parametrize("syntax", ["Hermes", "Qwen3-Coder", "Gemma 4"])
def test_a_keyword_that_cannot_be_enforced_is_passed_over_alone(chat_on, syntax, keyword):
    chat = chat_on(WRITERS[syntax].template)
    sibling = {"$ref": "#/properties/size"}
    schema = closed("odd", odd=keyword, size=INTEGER | {"maximum": 2**63 - 1}, other=sibling)
    valid = {"other": 2**63 - 1, "odd": "value 1"}
    assert arguments_received(chat, schema, valid) == valid
    [notice] = chat.notices
    assert "tool f" in notice
    assert "#/properties/odd" in notice
    for invalid in ({}, valid | {"other": 2**63}, valid | {"size": True}):
        assert is_blocked(chat, schema, invalid)


class Circle(BaseModel):
    shape: Literal["circle"]
    size: int


class Label(BaseModel):
    shape: Literal["label"]
    size: str


def test_a_union_at_the_root_keeps_its_arguments_and_its_checks(chat):
    schema = {"oneOf": [Circle.model_json_schema(), Label.model_json_schema()]}
    for arguments in ({"size": 3, "shape": "circle"}, {"shape": "label", "size": "3"}):
        assert arguments_received(chat, schema, arguments) == arguments
    assert is_blocked(chat, schema, {"shape": "circle", "size": "big"})


@pytest.mark.parametrize(
    ("syntax", "written", "arguments"),
    [
        (
            "Hermes",
            r'{"text": "\u2014\/\ud83d\ude00", "n": 1e5, "x": 5E-5}',
            {"text": "—/😀", "n": 1e5, "x": 5e-5},
        ),
        ("Hermes", '{\r\n\t"n" : 1.0\r\n}', {"n": 1.0}),
        (
            "Gemma 4",
            '{<|"|>text<|"|>:<|"|><|"|>, "n": 1,\'a b\':2}',
            {"text": "", "n": 1, "a b": 2},
        ),
        ("Gemma 4", "{http://a:true,xml:foo:[1]}", {"http://a": True, "xml:foo": [1]}),
        ("LFM2", "(text='it's\na \\d', n = 2,)", {"text": "it's\na \\d", "n": 2}),
        ("LFM2", '(text="""a "b"\n""", more=[None,])', {"text": 'a "b"\n', "more": [None]}),
        ("Qwen3-Coder", "<parameter=text>\n</parameter>\n", {"text": ""}),
        (
            "Qwen3-Coder",
            "<parameter=text>\n<a>1</parameter>\n<b>\n</parameter>\n",
            {"text": "<a>1</parameter>\n<b>"},
        ),
        ("Qwen3-Coder", "<parameter=owner>\nNone\n</parameter>\n", {"owner": None}),
        ("Qwen3-Coder", "<parameter=owner>\n[1]\n</parameter>\n", {"owner": "[1]"}),
        ("GLM", "<arg_key>owner</arg_key><arg_value>None</arg_value>", {"owner": "None"}),
        (
            "GLM",
            '<arg_key>tags</arg_key><arg_value>["</arg_value><b>"]</arg_value>',
            {"tags": ["</arg_value><b>"]},
        ),
    ],
    ids=range(12),
)
def test_other_spellings_that_models_use(chat_on, syntax, written, arguments):
    chat, strings = chat_on(WRITERS[syntax].template), {"type": "array", "items": TEXT}
    properties = {"text": TEXT, "n": INTEGER | {"minimum": 1}, "tags": strings}
    properties["x"] = {"type": "number", "exclusiveMinimum": 0, "maximum": 1}
    properties["owner"] = {"anyOf": [TEXT, strings, {"type": "null"}]}
    empty = {"LFM2": "()", "Qwen3-Coder": "</function>", "GLM": "</tool_call>"}.get(syntax, "{}")
    call = chat.write(("f", {})).replace(empty, written + empty * empty.startswith("<"))
    received = chat.received(chat.after_reasoning() + call, tools_of(f={"properties": properties}))
    assert json.dumps(received.calls) == json.dumps([("f", arguments)])


@pytest.mark.parametrize("syntax", ["Hermes", "Llama 3", "Mistral Nemo", "MiniMax M1"])
def test_arguments_may_come_before_the_name(chat_on, syntax):
    chat = chat_on(WRITERS[syntax].template)

    def received(name, arguments):
        call = chat.write((name, arguments), style=STYLES[3]).replace(f'"name": "{name}", ', "")
        call = call.replace(json.dumps(arguments), f'{json.dumps(arguments)}, "name": "{name}"')
        reply = chat.received(chat.after_reasoning() + call, TOOLS)
        return reply.calls or reply.answer == call

    assert received(*CALL) == (CALL,)
    assert received("read_all", CALL[1]) is True
    assert received("read", {"limit": 20}) is True


def test_a_list_between_the_tags_is_taken_for_hermes_calls(chat_on):
    chat, calls = chat_on("microsoft-Phi-3.5-mini-instruct"), (CALL, RESET)
    listed = json.dumps([{"name": name, "arguments": arguments} for name, arguments in calls])
    assert chat.received(f"<tool_call>{listed}</tool_call>", TOOLS) == Reply(calls=calls)


def test_llama_3_may_answer_in_json(chat_on):
    chat = chat_on(WRITERS["Llama 3"].template)
    for text in ('{"name": "Ada", "age": 36}', '{"name": "reset"}', f"Write {chat.write(RESET)}"):
        assert chat.received(text, TOOLS) == Reply(answer=text)


def test_minimax_m3_leaves_out_what_is_null(chat_on):
    chat, nullable = chat_on(WRITERS["MiniMax M3"].template), {"type": ["integer", "null"]}
    schema = closed("a", "b", a=nullable, b=closed("c", c=nullable))
    assert arguments_received(chat, schema, {"b": {}}) == {"b": {"c": None}, "a": None}


def test_a_string_streams_before_it_ends(chat):
    schema = closed(text={"type": ["string", "null"]})
    reply = chat.after_reasoning() + chat.write(("f", {"text": "A long text. More"}))
    assert chat.deltas_so_far(reply[: reply.index(" More")], tools_of(f=schema)).endswith("text.")


def test_a_model_with_random_weights_is_held_to_a_valid_call(load, tmp_path):
    flags = {"type": "array", "items": {"type": "boolean"}, "maxItems": 2}
    schema = closed(
        "level", "unit", flags=flags, level=READ["properties"]["limit"], unit={"enum": ["°C"]}
    )
    tools = tools_of("required", parallel=False, set=schema, set_all=schema)
    engine = load(
        *(tiny.random_model(tmp_path / f"{noise}.gguf", noise=noise) for noise in (0, 0.1))
    )
    few_blanks = Biases(logit_bias=dict.fromkeys(b" \t\r\n", -5.0))
    for seed in range(3):
        asked = {"tools": tools, "temperature": 1, "seed": seed, "biases": few_blanks}
        run = generate(engine, draft_tokens=4, **asked)
        [(_, arguments)] = read_reply(ReplyParser.for_run(run.started), tools, [run.text]).calls
        jsonschema.validate(arguments, schema)
        assert generate(engine, speculation="off", **asked).text == run.text
