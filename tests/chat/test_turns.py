"""Conversations as agents send them, on the publishers' templates."""

import pytest

from app.chat.turns import with_system_joined
from app.protocol.requests import Message, Request, ToolCall, Tools
from tests.support import tiny

TOOLS = Tools(({"name": "f", "description": "Does", "parameters": {"type": "object"}},))
ASKED, RESULT = Message("user", "Hi"), Message("tool", "7result7", tool_call_id="1")
CALL = (ToolCall("1", "f", '{"x": "7argument7"}'),)
TEMPLATES = [
    "Qwen3.5-4B",
    "google-gemma-4-31B-it",
    "meta-llama-Llama-3.1-8B-Instruct",
    "openai-gpt-oss-120b",
    "deepseek-ai-DeepSeek-V3.1",
]


@pytest.fixture(scope="module", params=TEMPLATES)
def render(request, load, llama_source, tmp_path_factory):
    source = (llama_source / f"models/templates/{request.param}.jinja").read_text("utf-8")
    engine = load(tiny.model_for_template(tmp_path_factory.mktemp("turns") / "m.gguf", source))
    return lambda *turns: engine._prompts.build(Request(messages=turns, tools=TOOLS)).text


def test_a_system_message_in_a_tool_loop_changes_nothing_before_it(render):
    loop = Message("system", "Rules"), ASKED, Message("assistant", "", "7thought7", CALL), RESULT
    without, with_note = render(*loop), render(*loop, Message("system", "7note7"))
    assert with_note == without.replace("7result7", "7result7\n\n7note7") or with_note == (
        without.replace("7result7", r"7result7\n\n7note7")  # some write a result as JSON
    )


@pytest.mark.parametrize("following", [[RESULT], [ASKED], []])
@pytest.mark.parametrize("reasoning", ["", "So."])
def test_the_text_before_a_call_is_kept_whether_or_not_it_was_answered(
    render, following, reasoning
):
    prompt = render(ASKED, Message("assistant", "7text7", reasoning, CALL), *following)
    assert (prompt.count("7text7"), prompt.count("7argument7")) == (1, 1)


@pytest.mark.parametrize(
    ("roles", "joined"),
    [
        ("system system user", ["system:0 1", "user:2"]),
        ("user system", ["user:0 1"]),
        ("user assistant system user", ["user:0", "assistant:1", "user:2 3"]),
        ("user assistant system tool", ["user:0", "assistant:1", "tool:2 3"]),
        ("user assistant system assistant", ["user:0", "assistant:1", "user:2", "assistant:3"]),
        ("user assistant system system", ["user:0", "assistant:1", "user:2 3"]),
    ],
)
def test_a_later_system_message_joins_a_turn_that_is_not_the_assistant_s(roles, joined):
    turns = with_system_joined([Message(role, str(at)) for at, role in enumerate(roles.split())])
    assert [f"{turn.role}:{turn.content}".replace("\n\n", " ") for turn in turns] == joined


def test_a_template_that_describes_tools_but_writes_no_call_keeps_its_own_words(load, tmp_path):
    own_words = "{% if tools %}Write <tool_call> for {{ tools[0].function.description }}{% endif %}"
    engine = load(tiny.random_model(tmp_path / "m.gguf", template=own_words + tiny.CHATML))
    turns = ASKED, Message("assistant", "", tool_calls=CALL), RESULT
    prompt = engine._prompts.build(Request(messages=turns, tools=TOOLS)).text
    assert prompt.startswith("Write <tool_call> for Does<|im_start|>user\nHi")
    assert prompt.index("7argument7") < prompt.index("<tool_response>\n7result7")
