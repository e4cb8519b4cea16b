"""A tool's JSON Schema, taken apart for the formats that do not write JSON. What cannot be is a `ValueError`."""

from __future__ import annotations

import copy
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

from ..schema.features import KEYWORDS, XGRAMMAR_GAPS
from ..schema.patterns import atom_matches, atoms_of, without_anchors
from ..schema.subschemas import JsonSchema as Schema
from ..schema.subschemas import resolve, subschemas
from ..schema.types import Schema as Place
from .form import Json, none_of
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

_DATE = "[1-9][0-9]{3}-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
_DATE = f"({_DATE}|[1-9][0-9](0[48]|[2468][048]|[13579][26])-02-29)"
_TIME = r"([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](\.[0-9]+)?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9])"
_FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "uuid": "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",
    "email": r"[A-Za-z0-9_+-]+(\.[A-Za-z0-9_+-]+)*@[A-Za-z0-9]+([.-][A-Za-z0-9]+)*",
    "uri": "[a-z][a-z0-9+.-]*:([A-Za-z0-9._~:/?@!$'()*+,;=-]|%[0-9A-F]{2})+",
}


class Parameters:
    """One tool's schema, with every `$ref` pointing into `definitions`, so that any part can stand alone."""

    def __init__(self, schema: Schema, for_xgrammar: bool) -> None:
        Spec.of("json", schema).check()
        self.place, self._for_xgrammar = Place(schema, schema), for_xgrammar
        root = copy.deepcopy(schema or {"properties": {}})
        nodes = subschemas(root)
        targets = {node["$ref"]: resolve(node["$ref"], root) for node in nodes if "$ref" in node}
        names = {reference: f"d{n}" for n, reference in enumerate(targets)}
        self._definitions = {"$defs": {names[reference]: target for reference, target in targets.items()}}
        # A tool has no use for a key that it does not name. Where objects combine, each may name only some.
        combines = any("oneOf" in node or len(node.get("allOf", ())) > 1 for node in nodes)
        for node in nodes:
            names_all = node.get("properties") and {*node.get("required", ())} <= {*node["properties"]}
            if names_all and not node.keys() & _BRANCHING and (node is root or not combines):
                node.setdefault("additionalProperties", False)
            if "$ref" in node:
                node["$ref"] = f"#/$defs/{names[node['$ref']]}"
            if for_xgrammar and node.get("format") in ("date", "date-time") and "pattern" not in node:
                node["pattern"] = f"^{_FORMATS[node.pop('format')]}$"  # its own has 31 days in every month
        for keyword in ("$defs", "definitions", "$id", "$schema"):
            root.pop(keyword, None)
        if root.get("properties") == {} and not root.get("required"):
            root.setdefault("additionalProperties", False)
        if not root.keys() & _BRANCHING:
            root["type"] = "object"
        elif self.place.types() != {"object"}:
            raise ValueError("parameters that may be no object")
        self.root = root

    def whole(self, node: Any) -> Schema:
        node = node if isinstance(node, dict) else {}
        return {**node, **self._definitions} if '"$ref"' in json.dumps(node) else node

    def json(self, node: Any, barred: tuple[str, ...] = ()) -> Json:
        """Left to the back end. A host gives xgrammar the tag unchecked, so its gaps are looked for here."""
        if self._for_xgrammar:
            XGRAMMAR_GAPS.check(self.whole(node))
        return Json(json.dumps(self.whole(node), ensure_ascii=False), barred)

    def options(self, node: Any) -> list[Schema]:
        """Schemas of one `type` each, with no branches, that together allow what `node` does."""
        found = []
        for count, branch in enumerate(self._branches(node)):
            if count >= _MOST_OPTIONS:
                raise ValueError(f"over {_MOST_OPTIONS} branches of one value")
            types = Place({"type": branch.get("type")}, None).types()
            if "const" in branch or "enum" in branch:
                if others := branch.keys() - {"type", "const" if "const" in branch else "enum"}:
                    raise ValueError(f"`{min(others)}` beside an `enum` or a `const`")
                values = [branch["const"]] if "const" in branch else branch["enum"]
                found += [{"type": kind, "const": value} for value in values if (kind := _type_of(value)) in types]
                continue
            for kind in sorted(types - {"integer"} if "number" in types else types):
                foreign = _TYPED - _OF_TYPE.get(kind, set())
                found.append({key: value for key, value in branch.items() if key not in foreign} | {"type": kind})
        return found

    def _branches(self, node: Any) -> Iterator[Schema]:
        if not isinstance(node, dict):
            yield from [{}] * (node is not False)
            return
        yield from [{"type": "null"}] * (node.get("nullable") is True)
        keyword = next((keyword for keyword in _BRANCHING if keyword in node), "")
        rest = {key: value for key, value in node.items() if key in KEYWORDS | {"type"} and key != keyword}
        if not keyword:
            yield rest
            return
        if keyword in ("allOf", "oneOf"):  # taken apart only where they mean no more than `anyOf`
            XGRAMMAR_GAPS.check(self.whole({keyword: node[keyword]}))
        for option in [resolve(node["$ref"], self._definitions)] if keyword == "$ref" else node[keyword]:
            for branch in self._branches(option):
                both_objects = all(part.keys() & _OF_TYPE["object"] for part in (rest, branch))
                if both_objects or any(rest.get(key, value) != value for key, value in branch.items()):
                    raise ValueError(f"`{keyword}` together with `{min(rest)}`")
                yield from self._branches(rest | branch)


