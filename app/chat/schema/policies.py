"""The two ways to read a schema. An answer's is enforced or refused; a tool's never fails."""

from collections.abc import Iterable
from typing import Any, NamedTuple, NoReturn

from ...protocol.errors import PromptError
from ...protocol.requests import well_formed
from .budget import SchemaTooLarge, StepBudget
from .flattening import Schema, Unenforced
from .reader import SchemaReader
from .satisfiability import are_disjoint, remove_unsatisfiable, satisfiable_types
from .types import ANY_OBJECT, ANY_VALUE, NO_VALUE, ArrayType, ObjectType, SchemaNode

MAX_STEPS_PER_TOOL = 10_000


class ToolSchema(NamedTuple):
    shapes: list[ObjectType]  # the arguments are of any one of these
    unenforced: list[Unenforced]
    steps: int  # that reading it took


def refuse(cause: object) -> NoReturn:
    raise PromptError(
        f"The JSON schema cannot be enforced ({well_formed(str(cause))}). Correct or remove that "
        "part of it."
    )


def read_answer_schema(schema: Schema, budget: StepBudget) -> SchemaNode:
    reader = SchemaReader(schema, budget, is_answer=True)
    if reader.unenforced:
        refuse(reader.unenforced[0])
    remove_unsatisfiable(reader.nodes)
    if not reader.root.types:
        if reader.contradictions:
            refuse(f"no value fits all the keywords at {reader.nodes[reader.contradictions[0]]}")
        refuse('no finite value has all that is "required"')
    for place, branches in reader.exclusive_unions.items():
        if not are_disjoint(branches, budget):
            refuse(Unenforced("oneOf", place, "has branches that may overlap, unlike anyOf's"))
    return reader.root


def read_tool_schema(function: dict[str, Any]) -> ToolSchema:
    """The grammar and the parser both use this, so it depends on nothing but the function."""
    parameters = function.get("parameters")
    if not isinstance(parameters, dict):  # in OpenAI's API, a function without parameters
        return ToolSchema([ObjectType(NO_VALUE)], [], 0)
    if parameters.get("type", "object") != "object":
        parameters = parameters | {"type": "object"}
    budget = StepBudget(MAX_STEPS_PER_TOOL)
    try:
        reader = SchemaReader(parameters, budget, is_answer=False)
    except (SchemaTooLarge, RecursionError):  # comparing two values of an `enum` recurses
        too_large = Unenforced("parameters", "#", "is too large")
        return ToolSchema([ANY_OBJECT], [too_large], budget.limit)
    unenforced = reader.unenforced
    for node in reader.contradictions:
        if node in reader.nodes:
            node.types = list(ANY_VALUE.types)
            unenforced.append(Unenforced("type", reader.nodes[node], "no value can have"))
    satisfiable = satisfiable_types(reader.nodes)
    if satisfiable.isdisjoint(_objects(reader.root)):
        unenforced.append(Unenforced("required", "#", "no finite value can meet"))
        for kind in {kind for node in reader.nodes for kind in node.types} - satisfiable:
            if isinstance(kind, ArrayType):
                kind.min_items = 0
            elif isinstance(kind, ObjectType):
                kind.required = frozenset(
                    key for key in kind.required if satisfiable & set(kind.properties[key].types)
                )
    remove_unsatisfiable(reader.nodes)
    return ToolSchema(list(_objects(reader.root)) or [ANY_OBJECT], unenforced, budget.spent)


def _objects(node: SchemaNode) -> Iterable[ObjectType]:
    return (kind for kind in node.types if isinstance(kind, ObjectType))
