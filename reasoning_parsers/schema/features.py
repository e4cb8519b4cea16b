"""Finds what a back end would compile without a word and then not enforce. A find is a `ValueError`."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

from .overlap import Branches, types
from .subschemas import Schema, subschemas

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
_GROUP_OPENERS = ("(", "(?:")


@dataclass(frozen=True)
class Gaps:
    """A back end's gaps, on top of those that xgrammar and outlines share. llguidance reports its own."""

    ignored: set[str]
    clashes: list[tuple[str, set[str]]]
    check_subschema: Callable[[Schema], None]

    def check(self, root: Schema) -> None:
        branches = Branches(root)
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
            if not branches.are_disjoint(schema.get("oneOf", [])):
                raise unenforced("`oneOf` with branches that may overlap")
            options = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf") or [{**schema, "type": None}]
            if "type" in schema and used & _ALONE and not branches.types_of(options) <= types(schema):
                raise unenforced(f"a `type` that narrows `{min(used & _ALONE)}`")
            without_anchors(schema.get("pattern", ""))
            self.check_subschema(schema)


def without_anchors(regex: str) -> str:
    """The same regex for a whole match. Neither back end enforces an anchor, or an escape that it does not know."""
    atoms = REGEX_ATOM.findall(regex)
    _check_anchor("^", atoms, _GROUP_OPENERS, (")",))
    _check_anchor("$", atoms[::-1], (")",), _GROUP_OPENERS)
    for atom in atoms:
        if re.fullmatch(r"\\[ABGHKNQRXZbhz]", atom):
            raise unenforced(f"`{atom}` in a regex")
    return "".join(atom for atom in atoms if atom not in "^$")


def _check_anchor(anchor: str, atoms: list[str], openers: tuple[str, ...], closers: tuple[str, ...]) -> None:
    """An anchor says nothing new only where no text can stand between it and the edge at which `atoms` start."""
    at_edge, groups, anchored_depth = True, [True], 0
    for atom, following in zip(atoms, [*atoms[1:], ""], strict=False):
        if atom in openers:
            groups.append(at_edge)
        elif atom == "|":
            at_edge = groups[-1]
        elif atom == anchor and at_edge:
            anchored_depth = len(groups)
        else:
            closes = atom in closers and len(groups) > 1
            if atom == anchor or (closes and anchored_depth == len(groups) and following in ("*", "+", "{")):
                raise unenforced(f"`{anchor}` inside a regex")
            at_edge = False
            del groups[len(groups) - closes :]
            anchored_depth = min(anchored_depth, len(groups))


def unenforced(feature: str) -> ValueError:
    return ValueError(f"this back end cannot enforce {feature}")


_FORMATS = {"date", "time", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri"}
_FORMATS |= {"uri-reference", "uri-template", "json-pointer", "relative-json-pointer"}


def _check_format(schema: Schema) -> None:
    if schema.get("format", "date") not in _FORMATS and schema.get("type") not in ("integer", "number"):
        raise unenforced(f"the `format` {schema['format']!r}")


_KEY_RULES = {"properties", "additionalProperties", "patternProperties"}
XGRAMMAR_GAPS = Gaps(set(), [("propertyNames", _KEY_RULES), ("patternProperties", {"properties"})], _check_format)
