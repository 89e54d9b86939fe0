"""Finds the parts of a schema that no finite value fits. A grammar must not lead into them."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from .budget import StepBudget
from .types import (
    ANY_VALUE,
    ArrayType,
    NumberType,
    ObjectType,
    SchemaNode,
    StringType,
    ValueType,
    fits,
)


def satisfiable_types(nodes: Collection[SchemaNode]) -> set[ValueType]:
    """The least fixed point: a container is satisfiable once all that it must contain is."""
    owners: dict[ValueType, list[SchemaNode]] = defaultdict(list)
    for node in (ANY_VALUE, *nodes):
        for kind in node.types:
            owners[kind].append(node)
    missing = {kind: _needed_by(kind) for kind in owners}
    waiting: dict[SchemaNode, list[ValueType]] = defaultdict(list)
    for kind, needed in missing.items():
        for node in needed:
            waiting[node].append(kind)
    found = [kind for kind, needed in missing.items() if not needed]
    for kind in found:  # the list grows meanwhile
        for node in owners[kind]:
            for container in waiting.pop(node, ()):
                missing[container].remove(node)
                if not missing[container]:
                    found.append(container)
    return set(found)


def remove_unsatisfiable(nodes: Collection[SchemaNode]) -> None:
    satisfiable = satisfiable_types(nodes)
    for node in nodes:
        node.types = [kind for kind in node.types if kind in satisfiable]


def _needed_by(kind: ValueType) -> set[SchemaNode]:
    if isinstance(kind, ObjectType):
        return {kind.properties[key] for key in kind.required}
    if isinstance(kind, ArrayType):
        return {kind.item(index) for index in range(min(kind.min_items, len(kind.prefix) + 1))}
    return set()


def are_disjoint(branches: list[SchemaNode], budget: StepBudget) -> bool:
    """Whether it is plain that what is written for one branch of a `oneOf` fits no other."""
    budget.spend(sum(len(branch.types) for branch in branches) ** 2 // 20)
    return all(
        _excludes(written.types, other.types, budget, depth_left=2)
        for written in branches
        for other in branches
        if written is not other
    )


def _excludes(
    written: Iterable[ValueType], others: list[ValueType], budget: StepBudget, depth_left: int
) -> bool:
    for kind in written:
        rivals = [other for other in others if type(other) is type(kind)]
        if not rivals:
            continue
        if isinstance(kind, ObjectType):
            for other in rivals:
                assert isinstance(other, ObjectType)
                if not (depth_left and _object_excludes(kind, other, budget, depth_left - 1)):
                    return False
        elif isinstance(kind, StringType | NumberType) and kind.choices:
            budget.spend(len(kind.choices) * len(rivals) // 20)
            if any(fits(choice, rivals) for choice in kind.choices):
                return False
        elif isinstance(kind, NumberType):
            if not all(
                isinstance(other, NumberType) and _are_apart(kind, other) for other in rivals
            ):
                return False
        elif isinstance(kind, StringType | ArrayType) or kind in rivals:
            return False
    return True


def _object_excludes(
    written: ObjectType, other: ObjectType, budget: StepBudget, depth_left: int
) -> bool:
    """True if it lacks a key that the other requires, or has one that tells them apart."""
    keys = written.required | other.required
    budget.spend(len(keys) // 20)
    return any(
        _excludes(written.types_of(key), other.types_of(key), budget, depth_left)
        for key in sorted(keys)
        # We may have closed the other ourselves, so it is no proof that it has no such key.
        if key in other.properties
    )


def _are_apart(first: NumberType, second: NumberType) -> bool:
    for below, above in ((first.upper, second.lower), (second.upper, first.lower)):
        if below and above:
            excludes_an_end = below.is_exclusive or above.is_exclusive
            if below.value < above.value or (below.value == above.value and excludes_an_end):
                return True
    return False
