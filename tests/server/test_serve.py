"""The command, through the openai SDK and plain HTTP. Each server is asked much, to save time."""

import json
import math
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import openai
import pytest
from pydantic import BaseModel, Field

from app.runs.opening import open_session
from app.runs.served import served_sizes
from app.server.jobs import MOST_JOBS
from tests.support import tiny
from tests.support.running import LONG_PROMPT, draftscope, generate, wait_until
from tests.support.serving import HI, serving

CHAT = "/v1/chat/completions"
FIM = {"pre": "<|fim_prefix|>", "suf": "<|fim_suffix|>", "mid": "<|fim_middle|>"}
ENDLESS = {"messages": HI, "stream": True, "ignore_eos": True}


def text_of(reply):
    return reply.choices[0].message.content


def test_a_request_gives_generate_s_text_whole_or_streamed(load, pair):
    engine, sampled = load(pair[0]), {"temperature": 0.9, "seed": 7, "max_tokens": 40}
    wanted = generate(engine, speculation="off", **sampled)
    stop = next(token.text for token in wanted.tokens[20:] if token.text.isalnum())
    with serving("--target", pair[0], "--draft", pair[1], "--threads", 1) as server:
        assert server.http.get("/health").json() == {"status": "ok"}
        assert [model.id for model in server.sdk.models.list()] == ["target"]
        reply = server.chat(**sampled)
        assert (text_of(reply), reply.choices[0].finish_reason) == (wanted.text, "length")
        counts = len(wanted.started.prompt_tokens), 40
        assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == counts

        usage = {"stream_options": {"include_usage": True}}
        with server.sdk.chat.completions.stream(
            model="", messages=HI, **usage, **sampled
        ) as chunks:
            assert (
                "".join(chunk.delta for chunk in chunks if chunk.type == "content.delta")
                == wanted.text
            )
        first, *_, finish, counted, done = events = server.events(
            CHAT, messages=HI, **usage, **sampled
        )
        assert first["choices"][0]["delta"]["role"] == "assistant"
        assert finish["choices"][0]["finish_reason"] == "length"
        assert (counted["choices"], counted["usage"]["completion_tokens"], done) == (
            [],
            40,
            "[DONE]",
        )
        assert len({event["id"] for event in events[:-1]}) == 1

        stopped = server.chat(stop=["\0\0\0"] * 5 + [stop], **sampled)
        assert text_of(stopped) == wanted.text.partition(stop)[0]
        assert stopped.choices[0].finish_reason == "stop"
        one, other = server.chat(n=2, **sampled).choices
        assert one.message.content == wanted.text != other.message.content

        letters = dict.fromkeys(map(str, b"abcdef"), 100)
        rated = server.chat(
            temperature=0, max_tokens=9, logprobs=True, top_logprobs=3, logit_bias=letters
        )
        entries = rated.choices[0].logprobs.content
        assert "".join(entry.token for entry in entries) == text_of(rated)
        assert set(text_of(rated)) <= set("abcdef")
        for entry in entries:
            top_logprobs = [top.logprob for top in entry.top_logprobs]
            assert top_logprobs == sorted(top_logprobs, reverse=True)
            assert (len(top_logprobs), entry.logprob <= top_logprobs[0]) == (3, True)
            assert sum(map(math.exp, top_logprobs)) <= 1.0001

        raw = generate(engine, "Once", raw=True, **sampled).text
        complete = server.sdk.completions.create
        for prompt in ("Once", list(b"Once")):
            assert complete(model="", prompt=prompt, **sampled).choices[0].text == raw
        chunks = complete(model="", prompt="Once", stream=True, echo=True, **sampled)
        assert "".join(chunk.choices[0].text for chunk in chunks) == "Once" + raw

        predicted = server.chat(
            prediction={"type": "content", "content": text_of(rated)},
            logit_bias=letters,
            temperature=0,
            max_tokens=9,
        )
        assert text_of(predicted) == text_of(rated)
        assert predicted.usage.completion_tokens_details.accepted_prediction_tokens > 0
        assert "Hi" not in "".join(server.lines(11))
    [stored] = open_session(next(iter(served_sizes()))).runs
    assert (stored.text, stored.provenance.served.route) == (wanted.text, CHAT)


