"""One conversation through each API, with the real SDKs and their strict stream helpers."""

import json
import re
from typing import Literal

import anthropic
import openai
import pytest
from anthropic.types import RawMessageStreamEvent
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import BaseModel, TypeAdapter

from app.system import paths
from tests.support import tiny
from tests.support.running import LONG_PROMPT
from tests.support.serving import HI, serving

SCHEMA = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
FUNCTION = {"name": "run", "description": "Runs", "parameters": SCHEMA}
TOOLS = {
    "chat": [{"type": "function", "function": FUNCTION}],
    "messages": [{"name": "run", "description": "Runs", "input_schema": SCHEMA}],
    "responses": [{"type": "function", **FUNCTION}],
}
INPUTS = ["ls \u2028é", 'say "hi"\n']
THINKING = {"type": "enabled", "budget_tokens": 1024}
EVENT_TYPES = {
    "/v1/messages": TypeAdapter(RawMessageStreamEvent),
    "/v1/responses": TypeAdapter(ResponseStreamEvent),
}


def valid_events(server, route, **body):
    """Each has its `event:` line, and every field that the SDK's types demand."""
    text = server.http.post(route, json=body | {"stream": True}).raise_for_status().text
    found = re.findall("^event: (.*)\ndata: (.*)\n\n", text, re.MULTILINE)
    assert len(found) == text.count("data: ")
    events = [EVENT_TYPES[route].validate_json(data) for _, data in found]
    assert [event.type for event in events] == [name for name, _ in found]
    return events


def calling_model(path, name="run"):
    """Reasons, says a word, and makes two calls."""
    written = (
        json.dumps({"name": name, "arguments": {"input": text}}, ensure_ascii=False)
        for text in INPUTS
    )
    calls = "\n".join(f"<tool_call>\n{call}\n</tool_call>" for call in written)
    pieces = [("<think>", "user-defined"), "So.", ("</think>", "user-defined"), "On it.\n"]
    cut = calls.index("ls ") + 2
    return tiny.reciting_model(path, [*pieces, calls[:cut], calls[cut:]], context=4096)


def test_reasoning_text_and_calls_arrive_alike_and_go_back_alike(tmp_path):
    with (
        serving("--target", calling_model(tmp_path / "m.gguf"), "--temperature", 0) as server,
        server.anthropic() as claude,
    ):
        wanted = ["So.", "On it.", *({"input": text} for text in INPUTS)]
        asking = {"model": "m", "messages": HI, "tools": TOOLS["chat"]}
        with server.sdk.chat.completions.stream(**asking) as stream:
            list(stream)
            streamed = stream.current_completion_snapshot
        for reply in (streamed, chat := server.sdk.chat.completions.create(**asking)):
            message = reply.choices[0].message
            calls = [json.loads(call.function.arguments) for call in message.tool_calls]
            assert [message.reasoning_content, message.content, *calls] == wanted
            assert reply.choices[0].finish_reason == "tool_calls"

        asking |= {"tools": TOOLS["messages"], "max_tokens": 999, "thinking": THINKING}
        with claude.beta.messages.stream(**asking) as stream:
            streamed = stream.get_final_message()
        for reply in (streamed, said := claude.messages.create(**asking)):
            thought, text, *calls = reply.content
            assert [thought.thinking, text.text, *(call.input for call in calls)] == wanted
            assert (reply.stop_reason, len({call.id for call in calls})) == ("tool_use", 2)
            assert thought.signature
        assert valid_events(server, "/v1/messages", **asking)[-1].type == "message_stop"

        asking = {"model": "m", "input": "Hi", "tools": TOOLS["responses"]}
        with server.sdk.responses.stream(**asking) as stream:
            list(stream)
            streamed = stream.get_final_response()
        for reply in (streamed, response := server.sdk.responses.create(**asking)):
            thought, _, *calls = reply.output
            calls = [json.loads(call.arguments) for call in calls]
            assert [thought.content[0].text, reply.output_text, *calls] == wanted
            assert reply.usage.output_tokens_details.reasoning_tokens == 3
        assert chat.usage.completion_tokens_details.reasoning_tokens == 3
        events = valid_events(server, "/v1/responses", **asking)
        assert [event.sequence_number for event in events] == list(range(len(events)))
        done = [event.item for event in events if event.type == "response.output_item.done"]
        assert done == events[-1].response.output
        Response.model_validate(server.http.post("/v1/responses", json=asking).json())

        # Each reply goes back as its SDK gives it, with the results and a note of the agent's.
        message, note = chat.choices[0].message, {"role": "system", "content": "Note"}
        results = [
            {"role": "tool", "tool_call_id": call.id, "content": "Done"}
            for call in message.tool_calls
        ]
        server.chat([*HI, message.model_dump(), *results, note], tools=TOOLS["chat"])
        results = [
            {"type": "tool_result", "tool_use_id": call.id, "content": "Done"}
            for call in said.content[2:]
        ]
        turns = [*HI, said.to_param(), {"role": "user", "content": results}, note]
        claude.messages.create(model="m", messages=turns, tools=TOOLS["messages"], max_tokens=99)
        results = [
            {"type": "function_call_output", "call_id": call.call_id, "output": "Done"}
            for call in response.output[2:]
        ]
        server.sdk.responses.create(**asking | {"input": [*HI, *response.output, *results, note]})
        last = server.stored_runs(12)[-3:]
        assert len({run.started.rendered_prompt for run in last}) == 1
        assert "Done\n\nNote" in last[0].started.rendered_prompt
        assert [run.request.messages[1].reasoning_content for run in last] == ["So."] * 3

        # A call that the limit cuts is never passed off as whole.
        cut = claude.messages.create(model="m", messages=HI, tools=TOOLS["messages"], max_tokens=5)
        assert ([block.type for block in cut.content], cut.stop_reason) == (
            ["thinking", "text"],
            "max_tokens",
        )
        *_, last = valid_events(server, "/v1/responses", **asking, max_output_tokens=5)
        assert (last.type, last.response.output[-1].status) == ("response.incomplete", "incomplete")


