"""Finds what a back end would compile without a word and then not enforce. A find is a `ValueError`.

It may assume that `check_schema` has passed.

>>> XGRAMMAR_GAPS.check({"type": "array", "uniqueItems": True})
Traceback (most recent call last):
ValueError: this back end cannot enforce `uniqueItems`
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from .. import limits
from .overlap import Branches
from .patterns import atoms_of, without_anchors
from .subschemas import JsonSchema, Unenforceable, subschemas
from .types import TypeReader

BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
_LENGTHS = {"minLength", "maxLength"}
# Keywords that count only beside a `type`.
_NEED_TYPE = {*BOUNDS, *_LENGTHS, "pattern", "format", "required", "minItems", "maxItems", "prefixItems"}
_NEED_TYPE |= {"minProperties", "maxProperties", "patternProperties", "propertyNames", "additionalProperties"}
# Keywords beside which a back end reads no other.
_ALONE = {"$ref", "anyOf", "oneOf", "allOf", "enum", "const"}
_IGNORED = {"multipleOf", "uniqueItems", "contains", "not", "if", "$dynamicRef", "$recursiveRef", "dependencies"}
_IGNORED |= {"dependentRequired", "dependentSchemas", "unevaluatedItems", "unevaluatedProperties"}
# Every keyword but `type` that restricts a value.
KEYWORDS = _NEED_TYPE | _ALONE | _IGNORED | {"properties", "items"}
_OF_NUMBERS = {*BOUNDS, "multipleOf"}
# The keywords that restrict the values of one type, and say nothing of any other.
OF_TYPE = {
    "string": {*_LENGTHS, "pattern", "format"},
    "integer": _OF_NUMBERS,
    "number": _OF_NUMBERS,
    "array": {"items", "minItems", "maxItems", "prefixItems", "uniqueItems", "contains", "unevaluatedItems"},
    "object": {"properties", "required", "additionalProperties", "minProperties", "maxProperties"}
    | {"patternProperties", "propertyNames", "dependentRequired", "dependentSchemas", "unevaluatedProperties"},
}
TYPED = set().union(*OF_TYPE.values())
_GUIDANCE_FORMATS = {"date", "time", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri"}
# Any other `format`, such as `path` or `int32`, is only a hint.
FORMATS = _GUIDANCE_FORMATS | {"uri-reference", "uri-template", "json-pointer", "relative-json-pointer"}
_NO_EFFECT = [("uniqueItems", False), ("additionalProperties", True), ("required", [])]
_CLASHES = [("pattern", _LENGTHS), ("format", {"pattern", *_LENGTHS})]


@dataclass(frozen=True)
class Gaps:
    """A back end's gaps, on top of those that xgrammar and outlines share.

    Args:
        ignored: Keywords that it does not enforce at all.
        clashes: Each a keyword, and the others together with which it is not enforced.
        check_subschema: Raises for any other gap in one subschema.
    """

    ignored: set[str]
    clashes: list[tuple[str, set[str]]]
    check_subschema: Callable[[JsonSchema], None] | None = None

    def check(self, root: JsonSchema) -> None:
        """Raises for the first feature of the whole schema `root` that would not be enforced."""
        branches, reader = Branches(root), TypeReader(root)
        for schema in subschemas(root):
            used = {key for key, value in schema.items() if key in KEYWORDS and (key, value) not in _NO_EFFECT}
            self._check_keywords(schema, used)
            if len(schema.get("allOf", ())) > 1:
                raise Unenforceable("`allOf` with several schemas")
            if not branches.are_disjoint(schema.get("oneOf", [])):
                raise Unenforceable("`oneOf` with branches that may overlap")
            if used & _ALONE and _type_narrows(schema, reader):
                raise Unenforceable(f"a `type` that narrows `{min(used & _ALONE)}`")
            without_anchors(schema.get("pattern", ""))
            if self.check_subschema:
                self.check_subschema(schema)

    def _check_keywords(self, schema: JsonSchema, used: set[str]) -> None:
        if ignored := used & (_IGNORED | self.ignored):
            raise Unenforceable(f"`{min(ignored)}`")
        alone = [(keyword, used - {keyword}) for keyword in sorted(_ALONE)]
        for keyword, others in [*_CLASHES, *self.clashes, *alone]:
            if keyword in used and used & others:
                raise Unenforceable(f"`{keyword}` together with `{min(used & others)}`")
        if used & _NEED_TYPE and not schema.keys() & {"type", "properties", "items"}:
            raise Unenforceable(f"`{min(used & _NEED_TYPE)}` without a `type`")
        if "required" in used and not set(schema["required"]) <= set(schema.get("properties", ())):
            raise Unenforceable("a `required` name that is not in `properties`")


def _type_narrows(schema: JsonSchema, reader: TypeReader) -> bool:
    """Whether the schema would allow more if its `type` were not read."""
    if "type" not in schema:
        return False
    type_alone = {"type": schema["type"], "nullable": schema.get("nullable")}
    return not reader.types({**schema, "type": None}) <= reader.types(type_alone)


_KEY_RULES = {"properties", "additionalProperties", "patternProperties"}
XGRAMMAR_GAPS = Gaps(ignored=set(), clashes=[("propertyNames", _KEY_RULES), ("patternProperties", {"properties"})])

_GUIDANCE_LACKS = (_IGNORED - {"multipleOf"}) | {"propertyNames"}
_NOT_REGULAR = {"\\" + character for character in "bBk123456789"}


def check_for_guidance(root: JsonSchema) -> None:
    """Raises for the first feature of the whole schema `root` that llguidance lacks.

    llguidance would refuse it too, but only when it compiles, and in terms of the grammar that holds the schema.
    """
    schemas, branches = subschemas(root), Branches(root)
    check_item_counts(schemas)
    for schema in schemas:
        if lacking := schema.keys() & _GUIDANCE_LACKS:
            raise Unenforceable(f"`{min(lacking)}`")
        if schema.get("format", "date") not in _GUIDANCE_FORMATS:
            raise Unenforceable(f"the `format` {schema['format']!r}")
        if not branches.are_disjoint(schema.get("oneOf", [])):
            raise Unenforceable("`oneOf` with branches that may overlap")
        if _is_not_regular(schema.get("pattern", "")):
            raise Unenforceable(f"the `pattern` {schema['pattern']!r:.200}, which looks around or refers back")
        _check_property_counts(schema)


def check_item_counts(schemas: Iterable[JsonSchema]) -> None:
    """Refuses subschemas with more items than llguidance can write out, which takes it about a kilobyte for each."""
    stated = (schema.get(keyword) for schema in schemas for keyword in ("minItems", "maxItems"))
    if sum(count for count in stated if isinstance(count, int | float) and count > 0) > limits.SCHEMA_ITEMS:
        raise ValueError(f"its `minItems` and `maxItems` add up to more than the limit of {limits.SCHEMA_ITEMS:,}")


def _is_not_regular(pattern: str) -> bool:
    atoms = atoms_of(pattern)
    after_openers = ("".join(atoms[at + 1 : at + 4]) for at, atom in enumerate(atoms) if atom == "(")
    looks_around = any(text.startswith(("?=", "?!", "?<=", "?<!")) for text in after_openers)
    return looks_around or not _NOT_REGULAR.isdisjoint(atoms)


def _check_property_counts(schema: JsonSchema) -> None:
    """Beside optional properties, llguidance can count only as far as one, and only where there are no others."""
    keywords = schema.keys() & {"minProperties", "maxProperties"}
    if not keywords or set(schema.get("properties", ())) <= set(schema.get("required", ())):
        return
    most = len(schema.get("required", ())) + 1
    if schema.get("additionalProperties") is not False or any(schema[keyword] > most for keyword in keywords):
        raise Unenforceable(f"`{min(keywords)}` beside optional `properties`")
