"""Expands `$ref`, `allOf`, `anyOf` and `oneOf`. Clients send malformed schemas, so no value's
type is assumed."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import unquote, urljoin

from ...protocol.requests import well_formed
from .budget import StepBudget

Schema = dict[str, Any]

MAX_PLACE_CHARACTERS = 120
COPIES_PER_STEP = 50  # copying a reference is that much cheaper than reading a subschema


class Subschema(NamedTuple):
    schema: Any
    place: str  # a JSON pointer, for messages

    def child(self, *path: str | int) -> "Subschema":
        schema, place = self.schema, self.place
        for step in path:
            schema, place = schema[step], f"{place}/{str(step)[:MAX_PLACE_CHARACTERS]}"
        if len(place) > MAX_PLACE_CHARACTERS:
            place = "…" + place[-MAX_PLACE_CHARACTERS:]
        return Subschema(schema, place)


class Unenforced(NamedTuple):
    keyword: str
    place: str
    reason: str = ""

    def __str__(self) -> str:
        reason = f", which {self.reason}" if self.reason else ""
        return well_formed(f'"{self.keyword}" at {self.place}{reason}')


class _Pending(NamedTuple):
    part: Subschema
    parent: "_Pending | None"  # the subschema whose `$ref`, `allOf` or branch led here


class Flattener:
    def __init__(self, root: Schema, budget: StepBudget, unenforced: list[Unenforced]) -> None:
        self._root, self._budget, self._unenforced = Subschema(root, "#"), budget, unenforced

    def alternatives(self, parts: Sequence[Subschema]) -> Iterator[list[Subschema]]:
        """A value fits all of `parts` if it fits all the subschemas of any one alternative."""
        unfinished = [(dict[int, Subschema](), [[_Pending(part, None)] for part in parts[::-1]])]
        while unfinished:
            merged, choices = unfinished.pop()  # each choice lists the branches of a union
            while choices:
                first, *others = choices.pop()
                for branch in reversed(others):
                    self._budget.spend(1 + (len(merged) + len(choices)) // COPIES_PER_STEP)
                    unfinished.append((dict(merged), [*choices, [branch]]))
                schema = first.part.schema
                self._budget.spend()
                if schema is False or (
                    isinstance(schema, dict) and schema.get("not") in ({}, True)
                ):
                    break
                if id(schema) in merged:
                    self._report_cycle(first)
                elif isinstance(schema, dict):
                    merged[id(schema)] = first.part
                    choices += reversed(list(self._choices_in(first)))
            else:
                yield list(merged.values())

    def _choices_in(self, pending: _Pending) -> Iterator[list[_Pending]]:
        part = pending.part
        if "$ref" in part.schema:
            if target := self._target(part.schema):
                yield [_Pending(target, pending)]
            else:
                self._unenforced.append(Unenforced("$ref", part.place, "is not in this schema"))
        for keyword in ("allOf", "anyOf", "oneOf"):
            if keyword not in part.schema:
                continue
            if not isinstance(listed := part.schema[keyword], list) or not listed:
                self._unenforced.append(Unenforced(keyword, part.place, "lists no schemas"))
                continue
            self._budget.spend(len(listed))
            branches = [_Pending(part.child(keyword, at), pending) for at in range(len(listed))]
            yield from ([branch] for branch in branches) if keyword == "allOf" else [branches]

    def _report_cycle(self, pending: _Pending) -> None:
        """A subschema may be reached twice by different ways, but not through itself."""
        ancestor = pending.parent
        while ancestor and ancestor.part.schema is not pending.part.schema:
            self._budget.spend()
            ancestor = ancestor.parent
        if ancestor:
            self._unenforced.append(Unenforced("$ref", ancestor.part.place, "leads only to itself"))

    def _target(self, referring: Schema) -> Subschema | None:
        if not isinstance(reference := referring["$ref"], str):
            return None
        self._budget.spend(0, reference)
        document, _, fragment = reference.partition("#")
        is_pointer = not fragment or fragment.startswith("/")
        if is_pointer and not document and not self._has_ids:  # as nearly all are
            return _pointed_at(self._root, fragment)
        named, bases = self._index
        address = _resolved(bases.get(id(referring), ""), document)
        if not is_pointer:
            return named.get(f"{address}#{fragment}")
        # Some generators give a subschema an `$id`, and still mean the root by "#".
        found = _pointed_at(named.get(address), fragment)
        return found or (None if document else _pointed_at(self._root, fragment))

    @cached_property
    def _has_ids(self) -> bool:
        return '"$id"' in json.dumps(self._root.schema)

    @cached_property
    def _index(self) -> tuple[dict[str, Subschema], dict[int, str]]:
        """The subschemas with an `$id` or an `$anchor` by their address, and each one's base."""
        named, bases, unvisited = {"": self._root}, {}, [(self._root.schema, "")]
        while unvisited:
            value, base = unvisited.pop()
            if isinstance(value, dict):
                anchor = value.get("$anchor")
                if isinstance(name := value.get("$id"), str):
                    document, _, old_anchor = name.partition("#")  # up to draft 7, "#name"
                    anchor = anchor or old_anchor
                    if document:
                        base = _resolved(base, document)
                        named[base] = Subschema(value, document[:MAX_PLACE_CHARACTERS])
                if anchor and isinstance(anchor, str):
                    named[f"{base}#{anchor}"] = Subschema(
                        value, f"#{anchor[:MAX_PLACE_CHARACTERS]}"
                    )
                bases[id(value)] = base
            children = value.values() if isinstance(value, dict) else value
            self._budget.spend(1 + len(children) // COPIES_PER_STEP, base)
            unvisited += [(child, base) for child in children if isinstance(child, dict | list)]
        return named, bases


def _resolved(base: str, reference: str) -> str:
    with suppress(ValueError):  # a malformed host
        return urljoin(base, reference)
    return reference


def _pointed_at(target: Subschema | None, pointer: str) -> Subschema | None:
    for escaped in unquote(pointer).split("/")[1:]:
        step = escaped.replace("~1", "/").replace("~0", "~")
        if not target:
            break
        if isinstance(target.schema, list) and step.isdecimal() and len(step) < 10:
            target = target.child(int(step)) if int(step) < len(target.schema) else None
        elif isinstance(target.schema, dict) and step in target.schema:
            target = target.child(step)
        else:
            target = None
    return target
