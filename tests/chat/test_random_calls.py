"""For random schemas and arguments, in every syntax: a valid call arrives unchanged, and whatever
the grammar lets through is valid. DRAFTSCOPE_TEST_CALLS sets the number of examples."""

import json
import os
from random import Random

import jsonschema
import numpy as np

from tests.support.call_writers import STYLES, WRITERS
from tests.support.random_schemas import RandomTool, exact
from tests.support.scripted_replies import tools_of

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
