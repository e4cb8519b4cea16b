"""Finds what a back end would compile without a word and then not enforce. A find is a `ValueError`.

It may assume that `check_schema` has passed.

>>> XGRAMMAR_GAPS.check({"type": "array", "uniqueItems": True})
Traceback (most recent call last):
ValueError: this back end cannot enforce `uniqueItems`
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from .overlap import Branches
from .patterns import without_anchors
from .subschemas import JsonSchema, subschemas, unenforced
from .types import TypeReader, named_types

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
_NO_EFFECT = [("uniqueItems", False), ("additionalProperties", True), ("required", [])]
_CLASHES = [("pattern", _LENGTHS), ("format", {"pattern", *_LENGTHS})]


@dataclass(frozen=True)
class Gaps:
    """A back end's gaps, on top of those that xgrammar and outlines share. llguidance reports its own.

    Args:
        ignored: Keywords that it does not enforce at all.
        clashes: Each a keyword, and the others together with which it is not enforced.
        check_subschema: Raises for any other gap in one subschema.
    """

    ignored: set[str]
    clashes: list[tuple[str, set[str]]]
    check_subschema: Callable[[JsonSchema], None]

    def check(self, root: JsonSchema) -> None:
        """Raises for the first feature of the whole schema `root` that would not be enforced."""
        branches, reader = Branches(root), TypeReader(root)
        for schema in subschemas(root):
            used = {key for key, value in schema.items() if key in KEYWORDS and (key, value) not in _NO_EFFECT}
            self._check_keywords(schema, used)
            if len(schema.get("allOf", ())) > 1:
                raise unenforced("`allOf` with several schemas")
            if not branches.are_disjoint(schema.get("oneOf", [])):
                raise unenforced("`oneOf` with branches that may overlap")
            if used & _ALONE and _type_narrows(schema, reader):
                raise unenforced(f"a `type` that narrows `{min(used & _ALONE)}`")
            without_anchors(schema.get("pattern", ""))
            self.check_subschema(schema)

    def _check_keywords(self, schema: JsonSchema, used: set[str]) -> None:
        if ignored := used & (_IGNORED | self.ignored):
            raise unenforced(f"`{min(ignored)}`")
        alone = [(keyword, used - {keyword}) for keyword in sorted(_ALONE)]
        for keyword, others in [*_CLASHES, *self.clashes, *alone]:
            if keyword in used and used & others:
                raise unenforced(f"`{keyword}` together with `{min(used & others)}`")
        if used & _NEED_TYPE and not schema.keys() & {"type", "properties", "items"}:
            raise unenforced(f"`{min(used & _NEED_TYPE)}` without a `type`")
        if "required" in used and not set(schema["required"]) <= set(schema.get("properties", ())):
            raise unenforced("a `required` name that is not in `properties`")


def _type_narrows(schema: JsonSchema, reader: TypeReader) -> bool:
    """Whether the schema would allow more if its `type` were not read."""
    if "type" not in schema:
        return False
    type_alone = {"type": schema["type"], "nullable": schema.get("nullable")}
    return not reader.types({**schema, "type": None}) <= reader.types(type_alone)


_FORMATS = {"date", "time", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri"}
_FORMATS |= {"uri-reference", "uri-template", "json-pointer", "relative-json-pointer"}


def _check_format(schema: JsonSchema) -> None:
    is_number = named_types(schema.get("type")) <= named_types("number")  # its `format`, like int32, is only a hint
    if "format" in schema and schema["format"] not in _FORMATS and not is_number:
        raise unenforced(f"the `format` {schema['format']!r}")


_KEY_RULES = {"properties", "additionalProperties", "patternProperties"}
XGRAMMAR_GAPS = Gaps(
    ignored=set(),
    clashes=[("propertyNames", _KEY_RULES), ("patternProperties", {"properties"})],
    check_subschema=_check_format,
)
