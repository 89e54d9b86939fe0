"""Tools, calls and results in the prompt, on every template that llama.cpp ships."""

import json
import re

import pytest

from app.chat.prompt import PromptBuilder
from app.protocol.requests import ToolCall
from tests.support.call_writers import WRITERS
from tests.support.running import request
from tests.support.scripted_replies import tools_of

SYNTAXES = {  # by a regex for the template's name; any other has no syntax of its own
    "Hermes": "Bielik|MiMo|NousResearch|Qwen-|Reka|ibm-granite-granite-4",
    "Llama 3": "meta-llama",
    "Mistral": "mistralai-Ministral|unsloth-mistral",
    "Mistral with ids": "Mistral-Small",
    "Mistral Nemo": "mistralai-Mistral-Nemo",
    "gpt-oss": "openai",
    "Qwen3-Coder": r"Qwen3-Coder|Qwen3\.5|LFM3|NVIDIA-Nemotron-3|StepFun",
    "Gemma 4": "google-gemma-4",
    "GLM": "GLM|Spark|inclusionai|poolside",
    "K2-Horizon": "IFM",
    "Hy3": "tencent",
    "DeepSeek R1": "deepseek-ai-DeepSeek-R1|llama-cpp-deepseek",
    "DeepSeek V3.1": r"deepseek-ai-DeepSeek-V3\.1",
    "DeepSeek V3.2": r"deepseek-ai-DeepSeek-V3\.2",
    "DeepSeek V4": "deepseek-ai-DeepSeek-V4",
    "MiniMax M1": "MiniMax-M1",
    "MiniMax M2": "MiniMax-M2",
    "MiniMax M3": "MiniMax-M3",
    "Kimi K2": "Kimi-K2|moonshotai",
    "Kimi K3": "Kimi-K3",
    "LFM2": "LFM2",
}
FILE = {"type": "object", "properties": {"path": {"type": "string"}, "lines": {"type": "array"}}}
TOOLS = tools_of(read_file=FILE, list_files=FILE)
FIRST, SECOND = {"lines": [1, 2], "path": 'it\'s "a"\\n\n.txt'}, {"path": "7second7"}
CALLS = (
    ToolCall("call_1", "read_file", json.dumps(FIRST)),
    ToolCall("call_2", "read_file", json.dumps(SECOND)),
)
LOOP = [  # the results come in another order than the calls
    ("system", "Be brief."),
    ("user", "Question"),
    ("assistant", "", "Thought", CALLS),
    ("tool", "7later7", "", (), "call_2"),
    ("tool", "7earlier7", "", (), "call_1"),
]
ODD = {
    "default": {"type": "integer", "enum": [1, 2], "default": 1},
    "branches": {"oneOf": [{"type": "integer"}, {"type": "null"}], "default": None},
    "anything": True,
    "several": {"type": ["string", "null"], "description": None},
    "pair": {"type": "array", "items": [{"type": "integer"}, True]},
    "recursive": {"$ref": "#"},
}


@pytest.fixture(scope="module")
def builders(chat_on, llama_source):
    tokenizer = chat_on(WRITERS["Hermes"].template).tokenizer
    return {
        file.stem: PromptBuilder(tokenizer, file.read_text("utf-8"), 10**6)
        for file in sorted((llama_source / "models/templates").glob("*.jinja"))
        if not re.search("-tts|translategemma", file.stem)
    }


def test_every_template_gets_its_syntax_and_renders_a_tool_loop(builders):
    assert len(builders) > 70
    for name, builder in builders.items():
        prompt = builder.build(request(messages=LOOP, tools=TOOLS))
        own = [syntax for syntax, names in SYNTAXES.items() if re.match(names, name)]
        found = prompt.dialect.template_has_tools, prompt.dialect.call_syntax
        assert found == (bool(own), own[0] if own else "Hermes"), name
        assert prompt.text.count("list_files") >= 1, name
        assert [prompt.text.count(text) for text in ("7second7", "7earlier7", "7later7")] == [1] * 3
        if own and prompt.dialect.calls.next_call:
            assert prompt.text.index("7earlier7") < prompt.text.index("7later7"), name


def test_no_template_fails_on_an_odd_tool_or_hides_its_keys(builders):
    tools = tools_of(
        plain=FILE,
        odd={"type": "object", "properties": ODD},
        union={"anyOf": [{"properties": {"in_a_branch": {"type": "string"}}}]},
    )
    for name, builder in builders.items():
        text = builder.build(request(tools=tools)).text
        assert [key for key in (*ODD, "in_a_branch", "lines") if key not in text] == [], name


def test_the_call_that_a_template_writes_passes_the_grammar_and_parses_back(chat):
    turns = [("user", "Hi"), ("assistant", "", "", CALLS[:1]), ("tool", "Done", "", (), "call_1")]
    text = chat.builder.build(request(messages=turns, tools=TOOLS)).text
    start = text.rindex(
        chat.dialect.calls.triggers[0], 0, text.rindex("read_file", 0, text.rindex("lines"))
    )
    history = chat.after_reasoning() + text[start : text.index("Done", start)]
    # What follows the calls is the end of the turn, which the model writes as an end token.
    parser = chat.parser(TOOLS)
    parser.feed(history, is_last=True)
    calls = parser.text_of("tool_calls", history)
    assert chat.received(chat.after_reasoning() + calls, TOOLS).calls == (("read_file", FIRST),)


def test_gemma_4_opens_a_turn_after_text_and_a_call(builders):
    for text, ending in (("On it.", "On it.<turn|>\n<|turn>model\n"), ("", "<tool_response|>")):
        turns = [LOOP[1], ("assistant", text, "", CALLS), *LOOP[3:]]
        prompt = builders[WRITERS["Gemma 4"].template].build(request(messages=turns, tools=TOOLS))
        assert prompt.text.endswith(ending)


@pytest.mark.parametrize("name", ["Kimi-K2-Instruct", "Kimi-K2-Thinking", "moonshotai-Kimi-K2"])
def test_kimi_k2_sees_each_result_under_its_calls_own_id(builders, name):
    text = builders[name].build(request(messages=[*LOOP, *LOOP[2:]], tools=TOOLS)).text
    called = re.findall(r"<\|tool_call_begin\|>(functions\.read_file:\d)", text)
    assert (len(called), re.findall(r"Return of (functions\.read_file:\d)", text)) == (4, called)