def test_a_custom_tool_in_a_namespace_gets_its_raw_input(tmp_path):
    grammar = {"type": "grammar", "syntax": "lark", "definition": "start: /7lark7/"}
    custom = {"type": "custom", "name": "patch", "format": grammar}
    space = {"type": "namespace", "name": "files", "description": "", "tools": [custom]}
    asking = {"model": "m", "input": "Hi", "tools": [space, {"type": "web_search"}]}
    model = calling_model(tmp_path / "m.gguf", "files__patch")
    with serving("--target", model, "--temperature", 0) as server:
        with server.sdk.responses.stream(**asking) as stream:
            deltas = [event.delta for event in stream if event.type.endswith("call_input.delta")]
            output = stream.get_final_response().output
        assert deltas == INPUTS
        assert [(call.type, call.namespace, call.name, call.input) for call in output[2:]] == [
            ("custom_tool_call", "files", "patch", text) for text in INPUTS
        ]
        *_, last = valid_events(server, "/v1/responses", **asking, max_output_tokens=5)
        assert [item.type for item in last.response.output] == ["reasoning", "message"]
        result = {"type": "custom_tool_call_output", "call_id": output[2].call_id, "output": "Ok"}
        server.sdk.responses.create(**asking | {"input": [*HI, *output[:3], result]})
        prompt = server.stored_runs(3)[-1].started.rendered_prompt
        assert ("7lark7" in prompt, "web_search" in prompt) == (True, False)
        assert json.dumps({"input": INPUTS[0]}, ensure_ascii=False) in prompt


class Flag(BaseModel):
    is_up: bool
    count: Literal[1, 2]


