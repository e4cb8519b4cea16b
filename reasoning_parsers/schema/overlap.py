"""Tells whether the branches of a `oneOf` can overlap. Where they cannot, a back end may treat it as an `anyOf`.

The test is cautious: branches are disjoint only if they differ in type, in their listed values, or in a property that
both require. It may assume that `check_schema` has passed, so every `$ref` resolves and none leads back to itself.

>>> Branches({}).are_disjoint([{"type": "string"}, {"enum": [1, 2]}, {"const": 3}])
True
"""

from __future__ import annotations

import json
from itertools import combinations
from typing import Any, NamedTuple

from .subschemas import JsonSchema, resolve
from .types import TypeReader, Types

MOST_PAIRS = 500_000  # in a whole schema: one `oneOf` of 1,000 branches
_ANYTHING: JsonSchema = {}


class _Domain(NamedTuple):
    """What a value may be."""

    types: Types
    values: frozenset[str]  # as JSON; empty where any value of those types will do

    def excludes(self, other: _Domain) -> bool:
        if self.types.isdisjoint(other.types):
            return True
        return bool(self.values and other.values) and self.values.isdisjoint(other.values)


class _Branch(NamedTuple):
    domain: _Domain
    required: dict[str, _Domain]

    def excludes(self, other: _Branch) -> bool:
        if self.domain.excludes(other.domain):
            return True
        if self.domain.types & other.domain.types != {"object"}:
            return False
        return any(key in other.required and ours.excludes(other.required[key]) for key, ours in self.required.items())


class Branches:
    """Compares subschemas of the whole schema `root`. Each is read once, however many refer to it."""

    def __init__(self, root: JsonSchema) -> None:
        self._root = root
        self._reader = TypeReader(root)
        self._values: dict[int, frozenset[str]] = {}
        self._required: dict[int, dict[str, _Domain]] = {}
        self._pairs = 0

    def are_disjoint(self, branches: list[Any]) -> bool:
        """Whether it is certain that no value fits two of the subschemas in `branches`."""
        self._pairs += len(branches) * (len(branches) - 1) // 2
        if self._pairs > MOST_PAIRS:
            raise ValueError(f"its `oneOf` branches make more than the limit of {MOST_PAIRS:,} pairs: use `anyOf`")
        read = [_Branch(self._domain(branch), self._required_domains(self._follow(branch))) for branch in branches]
        return all(one.excludes(other) for one, other in combinations(read, 2))

    def _follow(self, schema: Any) -> JsonSchema:
        while isinstance(schema, dict) and "$ref" in schema:
            schema = resolve(schema["$ref"], self._root)
        return schema if isinstance(schema, dict) else _ANYTHING

    def _domain(self, schema: Any) -> _Domain:
        types, target = self._reader.types(schema), self._follow(schema)
        if id(target) not in self._values:
            self._values[id(target)] = _listed_values(target)
        values = self._values[id(target)]
        if values and "null" in types:  # `nullable` adds it
            values |= {"null"}
        return _Domain(types, values)

    def _required_domains(self, schema: JsonSchema) -> dict[str, _Domain]:
        if id(schema) not in self._required:
            properties = schema.get("properties", {})
            self._required[id(schema)] = {key: self._domain(properties.get(key)) for key in schema.get("required", ())}
        return self._required[id(schema)]


def _listed_values(schema: JsonSchema) -> frozenset[str]:
    values = [schema["const"]] if "const" in schema else list(schema.get("enum", ()))
    alike = json.loads(json.dumps(values), parse_int=float)  # 1 and 1.0 are one value
    return frozenset(json.dumps(value, sort_keys=True) for value in alike)
