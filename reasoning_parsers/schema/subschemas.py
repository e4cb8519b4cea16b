"""Resolves `$ref`, and walks over the JSON Schemas of requests. A fault is a `ValueError`.

A schema may be deep or refer to itself, so nothing here recurses. A `$ref` to another document is never fetched.

>>> resolve("#/$defs/city", {"$defs": {"city": {"type": "string"}}})
{'type': 'string'}
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any
from urllib.parse import unquote

from .. import limits

JsonSchema = dict[str, Any]

MAX_REFERENCES = 1_000

COMBINATORS = ("anyOf", "oneOf", "allOf")
# The keywords that hold subschemas by name, and those that hold one subschema or a list of them.
_NAMED = ("properties", "patternProperties", "dependentSchemas", "dependencies")
_DEFINITIONS = ("$defs", "definitions")
_NESTED = (
    *COMBINATORS,
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains", "not", "if", "then", "else"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
)


def check_schema(root: JsonSchema) -> None:
    """Refuses a whole schema, `root`, that no back end should be given."""
    schemas = subschemas(root)
    for schema in schemas:
        for keyword in ("enum", *COMBINATORS):
            if keyword in schema and not (isinstance(schema[keyword], list) and schema[keyword]):
                raise ValueError(f"`{keyword}` must be a list, and cannot be an empty list")
        for keyword in ("minLength", "minItems", "minProperties"):
            if isinstance(least := schema.get(keyword), int | float) and least > limits.SCHEMA_COUNT:
                raise ValueError(f"`{keyword}` is over the limit of {limits.SCHEMA_COUNT:,}")
    if len({schema["$ref"] for schema in schemas if "$ref" in schema}) > MAX_REFERENCES:
        raise ValueError(f"it refers to more than the limit of {MAX_REFERENCES:,} definitions")
    if _inside_out(schemas, lambda schema: _children(schema, root, COMBINATORS)) is None:
        raise ValueError("a `$ref` leads back to itself with no object or array between")


class Unenforceable(ValueError):
    """A `feature` of a constraint, in words, that a back end would not hold the model to."""

    def __init__(self, feature: str) -> None:
        super().__init__(feature)
        self.feature = feature

    def __str__(self) -> str:
        return f"this back end cannot enforce {self.feature}"


def counts(schema: JsonSchema, lower: str, upper: str) -> tuple[int, int | None]:
    """The counts that one subschema has under the keywords `lower` and `upper`, such as `minItems` and `maxItems`."""
    least, most = schema.get(lower, 0), schema.get(upper)
    if type(least) is not int or least < 0 or not (most is None or (type(most) is int and most >= least)):
        raise ValueError(f"a `{lower}` and `{upper}` that no value fits")
    if least > limits.SCHEMA_COUNT:
        raise ValueError(f"`{lower}` is over the limit of {limits.SCHEMA_COUNT:,}")
    return least, most


def subschemas(root: JsonSchema, *, with_definitions: bool = False) -> list[JsonSchema]:
    """Each schema that `root` applies, once. Data, such as a `default`, is not among them.

    Nor are unused definitions, unless `with_definitions` asks for them.
    """
    keywords = _NAMED + _NESTED + (_DEFINITIONS if with_definitions else ())
    found, seen = [root], {id(root)}
    for schema in found:
        for child in _children(schema, root, keywords):
            if id(child) not in seen:
                seen.add(id(child))
                found.append(child)
    return found


def inlined_size(root: JsonSchema) -> int | None:
    """The number of subschemas of `root` once each `$ref` is written out, or `None` for a recursive schema."""
    sizes: dict[int, int] = {}
    for schema in _inside_out(subschemas(root), lambda schema: _children(schema, root)) or ():
        sizes[id(schema)] = 1 + sum(sizes[id(child)] for child in _children(schema, root))
    return sizes.get(id(root))


def resolve(reference: Any, root: JsonSchema) -> Any:
    """What `reference`, the value of a `$ref`, points at in the whole schema `root`."""
    if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
        raise ValueError(f"a `$ref` must point into the schema, as '#/$defs/name' does, but one is {reference!r:.200}")
    target: Any = root
    for part in unquote(reference).split("/")[1:]:
        try:
            target = target[_pointer_step(part, target)]
        except (LookupError, TypeError, ValueError):
            raise ValueError(f"the `$ref` {reference!r:.200} points at nothing") from None
    return target


def gather_definitions(root: JsonSchema) -> JsonSchema:
    """Points each `$ref` in `root` into one new `$defs`, which is returned, and takes the old ones out of `root`."""
    referring = [schema for schema in subschemas(root) if "$ref" in schema]
    targets = {schema["$ref"]: resolve(schema["$ref"], root) for schema in referring}
    names = {reference: f"d{number}" for number, reference in enumerate(targets)}
    for schema in referring:
        schema["$ref"] = f"#/$defs/{names[schema['$ref']]}"
    for keyword in (*_DEFINITIONS, "$id", "$schema"):
        root.pop(keyword, None)
    return {names[reference]: target for reference, target in targets.items()}


def embedded(root: JsonSchema, pointer: str) -> JsonSchema:
    """A copy of the whole schema `root` that means the same where it stands at `pointer`, such as `#/anyOf/0`."""
    root = copy.deepcopy(root)
    for schema in subschemas(root):
        if "$ref" in schema:
            schema["$ref"] = pointer + schema["$ref"].removeprefix("#")
    return root


def _pointer_step(part: str, parent: Any) -> str | int:
    if isinstance(parent, list) and part.isdecimal():
        return int(part)
    return part.replace("~1", "/").replace("~0", "~")


def _children(
    schema: JsonSchema, root: JsonSchema, keywords: tuple[str, ...] = _NAMED + _NESTED
) -> Iterator[JsonSchema]:
    children = [resolve(schema["$ref"], root)] if "$ref" in schema else []
    for keyword, value in schema.items():
        if keyword in _NAMED + _DEFINITIONS and keyword in keywords and isinstance(value, dict):
            children += value.values()
        elif keyword in keywords:
            children += value if isinstance(value, list) else [value]
    return (child for child in children if isinstance(child, dict))


def _inside_out(
    schemas: list[JsonSchema], children: Callable[[JsonSchema], Iterator[JsonSchema]]
) -> list[JsonSchema] | None:
    """The schemas, each after its children, or None where they form a cycle."""
    by_id = {id(schema): schema for schema in schemas}
    sorter = TopologicalSorter({id(schema): [id(child) for child in children(schema)] for schema in schemas})
    try:
        return [by_id[key] for key in sorter.static_order()]
    except CycleError:
        return None