def test_what_is_refused_says_why(pair, home):
    key, extra = "sk-7secret7", ("--allow-host", "docker.test", "--allow-origin", "https://a.test")
    with serving("--target", pair[0], "--context", 256, *extra, key=key) as server:
        brief = {"messages": HI, "max_tokens": 1}
        for headers, status in [
            ({}, 200),
            ({"Authorization": "Bearer wrong"}, 401),
            ({"Authorization": "", "X-Api-Key": key}, 200),
            ({"Host": "rebound.test", "Origin": "http://rebound.test"}, 403),
            ({"Host": "docker.test:8080"}, 200),
            ({"Origin": "https://b.test"}, 403),
            ({"Origin": "null"}, 403),
            ({"Origin": "https://a.test"}, 200),
            ({"Origin": "http://localhost:3000"}, 200),
        ]:
            assert server.http.post(CHAT, json=brief, headers=headers).status_code == status, (
                headers
            )
        keyless = {"Authorization": ""}
        assert server.http.get("/v1/models", headers=keyless).status_code == 401
        assert server.http.get("/health", headers=keyless).status_code == 200

        sound = [{"role": "user", "content": [{"type": "input_audio", "input_audio": {}}]}]
        broken = {"type": "json_schema", "json_schema": {"schema": {"type": "pear"}}}
        for route, body, status, words in [
            (CHAT, b"{", 400, "JSON"),
            (CHAT, b"[" * 100_000, 400, "JSON"),
            (CHAT, {"messages": []}, 400, "messages"),
            (CHAT, {"messages": sound}, 400, "Only text"),
            (CHAT, brief | {"temperature": -1}, 400, "Temperature"),
            (CHAT, brief | {"grammar": "root ::= 'a'"}, 400, "response_format"),
            (CHAT, brief | {"response_format": broken}, 400, "cannot be enforced"),
            (CHAT, brief | {"tool_choice": "required"}, 400, "not among the tools"),
            (CHAT, brief | {"logit_bias": {"999": 1}}, 400, "from 0 to 259"),
            (CHAT, b" " * 16_000_001, 413, "16"),
            ("/infill", {"input_prefix": "", "input_suffix": ""}, 400, "in the middle"),
            ("/v1/embeddings", {}, 404, "no such route"),
        ]:
            content = body if isinstance(body, bytes) else json.dumps(body)
            answer = server.http.post(route, content=content)
            assert (answer.status_code, words in answer.json()["error"]["message"]) == (
                status,
                True,
            )
        for stream in (False, True):
            with pytest.raises(
                openai.BadRequestError, match="maximum context length is 256"
            ) as full:
                server.chat(LONG_PROMPT, stream=stream)
            assert full.value.code == "context_length_exceeded"
        lenient = brief | {"unheard_of": 1, "tools": None, "user": "\ud83d"}
        assert server.http.post(CHAT, content=json.dumps(lenient)).status_code == 200

        port = server.address.rpartition(":")[2]
        assert "in use" in draftscope("serve", "--port", port, status=1).stderr
        assert key not in server.log.read_text()
    assert not any(key.encode() in path.read_bytes() for path in home.rglob("*.json*"))
    assert "needs a key" in draftscope("serve", "--host", "0.0.0.0", status=2).stderr


