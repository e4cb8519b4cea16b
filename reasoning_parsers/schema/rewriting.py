"""Rewrites a whole schema in place, so that a back end reads it as it is meant.

>>> schema = {"type": "object", "propertyNames": {"type": "string"}}
>>> drop_idle_keywords(schema)
>>> schema
{'type': 'object'}
"""

from __future__ import annotations

from typing import Any

from .. import limits
from .features import FORMATS, KEYWORDS, OF_TYPE, TYPED
from .strings import STRING_KEYWORDS, WHOLE_FORMATS, pattern_for_xgrammar
from .subschemas import JsonSchema, subschemas
from .types import named_types

_ANY_VALUE: tuple[Any, ...] = (True, {})
_IDLE_VALUES: dict[str, tuple[Any, ...]] = {
    "minLength": (0,),
    "minItems": (0,),
    "minProperties": (0,),
    "uniqueItems": (False,),
    "pattern": ("", ".*"),
    "propertyNames": (*_ANY_VALUE, {"type": "string"}),
    "patternProperties": ({},),
    "dependencies": ({},),
    "dependentRequired": ({},),
    "dependentSchemas": ({},),
    "unevaluatedItems": _ANY_VALUE,
    "unevaluatedProperties": _ANY_VALUE,
    "not": (False,),
}


def is_idle(keyword: str, schema: JsonSchema) -> bool:
    """Whether the `keyword` of one subschema rules out no value that a model could write."""
    value = schema[keyword]
    if keyword in TYPED and not any(keyword in OF_TYPE.get(name, ()) for name in named_types(schema.get("type"))):
        return True
    if keyword == "format":
        return not (isinstance(value, str) and value in FORMATS)
    if keyword in ("maxLength", "maxItems", "maxProperties"):  # generators write the largest integer for "no limit"
        return isinstance(value, int | float) and value > limits.SCHEMA_COUNT
    if keyword == "if":
        return not schema.keys() & {"then", "else"}
    if keyword == "propertyNames" and isinstance(value, dict):
        value = {key: part for key, part in value.items() if key in KEYWORDS | {"type"} and not is_idle(key, value)}
    return value in _IDLE_VALUES.get(keyword, ())


def drop_idle_keywords(root: JsonSchema) -> None:
    """Takes out each keyword that restricts nothing, since a back end may refuse it or be slowed by it."""
    for schema in subschemas(root):
        for keyword in [keyword for keyword in schema if is_idle(keyword, schema)]:
            del schema[keyword]


def spell_strings_for_xgrammar(root: JsonSchema) -> None:
    """Turns the limits of each string into one `pattern`.

    As they stand, xgrammar would allow no escape in such a string, no text around a match, and 31 days in every month.
    """
    for schema in subschemas(root):
        used = schema.keys() & STRING_KEYWORDS
        if used and "type" in schema and (used != {"format"} or schema["format"] in WHOLE_FORMATS):
            pattern = pattern_for_xgrammar(schema)
            for keyword in used:
                del schema[keyword]
            schema["pattern"] = pattern
