"""Each family's calls, on its publisher's own template, as the openai SDK puts them together."""

import json

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletionChunk

from app.chat.families import CALL_SYNTAXES
from app.chat.family import CALL_ID
from app.chat.tool_calls import CallParser
from app.protocol.events import RunEvent, RunStarted
from app.protocol.requests import Message, Setup, ToolCall, Tools
from app.protocol.settings import Options
from app.server.answers import ChatAnswer
from app.server.bodies import ChatBody, Defaults, read_body
from app.server.choices import ChoiceReader
from tests.support import tiny
from tests.support.running import request
from tests.support.serving import HI

FAMILIES = {
    "Qwen-Qwen3-0.6B": "Hermes",
    "Qwen-Qwen2.5-7B-Instruct": "Hermes",
    "Qwen3-Coder": "Qwen3-Coder",
    "meta-llama-Llama-3.1-8B-Instruct": "Llama 3",
    "mistralai-Mistral-Nemo-Instruct-2407": "Mistral Nemo",
    "Mistral-Small-3.2-24B-Instruct-2506": "Mistral with ids",
    "mistralai-Ministral-3-14B-Reasoning-2512": "Mistral",
    "google-gemma-4-31B-it": "Gemma 4",
    "openai-gpt-oss-120b": "gpt-oss",
    "microsoft-Phi-3.5-mini-instruct": "Hermes",  # it has no tools of its own
}
SMALL = {
    "type": "object",
    "properties": {
        "flags": {"type": "array", "items": {"type": "boolean"}, "maxItems": 2},
        "level": {"type": "integer", "minimum": 0, "maximum": 99},
        "unit": {"type": "string", "enum": ["1", "°C"]},
    },
    "required": ["level", "unit"],
}
WRITE = {
    "name": "write",
    "description": "Writes a file",
    "parameters": {
        "type": "object",
        "properties": {
            "lines": {"type": "array", "items": {"type": "integer"}},
            "mode": {"type": "object", "properties": {"safe": {"type": "boolean"}}},
            "text": {"type": "string"},
        },
        "required": ["text"],
    },
}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "Does", "parameters": SMALL}}
    for name in ("set", "set_all")
]


@pytest.fixture(scope="module", params=FAMILIES)
def family(request, load, llama_source, tmp_path_factory):
    source = (llama_source / f"models/templates/{request.param}.jinja").read_text("utf-8")
    path = tmp_path_factory.mktemp("family") / "m.gguf"
    return load(tiny.model_for_template(path, source), context=8192), FAMILIES[request.param]


def answered(engine, **fields):
    """The whole answer, and the stream as the SDK's strict helper adds it up."""
    body = read_body(json.dumps({"messages": HI} | fields).encode(), ChatBody)
    [asked] = body.requests(
        Defaults(Setup(target=""), Options(speculation=fields.get("by", "auto")))
    )
    answer, chunks = ChatAnswer(body, "m"), []

    def emit(event):
        if isinstance(event, RunStarted):
            answer.choices.append(ChoiceReader(0, event, is_silent=False))
            chunks.extend(answer.opening(answer.choices[0]))
        elif isinstance(event, RunEvent):
            chunks.extend(answer.chunks(answer.choices[0], answer.choices[0].read(event)))

    engine.generate(asked, emit)
    state = ChatCompletionStreamState()
    for chunk in (*chunks, answer.finish(answer.choices[0])):
        state.handle_chunk(ChatCompletionChunk.model_validate(chunk))
    return (
        answer.whole()["choices"][0],
        state.current_completion_snapshot.choices[0],
        answer.choices[0].run,
    )


