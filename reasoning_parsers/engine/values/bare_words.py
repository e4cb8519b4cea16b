"""Values that stand without quotes, in Python or brace notation."""

from __future__ import annotations

import re

from ...schema.types import ANY, UNKNOWN, Schema
from .json_text import is_json, quoted

PYTHON_CONSTANTS = {"True": "true", "False": "false", "None": "null"}
_CONSTANTS = PYTHON_CONSTANTS | {word: word for word in PYTHON_CONSTANTS.values()}

_DIGIT_SEPARATOR = re.compile(r"(?<=[0-9a-fA-F])_(?=[0-9a-fA-F])")
_DECIMAL = re.compile(r"(?:\+|(-))?(?=\.?\d)(\d*)(\.\d*)?([eE][+-]?\d+)?", re.ASCII)
_RADIX = re.compile(r"[+-]?0(?:[xX][0-9a-fA-F]{1,256}|[oO][0-7]{1,256}|[bB][01]{1,256})")
# Any colon but that of a URL or a time may follow a key, whose comma is missing.
_find_second_word = re.compile(r"\s|(?<!\d):(?!//)|(?<=\d):(?!\d|//)").search


def scalar(word: str) -> str | None:
    """The JSON of a constant or a number."""
    if word in _CONSTANTS:
        return _CONSTANTS[word]
    digits = _DIGIT_SEPARATOR.sub("", word) if "_" in word else word
    if number := _DECIMAL.fullmatch(digits):
        sign, whole, fraction, exponent = number.groups("")
        return f"{sign}{whole.lstrip('0') or 0}{'.0' if fraction == '.' else fraction}{exponent}"
    return str(int(digits, 0)) if _RADIX.fullmatch(digits) else None


def wants_string(schema: Schema) -> bool:
    types = ANY if schema is UNKNOWN else schema.types()
    return "string" in types and types != ANY


def word_or_string(word: str, schema: Schema) -> str | None:
    """Rule 33: where the schema `wants_string`, one bare word is a string, unless it spells another allowed type."""
    if not word or _find_second_word(word):
        return None
    types, constant = schema.types(), _CONSTANTS.get(word)
    if constant == "null":
        fits = "null" in types or schema.defaults_to_null
    elif constant:
        fits = "boolean" in types
    else:
        fits = is_json(word) and ("integer" if word.lstrip("-").isdigit() else "number") in types
    return (constant or word) if fits else quoted(word)
