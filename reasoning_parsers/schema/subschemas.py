"""Walks over JSON Schemas from requests. None recurses, and none fetches. A fault is a `ValueError`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]

MAX_REFERENCES = 1_000

_BRANCHES = ("anyOf", "oneOf", "allOf")
_NAMED = ("properties", "patternProperties", "dependentSchemas", "dependencies")
_NESTED = (
    *_BRANCHES,
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains", "not", "if", "then", "else"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
)


def check_schema(root: Schema) -> None:
    """Refuse what no back end should be given."""
    schemas = subschemas(root)
    for schema in schemas:
        for keyword in ("enum", *_BRANCHES):
            if keyword in schema and not (isinstance(schema[keyword], list) and schema[keyword]):
                raise ValueError(f"`{keyword}` must be a list, and cannot be an empty list")
    if len({schema["$ref"] for schema in schemas if "$ref" in schema}) > MAX_REFERENCES:
        raise ValueError(f"it refers to more than the limit of {MAX_REFERENCES:,} definitions")
    if _inside_out(schemas, lambda schema: _children(schema, root, _BRANCHES)) is None:
        raise ValueError("a `$ref` leads back to itself with no object or array between")


def subschemas(root: Schema) -> list[Schema]:
    """Each schema that `root` applies, once. Data, such as a `default`, and unused definitions are not among them."""
    found, seen = [root], {id(root)}
    for schema in found:
        for child in _children(schema, root):
            if id(child) not in seen:
                seen.add(id(child))
                found.append(child)
    return found


def inlined_size(root: Schema) -> int | None:
    """The number of subschemas once each `$ref` is written out, or `None` for a recursive schema."""
    sizes: dict[int, int] = {}
    for schema in _inside_out(subschemas(root), lambda schema: _children(schema, root)) or ():
        sizes[id(schema)] = 1 + sum(sizes[id(child)] for child in _children(schema, root))
    return sizes.get(id(root))


def resolve(reference: Any, root: Schema) -> Any:
    """What a `$ref` points at."""
    if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
        raise ValueError(f"a `$ref` must point into the schema, as '#/$defs/name' does, but one is {reference!r:.200}")
    target: Any = root
    for part in unquote(reference).split("/")[1:]:
        try:
            target = target[int(part) if isinstance(target, list) else part.replace("~1", "/").replace("~0", "~")]
        except (LookupError, TypeError, ValueError):
            raise ValueError(f"the `$ref` {reference!r:.200} points at nothing") from None
    return target


def _children(schema: Schema, root: Schema, keywords: tuple[str, ...] = _NAMED + _NESTED) -> Iterator[Schema]:
    children = [resolve(schema["$ref"], root)] if "$ref" in schema else []
    for keyword, value in schema.items():
        if keyword in _NAMED and keyword in keywords and isinstance(value, dict):
            children += value.values()
        elif keyword in keywords:
            children += value if isinstance(value, list) else [value]
    return (child for child in children if isinstance(child, dict))


def _inside_out(schemas: list[Schema], children: Callable[[Schema], Iterator[Schema]]) -> list[Schema] | None:
    by_id = {id(schema): schema for schema in schemas}
    sorter = TopologicalSorter({id(schema): [id(child) for child in children(schema)] for schema in schemas})
    try:
        return [by_id[key] for key in sorter.static_order()]
    except CycleError:
        return None
