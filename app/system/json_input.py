"""Reads JSON that clients and users bring, within limits that are checked before it is parsed."""

import json
from typing import Any, NamedTuple

import numpy as np

from ..protocol.requests import well_formed

MAX_JSON_DEPTH = 64  # templates, schemas and the pipe all recurse once or more for each level
MAX_JSON_VALUES = 500_000  # parsing cannot be interrupted, and so many take about 0.1 s


class JsonShape(NamedTuple):
    values: int  # about: an empty list or object counts twice
    depth: int


def shape_of(content: bytes) -> JsonShape:
    """From the brackets and commas outside strings, in time that depends on the length alone."""
    codes = np.frombuffer(content.replace(b"\\\\", b"").replace(b'\\"', b""), np.uint8)
    outside = codes[~np.logical_xor.accumulate(codes == ord('"'))]
    opens = (outside == ord("[")) | (outside == ord("{"))
    closes = (outside == ord("]")) | (outside == ord("}"))
    steps = np.where(opens[opens | closes], np.int8(1), np.int8(-1))
    values = 1 + np.count_nonzero(opens) + np.count_nonzero(outside == ord(","))
    return JsonShape(int(values), int(np.cumsum(steps, dtype=np.int32).max(initial=0)))


def check_shape(content: bytes) -> JsonShape:
    """Raises ValueError, whose message can follow "The body cannot be read as JSON:"."""
    shape = shape_of(content)
    if shape.depth > MAX_JSON_DEPTH:
        raise ValueError(f"it is nested {shape.depth:,} deep, and the limit is {MAX_JSON_DEPTH}")
    if shape.values > MAX_JSON_VALUES:
        raise ValueError(f"it has more than the limit of {MAX_JSON_VALUES:,} values")
    return shape


def as_clean_json(value: Any, indent: int | None = None) -> str:
    """With lone surrogates replaced, which msgspec refuses.

    An editor sends those when it cuts its text inside an emoji.
    """
    return well_formed(json.dumps(value, ensure_ascii=False, allow_nan=False, indent=indent))
