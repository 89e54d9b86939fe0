"""What the grammar of a JSON schema allows, and how it fares with huge and malformed ones."""

import json
import os
import re
from contextlib import suppress
from itertools import product
from random import Random
from string import ascii_letters

import numpy as np
import pytest
from llguidance import LLParserLimits

from app.chat.schema.reader import KEYWORDS
from app.protocol.errors import PromptError
from tests.support.call_writers import WRITERS
from tests.support.random_schemas import DECIMAL, ZOD_EMAIL
from tests.support.scripted_replies import tools_of

TEXT, INTEGER = {"type": "string"}, {"type": "integer"}


@pytest.fixture
def plain(chat_on):
    return chat_on("Qwen-Qwen2.5-7B-Instruct")


def shape(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def answers(chat, schema, texts):
    """Those of the texts that the schema's grammar allows."""
    return [text for text in texts if chat.blocked_at(text, json_schema=json.dumps(schema)) is None]


def arguments(chat, schema, texts):
    """Those of the texts that may be a tool's argument."""
    tools, call = tools_of(f=shape(a=schema)), chat.write(("f", {"a": None}))
    start = call[: call.index("null")]
    constraint, allowed = chat.constraint(tools=tools), []
    for token in chat.guide(start):
        constraint.advance(token)
    for text in texts:
        taken = 0
        for token in chat.guide(text + "}"):
            if not constraint.mask()[token]:
                break
            constraint.advance(token)
            taken += 1
        else:
            allowed.append(text)
        constraint.roll_back(taken)
    return allowed


A, B = shape(a=INTEGER), shape(b=INTEGER)
OPTIONAL = {"type": "object", "properties": {"a": INTEGER, "b": INTEGER}}
TAGGED = [shape(kind={"const": kind}) for kind in "xy"]


@pytest.mark.parametrize(
    ("schema", "allowed", "stopped"),
    [
        (
            OPTIONAL,
            ["{}", '{"b": 2}', '{"a": 1, "b": 2}'],
            ['{"b": 2, "a": 1}', '{"a":1}', '{"c": 1}', '{"a": 1.0}', " {}"],
        ),
        ({"allOf": [A, B]}, ['{"a": 1, "b": 2}'], ['{"a": 1}', '{"a": 1, "b": 2, "c": 3}']),
        (
            shape(x={"allOf": [{"$ref": "#/$defs/A"}]}) | {"$defs": {"A": A}},
            ['{"x": {"a": 1}}'],
            ['{"x": {"a": 1, "c": 3}}', '{"x": {"a": 1}, "c": 3}'],
        ),
        (
            {"prefixItems": [A], "items": False},
            ['[{"a": 1}]', "[]"],
            ['[{"a": 1, "c": 3}]', '[{"a": 1}, 2]'],
        ),
        (A | {"anyOf": [B, shape(c=TEXT)]}, ['{"a": 1, "c": ""}'], ['{"a": 1, "b": 2, "d": 3}']),
        (
            A | {"additionalProperties": TEXT},
            ['{"a": 1, "c": ""}'],
            ['{"a": 1, "c": 3}', '{"a": 1, "a": ""}'],
        ),
        ({"type": "object"}, ['{"any": [1e5, {"b": null}]}'], ["[]"]),
        (
            {
                "patternProperties": {"^x": INTEGER},
                "additionalProperties": False,
                "maxProperties": 2,
            },
            ['{"x1": 1, "x2": 2}'],
            ['{"y": 1}', '{"x": ""}', '{"x1": 1, "x2": 2, "x3": 3}'],
        ),
        ({"propertyNames": {"enum": ["a"]}, "minProperties": 1}, ['{"a": 1}'], ["{}", '{"b": 1}']),
        (
            OPTIONAL | {"minProperties": 1, "maxProperties": 1},
            ['{"b": 1}'],
            ["{}", '{"a": 1, "b": 1}'],
        ),
        (
            {"items": INTEGER, "minItems": 2, "maxItems": 3},
            ["[1, 2]", "[1, 2, 3]"],
            ["[1]", "[1, 2, 3, 4]"],
        ),
        ({"oneOf": TAGGED}, ['{"kind": "y"}'], ['{"kind": "z"}']),
        ({"oneOf": [A, B, TEXT]}, ['{"b": 1}', '""'], ["1"]),
        (
            {"enum": ["é", 1.5, None, {"a": [1]}]},
            ['"é"', "1.5", "null", '{"a": [1]}'],
            ["1", '{"a": []}'],
        ),
        (TEXT | {"maxLength": 2}, [r'"\u2014\ud83d\ude00"'], ['"abc"', r'"\ud83d"', '"\n"']),
        (TEXT | {"pattern": "^.+$"}, [r'"\u2014"'], ['""', r'"\n"']),
        (TEXT | {"pattern": r"^\p{Lu}$"}, ['"É"'], ['"e"']),
        (
            shape(a=TEXT | {"format": "ipv4"}, b=INTEGER),
            ['{"a": "10.0.0.1", "b": 1}'],
            ['{"a": "1", "b": 1}'],
        ),
        (INTEGER | {"multipleOf": 5, "maximum": 20}, ["15"], ["7", "25"]),
        ({"$ref": "#leaf", "$defs": {"x": INTEGER | {"$anchor": "leaf"}}}, ["1"], ['""']),
        (
            {"properties": {"next": {"$ref": "#"}}, "type": "object"},
            ['{"next": {"next": {}}}'],
            ['{"next": 1}'],
        ),
        (DECIMAL, ['"-1.50"', "1.5"], ['""', '"+."', '"1a"']),
    ],
    ids=range(22),
)
def test_an_answer_is_one_line_with_closed_objects_in_the_schemas_order(
    plain, schema, allowed, stopped
):
    assert answers(plain, schema, allowed + stopped) == allowed


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        (shape(a={"uniqueItems": True}), '"uniqueItems" at #/properties/a'),
        (shape(a=TEXT | {"pattern": "(?<=a)b"}), '"pattern" at #/properties/a: look-around'),
        (shape(a=TEXT | {"format": "colour"}), '"format" at #/properties/a'),
        (shape(a={"type": "pear"}), '"type" at #/properties/a'),
        (shape(a=INTEGER | {"minimum": 2, "maximum": 1}), "no value fits .* at #/properties/a"),
        (INTEGER | {"multipleOf": 99_999_989}, '"multipleOf" at #'),
        ({"oneOf": [INTEGER, {"type": "number"}]}, '"oneOf" at #'),
        ({"$ref": "#"}, "leads only to itself"),
        ({"$ref": "#/nowhere"}, "is not in this schema"),
        (shape(a={"$ref": "#"}), "no finite value"),
        ({"properties": [], "required": "a"}, "wrong type"),
        ({"allOf": [{"anyOf": [shape(**{f"a{n}": True}), B]} for n in range(40)]}, "too large"),
    ],
    ids=range(12),
)
def test_a_schema_that_cannot_be_enforced_is_refused_and_such_a_tool_is_not(plain, schema, cause):
    with pytest.raises(PromptError, match=cause):
        plain.constraint(json_schema=json.dumps(schema))
    tools = tools_of(odd=schema, f=A)
    assert plain.received(plain.write(("f", {"a": 1})), tools).calls == (("f", {"a": 1}),)
    assert plain.blocked_at(plain.write(("f", {})), tools=tools)


