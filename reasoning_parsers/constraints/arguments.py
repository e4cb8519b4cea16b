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

from .. import limits
from ..schema.features import BOUNDS, KEYWORDS, OF_TYPE, TYPED, XGRAMMAR_GAPS, check_for_guidance
from ..schema.regexes import exactly, regex_text
from ..schema.relaxing import relaxed
from ..schema.rewriting import drop_idle_keywords, spell_strings_for_xgrammar
from ..schema.strings import STRING_KEYWORDS, bars_escapes
from ..schema.subschemas import JsonSchema, gather_definitions, inlined_size, resolve, subschemas
from ..schema.types import Schema, named_types, standardize_type, type_names, type_of
from .form import Json
from .spec import Spec

_BRANCHING = ("$ref", "allOf", "anyOf", "oneOf")
_MOST_OPTIONS = 64  # of the branches of one value
# xgrammar's form cannot refer to itself or share a part, so what is deeper or larger than this is left as JSON.
_MOST_DEPTH = 5
_MOST_SUBSCHEMAS = 200
# Keys in any order take room, in nodes of the tree: so much for one tool, and so much for all of a request's.
_ROOM_OF_ONE = 3_000
_ROOM_OF_ALL = 30_000
_MOST_KEY_PATTERNS = 32  # llguidance compares each pair of them


