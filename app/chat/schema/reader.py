"""Reads a JSON schema into the graph of `types`, and lists the keywords that it had to leave out.

Nodes are filled from a queue, so neither nesting nor recursion in a schema uses Python's stack.
"""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from ...protocol.requests import well_formed
from .budget import CHARACTERS_PER_STEP, StepBudget
from .flattening import Flattener, Schema, Subschema, Unenforced
from .quoting import steps_to_spell
from .types import (
    ANY_VALUE,
    FALSE,
    NO_VALUE,
    NULL,
    TRUE,
    ArrayType,
    NumberBound,
    NumberType,
    ObjectType,
    SchemaNode,
    StringType,
    ValueType,
    fits,
)

TYPE_NAMES = ("null", "boolean", "string", "number", "integer", "array", "object")
NUMBER = (int, float)
SCHEMA = (dict, bool)
# Each keyword that we read, with the Python types that its value may have.
KEYWORDS: dict[str, tuple[type, ...]] = {
    "type": (str, list),
    "enum": (list,),
    "const": (type(None), bool, str, *NUMBER, list, dict),
    "pattern": (str,),
    "format": (str,),
    "multipleOf": NUMBER,
    "minimum": NUMBER,
    "maximum": NUMBER,
    "exclusiveMinimum": (*NUMBER, bool),  # draft 4 has a flag here
    "exclusiveMaximum": (*NUMBER, bool),
    "items": (*SCHEMA, list),  # up to draft 7, a list is what is now `prefixItems`
    "prefixItems": (list,),
    "additionalItems": SCHEMA,
    "properties": (dict,),
    "required": (list,),
    "patternProperties": (dict,),
    "additionalProperties": SCHEMA,
    "propertyNames": SCHEMA,
    **{end + what: NUMBER for end in ("min", "max") for what in ("Length", "Items", "Properties")},
}
UNSUPPORTED = (
    *("not", "if", "uniqueItems", "contains", "unevaluatedItems", "unevaluatedProperties"),
    *("dependencies", "dependentRequired", "dependentSchemas", "$dynamicRef", "$recursiveRef"),
)
MAX_COUNT = 100_000  # no reply is that long, so a larger maximum is as good as none
MAX_LITERAL_CHARACTERS = 10_000  # forced text is tokenised anew for each mask
MAX_STEPS_PER_ENUM = 2500
MAX_MAGNITUDE = Decimal("1e30")