def _type_of(value: Any) -> str:
    return max(Place({"const": value}, None).types())  # a float is a "number", and no "integer"


def only(option: Schema, *keywords: str) -> None:
    if others := option.keys() - {"type", *keywords}:
        raise ValueError(f"`{min(others)}`")


def bounds(option: Schema, lower: str, upper: str) -> tuple[int, int | None]:
    least, most = option.get(lower, 0), option.get(upper)
    if (
        type(least) is not int
        or type(most) not in (int, type(None))
        or not 0 <= least <= (least if most is None else most)
    ):
        raise ValueError(f"a `{lower}` and `{upper}` that no value fits")
    return least, most


def string_pattern(option: Schema, unsafe: set[str]) -> str:
    """What a string with limits must match. xgrammar cannot bar a marker from a regex, so its first character goes."""
    if option.keys() <= {"type", "minLength", "maxLength"}:
        least, most = bounds(option, "minLength", "maxLength")
        return f"{none_of(unsafe)}{{{least},{'' if most is None else most}}}"
    only(option, "pattern" if "pattern" in option else "format")
    pattern = option["pattern"] if "pattern" in option else _FORMATS.get(option["format"])
    if pattern is None:
        raise ValueError(f"the `format` {option['format']!r}")

    def narrow(atom: str) -> str:
        atom = {".": r"[^\n\r]", r"\S": r"[^\s]", r"\D": r"[^\d]", r"\W": r"[^\w]"}.get(atom, atom)
        if atom.startswith("[^"):
            return none_of(unsafe)[:-1] + re.sub("^-", r"\\-", atom[2:])
        atom = f"[{atom}]" if atom in (r"\d", r"\w") else atom
        if atom in unsafe or (len(atom) > 1 and atom != "(?:" and atom_matches(atom, unsafe)):
            raise ValueError(f"the `pattern` {pattern!r}, in which {atom} may begin markup")
        # These two are ASCII in JSON Schema, and not in llguidance.
        return re.sub(r"\\.", lambda found: {r"\d": "0-9", r"\w": "A-Za-z0-9_"}.get(found[0], found[0]), atom)

    atoms = atoms_of(without_anchors(pattern))
    if ("(", "?") in itertools.pairwise(atoms):
        raise ValueError(f"`(?` in the `pattern` {pattern!r}")
    return f"({''.join(map(narrow, atoms))})"