def random_junk(random, depth):
    scalars = [
        None,
        True,
        False,
        0,
        -1,
        2,
        1.5,
        1e308,
        10**40,
        "",
        "#",
        "a",
        "\ud83d",
        "string",
        "object",
    ]
    roll = random.random() if depth else 0
    if roll < 0.4:
        return random.choice(scalars)
    if roll < 0.6:
        return [random_junk(random, depth - 1) for _ in range(random.randrange(3))]
    keywords = random.sample(
        [*KEYWORDS, "$ref", "anyOf", "allOf", "oneOf", "not", "a", "\ud83d"], 3
    )
    return {keyword: random_junk(random, depth - 1) for keyword in keywords}


def test_a_malformed_schema_raises_nothing_else_and_fails_no_tool(chat):
    for seed in range(int(os.environ.get("DRAFTSCOPE_TEST_CALLS", 3))):
        random = Random(f"{chat.dialect.call_syntax} {seed}")
        schema = {"properties": {"a": random_junk(random, 4), "b": random_junk(random, 4)}}
        with suppress(PromptError):
            chat.constraint(json_schema=json.dumps(schema)).mask()
        assert chat.constraint(tools=tools_of("required", f=schema)).mask().any()
        assert not any(notice.encode().startswith(b"The tools'") for notice in chat.notices), schema