class SchemaReader:
    def __init__(self, root: Schema, budget: StepBudget, *, is_answer: bool) -> None:
        """In an answer's schema, `additionalProperties` is false by default beside `properties`."""
        self.unenforced: list[Unenforced] = []
        self.nodes: dict[SchemaNode, str] = {}  # each with its place
        self.contradictions: list[SchemaNode] = []  # empty, though the schema did not say `false`
        self.exclusive_unions: dict[str, list[SchemaNode]] = {}  # the branches of each `oneOf`
        self._budget, self._is_answer = budget, is_answer
        self._flattener = Flattener(root, budget, self.unenforced)
        self._unfilled: deque[tuple[SchemaNode, Sequence[Subschema]]] = deque()
        # These go by the ids of subschemas, which `_made` and the root keep alive.
        self._nodes_by_id: dict[tuple[int, ...], SchemaNode] = {}
        self._types_by_id: dict[tuple[int, ...], list[ValueType]] = {}
        self._checked_by_id: dict[int, Subschema] = {}
        self._made: list[Schema] = []
        self.root = self._node([Subschema(root, "#")])
        while self._unfilled:
            self._fill(*self._unfilled.popleft())

    def _node(self, parts: Sequence[Subschema]) -> SchemaNode:
        """The node for the values that fit all of `parts`. Its types are filled in later."""
        self._budget.spend()
        parts = [part for part in parts if part.schema is not True and part.schema != {}]
        if not parts:
            return ANY_VALUE
        if any(part.schema is False for part in parts):
            return NO_VALUE
        key = tuple(dict.fromkeys(id(part.schema) for part in parts))
        if key not in self._nodes_by_id:
            node = self._nodes_by_id[key] = SchemaNode()
            self.nodes[node] = parts[0].place
            self._unfilled.append((node, parts))
        return self._nodes_by_id[key]

    def _fill(self, node: SchemaNode, parts: Sequence[Subschema]) -> None:
        has_alternatives = False
        types: list[ValueType] = []
        for alternative in self._flattener.alternatives(parts):
            has_alternatives = True
            checked = [part for part in map(self._checked, alternative) if part.schema]
            key = tuple(id(part.schema) for part in checked)
            if key not in self._types_by_id:
                self._types_by_id[key] = self._types(checked) if checked else ANY_VALUE.types
            types += self._types_by_id[key]
            if any(part.schema.get("nullable") is True for part in alternative):  # OpenAPI's
                types.append(NULL)
        self._budget.spend(len(types))
        node.types = list(dict.fromkeys(types))
        if has_alternatives and not types:
            self.contradictions.append(node)

    def _checked(self, part: Subschema) -> Subschema:
        """The subschema with only the keywords that we read, where they are well formed."""
        if id(part.schema) in self._checked_by_id:
            return self._checked_by_id[id(part.schema)]
        checked = self._checked_by_id[id(part.schema)] = Subschema({}, part.place)
        for keyword, value in part.schema.items():
            if keyword in KEYWORDS:
                if fault := _fault_in(keyword, value):
                    self.unenforced.append(Unenforced(keyword, part.place, fault))
                elif keyword == "enum" and not self._is_answer and _is_long(value):
                    self.unenforced.append(Unenforced(keyword, part.place, "is too long"))
                else:
                    checked.schema[keyword] = value
            elif keyword in UNSUPPORTED and (value is not False or keyword.startswith("uneval")):
                self.unenforced.append(Unenforced(keyword, part.place))
        if self._is_answer and isinstance(branches := part.schema.get("oneOf"), list):
            self.exclusive_unions[part.place] = [
                self._node([checked, part.child("oneOf", index)]) for index in range(len(branches))
            ]
        return checked

    def _types(self, parts: Sequence[Subschema]) -> list[ValueType]:
        self._budget.spend(len(parts))
        names = set(TYPE_NAMES)
        for listed in _values(parts, "type"):
            allowed = {listed} if isinstance(listed, str) else set(listed)
            names &= allowed | ({"integer"} if "number" in allowed else set())
        types: list[ValueType] = []
        if "null" in names:
            types.append(NULL)
        if "boolean" in names:
            types += [TRUE, FALSE]
        if "string" in names:
            types += self._string(parts)
        if "integer" in names:
            types += _number(parts, is_integer="number" not in names)
        lists = [*_values(parts, "enum"), *([value] for value in _values(parts, "const"))]
        if lists:
            return self._listed(lists, types, names, parts[0].place)
        if "array" in names:
            types += self._array(parts)
        if "object" in names:
            types += self._object(parts)
        return types

    def _listed(
        self, lists: list[list[Any]], scalars: list[ValueType], names: set[str], place: str
    ) -> list[ValueType]:
        """The values that every `enum` and `const` lists, and that the other keywords allow."""
        self._budget.spend(sum(map(len, lists)))
        values = lists[0]
        for other in lists[1:]:
            self._budget.spend(len(values) * len(other) // 100)
            values = [value for value in values if value in other]
        types: list[ValueType] = []
        strings, numbers = [], []
        for value in values:
            if isinstance(value, list | dict):
                if ("array" if isinstance(value, list) else "object") in names:
                    self._made.append(_schema_of_only(value))
                    types += self._types([Subschema(self._made[-1], place)])
            elif not fits(value, scalars):
                continue
            elif isinstance(value, str):
                self._budget.spend(0, value)
                strings.append(well_formed(value))
            elif value is None or isinstance(value, bool):
                types.append({None: NULL, True: TRUE, False: FALSE}[value])
            else:
                numbers.append(Decimal(str(value)))
        if strings:
            types.append(StringType(choices=tuple(dict.fromkeys(strings)), place=place))
        if numbers:
            types.append(NumberType(choices=tuple(dict.fromkeys(numbers)), place=place))
        return types

    def _string(self, parts: Sequence[Subschema]) -> list[StringType]:
        least, most = _counts(parts, "Length")
        if most is not None and least > most:
            return []
        patterns = tuple(dict.fromkeys(_values(parts, "pattern")))
        string_format = next(_values(parts, "format"), "")
        place = next((part.place for part in parts if "pattern" in part.schema), parts[-1].place)
        return [StringType((), least, most, patterns, string_format, place)]

    def _array(self, parts: Sequence[Subschema]) -> list[ArrayType]:
        least, most = _counts(parts, "Items")
        if most is not None and least > most:
            return []
        layouts: list[tuple[list[Subschema], Subschema]] = []  # each part's prefix, and its rest
        for part in parts:
            is_old_style = isinstance(part.schema.get("items"), list)
            first, rest = ("items", "additionalItems") if is_old_style else ("prefixItems", "items")
            self._budget.spend(length := len(part.schema.get(first, ())))
            layouts.append(([part.child(first, at) for at in range(length)], _at(part, rest)))
        length = max(len(prefix) for prefix, _ in layouts)
        self._budget.spend(length * len(parts))
        prefix_nodes = [
            self._node([prefix[index] if index < len(prefix) else rest for prefix, rest in layouts])
            for index in range(length)
        ]
        return [ArrayType(self._node([rest for _, rest in layouts]), prefix_nodes, least, most)]

    def _object(self, parts: Sequence[Subschema]) -> list[ObjectType]:
        least, most = _counts(parts, "Properties")
        self._budget.spend(
            sum(map(len, [*_values(parts, "required"), *_values(parts, "properties")]))
        )
        required = [key for keys in _values(parts, "required") for key in keys]
        if most is not None and max(least, len(set(required))) > most:
            return []
        named = [key for properties in _values(parts, "properties") for key in properties]
        shape = ObjectType(
            additional=self._node([_at(part, "additionalProperties") for part in parts]),
            required=frozenset(map(well_formed, required)),
            key=self._key(parts),
            min_properties=least,
            max_properties=most,
            place=parts[0].place,
        )
        for key in dict.fromkeys([*named, *required]):
            self._budget.spend(len(parts) - 1, key)
            shape.properties[well_formed(key)] = self._node([_member(part, key) for part in parts])
        for part in parts:
            for pattern in part.schema.get("patternProperties", ()):
                shape.by_pattern[pattern] = self._node([part.child("patternProperties", pattern)])
        keywords = {keyword for part in parts for keyword in part.schema}
        if keywords & {"properties", "additionalProperties", "patternProperties"} == {"properties"}:
            if self._is_answer:
                shape.additional = NO_VALUE
            else:
                shape.is_open_by_default = True
        return [shape]

    def _key(self, parts: Sequence[Subschema]) -> StringType:
        """What `propertyNames` says, if that is a single kind of string."""
        limits = [part.child("propertyNames") for part in parts if "propertyNames" in part.schema]
        if not limits:
            return StringType()
        self._made.append({"type": "string"})
        keys = SchemaNode()
        self._fill(keys, [*limits, Subschema(self._made[-1], limits[0].place)])
        if len(keys.types) == 1 and isinstance(keys.types[0], StringType):
            return keys.types[0]
        self.unenforced.append(Unenforced("propertyNames", parts[0].place))
        return StringType()


def _fault_in(keyword: str, value: Any) -> str:
    """Why the keyword cannot be used with this value; empty if it can."""
    if type(value) not in KEYWORDS[keyword]:
        return "has a value of the wrong type"
    listed = value if isinstance(value, list) and keyword != "const" else [value]
    if keyword == "type" and not all(name in TYPE_NAMES for name in listed):
        return "names no type of JSON's"
    if keyword == "required" and not all(isinstance(key, str) for key in listed):
        return "has a value of the wrong type"
    if keyword in ("enum", "const", "required", "properties"):
        for literal in value if keyword == "properties" else listed:
            if isinstance(literal, str) and len(literal) > MAX_LITERAL_CHARACTERS:
                return f"has a string of over {MAX_LITERAL_CHARACTERS:,} characters"
    elif isinstance(value, float) and not math.isfinite(value):
        return "is not a finite number"
    elif keyword.endswith(("Length", "Items", "Properties")) and type(value) in NUMBER:
        if value < 0 or (keyword.startswith("min") and value > MAX_COUNT):
            return f"is not from 0 to {MAX_COUNT:,}"
    elif keyword.lower().endswith("minimum") and value > MAX_MAGNITUDE:
        return f"is over {MAX_MAGNITUDE}"
    elif keyword.lower().endswith("maximum") and value < -MAX_MAGNITUDE:
        return f"is under {-MAX_MAGNITUDE}"
    return ""


def _is_long(listed: list[Any]) -> bool:
    """Whether an `enum` would use up so much of a tool's budget that its other checks would go."""
    texts = [value for value in listed if isinstance(value, str)]
    steps = len(listed) + sum(map(len, texts)) // CHARACTERS_PER_STEP + steps_to_spell(texts)
    return steps > MAX_STEPS_PER_ENUM


def _values(parts: Sequence[Subschema], keyword: str) -> Iterator[Any]:
    return (part.schema[keyword] for part in parts if keyword in part.schema)


def _at(part: Subschema, keyword: str) -> Subschema:
    return part.child(keyword) if keyword in part.schema else Subschema(True, part.place)


def _member(part: Subschema, key: str) -> Subschema:
    """What one part says of a key that it or another part names."""
    if key in part.schema.get("properties", ()):
        return part.child("properties", key)
    if "patternProperties" in part.schema:  # the key may match one, which we do not try
        return Subschema(True, part.place)
    return _at(part, "additionalProperties")


def _counts(parts: Sequence[Subschema], what: str) -> tuple[int, int | None]:
    most = min(_values(parts, f"max{what}"), default=math.inf)
    return int(max(_values(parts, f"min{what}"), default=0)), None if most > MAX_COUNT else int(
        most
    )


def _number(parts: Sequence[Subschema], *, is_integer: bool) -> list[NumberType]:
    lower = max(_bounds(parts, "minimum", "exclusiveMinimum"), default=None)
    upper = min(
        _bounds(parts, "maximum", "exclusiveMaximum"),
        key=lambda bound: (bound.value, not bound.is_exclusive),
        default=None,
    )
    if is_integer and lower:
        least = math.floor(lower.value) + 1 if lower.is_exclusive else math.ceil(lower.value)
        lower = NumberBound(Decimal(least))
    if is_integer and upper:
        most = math.ceil(upper.value) - 1 if upper.is_exclusive else math.floor(upper.value)
        upper = NumberBound(Decimal(most))
    if lower and upper:
        excludes_an_end = lower.is_exclusive or upper.is_exclusive
        if lower.value > upper.value or (lower.value == upper.value and excludes_an_end):
            return []
    multiple_of = next(_values(parts, "multipleOf"), None)
    return [NumberType((), is_integer, lower, upper, multiple_of, parts[-1].place)]


def _bounds(parts: Sequence[Subschema], inclusive: str, exclusive: str) -> Iterator[NumberBound]:
    """A bound beyond `MAX_MAGNITUDE`, such as the largest double, is as good as none."""
    for part in parts:
        for keyword in (inclusive, exclusive):
            value = part.schema.get(keyword)
            if type(value) in NUMBER and abs(value) <= MAX_MAGNITUDE:
                is_exclusive = keyword == exclusive or part.schema.get(exclusive) is True
                yield NumberBound(Decimal(str(value)), is_exclusive)


def _schema_of_only(value: list[Any] | dict[str, Any]) -> Schema:
    """Spells out one level of an array or object that `const` or `enum` gives."""
    if isinstance(value, list):
        prefix = [{"const": item} for item in value]
        return {"type": "array", "prefixItems": prefix, "items": False, "minItems": len(value)}
    members = {key: {"const": member} for key, member in value.items()}
    closed = {"required": list(value), "additionalProperties": False}
    return {"type": "object", "properties": members} | closed
