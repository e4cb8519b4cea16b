"""Turns a value in Python's spelling, or in brace notation, into JSON as it streams. Nothing is evaluated.

{'on': True, 'at': (1, 2,)}     ->  {"on": true, "at": [1, 2]}
{city:<q>Oslo<q>,days:2}        ->  {"city": "Oslo", "days": 2}      with the token quote `<q>`

Brace notation is mended as JSON is (rule 31), and its token quote may be doubled, or missing before a string. If a
closing quote is missing, the next opening quote seems to close the string. So nothing is mended after a string that
ends as the text before an opening quote does.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from ... import limits
from ...schema.types import UNKNOWN, Schema
from ..compile.patterns import MARKS
from . import slips
from .bare_words import scalar, wants_string, word_or_string
from .escapes import Escapes, escape_as_json, escape_at, python_escape_as_json, python_escape_at
from .json_text import escaped, find_quote, quoted, unescaped
from .reader import CLOSING_BRACKETS, Mode, ValueReader, is_begun, partial_pattern

_SPACE = re.compile(r"\s*")
_ESCAPE = re.compile(r"\\[\s\S]")
_WORD = re.compile(rf"[\w.+-]{{1,{limits.NUMBER_LENGTH}}}")
_BARE_KEY = re.compile(rf"[^:,(){{}}\[\]<\n{MARKS}]{{1,{limits.WORD_LENGTH}}}")
_OPENING_QUOTE = re.compile(r"""([rRuU]?)('''|\"\"\"|'|")""")
_BARE_TEXT = re.compile(rf"""[^,(){{}}\[\]<"'\n{MARKS}]{{0,{limits.NUMBER_LENGTH}}}""")
_GAP_AND_NEXT = re.compile(r"\s{0,64}([\s\S]?)")
_AFTER_EMPTY_STRING = re.compile(rf"[,:)\]}}<{MARKS}]")
_BEFORE_OPENING_QUOTE = ":,[{"

# Where quotes may nest, these show that a quote closes its string.
_GAP, _NAME = r"\s{0,64}", r"[\w.-]{1,128}"
_AFTER_MEMBER = rf"{_GAP}[,:)\]}}]"
_NEXT_ARGUMENT = rf"{_GAP},{_GAP}{_NAME}{_GAP}="
_END_OF_CALL = rf"{_GAP}(?:,{_GAP})?\){_GAP}(?:,{_GAP})?(?:[\]<{MARKS}]|{_NAME}\()"
# The call's brackets have slipped, and markup or the next call follows all the same.
_MARKUP, _NEXT_CALL = rf"<[^\s\w=/!?]|[{MARKS}]", rf",{_GAP}{_NAME}\((?:\)|{_NAME}=)"
_END_OF_BROKEN_CALL = rf"[\s)\]]{{0,64}}(?:{_MARKUP}|{_NEXT_CALL})"
_AFTER_ARGUMENT = f"{_NEXT_ARGUMENT}|{_END_OF_CALL}|{_END_OF_BROKEN_CALL}"
_NEXT_KEY = rf"""["']|[@$]?{_NAME}{_GAP}:"""


class _Expect(Enum):
    VALUE = auto()
    KEY = auto()
    COLON = auto()
    COMMA = auto()
    SECOND_CLOSER = auto()  # of doubled braces


# Before Python 3.12, naming a member through its class costs as much as a call.
_VALUE, _KEY, _COLON, _COMMA, _SECOND_CLOSER = _Expect
_NO_ESCAPES = Escapes.NONE


@dataclass(slots=True)
class _Bracket:
    """A list, tuple or object that is open."""

    closers: str
    is_object: bool
    schema: Schema
    commas: int = 0
    key: str = ""  # of the member that is being read
    is_doubled: bool = False


@functools.cache
def _string_run(quote: str) -> Callable[[str, int, int], Any]:
    return re.compile(rf"[^{quote}\\]*").match


class LiteralReader(ValueReader):
    """Reads one value. With a `token_quote`, strings stand between two of it, unescaped, and keys may be bare.

    `is_arguments` says that the value is the whole object of the arguments, and not one member of it. `schema` is
    that of the value. It says where a bare word is a string, in brace notation.
    """

    __slots__ = (
        "_comma", "_escapes", "_expect", "_is_arguments", "_key", "_may_mend", "_nested", "_quote", "_raw", "_schema",
        "_stack", "_token_quote",
    )  # fmt: skip

    def __init__(
        self,
        out: list[str],
        token_quote: str = "",
        *,
        nested_quotes: bool = False,
        is_arguments: bool = False,
        schema: Schema = UNKNOWN,
    ) -> None:
        super().__init__(out)
        self._token_quote = token_quote
        self._nested = nested_quotes
        self._is_arguments = is_arguments
        self._expect = _VALUE
        self._comma = False  # written only once another member comes, since the last may be followed by one
        self._stack: list[_Bracket] = []
        self._quote = ""  # of the string that is open
        self._raw = False
        self._escapes = _NO_ESCAPES
        self._schema = schema if token_quote else UNKNOWN
        self._key: list[str] = []  # the JSON of a quoted key so far
        self._may_mend = False  # in brace notation, the last thing read is a string that is sure to end where it seems

    @property
    def mode(self) -> Mode:
        if not self._quote or self._expect is _KEY:
            return None
        return self._quote, self._raw, self._token_quote, self._escapes, self._may_mend

    @mode.setter
    def mode(self, mode: Any) -> None:
        self._quote, self._raw, self._token_quote, self._escapes, self._may_mend = mode

    @property
    def awaited(self) -> str:
        return "".join(bracket.closers[0] for bracket in self._stack)

    def is_plain(self, text: str) -> bool:
        """Not where the string may end, since the mode does not say what it stands in."""
        if self._quote == self._token_quote:
            return find_quote(text, 0, len(text), self._quote, final=False) == len(text)
        return self._quote[0] not in _ESCAPE.sub("", text)

    def step(self, text: str, position: int, end: int, *, final: bool) -> int:
        if self._quote:
            return self._in_string(text, position, end, final=final)
        character = text[position]
        if character.isspace():
            return _SPACE.match(text, position, end).end()  # type: ignore[union-attr]
        if self._stack and character in self._stack[-1].closers:
            return self._close(position)
        if character in ")]}":
            return self.fail(position)
        if self._expect is _COMMA and character != "," and self._may_mend:
            return self._after_string(text, position, end, final=final)
        if self._expect not in (_KEY, _VALUE):
            return self._separator(character, position)
        if character == "{" and self._may_double():
            self.mend(slips.DOUBLED_BRACES)
            self._stack.append(_Bracket("}", is_object=True, schema=self._schema, is_doubled=True))
            self.depth += 1
            return position + 1
        nesting = self.depth if self._is_arguments else self.depth + 1
        if character in CLOSING_BRACKETS and self._expect is _VALUE and nesting < limits.NESTING:
            self._open(character)
            return position + 1
        return self._string_or_word(text, position, end, final=final)

    def _begin(self, text: str) -> None:
        self.out.append(", " + text if self._comma else text)
        self._comma = self._may_mend = False

    def _place(self) -> Schema:
        """The schema of the value that comes next."""
        if not self._stack:
            return self._schema
        bracket = self._stack[-1]
        if bracket.schema is UNKNOWN:
            return UNKNOWN
        return bracket.schema.member(bracket.key) if bracket.is_object else bracket.schema.item(bracket.commas)

    def _ended(self) -> None:
        self._expect = _COLON if self._expect is _KEY else _COMMA
        self.done = not self._stack

    def _open(self, character: str) -> None:
        is_object = character == "{" or (self._is_arguments and not self._stack)
        closers = ")}" if is_object and character == "(" else CLOSING_BRACKETS[character]
        self._begin("{" if is_object else "[")
        self._stack.append(_Bracket(closers, is_object, self._place()))
        self.depth += 1
        self._expect = _KEY if is_object else _VALUE

    def _may_double(self) -> bool:
        is_first_key = self._expect is _KEY and len(self._stack) == 1 and not self._stack[0].commas
        return is_first_key and self._is_arguments and bool(self._token_quote)

    def _close(self, position: int) -> int:
        bracket = self._stack[-1]
        lacks_value = bracket.is_object and self._expect in (_COLON, _VALUE)
        # `(1)` is no list, but the `[` has been sent.
        is_no_tuple = bracket.closers == ")" and not bracket.commas and self._expect is _COMMA
        if lacks_value or is_no_tuple:
            return self.fail(position)
        self._stack.pop()
        self.depth -= 1
        self._comma = self._may_mend = False
        if bracket.is_doubled:
            self._expect = _SECOND_CLOSER
        else:
            self.out.append("}" if bracket.is_object else "]")
            self._expect, self.done = _COMMA, not self._stack
        return position + 1

    def _separator(self, character: str, position: int) -> int:
        if character == ":" and self._expect is _COLON:
            self.out.append(": ")
            self._expect = _VALUE
        elif character == "," and self._expect is _COMMA:
            self._next_member()
        else:
            return self.fail(position)
        return position + 1

    def _next_member(self) -> None:
        bracket = self._stack[-1]
        bracket.commas += 1
        self._comma = True
        self._expect = _KEY if bracket.is_object else _VALUE

    def _after_string(self, text: str, position: int, end: int, *, final: bool) -> int:
        """Where a comma is due, the string's quote may stand again, or the next member may begin."""
        token = self._token_quote
        following = _after_token(token, text, position, end, final=final)
        if following is None:
            return position
        if following and following in ",)]}":
            self.mend(slips.DOUBLED_QUOTE)
            self._may_mend = False
            return position + len(token)
        if not following:
            key = partial_pattern(_NEXT_KEY).match(text, position, end, partial=True)
            if not (key and self._stack[-1].is_object):
                return self.fail(position)
            if key.partial:
                return position
        self.mend(slips.MISSING_COMMA)
        self._next_member()
        return self._string_or_word(text, position, end, final=final)

    def _string_or_word(self, text: str, position: int, end: int, *, final: bool) -> int:
        token, opening = self._token_quote, _OPENING_QUOTE.match(text, position, end)
        if token and text.startswith(token, position, end):
            stop = position + len(token)
            following = _after_token(token, text, stop, end, final=final)
            if following is None:
                return position
            if following and not _AFTER_EMPTY_STRING.match(following):
                self.mend(slips.DOUBLED_QUOTE)
                stop += len(token)
            self._quote = token
        elif is_begun(token, text, position, end):
            return position
        elif opening:
            self._raw, quote, stop = opening[1] in ("r", "R"), opening[2], opening.end()
            if not final and len(quote) == 1 and end - stop < 2 and text[stop:end] in ("", quote):
                return position  # it may yet be a triple quote
            self._quote = quote
        elif token and self._expect is _VALUE and wants_string(schema := self._place()):
            return self._bare_string(schema, text, position, end, final=final)
        else:
            return self._word(text, position, end, final=final)
        self._begin('"')
        self._escapes, self._may_mend = _NO_ESCAPES, bool(token)
        return stop

    def _word(self, text: str, position: int, end: int, *, final: bool) -> int:
        is_key = self._expect is _KEY
        is_bare_key = is_key and bool(self._token_quote)
        found = (_BARE_KEY if is_bare_key else _WORD).match(text, position, end)
        if not found:
            return self.fail(position)
        if found.end() == end and not final:
            return position  # still arriving
        word = found[0].strip() if is_bare_key else scalar(found[0])
        if found.end() == end and not word:
            return position  # cut off: not wrong
        if not word or len(found[0]) == limits.NUMBER_LENGTH:
            return self.fail(position)
        if is_key:
            self._stack[-1].key = word
        self._begin(quoted(word) if is_key else word)
        self._ended()
        return found.end()

    def _bare_string(self, schema: Schema, text: str, position: int, end: int, *, final: bool) -> int:
        """A word where the schema wants a string, or a string that has only its closing quote."""
        stop = _BARE_TEXT.match(text, position, end).end()  # type: ignore[union-attr]
        bare = text[position:stop]
        following = _after_token(self._token_quote, text, stop, end, final=final)
        if following is None or stop == end:
            return position  # still arriving, or cut off: not wrong
        if bare and following and following in ",)]}":
            self.mend(slips.MISSING_QUOTE)
            value, stop = quoted(bare), stop + len(self._token_quote)
        elif len(bare) < limits.NUMBER_LENGTH and (word := word_or_string(bare.rstrip(), schema)):
            value = word
        else:
            return self.fail(position)
        self._begin(value)
        self._ended()
        return stop

    def _write(self, piece: str) -> None:
        """Writes the JSON of a part of a string."""
        self.out.append(piece)
        if self._expect is _KEY:
            self._key.append(piece)

    def _in_string(self, text: str, position: int, end: int, *, final: bool) -> int:
        quote = self._quote
        if quote == self._token_quote:
            stop = find_quote(text, position, end, quote, final=final)
        else:
            stop = _string_run(quote[0])(text, position, end).end()
        if stop > position:
            run = text[position:stop]
            self._write(escaped(run))
            if self._token_quote and (visible := run.rstrip()):
                self._may_mend = visible[-1] not in _BEFORE_OPENING_QUOTE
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
            self._write(escaped(text[position]))
            return position + 1
        self.out.append('"')
        self._quote = ""
        if self._expect is _KEY:
            self._stack[-1].key = unescaped("".join(self._key)) or ""
            self._key.clear()
        self._ended()
        return position + len(quote)

    def _escape(self, text: str, position: int, end: int, *, final: bool) -> int:
        quote, is_python = self._quote[0], self._raw or not self._token_quote
        if is_python:
            escape = python_escape_at(text, position, end, final=final)
        else:
            escape = escape_at(text, position, end, quote, final=final)
        if escape is None:
            return position
        if is_python:
            piece = escaped(escape) if self._raw else python_escape_as_json(escape)
        else:
            piece, kind = escape_as_json(escape, quote)
            self._escapes |= kind
            if self._escapes is Escapes.GUESS:
                return self.fail(position)
            if kind is Escapes.KEPT:
                self.mend(slips.UNKNOWN_ESCAPE)
        self._write(piece)
        return position + len(escape)


def _after_token(token: str, text: str, position: int, end: int, *, final: bool) -> str | None:
    """The next visible character after a token quote at `position`. "" with no such quote, None if yet unknown."""
    if not text.startswith(token, position, end):
        return None if not final and is_begun(token, text, position, end) else ""
    following = _GAP_AND_NEXT.match(text, position + len(token), end)[1]  # type: ignore[index]
    return following or ("" if final else None)


def python_as_json(text: str) -> str | None:
    """The JSON of a whole text that is one Python value."""
    reader = LiteralReader([])
    stop = reader.read(text, final=True)
    return "".join(reader.out) if reader.done and stop == len(text) else None
