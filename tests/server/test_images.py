"""Images through a running server, with the official SDKs."""

import base64
import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anthropic
import pytest

from app.chat.images import CANNOT_SEE, LEFT_OUT
from app.protocol.events import Progress
from app.protocol.images import IMAGE_CELL
from app.protocol.requests import images_in
from app.server import intake
from app.server.clients import CLIENTS, Endpoint
from app.system import paths
from tests.benchmarks.served import llama_server
from tests.support import tiny
from tests.support.dialects import (
    BODIES,
    Document,
    Picture,
    chat_body,
    messages_body,
    responses_body,
    sent_picture,
)
from tests.support.running import draftscope, wait_until
from tests.support.serving import anthropic_for, serving, serving_in_process
from tests.support.vision import picture, picture_bytes, random_projector, seeing_pair

CHAT = "/v1/chat/completions"
ONE, TWO = sent_picture(1, 96, 64), sent_picture(2, 64, 64)
QUESTION = [("user", ONE, "What is it?")]
AGENT = [
    ("user", "A note", "Compare", ONE, "with the file."),
    ("tool", "It has:", TWO),
    ("assistant", "They differ."),
    ("user", TWO, ONE, "And these?"),
]
BRIEF = {"model": "any", "max_tokens": 12, "temperature": 0}


@pytest.fixture(scope="module")
def seeing(tmp_path_factory):
    return seeing_pair(tmp_path_factory.mktemp("seeing"))


def chat(server, turns, **fields):
    return server.sdk.chat.completions.create(**chat_body(turns), **BRIEF | fields)


def text_of(reply):
    return reply.choices[0].message.content


def test_every_api_gives_one_prompt_and_counts_its_images(seeing):
    target, draft = seeing
    with serving("--target", target, "--draft", draft, "--threads", 1) as server:
        claude, first = server.anthropic(), chat(server, AGENT)
        text, tokens = text_of(first), first.usage.prompt_tokens
        greedy = {"model": "any", "extra_body": BRIEF}
        with server.sdk.responses.stream(**responses_body(AGENT), **greedy) as stream:
            response = list(stream)[-1].response  # incomplete, since the limit cuts it
        assert (response.output_text, response.usage.input_tokens) == (text, tokens)
        with claude.messages.stream(**messages_body(AGENT), max_tokens=12, **greedy) as stream:
            message = stream.get_final_message()
        assert message.content[0].text == text
        assert (message.usage.input_tokens, message.usage.cache_read_input_tokens) == (
            1,
            tokens - 1,
        )
        counts = (
            claude.messages.count_tokens(model="any", **messages_body(AGENT)),
            server.sdk.responses.input_tokens.count(model="any", **responses_body(AGENT)),
        )
        assert [count.input_tokens for count in counts] == [tokens, tokens]

        # This body's prompt is built in another process.
        large = {"unknown": list(range(intake.LARGE_VALUES))}
        prediction = {"type": "content", "content": text}
        both = chat(server, AGENT, n=2, prediction=prediction, extra_body=large)
        assert [choice.message.content for choice in both.choices] == [text, text]
        assert both.usage.prompt_tokens == tokens

        runs = server.stored_runs(5)
        assert {tuple(run.started.prompt_tokens) for run in runs} == {
            tuple(runs[0].started.prompt_tokens)
        }
        assert runs[0].started.prompt_tokens.count(IMAGE_CELL) == 2 * (96 + 64)
        assert [bool(run.prompt_read.encoder_ms) for run in runs] == [True] + [False] * 4
        assert images_in(runs[2].request.messages)[1].data == picture(2, 64, 64).data

        # llama.cpp's own routes take the same conversation in two steps.
        properties = server.http.get("/props").json()
        prompt = server.http.post("/apply-template", json=chat_body(AGENT)).json()["prompt"]
        assert properties["modalities"]["vision"]
        assert prompt.count(properties["media_marker"]) == 4
        data = [image.url.partition(",")[2] for image in (ONE, TWO, TWO, ONE)]

        def complete(images):
            given = {"prompt_string": prompt, "multimodal_data": images}
            return server.http.post("/completion", json=BRIEF | {"prompt": given}).json()

        assert [complete(data)[key] for key in ("content", "tokens_evaluated")] == [text, tokens]
        assert "Give each image one marker" in complete(data[:3])["error"]["message"]
        assert "Image 4 of multimodal_data" in complete([*data[:3], "AAAA"])["error"]["message"]

        too_many = [("user", *[ONE] * 30, "Well?")]
        needed = claude.messages.count_tokens(model="any", **messages_body(too_many)).input_tokens
        with pytest.raises(anthropic.BadRequestError, match=f"is too long: {needed} tokens >"):
            claude.messages.create(model="any", max_tokens=1, **messages_body(too_many))
        with pytest.raises(anthropic.BadRequestError, match=r"prompt is too long.*200 images"):
            claude.messages.create(model="any", max_tokens=1, **messages_body(too_many * 7))


