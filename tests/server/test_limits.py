"""No request hurts another: limits on size and time, keep-alives, and a truthful /health."""

import json
import select
import socket
from contextlib import ExitStack, suppress

import psutil
from hypothesis import given
from hypothesis import strategies as st

from app.client import vocabulary
from app.server import connections, health, intake, streaming
from app.system.json_input import shape_of
from tests.support import tiny
from tests.support.running import wait_until
from tests.support.serving import HI, serving_in_process

CHAT = "/v1/chat/completions"
BRIEF = {"messages": HI, "max_tokens": 3, "temperature": 0}
JSON_VALUES = st.recursive(
    st.text('a"\\[]{},é') | st.integers() | st.none(),
    lambda inner: (
        st.lists(inner, min_size=1) | st.dictionaries(st.text('"\\{,'), inner, min_size=1)
    ),
)


def half_sent(server, length, sent):
    connection = socket.create_connection(server.socket_address, timeout=60)
    head = f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n"
    connection.sendall(head.encode() + sent)
    return connection


def measured(value):
    if not isinstance(value, list | dict):
        return 1, 0
    inner = [measured(item) for item in (value.values() if isinstance(value, dict) else value)]
    return 1 + sum(values for values, _ in inner), 1 + max(depth for _, depth in inner)


@given(JSON_VALUES, st.booleans())
def test_values_and_depth_are_counted_without_parsing(value, is_ascii):
    assert shape_of(json.dumps(value, ensure_ascii=is_ascii).encode()) == measured(value)


def test_odd_input_is_answered_or_refused_and_the_engine_lives(tmp_path):
    model = tiny.random_model(tmp_path / "m.gguf", context=8192)
    with serving_in_process(model) as (server, http):
        engine, expected = server.client.pid, http.post(CHAT, json=BRIEF).json()["choices"]

        def called_with(arguments):
            call = {"id": "1", "function": {"name": "f", "arguments": arguments}}
            return [*HI, {"role": "assistant", "tool_calls": [call]}, {"role": "tool"}]

        private = "".join(map(chr, range(0xF0000, 0x10FFFE)))
        many_tools = [{"function": {"name": f"f{number}"}} for number in range(1001)]
        for route, body, status, words in [
            ("/v1/completions", {"prompt": [""] * 4_000_000}, 400, "500,000 values"),
            ("/v1/completions", {"prompt": ["a"] * 400_000}, 400, "1 to 16 replies"),
            (CHAT, {"messages": [{"role": "tool"}] * 200_000}, 400, "1 to 10,000"),
            (CHAT, {"messages": [{"role": "user"}] * 10_000}, 400, "context length"),
            (CHAT, BRIEF | {"unknown": [[]] * 5_000_000}, 400, "500,000 values"),
            ("/tokenize", {"content": "a" * 2_000_001}, 400, "Send it in parts"),
            (CHAT, BRIEF | {"tools": many_tools}, 400, "at most 1,000"),
            (CHAT, {"messages": [{"role": "user", "content": private}]}, 400, "context length"),
            (CHAT, BRIEF | {"messages": called_with('{"a":' * 400 + "1" + "}" * 400)}, 200, ""),
        ]:
            text = json.dumps(body, separators=(",", ":"))
            answer = http.post(route, content=text)
            assert (answer.status_code, words in answer.text) == (status, True), answer.text

        # A large body's prompt is built in another process, and must come out the same.
        large = BRIEF | {"unknown": list(range(intake.LARGE_VALUES)), "n": 2}
        assert http.post(CHAT, json=large).json()["choices"][:1] == expected
        assert server.client.pid == engine


def test_tokenising_has_a_time_limit_and_needs_no_place_in_the_queue(tmp_path, monkeypatch):
    endless = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
    template = "{% if messages[0].content == 'Slow' %}" + endless + "{% endif %}" + tiny.CHATML
    model = tiny.random_model(tmp_path / "m.gguf", template=template, context=200_000)
    with (
        serving_in_process(model, parallel=1, context=200_000) as (server, http),
        http.stream("POST", CHAT, json={"messages": HI, "stream": True}),
    ):
        count = "/v1/messages/count_tokens"
        assert http.post(count, json={"messages": HI}).json() == {"input_tokens": 21}
        monkeypatch.setattr(vocabulary, "MOST_SECONDS", 0.1)
        answer = http.post(count, json={"messages": [{"role": "user", "content": "Slow"}] * 3000})
        assert (answer.status_code, "Send fewer messages" in answer.text) == (400, True)
        assert [child.pid for child in psutil.Process().children()] == [server.client.pid]


