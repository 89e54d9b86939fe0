"""For random schemas and arguments, in every syntax: a valid call arrives unchanged, and whatever
the grammar lets through is valid. DRAFTSCOPE_TEST_CALLS sets the number of examples."""

import json
import os
from itertools import islice
from random import Random

import jsonschema
import msgspec
import numpy as np
from anthropic.lib.streaming._messages import accumulate_event
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletionChunk

from app.server.apis.anthropic import MessagesAnswer
from app.server.apis.openai import ChatAnswer
from app.server.apis.responses import ResponsesAnswer
from app.server.choices import ChoiceReader
from app.server.intake import parse_body
from tests.support.call_writers import STYLES, WRITERS
from tests.support.random_schemas import RandomTool, exact
from tests.support.running import generate, request
from tests.support.scripted_replies import tools_of
from tests.support.serving import HI

EXAMPLES = int(os.environ.get("DRAFTSCOPE_TEST_CALLS", 4))
NAMES = ("read", "read_all", "fs.read")


def examples(chat):
    syntax = chat.dialect.call_syntax
    for seed in range(EXAMPLES):
        random = Random(f"{syntax} {seed}")
        is_bare = WRITERS[syntax].has_bare_values
        yield random, {name: RandomTool(random, avoids_ambiguity=is_bare) for name in NAMES}


def test_a_valid_call_arrives_unchanged(chat):
    for random, offered in examples(chat):
        choice, parallel = random.choice(["auto", "auto", "required"]), random.random() < 0.8
        schemas = {name: tool.schema for name, tool in offered.items()}
        count = random.randint(1, 3) if parallel and chat.dialect.calls.next_call else 1
        calls = [(name, offered[name].draw()) for name in random.choices(NAMES, k=count)]
        for name, arguments in calls:
            jsonschema.Draft202012Validator(schemas[name]).validate(arguments)
        reply = chat.after_reasoning() + chat.write(*calls, style=random.choice(STYLES))
        received = chat.received(reply, tools_of(choice, parallel=parallel, **schemas))
        assert (exact(received.calls), received.answer) == (exact(calls), ""), reply


def through_every_api(events, functions):
    """Each API's calls in a run: from its whole answer, and as its SDK adds up the stream."""
    chat_body = {"messages": HI, "tools": [{"function": function} for function in functions]}
    flat = [{"type": "function", **function} for function in functions]
    bodies = {
        ChatAnswer: chat_body,
        MessagesAnswer: {"messages": HI},
        ResponsesAnswer: {"tools": flat},
    }
    whole, streamed = {}, {}
    for kind, body in bodies.items():
        answer = kind(parse_body(json.dumps(body).encode(), kind.BODY).body, "m")
        answer.choices.append(choice := ChoiceReader(0, events[0], is_silent=False))
        chunks = list(answer.opening(choice))
        for event in events[1:]:
            chunks += answer.chunks(choice, choice.read(event))
        sent = msgspec.json.encode([answer.whole(), *chunks, *answer.finish(choice)])
        whole[kind], *streamed[kind] = json.loads(sent)

    state = ChatCompletionStreamState()
    for chunk in streamed[ChatAnswer]:
        state.handle_chunk(ChatCompletionChunk.model_validate(chunk))
    for reply in (whole[ChatAnswer], state.current_completion_snapshot.model_dump()):
        made = [call["function"] for call in reply["choices"][0]["message"]["tool_calls"]]
        yield [(call["name"], json.loads(call["arguments"])) for call in made]

    message, buffers = None, {}
    for event in streamed[MessagesAnswer]:
        message = accumulate_event(event=event, current_snapshot=message, json_bufs=buffers)
    for blocks in (whole[MessagesAnswer]["content"], map(vars, message.content)):
        yield [(block["name"], block["input"]) for block in blocks if block["type"] == "tool_use"]

    items = {}
    for event in streamed[ResponsesAnswer]:
        if event["type"] == "response.output_item.added":
            items[event["output_index"]] = event["item"]
        elif event["type"] == "response.function_call_arguments.delta":
            items[event["output_index"]]["arguments"] += event["delta"]
    for output in (whole[ResponsesAnswer]["output"], items.values()):
        yield [(item["name"], json.loads(item["arguments"])) for item in output if "name" in item]


def test_a_scripted_model_s_calls_arrive_unchanged_through_every_api(chat):
    for random, offered in islice(examples(chat), max(1, EXAMPLES // 4)):
        names = random.choices(NAMES, k=2 if chat.dialect.calls.next_call else 1)
        calls = [(name, offered[name].draw()) for name in names]
        tools = tools_of(**{name: offered[name].schema for name in names})
        reply = chat.after_reasoning() + chat.write(*calls, style=random.choice(STYLES))
        engine = chat.engine_that_says(reply, request(tools=tools, reasoning="on"))
        run = generate(engine, tools=tools, reasoning="on", speculation="off")
        engine.pair.target.close()
        received = through_every_api(list(run.events()), tools.functions)
        assert list(map(exact, received)) == [exact(calls)] * 6, reply


def enforced(schema):
    """Without the keywords that some syntax passes over."""
    text = json.dumps(schema).replace('"oneOf"', '"anyOf"')
    for keyword in ("pattern", "minLength", "maxLength", "multipleOf", "uniqueItems"):
        text = text.replace(f'"{keyword}":', f'"no {keyword}":')
    return json.loads(text)


def spliced(chat, tools, reply, random):
    """A reply that the masks allow: pieces of `reply` in a random order, and random tokens."""
    start = chat.guide(chat.after_reasoning())
    constraint, source = chat.constraint(tools=tools), chat.guide(reply)
    written, piece = [], [*start, *source[: random.randrange(len(source))]]
    for _ in range(40):
        for token in piece:
            if not constraint.mask()[token]:
                break
            constraint.advance(token)
            written.append(token)
        allowed = constraint.mask()
        if allowed[chat.guide.ends[0]]:
            return b"".join(chat.guide.tokens[token] for token in written).decode()
        resumptions = [at for at, token in enumerate(source) if allowed[token]]
        if resumptions and random.random() < 0.8:
            piece = source[random.choice(resumptions) :]
        else:
            piece = [random.choice(np.flatnonzero(allowed).tolist())]
    return None


def test_whatever_the_grammar_allows_is_a_valid_call(chat):
    whole_replies = 0
    for random, offered in examples(chat):
        schema = offered["read"].schema
        tools = tools_of("required", parallel=False, read=schema)
        for _ in range(3):
            valid = chat.write(("read", offered["read"].draw()), style=random.choice(STYLES))
            if reply := spliced(chat, tools, valid, random):
                [(name, arguments)] = chat.parsed([reply], tools).calls
                errors = jsonschema.Draft202012Validator(enforced(schema)).iter_errors(arguments)
                assert (name, [error.message for error in errors]) == ("read", []), (reply, schema)
                whole_replies += 1
    assert whole_replies >= EXAMPLES