def test_cancels_side_requests_and_a_dead_engine_cost_no_other_request(tmp_path):
    model = tiny.random_model(tmp_path / "m.gguf", context=200_000)
    with serving("--target", model, "--context", 100_000, "--threads", 1, "--no-store") as server:

        def cached(prompt):
            reply = server.chat(prompt, max_tokens=2)
            return reply.usage.prompt_tokens_details.cached_tokens

        long = ENDLESS | {"messages": [{"role": "user", "content": LONG_PROMPT}]}
        with server.http.stream("POST", CHAT, json=long) as answer:
            lines = answer.iter_lines()
            [next(lines) for _ in range(6)]
        assert "Cancelled" in server.lines(1)[0]
        assert cached("Give this chat a title.") < 20
        assert cached(LONG_PROMPT) > len(LONG_PROMPT)

        with ExitStack() as waiting:
            for _ in range(MOST_JOBS // 16):
                body = json.dumps(ENDLESS | {"n": 16})
                head = f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\n"
                head += f"Content-Length: {len(body)}\r\n\r\n"
                address = "127.0.0.1", int(server.address.rpartition(":")[2])
                waiting.enter_context(socket.create_connection(address)).sendall(
                    (head + body).encode()
                )
            server.http.get("/health")
            with pytest.raises(openai.RateLimitError, match="queue is full"):
                server.chat(max_tokens=1)
        assert sum("Cancelled" in line for line in server.lines(4 + MOST_JOBS)) == 1 + MOST_JOBS

        def ask(number):
            return text_of(server.chat(f"Number {number}", max_tokens=12, temperature=0))

        with ThreadPoolExecutor(8) as clients:
            together = list(clients.map(ask, range(16)))
        assert together == list(map(ask, range(16)))
        assert len(set(together)) > 4

        chunks = server.chat(stream=True, extra_body={"ignore_eos": True})
        next(chunks)
        server.engine.kill()
        with pytest.raises(openai.APIError, match="engine"):
            list(chunks)
        assert ask(0) == together[0]
    assert served_sizes() == {}


def test_infill_as_llama_vim_asks(tmp_path):
    pieces = ["x = 1\n", "    y\n", "z\n"]
    script = [(text, "control") for text in FIM.values()] + pieces
    model = tiny.reciting_model(tmp_path / "m.gguf", script)
    with serving("--target", model) as server:
        asked = {"input_prefix": "def f():\n", "prompt": "    ", "input_suffix": "\nf()"}
        asked |= {"input_extra": [{"filename": "a.py", "text": "import a"}], "temperature": 0}
        answer = server.http.post("/infill", json=asked)
        assert f'"content":{json.dumps("".join(pieces))}' in answer.text
        assert (answer.json()["truncated"], answer.json()["timings"]["predicted_n"]) == (False, 4)
        indented = server.http.post("/infill", json=asked | {"n_indent": 4}).json()
        assert indented["content"] == "x = 1\n    y\n"
        assert "".join(event["content"] for event in server.events("/infill", **asked)) == "".join(
            pieces
        )
        assert server.http.post("/infill", json=asked | {"n_predict": 0}).json()["content"] == ""
        long = {"input_prefix": "p" * 90_000, "input_suffix": "s" * 90_000}
        assert server.http.post("/infill", json=asked | long).json()["truncated"]
        run, *_, trimmed = server.stored_runs(5)
    before, after = trimmed.started.rendered_prompt.split(FIM["suf"])
    assert before.endswith("p    ")
    assert (len(trimmed.started.prompt_tokens), after.count("s")) == (1535, 383)
    around = "{pre}def f():\n    {suf}\nf(){mid}".format(**FIM)
    assert run.started.rendered_prompt.endswith(f"import a{around}")
    assert len(served_sizes()) == 4


class City(BaseModel):
    name: str = Field(max_length=30)
    is_capital: bool


@pytest.mark.real
def test_a_real_model_fills_a_schema_calls_a_tool_and_follows_a_prediction(real_pair, tmp_path):
    with serving("--target", real_pair[0], "--temperature", 0) as server:
        asking = {"model": "", "messages": [{"role": "user", "content": "Describe Paris as JSON."}]}
        parsed = (
            server.sdk.chat.completions.parse(response_format=City, **asking).choices[0].message
        )
        assert parsed.parsed.name == "Paris"

        tool = openai.pydantic_function_tool(City)
        named = {"type": "function", "function": {"name": "City"}}
        with server.sdk.chat.completions.stream(
            tools=[tool], tool_choice=named, **asking
        ) as chunks:
            [choice] = chunks.get_final_completion().choices
        [call] = choice.message.tool_calls
        assert (choice.finish_reason, type(call.function.parsed_arguments)) == ("tool_calls", City)

        plain = text_of(server.chat("Write a function that sorts a list.", max_tokens=80))
        changed = f"{plain[:100]} and now for something else {plain[130:]}"
        prediction = {"type": "content", "content": [{"type": "text", "text": changed}]}
        reply = server.chat(
            "Write a function that sorts a list.", max_tokens=80, prediction=prediction
        )
        assert text_of(reply) == plain
        assert reply.usage.completion_tokens_details.accepted_prediction_tokens > 40
        wait_until(lambda: len(served_sizes()) == 4)

    (schema := tmp_path / "schema.json").write_text(json.dumps(City.model_json_schema()), "utf-16")
    (predicted := tmp_path / "old.json").write_text(parsed.content)
    same = "--target", real_pair[0], "--temperature", 0, "--prompt", "Describe Paris as JSON."
    constrained = draftscope(
        "generate", *same, "--json-schema", schema, "--prediction-file", predicted
    )
    assert constrained.stdout.decode() == parsed.content
