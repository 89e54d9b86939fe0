"""How much of a prompt is read again, in the conversations that agents have."""

from random import Random

import pytest

from app.gguf import pool
from tests.support import tiny
from tests.support.architectures import ARCHITECTURES
from tests.support.concurrent import TEMPLATE, cold_logits, logits_of, record_logits
from tests.support.running import generate, record_passes, text_of_length

CACHES = [(name, {}) for name in ARCHITECTURES] + [("gemma3", {"window_cache": True})]
SYSTEM = ("system", text_of_length(900, "system"))


@pytest.fixture(params=CACHES, ids=str)
def engine(request, load, tmp_path):
    architecture, placement = request.param
    path = tiny.random_model(tmp_path / "t.gguf", architecture=architecture, template=TEMPLATE)
    return load(path, context=4096, **placement)


def tokens_read(engine, *messages, **options):
    run = generate(engine, messages=messages, max_tokens=4, **options)
    return len(run.started.prompt_tokens) - run.prompt_read.cached_tokens


def test_a_new_chat_reads_only_its_own_question(engine):
    read = [tokens_read(engine, SYSTEM, ("user", text_of_length(20, n))) for n in range(4)]
    assert read[0] > 900
    assert max(read[1:]) <= 20 + len("<user\n>\n<assistant\n<think>\n")


def test_an_agent_s_next_session_reads_only_what_was_typed(engine):
    """Its notes are in the same message as the question, and stay the same."""
    for session in range(2):
        typed = text_of_length(20, session)
        asked = ("user", f"{text_of_length(400, 'notes')}\n{typed}")
        read = tokens_read(engine, SYSTEM, asked, typed_text=typed)
    assert read <= 20 + len("\n>\n<assistant\n<think>\n")


def test_tools_before_the_system_prompt_outlast_a_change_in_it(load, tmp_path):
    tools = "{% if loop.first %}" + text_of_length(500, "tools") + "{% endif %}"
    template = TEMPLATE.replace("{{ m.content }}", tools + "{{ m.content }}")
    engine = load(tiny.random_model(tmp_path / "t.gguf", architecture="qwen35", template=template))
    for day in range(2):
        read = tokens_read(engine, ("system", text_of_length(100, day)), ("user", "Hi"))
    assert read < 150


def test_a_fork_inside_a_message_is_read_again_once_at_most(engine):
    """No boundary foretells it, as where a template joins the system prompt to the question."""
    asked = [("user", SYSTEM[1] + text_of_length(100, n)) for n in range(5)]
    assert max([tokens_read(engine, message) for message in asked][2:]) <= 100 + 64


def test_an_agent_and_its_sub_agent_keep_their_own_tails(engine):
    chats = [[SYSTEM, ("user", text_of_length(250, name))] for name in ("agent", "sub-agent")]
    for step in range(4):
        for chat in chats:
            read = tokens_read(engine, *chat)
            assert step == 0 or read <= 100 + 64
            chat += [("assistant", "Reading."), ("tool", text_of_length(80, step))]


@pytest.mark.parametrize("steps", [9, 10, 11, 12])
def test_a_turns_checkpoint_outlasts_its_loop_of_tool_calls(engine, steps):
    """The next turn rewrites the loop, as templates do that drop earlier reasoning."""
    chat = opening = [SYSTEM, ("user", text_of_length(300, "task"))]
    for step in range(steps):
        tokens_read(engine, *chat)
        chat = [*chat, ("assistant", f"Step {step}."), ("tool", text_of_length(60, step))]
    assert tokens_read(engine, *opening, ("assistant", "Done."), ("user", "Thanks")) <= 64


def test_a_request_that_reuses_nothing_leaves_the_others_cached(engine):
    chat = SYSTEM, ("user", "Hi")
    first = tokens_read(engine, *chat)
    assert tokens_read(engine, *chat, reuse_cache=False) == first
    tokens_read(engine, ("user", text_of_length(500, "other")), reuse_cache=False)
    assert tokens_read(engine, *chat) <= len("<assistant\n<think>\n")


@pytest.mark.parametrize("architecture", ["gemma3", "gemma4"])
def test_a_sliding_window_loses_no_cell_to_another_chat(load, tmp_path, monkeypatch, architecture):
    """llama.cpp takes cells that have left one sequence's window for another sequence's tokens."""
    record_logits(monkeypatch)
    path = tiny.random_model(tmp_path / "t.gguf", architecture=architecture, window=512)
    engine, cold, chat = load(path), load(path), [SYSTEM, ("user", text_of_length(600, "ask"))]
    side, longer = (
        [("user", text_of_length(300, "side"))],
        [*chat, ("assistant", "A"), ("user", "B")],
    )
    for messages in (chat, side, longer, [SYSTEM, ("user", "Hi")]):
        run = generate(engine, messages=messages, max_tokens=9, logprobs=0)
        assert logits_of(run) == cold_logits(cold, messages=messages, max_tokens=9)
    assert run.prompt_read.cached_tokens > 900


@pytest.mark.parametrize("kind", ["qwen35", "llama eagle3", "llama dflash"])
def test_a_head_does_not_read_an_evicted_prompt_again(load, tmp_path, kind):
    engine = load(*tiny.model_with_head(tmp_path, kind, quant="Q8_0"))
    head, job = (
        engine.pair.draft or engine.pair.own_head,
        {"speculation": "head", "draft_tokens": 3},
    )
    first = generate(engine, SYSTEM[1], max_tokens=20, **job)
    for model in (engine.pair.target, head):
        engine.pair.cache.evict_idle(model)
    passes, injected, inject = record_passes(head), [], head.ctx.inject
    head.ctx.inject = lambda *arguments: (injected.append(len(arguments[1])), inject(*arguments))
    again = generate(engine, SYSTEM[1], max_tokens=20, **job)
    assert [r.drafted for r in again.rounds] == [r.drafted for r in first.rounds]
    assert sum(map(sum, passes)) + sum(injected) < 200


@pytest.mark.parametrize("architecture", ["llama", "gemma3", "qwen35"])
def test_a_cache_that_holds_one_sequence_is_reused_and_exact(
    load, tmp_path, monkeypatch, architecture
):
    record_logits(monkeypatch)
    path = tiny.random_model(tmp_path / "t.gguf", architecture=architecture, template=TEMPLATE)
    cold, random = load(path), Random(0)
    monkeypatch.setattr(pool, "ONE_SEQUENCE_ARCHITECTURES", {architecture})
    engine, chat = load(path, path, parallel=4), [SYSTEM]
    for turn in range(4):
        chat += [("user", text_of_length(random.choice([5, 200]), turn))]
        job = {"messages": chat, "max_tokens": 30, "draft_tokens": 7}
        run = generate(engine, logprobs=0, may_share=True, **job)
        assert logits_of(run) == cold_logits(cold, **job)
        assert turn == 0 or run.prompt_read.cached_tokens > 900
        chat += [("assistant", "Well.")]
    assert "take turns" in run.started.notices[0]


def test_idle_sequences_make_way_where_memory_is_short_and_are_still_found(load, pair, monkeypatch):
    engine = load(pair[0], context=4096)
    token_bytes = engine.pair.file.profile.cache_bytes_per_token
    monkeypatch.setattr("app.cache.prompt_cache.available_bytes", lambda: 2000 * token_bytes)
    chats = [("user", text_of_length(500, name)) for name in "abcdef"]
    for chat in chats:
        tokens_read(engine, chat)
    assert len(engine.pair.cache._residents) == 3  # the last, its source, and one other
    assert [tokens_read(engine, chat) for chat in chats] == [1] * 6
