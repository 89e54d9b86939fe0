"""A value between tags has no quotes, so only the schema tells the string "1" from the number."""

import re
from collections.abc import Generator, Sequence
from itertools import chain

from ..phrase import Phrase
from ..schema.types import ArrayType, ObjectType, StringType, ValueType, fits, member_types
from ..streamed_text import StreamedText, as_json_string, json_text
from .json_format import decoded
from .literal_format import JSON_CONSTANTS

MAY_BECOME_SCALAR = re.compile(r"\s*+(?:[-+.\deE]*+|[A-Za-z]{1,5})\s*+\Z")
BEGINS_CONTAINER = re.compile(r"\s*[\[{]")
JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"', re.DOTALL)


def types_of_key(shapes: Sequence[ObjectType], key: str) -> list[ValueType]:
    """Of a union's branches, those that name the key count before those that merely allow it."""
    return member_types([shape for shape in shapes if key in shape.properties] or shapes, key)


def narrowed(shapes: Sequence[ObjectType], key: str, value: str) -> Sequence[ObjectType]:
    """The branches of a union that fit a member's JSON. So a tag settles the others' types."""
    if len(shapes) < 2 or not value:
        return shapes
    try:
        return [shape for shape in shapes if fits(decoded(value), shape.types_of(key))] or shapes
    except (ValueError, RecursionError):
        return shapes


def typed_json(raw: str, types: Sequence[ValueType], *, has_python_constants: bool) -> str:
    """JSON for a bare value. It is a string unless it reads as another type that is allowed."""
    may_be_string = any(isinstance(kind, StringType) for kind in types)
    text = raw.strip()
    if has_python_constants or not may_be_string:
        text = JSON_CONSTANTS.get(text, text)
    try:
        value = decoded(text)
        if not may_be_string:
            return text
        is_padded_string = raw != raw.strip() and fits(raw, types)
        if not isinstance(value, str) and not is_padded_string and fits(value, types):
            return text
    except (ValueError, RecursionError):
        pass
    return json_text(raw)


def read_bare_value(
    text: StreamedText, end: Phrase, types: Sequence[ValueType], *, has_python_constants: bool
) -> Generator[str | None, None, str]:
    """Yields JSON: a string as it comes, any other value once it has ended.

    Returns the value's JSON too, unless it was streamed.
    """
    strings = [kind for kind in types if isinstance(kind, StringType)]
    is_free_text = any(not kind.choices for kind in strings)
    raw, pieces = "", text.read_until(end)
    while True:
        if is_free_text and (len(strings) == len(types) or not _may_become_json(raw, types)):
            yield from as_json_string(chain([raw], pieces))
            return ""
        try:
            piece = next(pieces)
        except StopIteration as ending:
            is_in_json_string = not strings and '"' in JSON_STRING.sub("", raw)
            if not is_in_json_string:
                break
            piece, pieces = ending.value, text.read_until(end)
        if piece is None:
            yield None
        else:
            raw += piece
    value = typed_json(raw, types, has_python_constants=has_python_constants)
    yield value
    return value


def _may_become_json(raw: str, types: Sequence[ValueType]) -> bool:
    if BEGINS_CONTAINER.match(raw):
        return any(isinstance(kind, ArrayType | ObjectType) for kind in types)
    return bool(MAY_BECOME_SCALAR.match(raw))
