"""Turns a value in Python's spelling, or in brace notation, into JSON as it streams. Nothing is evaluated."""

from __future__ import annotations

import functools
import re
import sys
import unicodedata
from collections.abc import Callable
from typing import Any, ClassVar

from ... import limits
from ..compile.patterns import MARKS
from ..constants import Constants
from .json_text import Write, escaped, find_quote, quoted

_CONSTANTS = {"True": "true", "False": "false", "None": "null", "true": "true", "false": "false", "null": "null"}
_CLOSERS = {"{": "}", "[": "]", "(": ")"}
_SIMPLE_ESCAPES = dict(zip("ntrbfav\\'\"\n", [*"\n\t\r\b\f\a\v\\'\"", ""], strict=True))

_SPACE = re.compile(r"\s*")
_WORD = re.compile(rf"[\w.+-]{{1,{limits.NUMBER_LENGTH}}}")
_BARE_KEY = re.compile(rf"[^:,(){{}}\[\]<\n{MARKS}]{{1,{limits.WORD_LENGTH}}}")
_OPENING_QUOTE = re.compile(r"""([rRuU]?)('''|\"\"\"|'|")""")
_DECIMAL = re.compile(r"(?:\+|(-))?(?=\.?\d)(\d*)(\.\d*)?([eE][+-]?\d+)?", re.ASCII)
_RADIX = re.compile(r"[+-]?0(?:[xX][0-9a-fA-F]{1,256}|[oO][0-7]{1,256}|[bB][01]{1,256})")
_ESCAPE = re.compile(r"\\(?:[0-7]{1,3}|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|N\{[\w -]{1,99}\}|[\s\S])")
_SIMPLE_ESCAPE = re.compile(rf"\\([{re.escape(''.join(_SIMPLE_ESCAPES))}])")
_ESCAPE_BEGUN = re.compile(r"\\(?:[0-7]{1,2}|x\w?|u\w{0,3}|U\w{0,7}|N(?:\{[\w -]{0,99})?)?")
# What shows that a quote closes its string, where quotes may nest; then what could still come to that.
_AFTER_MEMBER = re.compile(r"\s{0,64}(?:([,:)\]}])|\Z)")
_AFTER_ARGUMENT = re.compile(
    r"(_,_NAME_=|_(?:,_)?\)_(?:,_)?(?:[\]<MARKS]|NAME\())|_(?:,_)?(?:\)_(?:,_)?(?:NAME)?|(?<=[,\s])NAME_)?\Z"
    .replace("_", r"\s{0,64}").replace("NAME", r"[\w.-]{1,128}").replace("MARKS", MARKS)
)  # fmt: skip


class _Expect(Constants):
    VALUE: ClassVar[_Expect]
    KEY: ClassVar[_Expect]
    COLON: ClassVar[_Expect]
    COMMA: ClassVar[_Expect]


@functools.cache
def _string_run(quote: str) -> Callable[[str, int, int], Any]:
    return re.compile(rf"[^{quote}\\]*").match


def string_piece(text: str, quote: str, has_escapes: bool) -> tuple[str, str] | None:
    """The JSON of text inside a string, and a last backslash that begins an escape. None where the text may close
    the string, or has more than simple escapes."""
    begun = "\\" * (has_escapes and (len(text) - len(text.rstrip("\\"))) % 2)
    text = text.removesuffix(begun)
    rest = _SIMPLE_ESCAPE.sub("", text) if has_escapes else text
    if quote in rest or "\\" in rest:
        return None
    return escaped(_SIMPLE_ESCAPE.sub(lambda found: _SIMPLE_ESCAPES[found[1]], text)), begun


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