def test_nothing_is_fetched_or_opened(seeing, tmp_path):
    (file := tmp_path / "a.png").write_bytes(picture_bytes())
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        serving_in_process(seeing[0]) as (server, http),
    ):
        address = f"127.0.0.1:{listener.getsockname()[1]}/a.png"
        for place in (f"http://{address}", f"https://{address}", file.as_uri(), str(file)):
            for route, write in BODIES.items():
                for part in (Picture(place), Document(place)):
                    answer = http.post(route, json=BRIEF | write([("user", part, "Well?")]))
                    assert (answer.status_code, "fetches no address" in answer.text) == (400, True)
                later = write([("user", "Look"), ("tool", Picture(place), Document(place))])
                http.post(route, json=BRIEF | later).raise_for_status()
            prompt = {"prompt_string": "<__media__>?", "multimodal_data": [place]}
            assert http.post("/completion", json={"prompt": prompt}).status_code == 400
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
        wait_until(lambda: server.statuses.count("Token limit") == 12)
        answered = [exchange for exchange in list(server.exchanges.values()) if exchange.run]
    assert all(IMAGE_CELL not in exchange.run.started.prompt_tokens for exchange in answered)
    assert all("fetches no address" in exchange.remarks[0] for exchange in answered)


def test_several_clients_at_once_and_one_that_leaves_during_encoding(seeing):
    questions = [[("user", sent_picture(seed, 160, 120), "What is it?")] for seed in range(4)]
    with serving_in_process(seeing[0], context=8192) as (server, http):

        def ask(turns, route=CHAT):
            body = BRIEF | BODIES[route](turns) | {"cache_prompt": False}
            return http.post(route, json=body).raise_for_status().json()

        engine, leaving = server.client.pid, socket.create_connection(server.socket_address)

        def leave(_job_id, event):
            if isinstance(event, Progress) and "Encoding" in str(event):
                leaving.close()

        server.client.subscribe(leave)
        slow = [("user", *(sent_picture(seed, 320, 320) for seed in range(4)), "Well?")]
        body = json.dumps(chat_body(slow) | {"stream": True})
        head = f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
        leaving.sendall((head + body).encode())
        wait_until(lambda: server.statuses)
        with ThreadPoolExecutor(4) as clients:
            together = [answer["choices"] for answer in clients.map(ask, questions)]
        wait_until(lambda: server.exchanges[1].ended)
        assert (server.statuses[0], server.exchanges[1].run.tokens) == ("Cancelled", [])
        assert together == [ask(question)["choices"] for question in questions]
        assert len(set(map(str, together))) == 4
        assert server.client.pid == engine


def test_a_body_of_screenshots_may_be_larger_than_one_of_text(seeing):
    padded = picture_bytes(1, 96, 64) + bytes(intake.MAX_TEXT_BYTES)
    turns = [("user", Picture(f"data:image/png;base64,{base64.b64encode(padded).decode()}"), "Hm?")]
    with serving_in_process(seeing[0]) as (server, _), anthropic_for(server.address) as claude:
        message = claude.messages.create(model="any", max_tokens=1, **messages_body(turns))
        assert message.usage.input_tokens > 96
        with pytest.raises(anthropic.APIStatusError, match="over 64 MB") as raised:
            claude.messages.create(model="any", max_tokens=1, **messages_body(turns * 3))
        assert raised.value.status_code == 413


