"""The JSON types that a place in a schema allows. The parser and the constraints both ask here.

A schema is read while a model writes, so nothing here raises: a broken part says nothing, which allows any type.
Keywords narrow each other, `nullable` then adds null, and "number" includes "integer".

>>> tool = {"properties": {"days": {"$ref": "#/$defs/count", "nullable": True}}, "$defs": {"count": {"type": "int"}}}
>>> sorted(Schema(tool, tool).member("days").types())
['integer', 'null']
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from .. import limits
from .subschemas import COMBINATORS, JsonSchema, resolve

Types = frozenset[str]
ANY: Types = frozenset({"string", "integer", "number", "boolean", "null", "array", "object"})
STRING: Types = frozenset({"string"})
_NO_TYPE: Types = frozenset()

_TYPE_WORDS = {name: frozenset({name}) for name in ANY} | {"number": frozenset({"number", "integer"})}
# Tools that were described from Python, Java or JavaScript code have that language's words, in any case.
_SYNONYMS = {
    "string": ("str", "char"),
    "integer": ("int", "long", "short", "byte", "bigint"),
    "number": ("float", "double"),
    "boolean": ("bool",),
    "null": ("none", "nonetype"),
    "array": ("list", "tuple", "set", "arraylist", "queue", "stack"),
    "object": ("dict", "map", "hashmap", "hashtable"),
}
_TYPE_WORDS |= {word: _TYPE_WORDS[name] for name, words in _SYNONYMS.items() for word in words}
_TYPE_WORDS["any"] = ANY
# A bool is also an int, so it comes first.
_CLASSES = {bool: "boolean", int: "integer", float: "number", str: "string", type(None): "null"}
_CLASSES |= {list: "array", tuple: "array", dict: "object"}
_REFERRING = frozenset({"$ref", *COMBINATORS})
_BEYOND_TYPE = _REFERRING | {"enum", "const", "nullable"}


def named_types(stated: Any) -> Types:
    """The types that `stated`, the value of a `type`, names. A word that we do not know allows any."""
    if isinstance(stated, str):
        return _TYPE_WORDS.get(stated) or _TYPE_WORDS.get(stated.lower(), ANY)
    if isinstance(stated, list):
        return _union(named_types(word) if isinstance(word, str) else ANY for word in stated) or ANY
    return ANY


def standardize_type(node: JsonSchema) -> None:
    """Rewrites the `type` of the subschema `node` in JSON Schema's own words, which are all that a back end knows."""
    stated = node.get("type")
    words = stated if isinstance(stated, list) else [stated]
    if not all(isinstance(word, str) and word.lower() in _TYPE_WORDS for word in words) or ANY.issuperset(words):
        return
    types = named_types(stated)
    if types == ANY:
        del node["type"]
    else:
        names = type_names(types)
        node["type"] = names[0] if len(names) == 1 else names


def type_names(types: Types) -> list[str]:
    """The fewest names that say `types`, in order."""
    return sorted(types - {"integer"} if "number" in types else types)


def type_of(value: Any) -> str | None:
    """The JSON type of a Python `value`, if it has one."""
    return next((name for python_class, name in _CLASSES.items() if isinstance(value, python_class)), None)


class TypeReader:
    """Finds the types of subschemas of the whole schema `root`. Each is read once, however many refer to it."""

    def __init__(self, root: Any) -> None:
        self._root = root
        self._known: dict[int, tuple[JsonSchema, Types]] = {}  # the node is kept so that no other gets its id

    def types(self, node: Any) -> Types:
        """The types that the subschema `node` allows. One that contradicts itself says nothing."""
        return self._read(node, 0) or ANY

    def _read(self, node: Any, depth: int) -> Types:
        if not isinstance(node, dict) or depth > limits.SCHEMA_INDIRECTION:
            return ANY
        if id(node) not in self._known:
            self._known[id(node)] = node, _NO_TYPE  # a cycle adds nothing
            types = ANY.intersection(*self._restrictions(node, depth + 1))
            if node.get("nullable") is True:
                types |= {"null"}
            self._known[id(node)] = node, types
        return self._known[id(node)][1]

    def _restrictions(self, node: JsonSchema, depth: int) -> Iterator[Types]:
        """What each keyword allows."""
        for keyword, value in node.items():
            if keyword == "type":
                yield named_types(value)
            elif keyword == "const":
                yield named_types(type_of(value))
            elif keyword == "enum":
                yield named_types([type_of(item) for item in _listed(node, keyword)])
            elif keyword == "$ref":
                yield self._read(_referent(node, self._root), depth)
            elif keyword == "allOf":
                yield from (self._read(part, depth) for part in _listed(node, keyword))
            elif keyword in ("anyOf", "oneOf") and _listed(node, keyword):
                yield _union([self._read(branch, depth) for branch in value])


