"""Turns a value in Python's spelling, or in brace notation, into JSON as it streams. Nothing is evaluated.

{'on': True, 'at': (1, 2,)}     ->  {"on": true, "at": [1, 2]}
{city:<q>Oslo<q>,days:2}        ->  {"city": "Oslo", "days": 2}      with the token quote `<q>`
"""

from __future__ import annotations

import functools
import re
import sys
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from ... import limits
from ..compile.patterns import MARKS
from .json_text import escaped, find_quote, quoted
from .reader import Mode, ValueReader, is_begun, may_become, partial_pattern

_CONSTANTS = {"True": "true", "False": "false", "None": "null", "true": "true", "false": "false", "null": "null"}
_CLOSERS = {"{": "}", "[": "]", "(": ")"}
_SIMPLE_ESCAPES = dict(zip("ntrbfav\\'\"\n", [*"\n\t\r\b\f\a\v\\'\"", ""], strict=True))

_SPACE = re.compile(r"\s*")
_WORD = re.compile(rf"[\w.+-]{{1,{limits.NUMBER_LENGTH}}}")
_BARE_KEY = re.compile(rf"[^:,(){{}}\[\]<\n{MARKS}]{{1,{limits.WORD_LENGTH}}}")
_OPENING_QUOTE = re.compile(r"""([rRuU]?)('''|\"\"\"|'|")""")
_DECIMAL = re.compile(r"(?:\+|(-))?(?=\.?\d)(\d*)(\.\d*)?([eE][+-]?\d+)?", re.ASCII)
_RADIX = re.compile(r"[+-]?0(?:[xX][0-9a-fA-F]{1,256}|[oO][0-7]{1,256}|[bB][01]{1,256})")
_LONG_ESCAPE = r"\\(?:[0-7]{3}|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|N\{[\w -]{1,99}\})"
_ESCAPE = re.compile(rf"{_LONG_ESCAPE}|\\(?:[0-7]{{1,2}}|[\s\S])")

# Where quotes may nest, these show that a quote closes its string.
_GAP, _NAME = r"\s{0,64}", r"[\w.-]{1,128}"
_AFTER_MEMBER = rf"{_GAP}[,:)\]}}]"
_NEXT_ARGUMENT = rf"{_GAP},{_GAP}{_NAME}{_GAP}="
_END_OF_CALL = rf"{_GAP}(?:,{_GAP})?\){_GAP}(?:,{_GAP})?(?:[\]<{MARKS}]|{_NAME}\()"
_AFTER_ARGUMENT = f"{_NEXT_ARGUMENT}|{_END_OF_CALL}"


class _Expect(Enum):
    VALUE = auto()
    KEY = auto()
    COLON = auto()
    COMMA = auto()


@dataclass(slots=True)
class _Bracket:
    """A list, tuple or object that is open."""

    closers: str
    is_object: bool
    has_comma: bool = False


@functools.cache
def _string_run(quote: str) -> Callable[[str, int, int], Any]:
    return re.compile(rf"[^{quote}\\]*").match


def _scalar(word: str) -> str | None:
    if word in _CONSTANTS:
        return _CONSTANTS[word]
    digits = re.sub(r"(?<=[0-9a-fA-F])_(?=[0-9a-fA-F])", "", word)
    if number := _DECIMAL.fullmatch(digits):
        sign, whole, fraction, exponent = number.groups("")
        return f"{sign}{whole.lstrip('0') or 0}{'.0' if fraction == '.' else fraction}{exponent}"
    return str(int(digits, 0)) if _RADIX.fullmatch(digits) else None


def _escape_as_json(escape: str) -> str:
    kind, rest = escape[1], escape[2:]
    if kind in _SIMPLE_ESCAPES:
        return escaped(_SIMPLE_ESCAPES[kind])
    if kind == "u" and rest:
        return escape  # as it is, so that the halves of a surrogate pair still join
    if kind == "N" and rest:
        try:
            return escaped(unicodedata.lookup(rest[1:-1]))
        except KeyError:
            return escaped(escape)
    code = int(escape[1:], 8) if kind in "01234567" else int(rest, 16) if rest else sys.maxunicode + 1
    return escaped(chr(code) if code <= sys.maxunicode else escape)