def test_a_schema_too_deep_for_python_is_refused(plain):
    with pytest.raises(PromptError, match="nested too deeply"):
        plain.constraint(json_schema='{"items": ' * 100_000 + "{}" + "}" * 100_000)


def nested(depth, wrap, inner):
    for _ in range(depth):
        inner = wrap(inner)
    return inner


LINKS = {f"d{number}": {"$ref": f"#/$defs/d{number + 1}"} for number in range(2000)}
LARGE = {
    "16 references to the root": (
        {"type": "object", "properties": {f"p{number}": {"$ref": "#"} for number in range(16)}},
        {"p3": {"p15": {"p0": {}}}},
        {"p3": {"p15": 1}},
    ),
    "a chain of 2,000 references": (
        shape(a={"$ref": "#/$defs/d0"}) | {"$defs": LINKS | {"d2000": INTEGER}},
        {"a": 1},
        {"a": "x"},
    ),
    "400 levels": (
        shape(a=nested(400, lambda inner: {"type": "array", "items": inner}, INTEGER)),
        {"a": [[[]]]},
        {"a": [[[1]]]},
    ),
    "501 optional keys": (
        {"type": "object", "properties": {f"k{number}": INTEGER for number in range(501)}},
        {"k1": 1, "k70": 2, "k500": 3},
        {"k500": "x"},
    ),
}


@pytest.mark.parametrize("name", LARGE)
def test_a_large_schema_is_enforced(plain, chat_on, name):
    schema, valid, invalid = LARGE[name]
    assert answers(plain, schema, map(json.dumps, (valid, invalid))) == [json.dumps(valid)]
    for syntax in ("Gemma 4", "Qwen3-Coder"):
        chat, tools = chat_on(WRITERS[syntax].template), tools_of(f=schema)
        start = chat.after_reasoning()
        assert chat.received(start + chat.write(("f", valid)), tools).calls == (("f", valid),)
        assert chat.blocked_at(start + chat.write(("f", invalid)), tools=tools)


def test_too_many_tools_lose_their_checks(plain):
    wide = {"properties": {f"k{number}": {"enum": [number]} for number in range(600)}}
    tools = tools_of(first=A, **{f"wide{number}": wide for number in range(12)}, last=A)
    assert plain.blocked_at(plain.write(("first", {})), tools=tools)
    assert plain.received(plain.write(("last", {})), tools).calls == (("last", {}),)
    assert "unchecked" in plain.notices[-1]


@pytest.mark.parametrize(
    "string",
    [
        {"pattern": "^" + "".join(f"(?=.*{letter})" for letter in ascii_letters) + ".{60}$"},
        {"maxLength": 5000},  # each character that is counted takes states of the lexer
    ],
    ids=["while compiling", "within the reply"],
)
def test_where_llguidance_gives_up_a_call_keeps_its_other_checks(plain, monkeypatch, string):
    monkeypatch.setattr("app.chat.guidance.LIMITS", LLParserLimits(max_lexer_states=2000))
    schema, valid = shape(a=TEXT | string, b=INTEGER), {"a": "long" * 200, "b": 1}
    assert plain.received(plain.write(("f", valid)), tools_of(f=schema)).calls == (("f", valid),)
    assert plain.blocked_at(plain.write(("f", valid | {"b": "x"})), tools=tools_of(f=schema))
    with pytest.raises(PromptError, match="schema"):
        answers(plain, schema, [json.dumps(valid)])


def test_the_same_tools_are_compiled_once(plain, monkeypatch):
    plain.constraint(tools=tools_of(once=A))
    monkeypatch.setattr("app.chat.guidance.reply_grammar", None)
    assert plain.blocked_at(plain.write(("once", {})), tools=tools_of(once=A))


def test_a_rejected_draft_leaves_no_trace_in_the_masks(plain):
    """Both texts end in the same state of the lexer, but only one may go on with `"}`."""
    schema = json.dumps({"anyOf": [shape(a=TEXT), shape(b=TEXT, c=TEXT)]})
    rejected, kept = plain.guide('{"a": "x'), plain.guide('{"b": "x')
    reused, fresh = plain.constraint(json_schema=schema), plain.constraint(json_schema=schema)
    for token in rejected:
        reused.advance(token)
    stale = reused.mask()
    reused.roll_back(len(rejected) - 1)
    fresh.advance(kept[0])
    for token, constraint in product(kept[1:], (reused, fresh)):
        constraint.advance(token)
    assert np.array_equal(reused.mask(), fresh.mask())
    assert not np.array_equal(stale, fresh.mask())


