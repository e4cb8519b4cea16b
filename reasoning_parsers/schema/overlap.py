"""The types and values that a schema allows, as far as that tells the branches of a `oneOf` apart."""

from __future__ import annotations

import json
from collections.abc import Iterable
from itertools import combinations
from typing import Any, NamedTuple

from .subschemas import Schema, resolve

MOST_PAIRS = 500_000  # in a whole schema: one `oneOf` of 1,000 branches
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


class _Range(NamedTuple):
    types: set[str]
    values: frozenset[str]  # none where any will do

    def excludes(self, other: _Range) -> bool:
        listed = bool(self.values and other.values)
        return self.types.isdisjoint(other.types) or (listed and self.values.isdisjoint(other.values))


class Branches:
    """Compares the subschemas of one root. Each is read once, however many refer to it."""

    def __init__(self, root: Schema) -> None:
        self._root = root
        self._ranges: dict[int, _Range] = {}
        self._required: dict[int, dict[str, _Range]] = {}
        self._pairs = 0

    def types_of(self, branches: Iterable[Any]) -> set[str]:
        return {name for branch in branches for name in types(self._follow(branch))}

    def are_disjoint(self, branches: list[Any]) -> bool:
        """Whether any two differ in type, in their values, or in the values of a property that both require."""
        self._pairs += len(branches) * (len(branches) - 1) // 2
        if self._pairs > MOST_PAIRS:
            raise ValueError(f"its `oneOf` branches make more than the limit of {MOST_PAIRS:,} pairs: use `anyOf`")
        read = [(self._range(schema), self._properties(schema)) for schema in map(self._follow, branches)]
        return all(
            one.excludes(other)
            or (
                one.types & other.types == {"object"}
                and any(name in others and ones[name].excludes(others[name]) for name in ones)
            )
            for (one, ones), (other, others) in combinations(read, 2)
        )

    def _follow(self, schema: Any) -> Schema:
        while isinstance(schema, dict) and "$ref" in schema:
            schema = resolve(schema["$ref"], self._root)
        return schema if isinstance(schema, dict) else _ANYTHING

    def _range(self, schema: Schema) -> _Range:
        if id(schema) not in self._ranges:
            alike = json.loads(json.dumps(_values(schema)), parse_int=float)  # 1 and 1.0 are one value
            self._ranges[id(schema)] = _Range(types(schema), frozenset(json.dumps(v, sort_keys=True) for v in alike))
        return self._ranges[id(schema)]

    def _properties(self, schema: Schema) -> dict[str, _Range]:
        if id(schema) not in self._required:
            described, names = schema.get("properties", {}), schema.get("required", ())
            self._required[id(schema)] = {name: self._range(self._follow(described.get(name))) for name in names}
        return self._required[id(schema)]


_ANYTHING: Schema = {}


def _values(schema: Schema) -> list[Any]:
    return [schema["const"]] if "const" in schema else list(schema.get("enum", ()))


def types(schema: Schema) -> set[str]:
    stated = schema.get("type") or [_TYPES.get(type(value), "null") for value in _values(schema)]
    found = {stated} if isinstance(stated, str) else set(stated or [*_TYPES.values(), "null"])
    return found | {"integer"} if "number" in found else found
