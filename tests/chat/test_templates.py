"""A chat on every template that llama.cpp ships. docs/models.md lists the exceptions."""

import os
import re
from contextlib import closing

import pytest

from app.chat.parts import ReplyParser
from app.chat.prompt import PromptBuilder
from app.chat.template import ChatTemplate
from app.experiments.bench.peer import Peer
from app.protocol.errors import PromptError
from app.protocol.requests import Message
from app.system.progress import Monitor
from tests.support import tiny
from tests.support.running import generate, request

CHAT = [
    ("system", "Be brief."),
    ("user", "First question"),
    ("assistant", "First answer", "First thought"),
    ("user", "Second question"),
    ("assistant", "Second answer", "Second thought"),
    ("user", "Third question"),
]
NO_CHAT = re.compile("-tts|translategemma")
UNLIKE_THE_PEER = {
    "Kimi-K3",  # its switch is `thinking`, which llama-server does not set
    "ibm-granite-granite-3.3-2B-Instruct",  # the same switch
    "google-gemma-2-2b-it",  # we put a blank line after the system prompt, and it does not
    "unsloth-mistral-Devstral-Small-2507",  # it loses the earlier answers
}


@pytest.fixture(scope="module")
def templates(llama_source):
    files = sorted((llama_source / "models/templates").glob("*.jinja"))
    assert len(files) > 80
    return {file.stem: file.read_text("utf-8") for file in files}


@pytest.fixture(scope="module")
def chat_templates(templates):
    return {name: source for name, source in templates.items() if not NO_CHAT.search(name)}


def test_three_turns_on_every_template(load, tmp_path, chat_templates):
    for name, source in chat_templates.items():
        engine = load(tiny.model_for_template(tmp_path / "m.gguf", source), context=8192)
        for length in (2, 4, 6):
            run = generate(engine, messages=CHAT[:length], max_tokens=2, speculation="off")
            run.require_success()
        said = [CHAT[0][1], *(turn[1] for turn in CHAT[1:])]
        assert [run.started.rendered_prompt.count(text) for text in said] == [1] * 6, name
        engine.pair.target.close()


def test_a_template_for_something_else_says_so(templates):
    for name in filter(NO_CHAT.search, templates):
        with pytest.raises(PromptError, match="--raw"):
            ChatTemplate(templates[name], "", "").render([Message("user", "Hi")])


def test_what_a_template_writes_of_reasoning_parses_back(load, tmp_path, chat_templates):
    parsed = 0
    for name, source in chat_templates.items():
        target = load(tiny.model_for_template(tmp_path / "m.gguf", source)).pair.target
        builder = PromptBuilder(target.tokenizer, source, 8192)
        prompt = builder.build(request(messages=CHAT[1:2], reasoning="on"))
        whole = builder._template.render(
            [Message(*turn) for turn in CHAT[1:3]], "on", add_generation_prompt=False
        )
        target.close()
        # Qwen3-ASR puts a language before the answer, and Hy3 has a switch that we do not set.
        if "First thought" in whole and name not in ("Qwen3-ASR", "tencent-Hy3"):
            asked = os.path.commonprefix([prompt.text, whole])  # noqa: RUF071
            reply = whole[len(asked) : whole.index("First answer")] + "First answer"
            parser = ReplyParser(prompt.dialect.markers, prompt.text)
            parser.feed(reply, is_last=True)
            found = parser.text_of("reasoning", reply), parser.text_of("answer", reply)
            assert found == ("First thought", "First answer"), name
            parsed += 1
    assert parsed >= 30


def test_500_turns_render_on_every_template(chat_templates):
    messages = [Message(*turn) for turn in (CHAT[0], *CHAT[1:3] * 500, CHAT[-1])]
    for name, source in chat_templates.items():
        assert ChatTemplate(source, "", "").render(messages).count("First answer") == 500, name


@pytest.mark.skipif("LLAMA_SERVER" not in os.environ, reason="LLAMA_SERVER names no peer")
def test_our_tokens_are_llama_servers(load, tmp_path, chat_templates):
    different = {}
    for name, source in chat_templates.items():
        model = tiny.model_for_template(tmp_path / "m.gguf", source)
        target = load(model).pair.target
        builder = PromptBuilder(target.tokenizer, source, 16384)
        flags = ["-m", model, "-t", "1", "--no-warmup", "--no-reasoning-preserve"]
        with closing(Peer(os.environ["LLAMA_SERVER"], flags)) as peer:
            peer.wait_until_ready(Monitor())
            for messages in (CHAT, CHAT[1:], CHAT[:2], CHAT[1:4]):
                for reasoning in ("on", "off"):
                    ours = builder.build(request(messages=messages, reasoning=reasoning))
                    theirs = prompt_of(peer._client, messages, reasoning)
                    if theirs and theirs[1] != ours.tokens:
                        different[name] = reasoning, ours.text, theirs[0]
        target.close()
    assert different.keys() == UNLIKE_THE_PEER, different


def prompt_of(client, messages, reasoning):
    fields = "role", "content", "reasoning_content"
    body = {"messages": [dict(zip(fields, turn, strict=False)) for turn in messages]}
    body["chat_template_kwargs"] = {"enable_thinking": reasoning == "on"}
    if not (answer := client.post("/apply-template", json=body)).is_success:
        return None
    text = answer.json()["prompt"]
    return text, client.post("/tokenize", json={"content": text, "add_special": True}).json()[
        "tokens"
    ]
