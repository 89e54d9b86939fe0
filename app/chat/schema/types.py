"""The values that a JSON schema allows, as a graph with no `$ref`, `allOf` or `anyOf` left.

A `SchemaNode` is a union of types. An array's or an object's type leads to further nodes, and
back to earlier ones where the schema is recursive.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple


@dataclass(eq=False)
class SchemaNode:
    types: list["ValueType"] = field(default_factory=list)  # with none, no value is valid


@dataclass(frozen=True)
class ConstantType:
    value: bool | None


@dataclass(frozen=True)
class StringType:
    choices: tuple[str, ...] = ()  # from `enum` or `const`; if there are any, nothing else counts
    min_length: int = 0
    max_length: int | None = None
    patterns: tuple[str, ...] = ()
    format: str = ""
    place: str = field(default="", compare=False)  # a JSON pointer, for messages

    def allows(self, text: str) -> bool:
        """Patterns are not tried, since Python's `re` can take exponential time."""
        if self.choices:
            return text in self.choices
        return self.min_length <= len(text) and (
            self.max_length is None or len(text) <= self.max_length
        )


class NumberBound(NamedTuple):
    value: Decimal
    is_exclusive: bool = False


@dataclass(frozen=True)
class NumberType:
    choices: tuple[Decimal, ...] = ()  # as for a string
    is_integer: bool = False
    lower: NumberBound | None = None
    upper: NumberBound | None = None
    multiple_of: float | None = None
    place: str = field(default="", compare=False)

    def allows(self, number: Decimal) -> bool:
        if self.choices:
            return number in self.choices
        if not number.is_finite() or (self.is_integer and number != number.to_integral_value()):
            return False
        lower, upper = self.lower, self.upper
        if lower and (number <= lower.value if lower.is_exclusive else number < lower.value):
            return False
        return not (
            upper and (number >= upper.value if upper.is_exclusive else number > upper.value)
        )


@dataclass(eq=False)
class ArrayType:
    items: SchemaNode  # those after the prefix
    prefix: Sequence[SchemaNode] = ()
    min_items: int = 0
    max_items: int | None = None

    def item(self, index: int) -> SchemaNode:
        return self.prefix[index] if index < len(self.prefix) else self.items

    def allows_length(self, length: int) -> bool:
        return self.min_items <= length and (self.max_items is None or length <= self.max_items)


@dataclass(eq=False)
class ObjectType:
    additional: SchemaNode  # for a key that is neither named nor matched by a pattern
    properties: dict[str, SchemaNode] = field(default_factory=dict)  # has every required key
    required: frozenset[str] = frozenset()
    by_pattern: dict[str, SchemaNode] = field(default_factory=dict)
    key: StringType = StringType()  # from `propertyNames`, for keys that are not named
    min_properties: int = 0
    max_properties: int | None = None
    is_open_by_default: bool = False  # the schema names its keys, and is silent about others
    place: str = ""

    def types_of(self, key: str) -> list["ValueType"]:
        if key in self.properties:
            return self.properties[key].types
        return self.types_of_unnamed()

    def types_of_unnamed(self) -> list["ValueType"]:
        """Any of the patterns is taken to match."""
        return [
            kind for node in (*self.by_pattern.values(), self.additional) for kind in node.types
        ]

    def allows_keys(self, keys: Iterable[str]) -> bool:
        given = set(keys)
        return self.required <= given and all(map(self.types_of, given))


ValueType = ConstantType | StringType | NumberType | ArrayType | ObjectType

NULL, TRUE, FALSE = ConstantType(None), ConstantType(True), ConstantType(False)
NO_VALUE, ANY_VALUE = SchemaNode(), SchemaNode()
ANY_OBJECT = ObjectType(ANY_VALUE)
ANY_VALUE.types += [NULL, TRUE, FALSE, StringType(), NumberType(), ArrayType(ANY_VALUE), ANY_OBJECT]


def fits(value: object, types: Sequence[ValueType]) -> bool:
    """Whether a decoded JSON value is of one of the types.

    It errs towards yes: a member is held against all the types that its container may be of at
    once, which keeps the work linear.
    """
    if isinstance(value, str):
        return any(isinstance(kind, StringType) and kind.allows(value) for kind in types)
    if value is None or isinstance(value, bool):
        return ConstantType(value) in types
    if isinstance(value, list):
        arrays = arrays_of_length(types, len(value))
        return bool(arrays) and all(
            fits(item, item_types(arrays, index)) for index, item in enumerate(value)
        )
    if isinstance(value, dict):
        objects = objects_with_keys(types, value)
        return bool(objects) and all(fits(value[key], member_types(objects, key)) for key in value)
    number = Decimal(str(value))
    return any(isinstance(kind, NumberType) and kind.allows(number) for kind in types)


def arrays_of_length(types: Iterable[ValueType], length: int) -> list[ArrayType]:
    return [kind for kind in types if isinstance(kind, ArrayType) and kind.allows_length(length)]


def objects_with_keys(types: Iterable[ValueType], keys: Iterable[str]) -> list[ObjectType]:
    return [kind for kind in types if isinstance(kind, ObjectType) and kind.allows_keys(keys)]


def item_types(arrays: Iterable[ArrayType], index: int) -> list[ValueType]:
    return list(dict.fromkeys(kind for array in arrays for kind in array.item(index).types))


def member_types(objects: Iterable[ObjectType], key: str) -> list[ValueType]:
    return list(dict.fromkeys(kind for shape in objects for kind in shape.types_of(key)))