def test_each_api_gives_the_same_text_and_counts(pair):
    sampled, system = {"temperature": 0.9, "seed": 7}, "Be brief."
    turns = [{"role": "user", "content": LONG_PROMPT}]
    tiny.random_model(paths.models_folder() / "m.gguf", seed=5)  # not served without --any-model
    with (
        serving("--target", pair[0], "--draft", pair[1], "--threads", 1) as server,
        server.anthropic() as claude,
    ):
        chat_turns = [{"role": "system", "content": system}, *turns]
        chat = server.chat(chat_turns, max_tokens=40, **sampled)
        text, size = chat.choices[0].message.content, chat.usage.prompt_tokens

        billing = {"type": "text", "text": "x-anthropic-billing-header: cch=12;"}
        blocks = [billing, {"type": "text", "text": system, "cache_control": {"type": "ephemeral"}}]
        counted = {"model": "m", "system": blocks, "messages": turns}
        asking = counted | {"max_tokens": 40, "extra_body": sampled}
        with claude.messages.stream(**asking) as stream:
            first_usage = next(iter(stream)).message.usage.model_copy()
            streamed = stream.get_final_message()
        assert first_usage.cache_read_input_tokens == size - 1
        for reply in (streamed, claude.messages.create(**asking)):
            usage = reply.usage
            assert (reply.content[0].text, reply.stop_reason) == (text, "max_tokens")
            assert (usage.input_tokens, usage.cache_read_input_tokens) == (1, size - 1)
            assert usage.output_tokens == 40
        assert claude.messages.count_tokens(**counted).input_tokens == size
        stop = next(letter for letter in text[10:] if letter.isalnum())
        stopped = claude.messages.create(**asking, stop_sequences=["\0\0\0", stop])
        assert (stopped.stop_reason, stopped.stop_sequence) == ("stop_sequence", stop)
        full = claude.messages.create(**asking | {"max_tokens": 9000})
        assert full.stop_reason == "model_context_window_exceeded"

        counted = {"model": "m", "instructions": system, "input": turns}
        reply = server.sdk.responses.create(**counted, max_output_tokens=40, extra_body=sampled)
        assert (reply.output_text, reply.incomplete_details.reason) == (text, "max_output_tokens")
        usage = reply.usage
        assert (usage.input_tokens_details.cached_tokens, usage.total_tokens) == (
            size - 1,
            size + 40,
        )
        events = valid_events(server, "/v1/responses", **counted, max_output_tokens=40, **sampled)
        assert "".join(e.delta for e in events if e.type == "response.output_text.delta") == text
        assert server.sdk.responses.input_tokens.count(**counted).input_tokens == size

        prompt = server.http.post("/apply-template", json={"messages": chat_turns}).json()["prompt"]
        native = {"prompt": prompt, "n_predict": 40, **sampled}
        assert server.http.post("/completion", json=native).json()["content"] == text

        parsed = claude.messages.parse(model="m", messages=HI, max_tokens=99, output_format=Flag)
        assert isinstance(parsed.parsed_output, Flag)
        parsed = server.sdk.responses.parse(model="m", input="Hi", text_format=Flag)
        assert isinstance(parsed.output_parsed, Flag)
        assert [model.id for model in claude.models.list()] == ["target"]
        assert claude.models.retrieve("any").max_input_tokens == 2048


def test_llama_server_s_own_routes(pair):
    with serving("--target", pair[0], "--parallel", 3, "--top-k", 7) as server:

        def post(route, **body):
            return server.http.post(route, json=body).raise_for_status().json()

        props = server.http.get("/props").json()
        settings = props["default_generation_settings"]
        assert (settings["n_ctx"], settings["params"]["top_k"], props["total_slots"]) == (
            2048,
            7,
            3,
        )
        assert (props["chat_template"], props["model_path"]) == (tiny.CHATML, "target.gguf")

        assert post("/tokenize", content="a<s>") == {"tokens": [97, tiny.BOS]}
        assert post("/tokenize", content="a<s>", parse_special=False)["tokens"] == list(b"a<s>")
        pieces = post("/tokenize", content="é<s>", with_pieces=True)["tokens"]
        assert [token["piece"] for token in pieces] == [[0xC3], [0xA9], "<s>"]
        assert post("/detokenize", tokens=[0xC3, 0xA9, tiny.BOS]) == {"content": "é<s>"}

        greedy = {"n_predict": 12, "temperature": 0}
        whole = post("/completion", prompt="Once", return_tokens=True, n_probs=2, **greedy)
        assert (whole["stop_type"], whole["tokens_evaluated"], whole["prompt"]) == (
            "limit",
            4,
            "Once",
        )
        scored = whole["completion_probabilities"]
        assert [entry["top_logprobs"][0]["id"] for entry in scored] == whole["tokens"]
        assert len(whole["tokens"]) == whole["tokens_predicted"] == 12
        several = post("/completion", prompt=["Once", [*b"On", "ce"], list(b"Once")], **greedy)
        assert [(result["index"], result["content"]) for result in several] == [
            (index, whole["content"]) for index in range(3)
        ]
        *chunks, last = server.events("/completion", prompt=["On", *b"ce"], **greedy)
        assert "".join(chunk["content"] for chunk in chunks) == whole["content"]
        assert [token for chunk in chunks for token in chunk["tokens"]] == whole["tokens"]
        assert (last["stop"], last["timings"]["predicted_n"]) == (True, 12)
        stop = next(letter for letter in whole["content"] if letter.isalnum())
        stopped = post("/completion", prompt="Once", stop=[stop], **greedy)
        assert (stopped["stop_type"], stopped["stopping_word"]) == ("word", stop)


