r"""The strings that a schema's `pattern`, `format`, `minLength` and `maxLength` allow.

>>> regex_text(StringLimits.of({"pattern": "^[a-z]+$", "maxLength": 8}).as_one_regex())
'[a-z]{1,8}'
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from .regexes import (
    ANY_CHARACTER,
    ANY_TEXT,
    Alternation,
    Characters,
    Concatenation,
    Regex,
    Repetition,
    length_range,
    read_pattern,
    regex_text,
)
from .subschemas import JsonSchema, Unenforceable, counts

STRING_KEYWORDS = ("pattern", "format", "minLength", "maxLength")

_DAY = "(0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31"
_YEAR = r"[1-9]\d\d\d|0[1-9]\d\d|00[1-9]\d|000[1-9]"
_FOURS = "0[48]|[2468][048]|[13579][26]"
_DATE = rf"(({_YEAR})-({_DAY})|(\d\d({_FOURS})|({_FOURS})00)-02-29)"
_TIME = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d+)?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)"
_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_MAILBOX_WORD = r"[\w!#$%&'*+/=?^`{|}~-]+"
_URI_TEXT = r"([\w.~:/?@!$&'()*+,;=-]|%[0-9a-fA-F]{2})*"
# These patterns allow what their format does, so they can stand for it.
WHOLE_FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "uuid": "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",
    "ipv4": rf"{_OCTET}(\.{_OCTET}){{3}}",
}
# These lack rare forms: a quoted mailbox, and an IP address in brackets.
_FORMAT_PATTERNS = WHOLE_FORMATS | {
    "email": rf"{_MAILBOX_WORD}(\.{_MAILBOX_WORD})*@[A-Za-z0-9]+((\.|-+)[A-Za-z0-9]+)*",
    "uri": f"[A-Za-z][A-Za-z0-9+.-]*:{_URI_TEXT}(#{_URI_TEXT})?",
}
_SHORT_ESCAPES = dict(zip('"\\\b\f\n\r\t', '"\\bfnrt', strict=True))
_MOST_COUNTED = 8  # characters that may each be an escape: xgrammar takes a tenth of a second for a mask among them
_CONTROLS = "".join(map(chr, range(0x20)))
# xgrammar bars every escape from a string whose pattern is all printable ASCII, and takes seconds over its counts.
# It matches any other pattern against the JSON text, so this is added, which matches nothing.
_AGAINST_JSON_TEXT = "é{0}"


class StringLimits(NamedTuple):
    """The strings of the tree `pattern` that have from `least` to `most` characters."""

    pattern: Regex
    least: int
    most: int | None

    @classmethod
    def of(cls, schema: JsonSchema) -> StringLimits:
        """The limits in one subschema. A length that its pattern implies is left out."""
        least, most = counts(schema, "minLength", "maxLength")
        pattern: Regex = ANY_TEXT
        if "format" in schema:
            if "pattern" in schema:
                raise Unenforceable("`format` together with `pattern`")
            pattern = _format_pattern(schema["format"])
        elif "pattern" in schema:
            pattern = read_pattern(schema["pattern"])
        shortest, longest = length_range(pattern)
        if least > longest or (most is not None and most < shortest):
            raise ValueError("a `minLength` or `maxLength` that no value of its `pattern` or `format` fits")
        return cls(pattern, least if least > shortest else 0, most if most is not None and most < longest else None)

    def as_one_regex(self) -> Regex:
        """All three limits in one tree. That is possible unless a length narrows a pattern of several parts."""
        pattern, least, most = self
        if not least and most is None:
            return pattern
        if not (isinstance(pattern, Repetition) and isinstance(pattern.item, Characters)):
            raise Unenforceable(f"`{'minLength' if least else 'maxLength'}` together with this `pattern` or `format`")
        return Repetition(pattern.item, max(least, pattern.least), pattern.most if most is None else most)


@cache
def _read_format(name: str) -> Regex:
    return read_pattern(f"^({_FORMAT_PATTERNS[name]})$")


def _format_pattern(name: str) -> Regex:
    if name not in _FORMAT_PATTERNS:
        raise Unenforceable(f"the `format` {name!r} here")
    return _read_format(name)


def pattern_for_xgrammar(schema: JsonSchema) -> str:
    """A `pattern` with which xgrammar allows the strings of `schema`, and their escapes unless `bars_escapes`."""
    return f"^{regex_text(_as_json_text(StringLimits.of(schema).as_one_regex()))}{_AGAINST_JSON_TEXT}$"


def bars_escapes(schema: JsonSchema) -> bool:
    """Whether `pattern_for_xgrammar` allows no escape in some part of the strings of `schema`."""
    trees = [StringLimits.of(schema).as_one_regex()]
    for tree in trees:
        if isinstance(tree, Repetition):
            if _is_long_count(tree) and isinstance(_as_json_text(tree.item), Alternation):
                return True
            trees.append(tree.item)
        elif not isinstance(tree, Characters):
            trees += tree.items
    return False


def json_text_from(least: int) -> Regex:
    """What stands between the quotes of a JSON string that has `least` characters or more."""
    return _as_json_text(Repetition(ANY_CHARACTER, least))


def _is_long_count(tree: Repetition) -> bool:
    return isinstance(tree.item, Characters) and max(tree.least, tree.most or 0) > _MOST_COUNTED


def _as_json_text(tree: Regex) -> Regex:
    if isinstance(tree, Characters):
        return _in_json(tree)
    if not isinstance(tree, Repetition):
        return type(tree)(tuple(map(_as_json_text, tree.items)))
    item = _as_json_text(tree.item)
    if _is_long_count(tree) and isinstance(item, Alternation):
        return Repetition(item.items[0], tree.least, tree.most)
    if isinstance(tree.item, Characters) and isinstance(item, Alternation) and tree.most is None:
        # xgrammar's masks are quick in a run of one class, and a hundred times slower in a loop of alternatives.
        run = Repetition(item.items[0])
        later = Repetition(Concatenation((Alternation(item.items[1:]), run)))
        return Concatenation((Repetition(item, tree.least, tree.least), run, later))
    return Repetition(item, tree.least, tree.most)


def _in_json(characters: Characters) -> Regex:
    """The ways to write one of the `characters` inside a JSON string."""
    options: list[Regex] = []
    if (plain := characters.without('"\\' + _CONTROLS)).ranges:
        options.append(plain)
    if letters := [letter for character, letter in _SHORT_ESCAPES.items() if character in characters]:
        options.append(read_pattern(rf"^\\{regex_text(Characters.of(letters))}$"))
    if characters == ANY_CHARACTER:
        options.append(read_pattern(r"^\\u([0-9a-ceA-CEfF][0-9a-fA-F]|[dD][0-7])[0-9a-fA-F]{2}$"))
        return Alternation(tuple(options))
    coded = [f"{ord(control):02x}" for control in _CONTROLS if control in characters and control not in _SHORT_ESCAPES]
    for high in sorted({code[0] for code in coded}):
        options.append(read_pattern(rf"^\\u00{high}[{''.join(code[1] for code in coded if code[0] == high)}]$"))
    return options[0] if len(options) == 1 else Alternation(tuple(options))