def test_a_required_call_is_valid_and_its_result_goes_back(family):
    engine, syntax = family
    asked = {"tools": TOOLS, "temperature": 1, "max_tokens": 900, "reasoning_effort": "none"}
    asked["parallel_tool_calls"] = False
    # Random weights would reason for ever, so a call is made likelier: "c" is for "commentary".
    calling = ord("c"), engine.pair.target.tokenizer.controls.get("[TOOL_CALLS]", ord("c"))
    asked["logit_bias"] = dict.fromkeys(calling, 100)
    named = {"type": "function", "function": {"name": "set"}}
    for seed, choice in enumerate(["required", "required", named]):
        whole, streamed, run = answered(engine, seed=seed, tool_choice=choice, **asked)
        assert (run.started.call_syntax, whole["finish_reason"]) == (syntax, "tool_calls"), run.text
        [call], [delta] = whole["message"]["tool_calls"], streamed.message.tool_calls
        assert call["function"] == {
            "name": delta.function.name,
            "arguments": delta.function.arguments,
        }
        jsonschema.validate(json.loads(delta.function.arguments), SMALL)
        assert (whole["message"]["content"], streamed.message.content) == (None, None)
    assert delta.function.name == "set"
    assert answered(engine, seed=seed, tool_choice=choice, by="off", **asked)[2].text == run.text

    result = {"role": "tool", "tool_call_id": call["id"], "content": "7result7"}
    turns = [*HI, whole["message"], result]
    prompt = answered(engine, messages=turns, tools=TOOLS, max_tokens=1)[2].started.rendered_prompt
    assert prompt.index("set_all") < prompt.rindex("level") < prompt.index("7result7")


@settings(max_examples=15)
@given(
    text=st.text('ab "\\\n{}[]<>:,é😀', max_size=12),
    lines=st.lists(st.integers(-9, 99), max_size=2),
    step=st.integers(1, 9),
)
def test_the_call_that_a_template_writes_passes_the_grammar_and_parses_back(
    family, text, lines, step
):
    engine, syntax = family
    arguments, tools = {"lines": lines, "mode": {"safe": True}, "text": text}, Tools((WRITE,))
    asked = request(tools=tools, reasoning="off")
    call = Message("assistant", "", tool_calls=(ToolCall(CALL_ID, "write", json.dumps(arguments)),))
    prompt = engine._prompts.build(asked)
    turns = (*asked.messages, call, Message("tool", "Done", tool_call_id=CALL_ID))
    whole = engine._prompts.build(type(asked)(messages=turns, tools=tools)).text
    reply = whole[whole.rindex(CALL_SYNTAXES[syntax].openings[0] + "write") :]

    guide = engine._logits_processors._guide(prompt.dialect)
    constraint, written = guide.constraint(asked, prompt.text, []), b""
    for token in guide(reply):
        if constraint.mask()[guide.ends[0]] and written.count(b"write"):
            break
        constraint.advance(token)
        written += guide.tokens[token]
    assert constraint.mask()[guide.ends[0]]

    parser, said = CallParser(CALL_SYNTAXES[syntax], tools), written.decode()
    pieces = [
        delta for at in range(0, len(said), step) for delta in parser.feed(said[at : at + step])
    ]
    assert [piece.name for piece in pieces if piece.name] == ["write"]
    assert json.loads("".join(piece.arguments for piece in pieces)) == arguments


def test_reasoning_text_and_two_calls_come_apart(load, tmp_path):
    pieces = [("<think>", "user-defined"), "So.", ("</think>", "user-defined"), "On it.\n"]
    calls = [
        f'<tool_call>\n{{"name": "set", "arguments": {{"level": {n}, "unit": "1"}}}}\n</tool_call>'
        for n in (1, 2)
    ]
    pieces += [calls[0][:5], calls[0][5:50], f"{calls[0][50:]}\n{calls[1]}"]
    engine = load(tiny.reciting_model(tmp_path / "m.gguf", pieces, context=4096))
    whole, streamed, _ = answered(engine, tools=TOOLS, temperature=0)
    for message in (whole["message"], streamed.message.model_dump()):
        assert (message["reasoning_content"], message["content"].strip()) == ("So.", "On it.")
        made = [json.loads(call["function"]["arguments"]) for call in message["tool_calls"]]
        assert [call["level"] for call in made] == [1, 2]
        assert len({call["id"] for call in message["tool_calls"]}) == 2
    unasked, _, _ = answered(engine, tools=TOOLS, tool_choice="none", temperature=0)
    assert (unasked["finish_reason"], "tool_calls" in unasked["message"]) == ("stop", False)