def test_each_api_is_guarded_and_refuses_in_its_own_words(tmp_path):
    model, key = tiny.random_model(tmp_path / "m.gguf", context=200_000), "sk-7secret7"
    with (
        serving("--target", model, "--context", 100_000, "--threads", 1, key=key) as server,
        server.anthropic(api_key=key) as claude,
        server.anthropic(auth_token=key) as with_bearer,
        server.anthropic(api_key="wrong") as stranger,
    ):
        brief = {"model": "m", "messages": HI, "max_tokens": 1}
        assert with_bearer.messages.create(**brief).usage.output_tokens == 1
        with pytest.raises(anthropic.AuthenticationError) as refused:
            stranger.messages.create(**brief)
        assert refused.value.body["error"]["type"] == "authentication_error"
        routes = "/v1/messages", "/v1/messages/count_tokens", "/v1/responses", "/completion"
        for route in (*routes, "/tokenize", "/props"):
            for header, status in [("Authorization", 401), ("Origin", 403), ("Host", 403)]:
                answer = server.http.post(route, json={}, headers={header: "https://a.test"})
                assert answer.status_code == status, (route, header)
                assert (answer.json().get("type") == "error") == ("messages" in route)

        long = [{"role": "user", "content": "word, " * 20_000}]
        size = claude.messages.count_tokens(model="m", messages=long).input_tokens
        for stream in (False, True):
            with pytest.raises(anthropic.BadRequestError) as full:
                claude.messages.create(**brief | {"messages": long}, stream=stream)
            assert f"prompt is too long: {size} tokens > 100000 maximum" in full.value.message
            with pytest.raises(openai.BadRequestError) as full:
                server.sdk.responses.create(model="m", input=long, stream=stream)
            assert full.value.code == "context_length_exceeded"
        error = server.http.post("/completion", json={"prompt": "a, " * 40_000}).json()["error"]
        assert (error["code"], error["n_prompt_tokens"], error["n_ctx"]) == (400, 120_000, 100_000)

        for route, body, words in [
            ("/v1/responses", {"input": "Hi", "previous_response_id": "r"}, "keeps no responses"),
            ("/v1/responses", {"input": [{"type": "item_reference"}]}, "keeps no responses"),
            ("/v1/responses", {"input": []}, "0 messages"),
            ("/v1/messages", brief | {"tool_choice": {"type": "any"}}, "not among the tools"),
            ("/v1/messages", {"messages": [{"role": "user"}]}, "content"),
            ("/tokenize", {"content": [999]}, "from 0 to 259"),
            ("/completion", {"prompt": [[]]}, "Give each prompt"),
            ("/v1/v1/messages", brief, "/v1 twice"),
        ]:
            answer = server.http.post(route, json=body)
            assert answer.is_client_error, answer.text
            assert words in answer.json()["error"]["message"]

        endless = {"extra_body": {"ignore_eos": True}, "model": "m", "stream": True}
        messages = claude.messages.create(messages=HI, max_tokens=10**6, timeout=99, **endless)
        responses = server.sdk.responses.create(input="Hi", **endless)
        next(messages), next(responses)
        server.engine.kill()
        with pytest.raises(anthropic.APIStatusError, match="engine stopped"):
            list(messages)
        seen = []
        with pytest.raises(openai.APIError, match="engine stopped"):
            seen += (event.type for event in responses)
        assert seen[-1] == "response.failed"


@pytest.mark.real
def test_a_real_model_calls_a_tool_alike_through_each_api(real_pair):
    turns = [{"role": "user", "content": "Run the command ls."}]
    with (
        serving("--target", real_pair[0], "--temperature", 0, "--max-tokens", 60) as server,
        server.anthropic() as claude,
    ):
        bounded = {"type": "string", "maxLength": 20}
        schema = SCHEMA | {"properties": {"input": bounded}, "additionalProperties": False}
        function = FUNCTION | {"parameters": schema}
        chosen = {"type": "function", "name": "run"}
        reply = server.sdk.responses.create(
            model="m", input=turns, tools=[{"type": "function", **function}], tool_choice=chosen
        )
        with claude.messages.stream(
            model="m",
            messages=turns,
            max_tokens=60,
            tools=[TOOLS["messages"][0] | {"input_schema": schema}],
            tool_choice=chosen | {"type": "tool"},
        ) as stream:
            [call] = stream.get_final_message().content
        assert call.input == json.loads(reply.output[0].arguments)
        assert "ls" in call.input["input"]
