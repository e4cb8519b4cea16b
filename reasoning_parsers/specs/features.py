"""Finds what a back end would compile without a word and then not enforce. A find is a `ValueError`."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from .schema import Schema, resolve, subschemas

# One escape, class, group opener or one character of a regex.
REGEX_ATOM = re.compile(r"\(\?:|\\.|\[\^?(?:\\.|[^\]\\])*\]|.", re.DOTALL)

BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
_LENGTHS = {"minLength", "maxLength"}
_NEED_TYPE = {*BOUNDS, *_LENGTHS, "pattern", "format", "required", "minItems", "maxItems", "prefixItems"}
_NEED_TYPE |= {"minProperties", "maxProperties", "patternProperties", "propertyNames", "additionalProperties"}
_ALONE = {"$ref", "anyOf", "oneOf", "allOf", "enum", "const"}
_IGNORED = {"multipleOf", "uniqueItems", "contains", "not", "if", "$dynamicRef", "$recursiveRef", "dependencies"}
_IGNORED |= {"dependentRequired", "dependentSchemas", "unevaluatedItems", "unevaluatedProperties"}
KEYWORDS = _NEED_TYPE | _ALONE | _IGNORED | {"properties", "items"}
_NO_EFFECT = [("uniqueItems", False), ("additionalProperties", True), ("required", [])]
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


@dataclass(frozen=True)
class Gaps:
    """A back end's gaps, on top of those that xgrammar and outlines share. llguidance reports its own."""

    ignored: set[str]
    clashes: list[tuple[str, set[str]]]
    check_subschema: Callable[[Schema], None]

    def check(self, root: Schema) -> None:
        for schema in subschemas(root):
            used = {key for key, value in schema.items() if key in KEYWORDS and (key, value) not in _NO_EFFECT}
            if ignored := used & (_IGNORED | self.ignored):
                raise unenforced(f"`{min(ignored)}`")
            clashes = [("pattern", _LENGTHS), ("format", {"pattern", *_LENGTHS}), *self.clashes]
            for keyword, others in clashes + [(keyword, used - {keyword}) for keyword in sorted(_ALONE)]:
                if keyword in used and used & others:
                    raise unenforced(f"`{keyword}` together with `{min(used & others)}`")
            if used & _NEED_TYPE and not schema.keys() & {"type", "properties", "items"}:
                raise unenforced(f"`{min(used & _NEED_TYPE)}` without a `type`")
            if "required" in used and not set(schema["required"]) <= set(schema.get("properties", ())):
                raise unenforced("a `required` name that is not in `properties`")
            if len(schema.get("allOf", ())) > 1:
                raise unenforced("`allOf` with several schemas")
            if not all(_disjoint(*pair, root) for pair in combinations(schema.get("oneOf", ()), 2)):
                raise unenforced("`oneOf` with branches that may overlap")
            if "type" in schema and used & _ALONE and not _types_of_options(schema, root) <= _types(schema):
                raise unenforced(f"a `type` that narrows `{min(used & _ALONE)}`")
            without_anchors(schema.get("pattern", ""))
            self.check_subschema(schema)


def without_anchors(regex: str) -> str:
    """The same regex for a whole match. Neither back end enforces an anchor, or an escape that it does not know."""
    atoms = ["|", *REGEX_ATOM.findall(regex), "|"]
    for before, atom, after in zip(atoms, atoms[1:], atoms[2:], strict=False):
        if (atom == "^" and before not in ("|", "(", "(?:")) or (atom == "$" and after not in "|)"):
            raise unenforced(f"`{atom}` inside a regex")
        if re.fullmatch(r"\\[ABGHKNQRXZbhz]", atom):
            raise unenforced(f"`{atom}` in a regex")
    return "".join(atom for atom in atoms[1:-1] if atom not in "^$")


def unenforced(feature: str) -> ValueError:
    return ValueError(f"this back end cannot enforce {feature}")


def _follow(schema: Any, root: Schema) -> Schema:
    while isinstance(schema, dict) and "$ref" in schema:
        schema = resolve(schema["$ref"], root)
    return schema if isinstance(schema, dict) else {}


def _values(schema: Schema) -> list[Any]:
    return [schema["const"]] if "const" in schema else list(schema.get("enum", ()))


def _types(schema: Schema) -> set[str]:
    stated = schema.get("type") or [_TYPES.get(type(value), "null") for value in _values(schema)]
    types = {stated} if isinstance(stated, str) else set(stated or [*_TYPES.values(), "null"])
    return types | {"integer"} if "number" in types else types


def _types_of_options(schema: Schema, root: Schema) -> set[str]:
    branches = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf") or [{**schema, "type": None}]
    return {name for branch in branches for name in _types(_follow(branch, root))}


def _disjoint(first: Any, second: Any, root: Schema) -> bool:
    """Whether the two differ in type, in their values, or in the values of a property that both require."""
    first, second = _follow(first, root), _follow(second, root)
    pairs = [(first, second)]
    if _types(first) & _types(second) == {"object"}:
        for name in set(first.get("required", ())) & set(second.get("required", ())):
            one, other = (_follow(schema.get("properties", {}).get(name), root) for schema in (first, second))
            pairs.append((one, other))
    return any(not _types(one) & _types(other) or _values_differ(one, other) for one, other in pairs)


def _values_differ(first: Schema, second: Schema) -> bool:
    one, other = _values(first), _values(second)
    return bool(one and other) and not any(value in other for value in one)


_FORMATS = {"date", "time", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri"}
_FORMATS |= {"uri-reference", "uri-template", "json-pointer", "relative-json-pointer"}


def _check_format(schema: Schema) -> None:
    if schema.get("format", "date") not in _FORMATS and schema.get("type") not in ("integer", "number"):
        raise unenforced(f"the `format` {schema['format']!r}")


_KEY_RULES = {"properties", "additionalProperties", "patternProperties"}
XGRAMMAR_GAPS = Gaps(set(), [("propertyNames", _KEY_RULES), ("patternProperties", {"properties"})], _check_format)
