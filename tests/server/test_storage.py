"""Stored requests: their cap, and their use as a workload."""

import json
import shlex
import tomllib

import pytest
from msgspec.structs import replace

from app.experiments.prompts import served_prompts
from app.protocol.errors import InputError
from app.protocol.provenance import Provenance, Served
from app.runs.served import ServedStore, served_sizes
from app.server.clients import CLIENTS, Endpoint
from tests.support.running import draftscope, generate


def stored(store, engine, *arguments, **options):
    journal, served = store.journal(), Served("/v1/chat/completions", "test")
    started, *rest = generate(engine, *arguments, max_tokens=20, **options).events()
    request = started.request.with_provenance(Provenance(served=served))
    for event in (replace(started, request=request), *rest):
        journal.append(event)
    store.add(journal.path)
    return journal.path


def test_the_oldest_are_evicted_and_the_user_s_chats_stay(load, pair, home):
    engine, store = load(pair[0]), ServedStore(is_on=True, megabytes=1)
    first = stored(store, engine)
    (own := first.with_name("own.jsonl")).write_text("")
    later = [stored(store, engine, prediction="a " * 200_000) for _ in range(3)]
    assert list(served_sizes()) == later[1:]
    assert store.held == (2, sum(path.stat().st_size for path in later[1:]))
    store.clear()
    assert list(own.parent.glob("*.jsonl")) == [own]
    assert ServedStore(is_on=False, megabytes=1).journal() is None


def test_a_session_over_the_cap_costs_no_other_and_two_servers_share_the_cap(load, pair):
    engine, stores = load(pair[0]), [ServedStore(is_on=True, megabytes=1) for _ in "ab"]
    small = stored(stores[0], engine)
    stored(stores[0], engine, prediction="a " * 600_000)
    assert list(served_sizes()) == [small]
    later = [stored(store, engine, prediction="a " * 200_000) for store in stores * 2]
    assert list(served_sizes()) == later[2:]


def test_stored_requests_are_a_workload_with_their_schemas(load, pair, tmp_path):
    with pytest.raises(InputError, match="stored no requests"):
        served_prompts()
    engine, store = load(pair[0]), ServedStore(is_on=True, megabytes=9)
    for options in ({}, {}, {"json_schema": '{"const": "seven"}'}):
        stored(store, engine, **options)
    assert sorted(prompt.category for prompt in served_prompts()) == ["chat", "schema"]
    flags = "--target", pair[0], "--repeats", 1, "--out", tmp_path / "out"
    draftscope("bench", "--workload", "served", *flags)
    assert "schema" in (tmp_path / "out/runs.csv").read_text()
    assert "grammar" in (tmp_path / "out/tokens.csv").read_text()


def test_a_model_s_name_stays_text_in_what_clients_are_given():
    to = Endpoint("http://127.0.0.1:1", "a'b\" $(c)\n", "k'$d", 9)
    assert f"--model=openai/{to.model}" in shlex.split(CLIENTS["Aider"].text(to))
    assert f"Authorization: Bearer {to.key}" in shlex.split(CLIENTS["curl"].text(to))
    zed = json.loads(CLIENTS["Zed"].text(to))["language_models"]["openai_compatible"]["Draftscope"]
    assert zed["available_models"][0]["name"] == to.model
    assert f"ANTHROPIC_MODEL={to.model}" in shlex.split(CLIENTS["Claude Code"].text(to))
    codex = tomllib.loads(CLIENTS["Codex"].text(to))
    token = codex["model_providers"][codex["model_provider"]]["experimental_bearer_token"]
    assert (codex["model"], codex["model_context_window"], token) == (to.model, 9, to.key)
    opencode = json.loads(CLIENTS["OpenCode"].text(to))["provider"]["draftscope"]
    assert opencode["models"][to.model]["limit"] == {"context": 9, "output": 2}
    assert to.model in compile(CLIENTS["Python"].text(to), "", "exec").co_consts