class LiteralReader(ValueReader):
    """Reads one value. With a `token_quote`, strings stand between two of it, unescaped, and keys may be bare.

    `is_arguments` says that the value is the whole object of the arguments, and not one member of it.
    """

    __slots__ = ("_comma", "_expect", "_is_arguments", "_nested", "_quote", "_raw", "_stack", "_token_quote")

    def __init__(
        self, out: list[str], token_quote: str = "", *, nested_quotes: bool = False, is_arguments: bool = False
    ) -> None:
        super().__init__(out)
        self._token_quote = token_quote
        self._nested = nested_quotes
        self._is_arguments = is_arguments
        self._expect = _Expect.VALUE
        self._comma = False  # written only once another member comes, since the last may be followed by one
        self._stack: list[_Bracket] = []
        self._quote = ""  # of the string that is open
        self._raw = False

    @property
    def mode(self) -> Mode:
        return (self._quote, self._raw, self._token_quote) if self._quote else None

    @mode.setter
    def mode(self, mode: Any) -> None:
        self._quote, self._raw, self._token_quote = mode

    def is_plain(self, text: str) -> bool:
        return self._quote[0] not in text

    def step(self, text: str, position: int, end: int, *, final: bool) -> int:
        if self._quote:
            return self._in_string(text, position, end, final=final)
        character = text[position]
        if character.isspace():
            return _SPACE.match(text, position, end).end()  # type: ignore[union-attr]
        if self._stack and character in self._stack[-1].closers:
            return self._close(position)
        if self._expect in (_Expect.COLON, _Expect.COMMA):
            return self._separator(character, position)
        nesting = self.depth if self._is_arguments else self.depth + 1
        if character in _CLOSERS and self._expect is _Expect.VALUE and nesting < limits.NESTING:
            self._open(character)
            return position + 1
        return self._string_or_word(text, position, end, final=final)

    def _begin(self, text: str) -> None:
        self.out.append(", " + text if self._comma else text)
        self._comma = False

    def _ended(self) -> None:
        self._expect = _Expect.COLON if self._expect is _Expect.KEY else _Expect.COMMA
        self.done = not self._stack

    def _open(self, character: str) -> None:
        is_object = character == "{" or (self._is_arguments and not self._stack)
        closers = ")}" if is_object and character == "(" else _CLOSERS[character]
        self._begin("{" if is_object else "[")
        self._stack.append(_Bracket(closers, is_object))
        self.depth += 1
        self._expect = _Expect.KEY if is_object else _Expect.VALUE

    def _close(self, position: int) -> int:
        bracket = self._stack[-1]
        lacks_value = bracket.is_object and self._expect in (_Expect.COLON, _Expect.VALUE)
        # `(1)` is no list, but the `[` has been sent.
        is_no_tuple = bracket.closers == ")" and not bracket.has_comma and self._expect is _Expect.COMMA
        if lacks_value or is_no_tuple:
            return self.fail(position)
        self.out.append("}" if bracket.is_object else "]")
        self._stack.pop()
        self.depth -= 1
        self._comma, self._expect = False, _Expect.VALUE
        self._ended()
        return position + 1

    def _separator(self, character: str, position: int) -> int:
        if character != (":" if self._expect is _Expect.COLON else ","):
            return self.fail(position)
        bracket = self._stack[-1]
        if character == ":":
            self.out.append(": ")
        else:
            self._comma = bracket.has_comma = True
        self._expect = _Expect.KEY if bracket.is_object and character == "," else _Expect.VALUE
        return position + 1

    def _string_or_word(self, text: str, position: int, end: int, *, final: bool) -> int:
        token, opening = self._token_quote, _OPENING_QUOTE.match(text, position, end)
        if token and text.startswith(token, position, end):
            self._quote, stop = token, position + len(token)
        elif is_begun(token, text, position, end):
            return position
        elif opening:
            self._raw, quote, stop = opening[1] in ("r", "R"), opening[2], opening.end()
            if not final and len(quote) == 1 and end - stop < 2 and text[stop:end] in ("", quote):
                return position  # it may yet be a triple quote
            self._quote = quote
        else:
            return self._word(text, position, end, final=final)
        self._begin('"')
        return stop

    def _word(self, text: str, position: int, end: int, *, final: bool) -> int:
        is_key = self._expect is _Expect.KEY
        is_bare_key = is_key and bool(self._token_quote)
        found = (_BARE_KEY if is_bare_key else _WORD).match(text, position, end)
        if not found:
            return self.fail(position)
        word = found[0].strip() if is_bare_key else _scalar(found[0])
        if found.end() == end and not (final and word):
            return position  # still arriving, or cut off: not wrong
        if not word or len(found[0]) == limits.NUMBER_LENGTH:
            return self.fail(position)
        self._begin(quoted(word) if is_key else word)
        self._ended()
        return found.end()

    def _in_string(self, text: str, position: int, end: int, *, final: bool) -> int:
        quote = self._quote
        if quote == self._token_quote:
            stop = find_quote(text, position, end, quote, final=final)
        else:
            stop = _string_run(quote[0])(text, position, end).end()
        if stop > position:
            self.out.append(escaped(text[position:stop]))
            return stop
        if text[position] == "\\" and quote != self._token_quote:
            return self._escape(text, position, end, final=final)
        return self._at_quote(text, position, end, final=final)

    def _at_quote(self, text: str, position: int, end: int, *, final: bool) -> int:
        quote = self._quote
        if not final and is_begun(quote, text, position, end):
            return position
        closes = text.startswith(quote, position, end)
        if closes and self._nested:
            pattern = partial_pattern(_AFTER_MEMBER if self._stack else _AFTER_ARGUMENT)
            follows = pattern.match(text, position + len(quote), end, partial=True)
            if follows and follows.partial and not final:
                return position
            closes = follows is not None
        if not closes:
            self.out.append(escaped(text[position]))
            return position + 1
        self.out.append('"')
        self._quote = ""
        self._ended()
        return position + len(quote)

    def _escape(self, text: str, position: int, end: int, *, final: bool) -> int:
        if not final and may_become(_LONG_ESCAPE, text, position, end):
            return position
        found = _ESCAPE.match(text, position, end)
        escape = found[0] if found else "\\"
        self.out.append(escaped(escape) if self._raw or not found else _escape_as_json(escape))
        return position + len(escape)


def python_as_json(text: str) -> str | None:
    """The JSON of a whole text that is one Python value."""
    reader = LiteralReader([])
    stop = reader.read(text, final=True)
    return "".join(reader.out) if reader.done and stop == len(text) else None