def test_the_projector_is_the_target_s_alone_and_can_be_switched_off(tmp_path):
    target = tiny.random_model(tmp_path / "target.gguf", architecture="qwen3vl")
    projector = random_projector(target, path=tmp_path / "elsewhere.gguf")
    tiny.random_model(paths.models_folder() / "blind.gguf")
    random_projector(tiny.random_model(paths.models_folder() / "own/sighted.gguf", seed=1))

    def sight(server):
        """By name: whether it is listed as able to see, and whether it is given the image."""
        listing, found = server.http.get("/v1/models").json(), {}
        for entry, other in zip(listing["data"], listing["models"], strict=True):
            can_see, body = "multimodal" in other["capabilities"], chat_body(QUESTION)
            assert ("image" in entry["architecture"]["input_modalities"]) == can_see
            prompt = server.http.post("/apply-template", json=body | {"model": entry["id"]}).text
            found[entry["id"]] = can_see, LEFT_OUT not in prompt
        return found

    with serving("--target", target, "--projector", projector, "--any-model") as server:
        sees, is_blind = (True, True), (False, False)
        assert sight(server) == {"target": sees, "blind": is_blind, "sighted": sees}
        count = server.anthropic().messages.count_tokens(model="any", **messages_body(QUESTION))
        assert chat(server, QUESTION).usage.prompt_tokens == count.input_tokens
        for name in ("blind", "sighted"):
            chat(server, QUESTION, model=name)
        cells = [run.started.prompt_tokens.count(IMAGE_CELL) for run in server.stored_runs(3)]
        assert cells == [96, 0, 96]
        assert CANNOT_SEE in server.lines(3)[1]

    with serving("--target", "sighted", "--projector", "none", "--any-model") as server:
        assert set(sight(server).values()) == {is_blind}
        assert not server.http.get("/props").json()["modalities"]["vision"]
        prompt = {"prompt_string": "<__media__>?", "multimodal_data": [ONE.url]}
        assert "cannot see" in server.http.post("/completion", json={"prompt": prompt}).text

    missing = "--projector", tmp_path / "missing.gguf", "--port", 0
    assert "missing.gguf" in draftscope("serve", "--target", target, *missing, status=2).stderr


@pytest.mark.parametrize("can_see", [True, False])
def test_clients_are_told_whether_the_model_can_see(can_see):
    def settings(client):
        return CLIENTS[client].text(Endpoint("http://127.0.0.1:1", "m", "", 9, can_see))

    model = json.loads(settings("OpenCode"))["provider"]["draftscope"]["models"]["m"]
    assert ("image" in model["modalities"]["input"]) == can_see
    zed = json.loads(settings("Zed"))["language_models"]["openai_compatible"]["Draftscope"]
    assert zed["available_models"][0]["capabilities"]["images"] == can_see
    assert ("image_input" in settings("Continue")) == can_see


@pytest.mark.skipif("LLAMA_SERVER" not in os.environ, reason="LLAMA_SERVER names no peer")
@pytest.mark.parametrize("kind", ["llama", "gemma3", "qwen3vl"])
def test_the_prompt_is_llama_server_s(tmp_path, kind):
    target, _ = seeing_pair(tmp_path, kind)
    projector = target.with_name(f"mmproj-{target.name}")
    conversations = [
        QUESTION,
        [("user", "Is", "this", ONE), ("assistant", "No."), ("user", "", TWO, "", ONE, "a", "b")],
    ]
    with (
        llama_server(Path(os.environ["LLAMA_SERVER"]), target, "--mmproj", projector) as peer,
        serving_in_process(target) as (_, ours),
    ):

        def prompt_of(http, turns):
            marker, body = http.get("/props").json()["media_marker"], chat_body(turns)
            text = http.post("/apply-template", json=body).json()["prompt"].split(marker)
            # Random weights would write part of a character, which llama-server refuses.
            plain = {"max_tokens": 1, "logit_bias": {ord("a"): 100}}
            return text, http.post(CHAT, json=body | plain).json()["usage"]["prompt_tokens"]

        for turns in conversations:
            assert prompt_of(ours, turns) == prompt_of(peer, turns)
