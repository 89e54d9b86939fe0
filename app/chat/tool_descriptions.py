"""Other ways to show a tool to the model, for templates that assume much of its schema.

They change only the prompt. The grammar always follows the schema as it was sent.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from .arguments.json_format import Function
from .streamed_text import json_text

NO_PARAMETERS = {"type": "object", "properties": {}}
ROOT_KEYWORDS = ("anyOf", "oneOf", "allOf", "$ref", "patternProperties")


def simpler_forms(function: Function) -> Iterator[Function]:
    """The function as it is, with a tidy schema, and with its schema as text."""
    yield function
    function = {"description": "", "parameters": NO_PARAMETERS} | function
    with suppress(RecursionError):
        yield function | {"parameters": NO_PARAMETERS | _tidy(function["parameters"])}
    with suppress(RecursionError):
        yield _with_schema_in_description(function) | {"parameters": NO_PARAMETERS}
    yield function | {"parameters": NO_PARAMETERS}


def with_root_shown(function: Function) -> Function:
    """The same object, unless the root of its schema says what its `properties` do not."""
    parameters = function.get("parameters")
    if not isinstance(parameters, dict):
        return function
    is_map = isinstance(parameters.get("additionalProperties"), dict)
    if parameters.keys() & ROOT_KEYWORDS or (is_map and not parameters.get("properties")):
        return _with_schema_in_description(function)
    return function


def _with_schema_in_description(function: Function) -> Function:
    schema = f"The JSON schema of its arguments: {json_text(function['parameters'])}"
    return function | {"description": f"{function.get('description') or ''} {schema}".lstrip()}


def _tidy(schema: Any) -> dict[str, Any]:
    """Templates join these keywords to strings, and take every subschema for a mapping."""
    tidy = dict(schema) if isinstance(schema, dict) else {}
    if not isinstance(tidy.setdefault("description", ""), str):
        tidy["description"] = json_text(tidy["description"])
    if tidy.keys() & {"enum", "oneOf"} and not isinstance(tidy.get("default", ""), str):
        tidy["default"] = json_text(tidy["default"])
    if "items" in tidy:
        tidy["items"] = _tidy(tidy["items"])
    if isinstance(properties := tidy.get("properties"), dict):
        tidy["properties"] = {key: _tidy(value) for key, value in properties.items()}
    for keyword in ("anyOf", "oneOf"):
        if isinstance(branches := tidy.get(keyword), list):
            tidy[keyword] = list(map(_tidy, branches))
    return tidy
