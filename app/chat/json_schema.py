"""Questions about a JSON schema. Clients send malformed ones, so no value's type is assumed."""

from typing import Any

Schema = dict[str, Any]

DEFINITIONS = ("$defs", "definitions")
SUBSCHEMAS = ("items", "anyOf", "oneOf")


def resolved(schema: object, root: Schema) -> Schema:
    """Follows a local `$ref`. What is not an object becomes {}, which allows any value."""
    if isinstance(schema, dict) and isinstance(reference := schema.get("$ref"), str):
        schema = root
        for step in reference.split("/")[1:]:
            schema = schema.get(step) if isinstance(schema, dict) else None
    return schema if isinstance(schema, dict) else {}


def with_definitions(schema: Schema, root: Schema) -> Schema:
    """A subschema that can stand alone: its references still find the root's definitions."""
    return {key: root[key] for key in DEFINITIONS if key in root} | schema


def listed_values(schema: Schema) -> list[Any]:
    """The values that `const` or `enum` allow; empty if it has neither."""
    values = [schema["const"]] if "const" in schema else schema.get("enum")
    return values if isinstance(values, list) else []


def takes_string(schema: object, root: Schema, max_depth: int = 4) -> bool:
    """Whether to treat the value as a string, which is assumed where the schema has no type."""
    found = resolved(schema, root)
    values = found.get("enum", [found["const"]] if "const" in found else None)
    if isinstance(values, list):
        return all(isinstance(value, str) for value in values)
    choices = found.get("anyOf") or found.get("oneOf") or found.get("allOf")
    if "type" not in found and isinstance(choices, list) and max_depth:
        return any(takes_string(choice, root, max_depth - 1) for choice in choices)
    implied_type = "object" if "properties" in found else "string"
    return "string" in str(found.get("type", implied_type))  # "type" may be a list of types


def without_extra_properties(schema: Any) -> Any:
    """Makes `additionalProperties` false by default, at every level, as llama.cpp does."""
    if isinstance(schema, list):
        return [without_extra_properties(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    properties, required = schema.get("properties"), schema.get("required", [])
    if properties is not None and schema.keys() & {"anyOf", "oneOf", "$ref", "patternProperties"}:
        return schema  # further keys are declared there, and closing the object would ban them
    closed = dict(schema)
    for key in SUBSCHEMAS:
        if key in schema:
            closed[key] = without_extra_properties(schema[key])
    for key in ("properties", *DEFINITIONS):
        if isinstance(named := schema.get(key), dict):
            closed[key] = {name: without_extra_properties(named[name]) for name in named}
    # Closing an object that requires an undeclared key would leave it no valid value.
    if (
        isinstance(properties, dict)
        and isinstance(required, list)
        and all(str(key) in properties for key in required)
    ):
        closed.setdefault("additionalProperties", False)
    return closed