def test_half_sent_requests_and_unread_streams_are_dropped(tmp_path, monkeypatch):
    model = tiny.random_model(tmp_path / "m.gguf", context=200_000)
    monkeypatch.setattr(intake, "MOST_HELD_BYTES", 1_000_000)
    monkeypatch.setattr(connections, "UNREAD_SECONDS", 0.2)
    with serving_in_process(model, context=200_000) as (server, http), ExitStack() as stack:
        with ExitStack() as uploads:
            both = [uploads.enter_context(half_sent(server, 10**6, b" " * 600_000)) for _ in "ab"]
            refused, *_ = select.select(both, [], [], 60)[0]
            assert refused.recv(99).startswith(b"HTTP/1.1 429")
            assert http.post(CHAT, json=BRIEF).status_code == 200
        large = BRIEF | {"unknown": "a" * 600_000}
        wait_until(lambda: http.post(CHAT, json=large).status_code == 200)

        body = json.dumps({"messages": HI, "stream": True, "logprobs": True, "top_logprobs": 20})
        stack.enter_context(half_sent(server, len(body), body.encode()))
        wait_until(lambda: "Cancelled" in server.statuses, 120)

        monkeypatch.setattr(intake, "PAUSE_SECONDS", 0.2)
        monkeypatch.setattr(connections, "HEAD_SECONDS", 0.2)
        assert stack.enter_context(half_sent(server, 99, b"{")).recv(99).startswith(b"HTTP/1.1 408")
        silent = stack.enter_context(socket.create_connection(server.socket_address, timeout=60))
        silent.sendall(b"POST /v1/")
        with suppress(ConnectionResetError):
            assert silent.recv(1) == b""


def test_a_silent_stream_gets_its_api_s_keep_alive(pair, monkeypatch):
    monkeypatch.setattr(streaming, "SILENCE_SECONDS", 0.05)
    monkeypatch.setattr(streaming, "HEADERS_SECONDS", 0.1)
    with serving_in_process(pair[0]) as (server, http):
        engine = psutil.Process(server.client.pid)

        def names(route, awaited):
            """The engine stands still until three keep-alives have come."""
            seen, body = [], BRIEF | {"input": "Hi", "stream": True}
            engine.suspend()
            with http.stream("POST", route, json=body) as answer:
                for line in answer.iter_lines():
                    seen += (
                        [line.removeprefix("event: ")] if line.startswith((":", "event")) else []
                    )
                    if seen.count(awaited) >= 3:
                        engine.resume()
            return [name for name, last in zip(seen, ["", *seen], strict=False) if name != last]

        assert names(CHAT, ":") == [":"]
        assert names("/v1/messages", "ping")[:3] == ["message_start", "ping", "content_block_start"]
        opening = ["response.created", "response.in_progress", "response.output_item.added"]
        assert names("/v1/responses", "response.in_progress")[:3] == opening


def test_health_tells_of_a_lost_engine_and_brings_it_back(tmp_path, monkeypatch):
    monkeypatch.setattr(health, "RETRY_SECONDS", 0.0)
    model = tiny.random_model(tmp_path / "m.gguf")
    with serving_in_process(model) as (server, http):
        assert http.get("/health").status_code == 200
        (engine := psutil.Process(server.client.pid)).kill()
        wait_until(lambda: server.client.has_died or server.client.pid != engine.pid)
        away = model.rename(tmp_path / "away.gguf")
        assert http.get("/health").status_code == 503
        wait_until(lambda: "m.gguf cannot run" in http.get("/health").text)
        away.rename(model)
        wait_until(lambda: http.get("/health").status_code == 200)
        assert server.client.pid not in (None, engine.pid)