class Parameters:
    """One tool's schema, rewritten so that any part of it can stand alone.

    Args:
        schema: The tool's parameters. They are not changed.
        for_xgrammar: Whether the back end is xgrammar, and not llguidance.
        is_relaxed: Whether what cannot be enforced is put in `left_out`, and no value of the schema may be blocked.
        tools: The number of tools in the constraint, among which its size is shared out.
    """

    def __init__(self, schema: JsonSchema, *, for_xgrammar: bool, is_relaxed: bool = False, tools: int = 1) -> None:
        self.schema = Schema(schema, schema)  # as the parser reads it
        self.for_xgrammar = for_xgrammar
        self.is_relaxed = is_relaxed
        self.left_out: set[str] = set()
        self.room = min(_ROOM_OF_ONE, _ROOM_OF_ALL // tools)
        schema = schema or {"properties": {}, "additionalProperties": False}
        if is_relaxed:
            # A definition may be written several times, so the counts that are kept stay well under the limit.
            most_items = limits.SCHEMA_COUNT if for_xgrammar else limits.SCHEMA_ITEMS // 10 // tools
            schema = relaxed(schema, self.left_out, for_xgrammar=for_xgrammar, most_items=most_items)
        Spec.of("json", schema).check()
        self.root = root = copy.deepcopy(schema)
        for node in subschemas(root):
            standardize_type(node)
        drop_idle_keywords(root)
        nodes = subschemas(root)
        self._definitions = {"$defs": gather_definitions(root)}
        _close_objects(root, nodes)
        if not root.keys() & _BRANCHING:
            root["type"] = "object"
        elif self.schema.types() != {"object"}:
            raise ValueError("parameters that may be no object")

    def json(self, node: Any, barred: tuple[str, ...] = ()) -> Json:
        """The subschema `node`, left to the back end. The value's strings should hold no marker in `barred`."""
        schema = json.loads(json.dumps(self._standalone(node)))
        parts = subschemas(schema)
        if "$defs" in schema:
            used = {part.get("$ref") for part in parts}
            schema["$defs"] = {name: part for name, part in schema["$defs"].items() if f"#/$defs/{name}" in used}
        has_keys = any(part.get("properties") for part in parts)
        if self.is_relaxed:
            for part in parts:
                self._loosen(part, is_whole_value=part is schema)
        if self.for_xgrammar:
            spell_strings_for_xgrammar(schema)
            XGRAMMAR_GAPS.check(schema)  # a host gives xgrammar the tag unchecked
        else:
            check_for_guidance(schema)
            for part in parts:
                if "oneOf" in part and "anyOf" not in part:  # they cannot overlap, which llguidance does not always see
                    part["anyOf"] = part.pop("oneOf")
        return Json(json.dumps(schema, ensure_ascii=False), barred, any_order=self.is_relaxed and has_keys)

    def too_narrow(self, option: JsonSchema) -> set[str]:
        """The keywords under which xgrammar blocks values of `option`: numbers with many decimals, or escapes."""
        if self.for_xgrammar and option.get("type") == "number":
            return BOUNDS & option.keys()
        if self.for_xgrammar and option.get("type") == "string" and "format" not in option and bars_escapes(option):
            return option.keys() & STRING_KEYWORDS
        return set()

    def has_long_strings(self) -> bool:
        """Whether the arguments must be spelled out for an argument's `maxLength` to allow escapes."""
        parts = subschemas({**self.root, **self._definitions})
        is_closed = not any(part.get("properties") and part.get("additionalProperties", True) for part in parts)
        return self.for_xgrammar and is_closed and any("maxLength" in part for part in parts)

    def _loosen(self, part: JsonSchema, *, is_whole_value: bool) -> None:
        """Makes the back end allow all values of one relaxed subschema, with their keys in any order."""
        for keyword in self.too_narrow(part):
            self.left_out.add(keyword)
            if not is_whole_value:  # `literals.py` allows the rest beside a whole value
                del part[keyword]
        if part.pop("required", None):
            self.left_out.add("required")
        if self.for_xgrammar or not (declared := part.pop("properties", None)):
            return
        if len(declared) <= _MOST_KEY_PATTERNS:
            part["patternProperties"] = {f"^{regex_text(exactly(key))}$": member for key, member in declared.items()}
        else:
            self.left_out.add("properties")
            part["additionalProperties"] = True

    def can_spell_out(self, option: JsonSchema, depth: int) -> bool:
        """Whether `option`, inside `depth` lists and objects, is small enough to be written member by member."""
        size = inlined_size(self._standalone(option))
        return depth < _MOST_DEPTH and size is not None and size <= _MOST_SUBSCHEMAS

    def options(self, node: Any) -> list[JsonSchema]:
        """The options that together allow what the subschema `node` does."""
        found = []
        for count, branch in enumerate(self._branches(node)):
            if count >= _MOST_OPTIONS and self.is_relaxed:
                self.left_out.add("anyOf")
                return _option_per_type({"type": type_names(Schema(node, self._definitions).types())})
            if count >= _MOST_OPTIONS:
                raise ValueError(f"`anyOf` or `oneOf` with over {_MOST_OPTIONS} branches of one value")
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


def any_arguments(*, for_xgrammar: bool) -> Parameters:
    """What stands for a relaxed schema that cannot be used at all."""
    parameters = Parameters({"type": "object"}, for_xgrammar=for_xgrammar, is_relaxed=True)
    parameters.left_out.add("parameters")
    return parameters


def _close_objects(root: JsonSchema, nodes: list[JsonSchema]) -> None:
    """A tool has no use for a key that it does not name. Where objects combine, each may name only some."""
    combines = any("oneOf" in node or len(node.get("allOf", ())) > 1 for node in nodes)
    for node in [root] if combines else nodes:
        names_all = node.get("properties") and set(node.get("required", ())) <= set(node["properties"])
        if names_all and not node.keys() & _BRANCHING:
            node.setdefault("additionalProperties", False)
    if root.get("properties") == {} and not root.get("required"):
        root.setdefault("additionalProperties", False)


def _can_merge(one: JsonSchema, other: JsonSchema) -> bool:
    """Whether the keywords of both, in one schema, mean what the two schemas mean together."""
    if one.keys() & OF_TYPE["object"] and other.keys() & OF_TYPE["object"]:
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
        of_other_types = TYPED - OF_TYPE.get(name, set())
        options.append({key: value for key, value in branch.items() if key not in of_other_types} | {"type": name})
    return options


def is_unrestricted(option: JsonSchema) -> bool:
    """Whether `option` allows every value of its type."""
    return all(keyword == "type" or value in ({}, []) for keyword, value in option.items()) and "const" not in option


def allow_only(option: JsonSchema, *keywords: str) -> None:
    """Raises where `option` has a keyword other than `type` and `keywords`."""
    if others := option.keys() - {"type", *keywords}:
        raise ValueError(f"`{min(others)}`")
