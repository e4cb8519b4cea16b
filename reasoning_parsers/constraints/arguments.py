"""A tool's JSON Schema, taken apart for the formats that do not write JSON. What cannot be is a `ValueError`.

An option is a schema with one `type` and no branches, and at most one `const`.

>>> Parameters({}, for_xgrammar=False).options({"anyOf": [{"enum": ["a"]}, {"type": "null"}]})
[{'type': 'string', 'const': 'a'}, {'type': 'null'}]
"""

from __future__ import annotations

import copy
import json
from collections.abc import Iterator
from typing import Any

from ..schema.features import KEYWORDS, XGRAMMAR_GAPS
from ..schema.subschemas import JsonSchema, inlined_size, resolve, subschemas
from ..schema.types import Schema, named_types, standardize_type, type_names, type_of
from .form import Json
from .spec import Spec

_OF_NUMBERS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_OF_TYPE = {
    "string": {"minLength", "maxLength", "pattern", "format"},
    "integer": _OF_NUMBERS,
    "number": _OF_NUMBERS,
    "array": {"items", "minItems", "maxItems", "prefixItems", "uniqueItems", "contains"},
    "object": {"properties", "required", "additionalProperties", "minProperties", "maxProperties"},
}
_TYPED = set().union(*_OF_TYPE.values())
_BRANCHING = ("$ref", "allOf", "anyOf", "oneOf")
_MOST_OPTIONS = 64  # of the branches of one value
# xgrammar's form cannot refer to itself or share a part, so what is deeper or larger than this is left as JSON.
_MOST_DEPTH = 5
_MOST_SUBSCHEMAS = 200

_DATE = "[1-9][0-9]{3}-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
_DATE = f"({_DATE}|[1-9][0-9](0[48]|[2468][048]|[13579][26])-02-29)"
_TIME = r"([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](\.[0-9]+)?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9])"
FORMAT_PATTERNS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "uuid": "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",
    "email": r"[A-Za-z0-9_+-]+(\.[A-Za-z0-9_+-]+)*@[A-Za-z0-9]+([.-][A-Za-z0-9]+)*",
    "uri": "[a-z][a-z0-9+.-]*:([A-Za-z0-9._~:/?@!$'()*+,;=-]|%[0-9A-F]{2})+",
}


class Parameters:
    """One tool's schema, rewritten so that any part of it can stand alone.

    Args:
        schema: The tool's parameters. They are not changed.
        for_xgrammar: Whether xgrammar will enforce what is left as JSON.
    """

    def __init__(self, schema: JsonSchema, *, for_xgrammar: bool) -> None:
        Spec.of("json", schema).check()
        self.schema = Schema(schema, schema)  # as the parser reads it
        self.root = root = copy.deepcopy(schema or {"properties": {}})
        self._for_xgrammar = for_xgrammar
        nodes = subschemas(root)
        for node in nodes:
            standardize_type(node)
        self._definitions = _gather_definitions(root, nodes)
        _close_objects(root, nodes)
        if for_xgrammar:
            _spell_out_dates(nodes)
        if not root.keys() & _BRANCHING:
            root["type"] = "object"
        elif self.schema.types() != {"object"}:
            raise ValueError("parameters that may be no object")

    def json(self, node: Any, barred: tuple[str, ...] = ()) -> Json:
        """The subschema `node`, left to the back end. The value's strings should hold no marker in `barred`."""
        schema = self._standalone(node)
        if self._for_xgrammar:  # a host gives xgrammar the tag unchecked
            XGRAMMAR_GAPS.check(schema)
        return Json(json.dumps(schema, ensure_ascii=False), barred)

    def can_spell_out(self, option: JsonSchema, depth: int) -> bool:
        """Whether `option`, inside `depth` lists and objects, is small enough to be written member by member."""
        size = inlined_size(self._standalone(option))
        return depth < _MOST_DEPTH and size is not None and size <= _MOST_SUBSCHEMAS

    def options(self, node: Any) -> list[JsonSchema]:
        """The options that together allow what the subschema `node` does."""
        found = []
        for count, branch in enumerate(self._branches(node)):
            if count >= _MOST_OPTIONS:
                raise ValueError(f"over {_MOST_OPTIONS} branches of one value")
            if "const" in branch or "enum" in branch:
                found += _option_per_value(branch)
            else:
                found += _option_per_type(branch)
        return found

    def _standalone(self, node: Any) -> JsonSchema:
        if not isinstance(node, dict):
            return {}
        return {**node, **self._definitions} if '"$ref"' in json.dumps(node) else node

    def _branches(self, node: Any) -> Iterator[JsonSchema]:
        """Schemas with no `$ref` and no branches that together allow what `node` does."""
        if not isinstance(node, dict):
            if node is not False:
                yield {}
            return
        if node.get("nullable") is True:
            yield {"type": "null"}
        keyword = next((keyword for keyword in _BRANCHING if keyword in node), "")
        rest = {key: value for key, value in node.items() if key in KEYWORDS | {"type"} and key != keyword}
        if not keyword:
            yield rest
            return
        if keyword in ("allOf", "oneOf"):  # taken apart only where they mean no more than `anyOf`
            XGRAMMAR_GAPS.check(self._standalone({keyword: node[keyword]}))
        alternatives = [resolve(node["$ref"], self._definitions)] if keyword == "$ref" else node[keyword]
        for alternative in alternatives:
            for branch in self._branches(alternative):
                if not _can_merge(rest, branch):
                    raise ValueError(f"`{keyword}` together with `{min(rest)}`")
                yield from self._branches(rest | branch)