class Schema:
    """One place in a tool's JSON Schema.

    Args:
        node: The subschema at that place. Anything but a dict says nothing.
        root: The whole schema, into which each `$ref` points.
    """

    __slots__ = ("__dict__", "_node", "_root")  # the dict is made only once a cached property is read

    def __init__(self, node: Any, root: Any) -> None:
        self._node = node
        self._root = root

    def types(self) -> Types:
        """The types that a value here may have. It is never empty."""
        node = self._node
        if not isinstance(node, dict):
            return ANY
        if _BEYOND_TYPE.isdisjoint(node):
            return named_types(node.get("type"))
        return TypeReader(self._root).types(node)

    @cached_property
    def declared(self) -> frozenset[str]:
        """The keys among the `properties` of an object here, in any branch."""
        return frozenset(key for properties in self._property_tables() for key in properties)

    @cached_property
    def declared_in_order(self) -> list[str]:
        """The same keys, in the order in which the schema first has each."""
        return list(dict.fromkeys(key for properties in self._property_tables() for key in properties))

    def declared_after(self, key: str) -> list[str]:
        """The keys that follow `key` in the `properties` that have it."""
        tables = [list(properties) for properties in self._property_tables() if key in properties]
        return [later for keys in tables for later in keys[keys.index(key) + 1 :]]

    @cached_property
    def required(self) -> frozenset[str]:
        """The keys that an object here must have. What only a branch of `anyOf` or `oneOf` requires is left out."""
        keys = (key for part in self._parts(("allOf",)) for key in _listed(part, "required"))
        return frozenset(key for key in keys if isinstance(key, str))

    @property
    def defaults_to_null(self) -> bool:
        """Whether the `default` here is null. With none of its own, the schemas that it is made of must agree."""
        if isinstance(self._node, dict) and "default" in self._node:
            return self._node["default"] is None
        if not isinstance(self._node, dict) or _REFERRING.isdisjoint(self._node):
            return False
        defaults = [part["default"] for part in self._parts() if "default" in part]
        return bool(defaults) and all(default is None for default in defaults)

    def declares(self, key: str) -> bool:
        """Whether `key` is among the `properties` of an object here, in any branch."""
        return any(key in properties for properties in self._property_tables())

    def member(self, key: str) -> Schema:
        """The place of the value under `key`, in an object here."""
        node = self._node
        if isinstance(node, dict) and _BEYOND_TYPE.isdisjoint(node):
            properties = node.get("properties")
            if isinstance(properties, dict) and key in properties:
                return Schema(properties[key], self._root)
        declarations = self._declarations(key)
        return self._any_of(declarations) if declarations else self.undeclared_member()

    def undeclared_member(self) -> Schema:
        """The place of a value under a key that is not among the `properties` of an object here."""
        return self._any_of([part.get("additionalProperties") for part in self._parts()])

    def item(self, index: int) -> Schema:
        """The place of the item at `index`, in an array here."""
        nodes = []
        for part in self._parts():
            prefix = _listed(part, "prefixItems")
            nodes.append(prefix[index] if index < len(prefix) else part.get("items"))
        return self._any_of(nodes)

    def _any_of(self, nodes: list[Any]) -> Schema:
        nodes = [node for node in nodes if isinstance(node, dict)]
        if not nodes:
            return UNKNOWN
        return Schema(nodes[0] if len(nodes) == 1 else {"anyOf": nodes}, self._root)

    def _declarations(self, key: str) -> list[Any]:
        return [properties[key] for properties in self._property_tables() if key in properties]

    def _property_tables(self) -> list[dict[str, Any]]:
        return [part["properties"] for part in self._parts() if isinstance(part.get("properties"), dict)]

    def _parts(self, combinators: tuple[str, ...] = COMBINATORS) -> Iterable[JsonSchema]:
        """This node, and every node that it refers to or combines."""
        if not isinstance(self._node, dict):
            return ()
        return (self._node,) if _REFERRING.isdisjoint(self._node) else self._walk(combinators)

    def _walk(self, combinators: tuple[str, ...]) -> Iterator[JsonSchema]:
        todo, seen = [self._node], set()
        while todo:
            node = todo.pop()
            if not isinstance(node, dict) or id(node) in seen:
                continue
            seen.add(id(node))
            yield node
            todo.append(_referent(node, self._root))
            for keyword in combinators:
                todo += _listed(node, keyword)


UNKNOWN = Schema(None, None)


def _referent(node: JsonSchema, root: Any) -> Any:
    """What the node's `$ref` points at, or None where it has none or a broken one."""
    try:
        return resolve(node["$ref"], root) if "$ref" in node else None
    except ValueError:
        return None


def _listed(node: JsonSchema, keyword: str) -> list[Any]:
    value = node.get(keyword)
    return value if isinstance(value, list) else []


def _union(sets: Iterable[Types]) -> Types:
    return _NO_TYPE.union(*sets)
