"""`serve --any-model`."""

from concurrent.futures import ThreadPoolExecutor

from app.client.service import EngineClient
from app.protocol.events import Loaded
from app.protocol.provenance import Provenance, Served
from app.protocol.requests import Setup
from app.system import paths
from app.system.progress import Monitor
from tests.support import drafts, tiny
from tests.support.running import request, text_of_length
from tests.support.serving import serving

PROMPT = text_of_length(600, "prompt")


def test_a_request_gets_the_model_that_it_names_and_its_cache_survives(pair):
    folder = paths.models_folder()
    tiny.random_model(folder / "Other.gguf", seed=5, architecture="qwen35", quant="Q8_0")
    tiny.random_model(folder / "more/other.gguf", seed=6)
    (folder / "broken.gguf").write_bytes(b"GGUF")
    with serving("--target", pair[0], "--any-model", "--threads", 1) as server:

        def ask(model):
            messages = [{"role": "user", "content": PROMPT}]
            reply = server.sdk.chat.completions.create(
                model=model, messages=messages, max_tokens=20, temperature=0
            )
            cached = reply.usage.prompt_tokens_details.cached_tokens
            return reply.model, reply.choices[0].message.content, cached > len(PROMPT)

        assert [model.id for model in server.sdk.models.list()] == ["target", "Other", "other-2"]
        name, own_text, was_cached = ask("claude-haiku")
        assert (name, was_cached) == ("target", False)
        name, other_text, was_cached = ask("other.gguf")
        assert (name, other_text != own_text, was_cached) == ("Other", True, False)
        assert server.http.post("/tokenize", json={"content": "a"}).json() == {"tokens": [97]}
        with ThreadPoolExecutor(4) as clients:
            answers = list(clients.map(ask, ["broken", "Other", str(pair[1]), "Other"]))
        assert answers == [("target", own_text, True), ("Other", other_text, True)] * 2
        assert server.sdk.models.retrieve("Other").meta == {"n_ctx": 2048}

        tiny.random_model(folder / "new.gguf", seed=7)
        assert ask("new")[0] == "new"
        assert "Model: new. Draft: none." in server.lines(7)[-1]


def test_a_named_model_gets_its_best_draft(pair):
    large = drafts.heavy_model(paths.models_folder() / "large.gguf")
    drafts.relative(paths.models_folder() / "small.gguf")
    with serving("--target", pair[0], "--draft", pair[1], "--any-model") as server:
        for name in ("large", "target"):
            server.sdk.responses.create(model=name, input="Hi", max_output_tokens=2)
        engines = [run.started.engine for run in server.stored_runs(2)]
    pairs = [(engine.target.file, engine.draft.file) for engine in engines]
    assert pairs == [(large.name, "small.gguf"), ("target.gguf", "draft.gguf")]


def test_waiting_requests_are_grouped_by_model(pair):
    client, loads, served = EngineClient(), [], Provenance(served=Served("/", "test"))
    client.subscribe(lambda _, event: isinstance(event, Loaded) and loads.append(event.target.file))
    try:
        with client.serving(1):
            with client.exclusive(Monitor()), ThreadPoolExecutor(1) as other_thread:

                def submit(path):
                    return client.submit(
                        Setup(target=str(path)), request(max_tokens=2), provenance=served
                    )

                handles = list(other_thread.map(submit, pair * 3))
            for handle in handles:
                handle.finished_run(Monitor())
    finally:
        client.close()
    assert loads == ["target.gguf"] * 2 + ["draft.gguf"] * 2  # each load reports twice
