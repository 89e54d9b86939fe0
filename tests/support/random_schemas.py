"""Random tools, with schemas as pydantic, zod and MCP servers write them, and valid arguments."""

import json
from collections.abc import Callable
from datetime import date, datetime
from typing import Annotated, Literal, NamedTuple
from uuid import UUID

from pydantic import BaseModel, Field, TypeAdapter

KEYS = ["path", "path2", "offset", "limit", "a", "a:b", "new_text", "content-type", "größe", "name"]
KEYS += ["arguments", "type", "item", "$filter", "x.y", "Text"]
OTHER_KEYS = ["extra", "pat", "paths", "x-key", "ns:tag", "日本"]
FRAGMENTS = ["a", "Hi", " ", "\n", "\n\n", "\t", '"', "'", "\\", "\\n", "\\u2014", "/", "—", "😀"]
FRAGMENTS += ["\x01", "\x7f", "{", "}", "[", "]", "(", ")", ",", ":", "=", "<", ">", "&amp;", "```"]
FRAGMENTS += ["<tool_call>", "</tool_call>", "</think>", "</parameter>.", "\n</parameter>."]
FRAGMENTS += ["</arg_value>.", "</function>", "[TOOL_CALLS]", "<b>x</b>", '{"name": "f"}']
LOOKS_LIKE_JSON = ["1", "007", "-2.5", "null", "None", "true", "[1]", '{"a": 1}', '"quoted"']
SAFE_INTEGER = 2**53 - 1
ZOD_EMAIL = r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"  # noqa: E501
DECIMAL = {  # as pydantic 2.13 writes it
    "anyOf": [{"type": "number"}, {"type": "string", "pattern": r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"}]
}


class Kind(NamedTuple):
    schema: dict | bool
    draw: Callable  # gives a valid value


class Tree(BaseModel):
    label: str
    children: list["Tree"] = []


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: Annotated[int, Field(ge=0, le=9)] = 9


class Dog(BaseModel):
    kind: Literal["dog"]
    tricks: set[str]


PYDANTIC_TYPES = [  # each with some of its values
    (datetime, ["2026-01-31T10:00:00Z", "2026-01-31T10:00:00.5+01:00", "2026-01-31T10:00:00"]),
    (date, ["2024-02-29"]),
    (UUID, ["123e4567-e89b-12d3-a456-426614174000"]),
    (tuple[int, str], [[1, "2"], [-3, ""]]),
    (dict[str, list[int]], [{}, {"a b": [1], "c": []}]),
    (Annotated[float, Field(gt=0, lt=1)], [1e-05, 0.5, 0.999, 2.5e-10]),
    (Annotated[str, Field(pattern=r"^\w+ ?—$")], ["größe —", "a—"]),
    (Tree, [{"children": [{"label": "b"}, {"children": [], "label": ""}], "label": "1"}]),
    (
        Annotated[Cat | Dog, Field(discriminator="kind")],
        [{"lives": 3, "kind": "cat"}, {"tricks": ["sit"], "kind": "dog"}],
    ),
]
PYDANTIC_KINDS = [(TypeAdapter(kind).json_schema(), values) for kind, values in PYDANTIC_TYPES]
LISTED_KINDS = [
    (DECIMAL, [1.5, 20, "+.5"]),
    ({"type": "boolean"}, [True, False]),
    ({"type": "integer"}, [0, -7, 10**20, 1.0]),
    ({"type": "number"}, [0, -0.5, 1e22, 1.5e-07, 3.0]),
    ({"type": "integer", "minimum": -SAFE_INTEGER, "maximum": SAFE_INTEGER}, [SAFE_INTEGER, -1]),
    ({"type": "integer", "format": "int64", "minimum": -(2**63), "maximum": 2**63 - 1}, [-(2**63)]),
    ({"type": "integer", "format": "uint", "exclusiveMinimum": 0}, [1, 100]),
    ({"type": "number", "minimum": -90, "maximum": 90.5}, [-90, 90.5, 1e-07, 0]),
    ({"type": "number", "multipleOf": 0.5}, [1.5, 2]),
    ({"type": "string", "enum": ["1", "°C", "a/b", "ab", ""]}, ["1", "°C", "a/b", "ab", ""]),
    ({"type": "integer", "enum": [1, 2, 10], "default": 1}, [1, 10]),
    ({"enum": ["auto", 5, None, [1]]}, ["auto", 5, None, [1]]),
    ({"const": {"on": True}}, [{"on": True}]),
    ({"type": "string", "format": "email", "pattern": ZOD_EMAIL}, ["a.b'c@d-e.org"]),
    ({"type": "string", "format": "uri"}, ["https://a.b/ü?c=1"]),
    ({"type": "string", "pattern": r"^(?=.*\d)\S{3,}$"}, ["a1—", '"9"']),
    ({"type": "string", "pattern": r"(?<!x)(a)\1"}, ["baa"]),
    ({"type": "string", "minLength": 1, "maxLength": 3}, ["😀😀😀", "\n", "1"]),
]


class RandomTool:
    """`avoids_ambiguity` is for syntaxes in which the string "1" and the number 1 look the same."""

    def __init__(self, random, *, avoids_ambiguity):
        self._random, self._avoids_ambiguity, self._definitions = random, avoids_ambiguity, {}
        root = random.choice([self._object] * 4 + [self._union, self._all_of, self._map])(2)
        self.draw = root.draw
        self.schema = root.schema | ({"$defs": self._definitions} if self._definitions else {})

    def _text(self):
        random = self._random
        if random.random() < 0.2:
            return random.choice(LOOKS_LIKE_JSON)
        return "".join(random.choices(FRAGMENTS, k=random.randrange(5)))

    def _text_in_union(self):
        return f"s{self._text()}" if self._avoids_ambiguity else self._text()

    def _value(self, depth):
        makers = [self._string, self._listed, self._listed, self._pydantic, self._mixed, self._any]
        if depth:
            makers += [self._array, self._object, self._union, self._all_of, self._map]
            makers += [self._optional, self._reference]
        return self._random.choice(makers)(depth - 1)

    def _string(self, _):
        return Kind({"type": "string", "description": "Text"}, self._text)

    def _listed(self, _):
        schema, values = self._random.choice(LISTED_KINDS)
        return Kind(schema, lambda: self._random.choice(values))

    def _pydantic(self, _):
        schema, values = self._random.choice(PYDANTIC_KINDS)
        self._definitions |= schema.get("$defs", {})
        own = {keyword: value for keyword, value in schema.items() if keyword != "$defs"}
        return Kind(own, lambda: self._random.choice(values))

    def _mixed(self, _):
        strings = {"type": "array", "items": {"type": "string"}}
        schema, other = self._random.choice(
            [
                ({"anyOf": [{"type": "string"}, {"type": "null"}], "default": None}, None),
                ({"type": ["string", "number"]}, 2.5),
                ({"anyOf": [{"type": "string"}, strings]}, ["ann", "1"]),
            ]
        )
        return Kind(schema, lambda: self._random.choice([other, self._text_in_union()]))

    def _any(self, _):
        values = [None, 1, True, ["a", {"b": 1.5}], {"k": [False]}]
        schema = self._random.choice([{}, True, {"title": "Anything"}])
        return Kind(schema, lambda: self._random.choice([*values, self._text_in_union()]))

    def _optional(self, depth):
        inner = self._random.choice([self._array, self._object])(depth)
        schema = {"anyOf": [inner.schema, {"type": "null"}]}
        return Kind(schema, lambda: self._random.choice([None, inner.draw()]))

    def _reference(self, depth):
        inner = self._value(depth)
        name = f"Model/{len(self._definitions)}"
        self._definitions[name] = inner.schema
        reference = {"$ref": f"#/$defs/{name.replace('/', '~1')}"}
        schema = self._random.choice([reference, {"allOf": [reference]}])
        return Kind(schema | {"description": "A model"}, inner.draw)

    def _array(self, depth):
        item, least = self._value(depth), self._random.randrange(2)
        bounds = self._random.choice([{}, {"minItems": least, "maxItems": 3}])
        schema = {"type": "array", "items": item.schema} | bounds
        return Kind(schema, lambda: [item.draw() for _ in range(self._random.randint(least, 3))])

    def _map(self, depth):
        random, value = self._random, self._value(depth)
        schema = {"type": "object", "additionalProperties": value.schema}
        schema |= random.choice([{}, {"propertyNames": {"type": "string"}}])
        return Kind(schema, lambda: {key: value.draw() for key in random.sample(OTHER_KEYS, 2)})

    def _object(self, depth, keys=None, closings=(None, False, True)):
        random = self._random
        keys = random.sample(KEYS, random.randrange(5)) if keys is None else keys
        members = {key: self._value(depth) for key in keys}
        required = [key for key in keys if random.random() < 0.5]
        schema = {"type": "object", "properties": {key: members[key].schema for key in keys}}
        schema["required"] = required
        if (additional := random.choice(closings)) is not None:
            schema["additionalProperties"] = additional

        def draw():
            given = [key for key in keys if key in required or random.random() < 0.7]
            value = {key: members[key].draw() for key in given}
            if additional is not False and random.random() < 0.3:
                value[random.choice(OTHER_KEYS)] = random.choice([3, "more"])
            return self._shuffled(value)

        return Kind(schema, draw)

    def _union(self, depth):
        """Branches that a tag tells apart, each with keys of its own."""
        keys = self._random.sample(KEYS, 4)
        branches = {"add": self._object(depth, keys[:2]), "add_all": self._object(depth, keys[2:])}
        for tag, branch in branches.items():
            branch.schema["properties"]["op"] = {"type": "string", "const": tag}
            branch.schema["required"] = [*branch.schema["required"], "op"]

        def draw():
            tag = self._random.choice(list(branches))
            return self._shuffled(branches[tag].draw() | {"op": tag})

        keyword = self._random.choice(["anyOf", "oneOf"])
        return Kind({keyword: [branch.schema for branch in branches.values()]}, draw)

    def _all_of(self, depth):
        keys = self._random.sample(KEYS, 4)
        first, second = (self._object(depth, half, [None]) for half in (keys[:2], keys[2:]))
        schema = {"allOf": [first.schema, second.schema]}
        return Kind(schema, lambda: self._shuffled(first.draw() | second.draw()))

    def _shuffled(self, value):
        return dict(self._random.sample(list(value.items()), len(value)))


def exact(value):
    """For comparing values where the keys' order counts, and 1, 1.0 and true differ."""
    return json.dumps(value)