def _gather_definitions(root: JsonSchema, nodes: list[JsonSchema]) -> JsonSchema:
    """Points every `$ref` into one new `$defs`, which is returned, and takes the old ones out of the root."""
    referring = [node for node in nodes if "$ref" in node]
    targets = {node["$ref"]: resolve(node["$ref"], root) for node in referring}
    names = {reference: f"d{number}" for number, reference in enumerate(targets)}
    for node in referring:
        node["$ref"] = f"#/$defs/{names[node['$ref']]}"
    for keyword in ("$defs", "definitions", "$id", "$schema"):
        root.pop(keyword, None)
    return {"$defs": {names[reference]: target for reference, target in targets.items()}}


def _close_objects(root: JsonSchema, nodes: list[JsonSchema]) -> None:
    """A tool has no use for a key that it does not name. Where objects combine, each may name only some."""
    combines = any("oneOf" in node or len(node.get("allOf", ())) > 1 for node in nodes)
    for node in [root] if combines else nodes:
        names_all = node.get("properties") and set(node.get("required", ())) <= set(node["properties"])
        if names_all and not node.keys() & _BRANCHING:
            node.setdefault("additionalProperties", False)
    if root.get("properties") == {} and not root.get("required"):
        root.setdefault("additionalProperties", False)


def _spell_out_dates(nodes: list[JsonSchema]) -> None:
    """xgrammar's own dates have 31 days in every month."""
    for node in nodes:
        if node.get("format") in ("date", "date-time") and "pattern" not in node:
            node["pattern"] = f"^{FORMAT_PATTERNS[node.pop('format')]}$"


def _can_merge(one: JsonSchema, other: JsonSchema) -> bool:
    """Whether the keywords of both, in one schema, mean what the two schemas mean together."""
    if one.keys() & _OF_TYPE["object"] and other.keys() & _OF_TYPE["object"]:
        return False
    return all(one[keyword] == other[keyword] for keyword in one.keys() & other.keys())


def _option_per_value(branch: JsonSchema) -> list[JsonSchema]:
    keyword = "const" if "const" in branch else "enum"
    if others := branch.keys() - {"type", keyword}:
        raise ValueError(f"`{min(others)}` beside an `enum` or a `const`")
    values = [branch["const"]] if keyword == "const" else branch["enum"]
    types = named_types(branch.get("type"))
    return [{"type": type_of(value), "const": value} for value in values if type_of(value) in types]


def _option_per_type(branch: JsonSchema) -> list[JsonSchema]:
    options = []
    for name in type_names(named_types(branch.get("type"))):
        of_other_types = _TYPED - _OF_TYPE.get(name, set())
        options.append({key: value for key, value in branch.items() if key not in of_other_types} | {"type": name})
    return options


def is_unrestricted(option: JsonSchema) -> bool:
    """Whether `option` allows every value of its type."""
    return option.keys() == {"type"}


def allow_only(option: JsonSchema, *keywords: str) -> None:
    """Raises where `option` has a keyword other than `type` and `keywords`."""
    if others := option.keys() - {"type", *keywords}:
        raise ValueError(f"`{min(others)}`")


def bounds(option: JsonSchema, lower: str, upper: str) -> tuple[int, int | None]:
    """The counts that `option` has under the keywords `lower` and `upper`, such as `minItems` and `maxItems`."""
    least, most = option.get(lower, 0), option.get(upper)
    if type(least) is int and least >= 0 and (most is None or (type(most) is int and most >= least)):
        return least, most
    raise ValueError(f"a `{lower}` and `{upper}` that no value fits")
