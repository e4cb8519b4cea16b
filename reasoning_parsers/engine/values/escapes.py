r"""What a backslash in a quoted string comes to in JSON.

In Python notation, Python decides. Elsewhere an unknown escape keeps its backslash (rule 31): the model wrote `\d` as
it stands. If the same string has `\t`, that may be a tab or the start of `\temp`, and either reading is a guess.
"""

from __future__ import annotations

import re
import sys
import unicodedata
from enum import IntFlag

from .json_text import escaped
from .reader import may_become

_SIMPLE = dict(zip("ntrbfav\\'\"\n", [*"\n\t\r\b\f\a\v\\'\"", ""], strict=True))
_LONG_PYTHON = r"\\(?:[0-7]{3}|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|N\{[\w -]{1,99}\})"
_PYTHON = re.compile(rf"{_LONG_PYTHON}|\\(?:[0-7]{{1,2}}|[\s\S])?")
_LONG_JSON = r"\\u[0-9a-fA-F]{4}"
_JSON = re.compile(rf"{_LONG_JSON}|\\[\s\S]?")

find_decoded = re.compile(r"\\[\\bfnrt]").search


class Escapes(IntFlag):  # part of a mode, and a Flag is slow to hash
    """The kinds of escape that a string has had."""

    NONE = 0
    DECODED = 1  # which would be wrong, had the model written its backslashes as they stand
    KEPT = 2
    GUESS = DECODED | KEPT


def python_escape_at(text: str, position: int, end: int, *, final: bool) -> str | None:
    """The escape at a backslash, or None while it is arriving."""
    if not final and may_become(_LONG_PYTHON, text, position, end):
        return None
    return _PYTHON.match(text, position, end)[0]  # type: ignore[index]


def python_escape_as_json(escape: str) -> str:
    kind, rest = escape[1:2], escape[2:]
    if kind in _SIMPLE:
        return escaped(_SIMPLE[kind])
    if kind == "u" and rest:
        return escape  # as it is, so that the halves of a surrogate pair still join
    if kind == "N" and rest:
        try:
            return escaped(unicodedata.lookup(rest[1:-1]))
        except KeyError:
            return escaped(escape)
    code = int(escape[1:], 8) if _is_octal(escape) else int(rest, 16) if rest else sys.maxunicode + 1
    return escaped(chr(code) if code <= sys.maxunicode else escape)


def escape_at(text: str, position: int, end: int, quote: str, *, final: bool) -> str | None:
    """The escape at a backslash, or None while it is arriving. Double quotes are JSON's, and single ones Python's."""
    if quote != '"':
        return python_escape_at(text, position, end, final=final)
    if not final and may_become(_LONG_JSON, text, position, end):
        return None
    return _JSON.match(text, position, end)[0]  # type: ignore[index]


def escape_as_json(escape: str, quote: str) -> tuple[str, Escapes]:
    """The JSON and the kind of an escape that `escape_at` found."""
    kind, is_long = escape[1:2], len(escape) > 2
    if find_decoded(escape):
        return escape, Escapes.DECODED
    if kind in ("", '"', "/") or (kind == "u" and is_long):  # "" is a backslash at which the output was cut off
        return escape, Escapes.NONE
    if quote == '"':
        return escaped(escape), Escapes.GUESS if kind == "'" else Escapes.KEPT
    if kind == "'":
        return kind, Escapes.NONE
    if kind in "av\n" or _is_octal(escape):  # Python knows these, but `\apps` and `\1` hardly mean what it says
        return escaped(escape), Escapes.GUESS
    return (python_escape_as_json(escape), Escapes.DECODED) if is_long else (escaped(escape), Escapes.KEPT)


def _is_octal(escape: str) -> bool:
    return "0" <= escape[1:2] <= "7"
