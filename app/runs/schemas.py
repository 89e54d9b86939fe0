"""Checks a JSON schema from a user, and unwraps one that was copied from an API request."""

import json

from ..protocol.errors import InputError
from ..protocol.requests import MAX_SCHEMA_BYTES, well_formed
from ..system.json_input import as_clean_json, check_shape
from ..system.units import format_bytes

EXAMPLE = '{"type": "object", "properties": {"name": {"type": "string"}}}'
WRAPPERS = ("response_format", "json_schema", "schema")  # as in a request to OpenAI
# An object with none of these allows anything, so it is likelier a sample of the reply.
KEYWORDS = {"type", "properties", "items", "enum", "const", "$ref", "anyOf", "oneOf", "allOf"}


def checked_schema(text: str, source: str, indent: int | None = None) -> str:
    """Returns the bare schema as JSON. `source` names it in errors."""
    content = well_formed(text).encode()
    if len(content) > MAX_SCHEMA_BYTES:
        raise InputError(f"{source} is over {format_bytes(MAX_SCHEMA_BYTES)}. Shorten it.")
    try:
        check_shape(content)
        schema = json.loads(text)
        for wrapper in WRAPPERS:
            if isinstance(schema, dict) and isinstance(schema.get(wrapper), dict):
                schema = schema[wrapper]
        plain = as_clean_json(schema, indent)
    except ValueError as error:
        raise InputError(f"{source} is not valid JSON ({error}). Correct it.") from error
    if not isinstance(schema, dict) or (schema and not schema.keys() & KEYWORDS):
        raise InputError(f"{source} is JSON, but no JSON schema. Give one such as {EXAMPLE}.")
    return plain
