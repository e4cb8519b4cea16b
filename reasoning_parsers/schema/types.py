"""The JSON types that a place in a schema allows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from .. import limits

Types = frozenset[str]
ANY: Types = frozenset({"string", "integer", "number", "boolean", "null", "array", "object"})
STRING: Types = frozenset({"string"})

_TYPE_NAMES = {name: frozenset({name}) for name in ANY} | {"number": frozenset({"number", "integer"})}
_PYTHON_NAMES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean", "NoneType": "null"}
_PYTHON_NAMES |= {"list": "array", "dict": "object"}
_TYPE_NAMES |= {alias: _TYPE_NAMES[name] for alias, name in _PYTHON_NAMES.items()}
_BEYOND_TYPE = frozenset({"$ref", "allOf", "anyOf", "oneOf", "enum", "const", "nullable"})


class Schema:
    """One place in a tool's JSON Schema. It is read while a model writes, so a broken part only says nothing."""

    __slots__ = ("_node", "_root")

    def __init__(self, node: Any, root: Any) -> None:
        self._node = node
        self._root = root

    def types(self) -> Types:
        node = self._node
        if isinstance(node, dict) and _BEYOND_TYPE.isdisjoint(node) and isinstance(name := node.get("type"), str):
            return _TYPE_NAMES.get(name, ANY)
        return self._types(node, {}, 0) or ANY

    def declares(self, key: str) -> bool:
        return bool(self._declared(key))

    def member(self, key: str) -> Schema:
        node = self._node
        if isinstance(node, dict) and _BEYOND_TYPE.isdisjoint(node):
            table = node.get("properties")
            if isinstance(table, dict) and key in table:
                return Schema(table[key], self._root)
        return self._any_of(self._declared(key) or [part.get("additionalProperties") for part in self._parts()])

    def item(self, index: int) -> Schema:
        found = []
        for part in self._parts():
            prefix = part.get("prefixItems")
            found.append(prefix[index] if isinstance(prefix, list) and index < len(prefix) else part.get("items"))
        return self._any_of(found)

    def _any_of(self, nodes: list[Any]) -> Schema:
        nodes = [node for node in nodes if isinstance(node, dict)]
        return Schema(nodes[0] if len(nodes) == 1 else {"anyOf": nodes}, self._root)

    def _declared(self, key: str) -> list[Any]:
        tables = (part.get("properties") for part in self._parts())
        return [table[key] for table in tables if isinstance(table, dict) and key in table]

    def _parts(self) -> Iterator[dict[str, Any]]:
        """This node and every node that it refers to or combines."""
        todo, seen = [self._node], set()
        while todo:
            node = todo.pop()
            if isinstance(node, dict) and id(node) not in seen:
                seen.add(id(node))
                yield node
                if "$ref" in node or "allOf" in node or "anyOf" in node or "oneOf" in node:
                    todo += [self._target(node), *_list(node, "allOf"), *_list(node, "anyOf"), *_list(node, "oneOf")]

    def _target(self, node: dict[str, Any]) -> Any:
        reference = node.get("$ref")
        if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
            return None
        target = self._root
        for step in unquote(reference).split("/")[1:]:
            members = {str(n): item for n, item in enumerate(target)} if isinstance(target, list) else target
            target = members.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(members, dict) else None
        return target

    def _types(self, node: Any, known: dict[int, Types], depth: int) -> Types:
        if not isinstance(node, dict) or depth > limits.SCHEMA_INDIRECTION:
            return ANY
        if id(node) in known:
            return known[id(node)]
        known[id(node)] = frozenset()  # a cycle adds nothing
        types = ANY
        for keyword, value in node.items():
            if keyword == "type":
                types &= _named(value if isinstance(value, list) else [value])
            elif keyword in ("enum", "const"):
                values = _list(node, "enum") if keyword == "enum" else [value]
                types &= _named([type(item).__name__ for item in values])
            elif keyword == "$ref":
                types &= self._types(self._target(node), known, depth + 1)
            elif keyword in ("allOf", "anyOf", "oneOf") and _list(node, keyword):
                options = [self._types(option, known, depth + 1) for option in value]
                types &= ANY.intersection(*options) if keyword == "allOf" else frozenset().union(*options)
        known[id(node)] = types | {"null"} if node.get("nullable") is True else types
        return known[id(node)]


UNKNOWN = Schema(None, None)


def _list(node: dict[str, Any], keyword: str) -> list[Any]:
    value = node.get(keyword)
    return value if isinstance(value, list) else []


def _named(names: list[Any]) -> Types:
    known = (_TYPE_NAMES.get(name, ANY) if isinstance(name, str) else ANY for name in names)
    return frozenset().union(*known) or ANY