class LiteralReader:
    """Reads one value. With a `token_quote`, strings stand between two of it, unescaped, and keys may be bare."""

    __slots__ = ("_comma", "_expect", "_nested", "_raw", "_token_quote", "done", "failed", "quote", "stack")

    def __init__(self, token_quote: str = "", nested_quotes: bool = False) -> None:
        self._token_quote = token_quote
        self._nested = nested_quotes
        self._expect = _Expect.VALUE
        self._comma = False  # written only once another member comes, since the last may be followed by one
        self._raw = False
        self.stack: list[tuple[str, bool, int]] = []  # closers allowed, whether an object, commas so far
        self.quote = ""
        self.done = self.failed = False

    @property
    def has_escapes(self) -> bool:
        """Of the string that is open."""
        return not self._raw and self.quote != self._token_quote

    def step(self, buffer: str, position: int, end: int, final: bool, write: Write, is_object: bool = False) -> int:
        """Consumes one token. It stays put to wait for more, and where it has `failed`."""
        if self.quote:
            return self._in_string(buffer, position, end, final, write)
        character = buffer[position]
        if character.isspace():
            return _SPACE.match(buffer, position, end).end()  # type: ignore[union-attr]
        if self.stack and character in self.stack[-1][0]:
            return self._close(position, write)
        if self._expect in (_Expect.COLON, _Expect.COMMA):
            return self._separator(character, position, write)
        depth = len(self.stack) + (not is_object)  # a lone value stands inside the object of the arguments
        if character in _CLOSERS and self._expect is _Expect.VALUE and depth < limits.NESTING:
            is_object = character == "{" or (is_object and not self.stack)
            self._begin("{" if is_object else "[", write)
            self.stack.append((_CLOSERS[character] + "}" * (is_object and character == "("), is_object, 0))
            self._expect = _Expect.KEY if is_object else _Expect.VALUE
            return position + 1
        return self._string_or_word(buffer, position, end, final, write)

    def _begin(self, text: str, write: Write) -> None:
        write(", " + text if self._comma else text)
        self._comma = False

    def _ended(self) -> None:
        self._expect = _Expect.COLON if self._expect is _Expect.KEY else _Expect.COMMA
        self.done = not self.stack

    def _close(self, position: int, write: Write) -> int:
        closers, is_object, commas = self.stack[-1]
        lacks_value = is_object and self._expect in (_Expect.COLON, _Expect.VALUE)
        # `(1)` is no list, but the `[` has been sent.
        self.failed = lacks_value or (closers == ")" and not commas and self._expect is _Expect.COMMA)
        if self.failed:
            return position
        write("}" if is_object else "]")
        self.stack.pop()
        self._comma, self._expect = False, _Expect.VALUE
        self._ended()
        return position + 1

    def _separator(self, character: str, position: int, write: Write) -> int:
        self.failed = character != (":" if self._expect is _Expect.COLON else ",")
        if self.failed:
            return position
        closers, is_object, commas = self.stack[-1]
        if character == ":":
            write(": ")
        else:
            self._comma, self.stack[-1] = True, (closers, is_object, commas + 1)
        self._expect = _Expect.KEY if is_object and character == "," else _Expect.VALUE
        return position + 1

    def _string_or_word(self, buffer: str, position: int, end: int, final: bool, write: Write) -> int:
        token, opening = self._token_quote, _OPENING_QUOTE.match(buffer, position, end)
        if token and buffer.startswith(token, position, end):
            self.quote, stop = token, position + len(token)
        elif end - position < len(token) and token.startswith(buffer[position:end]):
            return position
        elif opening:
            self._raw, quote, stop = opening[1] in ("r", "R"), opening[2], opening.end()
            if not final and len(quote) == 1 and end - stop < 2 and buffer[stop:end] in ("", quote):
                return position  # it may yet be a triple quote
            self.quote = quote
        else:
            return self._word(buffer, position, end, final, write)
        self._begin('"', write)
        return stop

    def _word(self, buffer: str, position: int, end: int, final: bool, write: Write) -> int:
        is_key = self._expect is _Expect.KEY
        bare_key = is_key and bool(self._token_quote)
        found = (_BARE_KEY if bare_key else _WORD).match(buffer, position, end)
        if found and found.end() == end and not final:
            return position
        text = found and (found[0].strip() if bare_key else _scalar(found[0]))
        if found and found.end() == end and not text:
            return position  # cut off, not wrong
        if not found or not text or len(found[0]) == limits.NUMBER_LENGTH:
            self.failed = True
            return position
        self._begin(quoted(text) if is_key else text, write)
        self._ended()
        return found.end()

    def _in_string(self, buffer: str, position: int, end: int, final: bool, write: Write) -> int:
        quote = self.quote
        if quote == self._token_quote:
            stop = find_quote(buffer, position, end, quote, final)
        else:
            stop = _string_run(quote[0])(buffer, position, end).end()
        if stop > position:
            write(escaped(buffer[position:stop]))
            return stop
        if buffer[position] == "\\" and quote != self._token_quote:
            return self._escape(buffer, position, end, final, write)
        closes = buffer.startswith(quote, position, end)
        if not closes and not final and end - position < len(quote) and quote.startswith(buffer[position:end]):
            return position
        if closes and self._nested:
            follows = (_AFTER_MEMBER if self.stack else _AFTER_ARGUMENT).match(buffer, position + len(quote), end)
            if follows and not follows[1] and not final:
                return position
            closes = follows is not None
        if not closes:
            write(escaped(buffer[position]))
            return position + 1
        write('"')
        self.quote = ""
        self._ended()
        return position + len(quote)

    def _escape(self, buffer: str, position: int, end: int, final: bool, write: Write) -> int:
        if not final and _ESCAPE_BEGUN.fullmatch(buffer, position, end):
            return position
        found = _ESCAPE.match(buffer, position, end)
        text = found[0] if found else "\\"
        write(escaped(text) if self._raw or not found else _escape_as_json(text))
        return position + len(text)


def python_as_json(text: str) -> str | None:
    """The JSON of a whole text that is one Python value."""
    reader, position = LiteralReader(), 0
    pieces: list[str] = []
    while position < len(text) and not reader.done:
        if position == (position := reader.step(text, position, len(text), True, pieces.append)):
            return None
    return "".join(pieces) if reader.done and position == len(text) else None