NUMBERS = ["0", "0.0", "1", "1.0", "1.5", "2", "9", "10", "99", "100", "100.01", "0.05", "0.050"]
NUMBERS += ["0.049", "0.5", "1e2", "1E+2", "2e2", "5e-2", "4.9e-2", "1e-7", "1e0", "250", "1000"]
NUMBERS += [f"-{number}" for number in NUMBERS[2:]]


@pytest.mark.parametrize("kind", ["number", "integer"])
@pytest.mark.parametrize("lower", [None, -100, 0, 0.05, 1.5])
def test_a_number_is_allowed_just_if_it_is_within_its_bounds(plain, kind, lower):
    for upper, is_exclusive in product([None, -0.05, 0, 100], [False, True]):
        names = ("exclusiveMinimum", "exclusiveMaximum") if is_exclusive else ("minimum", "maximum")
        bounds = {
            name: bound
            for name, bound in zip(names, (lower, upper), strict=True)
            if bound is not None
        }
        least, most = -1e9 if lower is None else lower, 1e9 if upper is None else upper
        valid = [
            text
            for text in NUMBERS
            if (least < float(text) < most if is_exclusive else least <= float(text) <= most)
            and (kind == "number" or float(text).is_integer())
        ]
        if valid:
            assert arguments(plain, {"type": kind} | bounds, NUMBERS) == valid, bounds


THREE_DIGITS = r"^(?!^[-+.]*$)[+-]?0*(?:\d{0,2}|(?=[\d.]{1,4}0*$)\d{0,2}\.\d{0,1}0*$)"
STRINGS = [
    "",
    "a",
    "ab",
    "ba",
    "abab",
    "A1",
    "a\nb",
    'a"\\',
    "é",
    "—a",
    "😀",
    "12.5",
    "1.25",
    "123",
    "+.",
]
STRINGS += ["a@b.cd", ".a@b.cd", "a..b@c.de"]


@pytest.mark.parametrize(
    "pattern",
    [
        *("b", "^a|a$", "^(ab)+$", "^(?:a|^b)a?$", r"^[^a-z]{1,2}$", r"^\S\s\S$", '["\\\\]', "^$"),
        *("^[à-😀]", r"^(?=.*\d)(?=.*[A-Z]).{2,}$", "a(?!b)", "^a*?b", ZOD_EMAIL),
        THREE_DIGITS,
    ],
    ids=range(14),
)
def test_a_string_is_allowed_just_if_the_pattern_is_found_in_it(plain, pattern):
    for ensure_ascii in (False, True):
        written = {json.dumps(text, ensure_ascii=ensure_ascii): text for text in STRINGS}
        valid = [source for source, text in written.items() if re.search(pattern, text)]
        assert arguments(plain, TEXT | {"pattern": pattern}, written) == valid
        assert (plain.notices, bool(valid)) == ([], True)


@pytest.mark.parametrize(
    "schema",
    [
        {
            "$id": "https://a.test/root/",
            "properties": {"x": {"$ref": "inner/b.json"}},
            "$defs": {
                "b": {"$id": "inner/b.json", "$ref": "#/$defs/c", "$defs": {"c": {"const": 1}}},
                "c": {"const": 2},
            },
        },
        {"properties": {"x": {"$id": "X", "$ref": "#/$defs/c"}}, "$defs": {"c": {"const": 1}}},
        {"properties": {"x": {"$ref": "#c"}}, "definitions": {"c": {"$id": "#c", "const": 1}}},
        {"patternProperties": {r"^\p{Letter}+$": {"const": 1}}, "additionalProperties": False},
    ],
)
def test_an_answer_follows_base_addresses_and_unicode_classes(plain, schema):
    asked, start = {"json_schema": json.dumps(schema)}, plain.after_reasoning()
    assert plain.blocked_at(start + '{"x": 1}', **asked) is None
    assert plain.blocked_at(start + '{"x": 2}', **asked) == "2}"
