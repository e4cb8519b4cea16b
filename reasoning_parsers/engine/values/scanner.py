"""Readers that pass text on as it stands: JSON, and JSON inside a string.

A `Scanner` follows only strings and brackets, which is enough to know where a value ends. A `JsonReader` also knows
what may come next, so it can mend a slip that has one reading (rule 31): `'` opens a string only where a key or a
value is due. From a fault that it cannot mend, it is no more than a `Scanner`. Valid JSON passes byte for byte.
Numbers and words are not checked, so the caller still asks `is_json`.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from enum import IntEnum, auto
from typing import Any

from . import slips
from .bare_words import PYTHON_CONSTANTS
from .escapes import Escapes, escape_as_json, escape_at, find_decoded
from .json_text import LONGEST_ESCAPE, escaped, find_quote, unescaped
from .reader import Mode, ValueReader, is_begun

NO_STOPS = "(?!)"

_CONTROL = re.compile(r"[\0-\x1f]")
_ESCAPE_OR_CONTROL = re.compile(r"\\[\s\S]|([\0-\x1f])")
_LONGEST_RUN = 256
_SPACE = re.compile(rf"[ \t\r\n]{{1,{_LONGEST_RUN}}}")
_WORD = re.compile(rf"[\w.+-]{{1,{_LONGEST_RUN}}}")
_PYTHON_CONSTANT = re.compile(rf"(?:{'|'.join(PYTHON_CONSTANTS)})\b")
_VALID_STRING_BODY = re.compile(r'[^"\\]*(?:\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})[^"\\]*){0,1000}')
_SINGLE_QUOTED_RUN = re.compile(rf"[^'\\]{{1,{_LONGEST_RUN}}}")
_START_OF_ITEM = re.compile(r'"[\w/-]')
_WHOLE_ESCAPES = re.compile(r'(?:[^"\\]+|\\u[dD][89abAB]\w\w\\u\w{4}|\\u(?![dD][89abAB])\w{4}|\\[^u]){0,1000}')
_ESCAPES_AND_RUNS = re.compile(r"\\u[dD][89abAB]\w\w\\u\w{4}|\\u\w{4}|\\[\s\S]?|[^\\]+")

# These bound the number of the fast paths' caches.
_DEEPEST_MODE = 6
_USUAL_COMMA = re.compile(r"(?:,(?:\r?\n)?(?: {0,24}|\t{1,6}))?")


@functools.lru_cache(maxsize=256)
def _patterns(quotes: tuple[str, ...], brackets: str, stops: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    notable = re.escape(brackets + "".join(quote[0] for quote in quotes))
    return re.compile(f"{stops}|[{notable}]" if notable else stops), re.compile(stops)


@functools.cache
def _string_body(quote: str) -> Callable[[str, int, int], Any]:
    return re.compile(rf"[^{quote}\\]*(?:\\[\s\S][^{quote}\\]*){{0,1000}}").match


def _escape_controls(body: str) -> str:
    """Escapes the raw control characters in a part of a JSON string."""
    if not _CONTROL.search(body):
        return body
    return _ESCAPE_OR_CONTROL.sub(lambda found: escaped(found[1]) if found[1] else found[0], body)


class Scanner(ValueReader):
    """Follows strings and brackets, and never ends by itself. It escapes raw control characters in strings.

    `brackets` are pairs. `stops` is the pattern of a character at which markup may begin, outside strings.
    """

    __slots__ = ("_brackets", "_notable", "_quote", "_quotes", "_stop")

    def __init__(
        self, out: list[str], quotes: tuple[str, ...] = ('"',), brackets: str = "", stops: str = NO_STOPS
    ) -> None:
        super().__init__(out)
        self._quotes = quotes
        self._quote = ""  # of the string that is open
        self._watch(brackets, stops)

    def _watch(self, brackets: str, stops: str) -> None:
        self._brackets = brackets
        self._notable, self._stop = _patterns(self._quotes, brackets, stops)

    def may_end_at(self, text: str, position: int) -> bool:
        return not self._quote and self._stop.match(text, position) is not None

    def step(self, text: str, position: int, end: int, *, final: bool) -> int:
        if self._quote:
            return self._in_string(text, position, end, final=final)
        character = text[position]
        for quote in self._quotes:
            if character == quote[0]:
                if text.startswith(quote, position, end):
                    self._quote = quote
                    self.out.append(quote)
                    return position + len(quote)
                if not final and is_begun(quote, text, position, end):
                    return position
        if character in self._brackets:
            self._count_bracket(character)
            self.out.append(character)
            return position + 1
        found = self._notable.search(text, position + 1, end)
        stop = found.start() if found else end
        self.out.append(text[position:stop])
        return stop

    def _count_bracket(self, character: str) -> None:
        self.depth += 1 if character in "{[(" else -1

    def _in_string(self, text: str, position: int, end: int, *, final: bool) -> int:
        quote = self._quote
        if len(quote) > 1:
            stop = find_quote(text, position, end, quote, final=final)
        else:
            stop = _string_body(quote)(text, position, end).end()
            if final and stop == position == end - 1 and text[stop] == "\\":
                stop = end
        if text.startswith(quote, stop, end):
            stop, self._quote = stop + len(quote), ""
        piece = text[position:stop]
        self.out.append(_escape_controls(piece) if quote == '"' else piece)
        return stop


class _Due(IntEnum):  # part of a mode, and an Enum is slow to hash
    VALUE = auto()
    FIRST_KEY = auto()  # of the outermost object, whose brace may be doubled
    KEY = auto()
    COLON = auto()
    COMMA = auto()  # or more of a number or a word
    COMMA_AFTER_STRING = auto()
    COMMA_AFTER_STRING_AND_SPACE = auto()
    SECOND_BRACE = auto()
    ANYTHING = auto()  # after a fault


class _Open(IntEnum):
    OBJECT = auto()
    DOUBLED_OBJECT = auto()
    LIST = auto()
    PARENTHESIS = auto()  # a tuple once it has a comma
    TUPLE = auto()


# Before Python 3.12, naming a member through its class costs as much as a call.
(
    _VALUE,
    _FIRST_KEY,
    _KEY,
    _COLON,
    _COMMA,
    _COMMA_AFTER_STRING,
    _COMMA_AFTER_STRING_AND_SPACE,
    _SECOND_BRACE,
    _ANYTHING,
) = _Due
_OBJECT, _DOUBLED_OBJECT, _LIST, _PARENTHESIS, _TUPLE = _Open
_NO_ESCAPES = Escapes.NONE
_KEYS = (_FIRST_KEY, _KEY)
_COMMAS = (_COMMA, _COMMA_AFTER_STRING, _COMMA_AFTER_STRING_AND_SPACE)
_OBJECTS = (_OBJECT, _DOUBLED_OBJECT)
_OPENERS = {"{": _OBJECT, "[": _LIST, "(": _PARENTHESIS}
_CLOSES = {"}": _OBJECTS, "]": (_LIST,), ")": (_PARENTHESIS, _TUPLE)}


class JsonReader(Scanner):
    """Reads one JSON object, array or string. `depth` counts only `brackets`, the pair that the value begins with."""

    __slots__ = ("_comma", "_escapes", "_expect", "_stack")

    def __init__(self, out: list[str], brackets: str = "{}", stops: str = NO_STOPS) -> None:
        super().__init__(out, ('"',), brackets, stops)
        self._expect = _VALUE  # in a string, what was expected at its start
        self._stack: list[_Open] = []
        self._comma = ""  # with the space after it: withheld, since it may be a trailing one
        self._escapes = _NO_ESCAPES  # of the string that is open

    @property
    def in_string(self) -> bool:
        return bool(self._quote)

    @property
    def mode(self) -> Mode:
        if not self.valid or len(self._stack) > _DEEPEST_MODE or not _USUAL_COMMA.fullmatch(self._comma):
            return None
        place = (self._expect, tuple(self._stack), self.depth, self._comma, self._quote, self._escapes)
        return place, self._brackets, self._stop.pattern

    @mode.setter
    def mode(self, mode: Any) -> None:
        place, brackets, stops = mode
        self._expect, stack, self.depth, self._comma, self._quote, self._escapes = place
        self._stack = list(stack)
        if brackets != self._brackets or stops != self._stop.pattern:
            self._watch(brackets, stops)

    def is_plain(self, text: str) -> bool:
        return (self._quote == '"' and '"' not in text) or not self._stop.search(text)

    def may_end_at(self, text: str, position: int) -> bool:
        """Markup counts between single quotes too: the first may be an apostrophe, which nothing will close."""
        if self._quote == '"' or not self._stop.match(text, position):
            return False
        return not self._is_python_punctuation(text[position])

    def flush(self) -> None:
        if self._comma:
            self.out.append(self._comma)
            self._comma = ""

    def step(self, text: str, position: int, end: int, *, final: bool) -> int:
        if self._expect is _ANYTHING:
            stop = super().step(text, position, end, final=final)
            self.done = not (self.depth or self._quote)
            return stop
        if self._quote:
            return self._string(text, position, end, final=final)
        if text[position] in " \t\r\n":
            return self._space(text, position, end)
        found = self._token(text, position, end, final=final)
        if found is not None:
            return found
        self.flush()
        self.valid, self._expect = False, _ANYTHING
        return self.step(text, position, end, final=final)

    def _is_python_punctuation(self, character: str) -> bool:
        if self._quote:
            return character in "'\\"
        if character == "'":
            return self._expect is _VALUE or self._expect in _KEYS
        if character == "(":
            return self._expect is _VALUE
        return character == ")" and self._can_close(character)

    def _run_end(self, run: re.Pattern[str], text: str, position: int, end: int) -> int:
        """A run also ends where markup may begin."""
        found = run.match(text, position, end)
        if not found:
            return position
        markup = self._stop.search(text, position + 1, found.end())
        return markup.start() if markup else found.end()

    def _write(self, text: str) -> None:
        self.out.append(self._comma + text)
        self._comma = ""

    # Between strings. A method that returns None has met a fault.

    def _space(self, text: str, position: int, end: int) -> int:
        stop = self._run_end(_SPACE, text, position, end)
        if self._comma and len(self._comma) + stop - position <= _LONGEST_RUN:
            self._comma += text[position:stop]
        else:
            self._write(text[position:stop])
        if self._expect is _COMMA_AFTER_STRING:
            self._expect = _COMMA_AFTER_STRING_AND_SPACE
        return stop

    def _token(self, text: str, position: int, end: int, *, final: bool) -> int | None:
        character = text[position]
        if character in "\"'":
            return self._open_string(text, position, end, final=final)
        if character in _OPENERS:
            fits = self._open(character)
        elif character in _CLOSES:
            fits = self._close(character)
        elif character in ",:":
            fits = self._separate(character)
        else:
            return self._word(text, position, end, final=final)
        if fits and character in self._brackets:
            self.depth += 1 if character in _OPENERS else -1
        return position + 1 if fits else None

    def _open(self, character: str) -> bool:
        if character == "{" and self._expect is _FIRST_KEY:
            self.mend(slips.DOUBLED_BRACES)
            self._stack[0], self._expect = _DOUBLED_OBJECT, _KEY
            return True
        if self._expect is not _VALUE:
            return False
        if character == "{":
            self._expect = _KEY if self._stack else _FIRST_KEY
        elif character == "(":
            self.mend(slips.PYTHON_SPELLING)
        self._write("{" if character == "{" else "[")
        self._stack.append(_OPENERS[character])
        return True

    def _can_close(self, character: str) -> bool:
        if not self._stack or self._stack[-1] not in _CLOSES[character]:
            return False
        if self._stack[-1] in _OBJECTS:
            return self._expect not in (_COLON, _VALUE)
        return self._stack[-1] is not _PARENTHESIS or self._expect is _VALUE  # `(1)` is no list

    def _close(self, character: str) -> bool:
        if not self._can_close(character):
            return False
        if self._comma:
            self._comma = self._comma[1:]
            self.mend(slips.PYTHON_SPELLING if character == ")" else slips.TRAILING_COMMA)
        if self._stack[-1] is _DOUBLED_OBJECT and self._expect is not _SECOND_BRACE:
            self.flush()
            self._expect = _SECOND_BRACE
            return True
        self._write("}" if character == "}" else "]")
        self._stack.pop()
        self._expect, self.done = _COMMA, not self._stack
        return True

    def _separate(self, character: str) -> bool:
        if character == ":" and self._expect is _COLON:
            self.out.append(":")
            self._expect = _VALUE
            return True
        if character == ":" or self._expect not in _COMMAS:
            return False
        if self._stack[-1] is _PARENTHESIS:
            self._stack[-1] = _TUPLE
        self._comma = ","
        self._expect = _KEY if self._stack[-1] in _OBJECTS else _VALUE
        return True

    def _word(self, text: str, position: int, end: int, *, final: bool) -> int | None:
        if not self._stack or self._expect not in (_VALUE, _COMMA):
            return None
        if self._expect is _VALUE and text[position].isupper():
            if not final and any(is_begun(word + " ", text, position, end) for word in PYTHON_CONSTANTS):
                return position
            if constant := _PYTHON_CONSTANT.match(text, position, end):
                self.mend(slips.PYTHON_SPELLING)
                self._write(PYTHON_CONSTANTS[constant[0]])
                self._expect = _COMMA
                return constant.end()
        stop = self._run_end(_WORD, text, position, end)
        if stop == position:
            return None
        self._write(text[position:stop])
        self._expect = _COMMA
        return stop

    def _open_string(self, text: str, position: int, end: int, *, final: bool) -> int | None:
        if self._expect in (_COMMA_AFTER_STRING, _COMMA_AFTER_STRING_AND_SPACE):
            if self._stack[-1] not in _OBJECTS:
                # No colon will confirm an item, and `["cut -d" " -f1"]` is one string with bare quotes in it.
                if not final and end - position == 1:
                    return position
                if self._expect is _COMMA_AFTER_STRING or not _START_OF_ITEM.match(text, position, end):
                    return None
            self.mend(slips.MISSING_COMMA)
            self._separate(",")
        if self._expect is not _VALUE and self._expect not in _KEYS:
            return None
        self._quote = text[position]
        if self._quote == "'":
            self.mend(slips.PYTHON_SPELLING)
        self._write('"')
        return position + 1

    # In a string

    def _string(self, text: str, position: int, end: int, *, final: bool) -> int:
        if text[position] == self._quote:
            self.out.append('"')
            self._quote, self._escapes, self.done = "", _NO_ESCAPES, not self._stack
            self._expect = _COMMA_AFTER_STRING if self._expect is _VALUE else _COLON
            return position + 1
        if self._quote == "'":
            stop = self._run_end(_SINGLE_QUOTED_RUN, text, position, end)
            piece = escaped(text[position:stop])
        else:
            stop = _VALID_STRING_BODY.match(text, position, end).end()  # type: ignore[union-attr]
            piece = _escape_controls(text[position:stop])
            if find_decoded(text, position, stop):
                self._note(Escapes.DECODED)
        if stop == position:
            return self._escape(text, position, end, final=final)
        self.out.append(piece)
        return stop

    def _escape(self, text: str, position: int, end: int, *, final: bool) -> int:
        escape = escape_at(text, position, end, self._quote, final=final)
        if escape is None:
            return position
        piece, kind = escape_as_json(escape, self._quote)
        self._note(kind)
        if self._escapes is Escapes.GUESS and self._quote == '"':
            piece = escape
        elif kind is Escapes.KEPT:
            self.mend(slips.UNKNOWN_ESCAPE)
        self.out.append(piece)
        return position + len(escape)

    def _note(self, kind: Escapes) -> None:
        if kind is not self._escapes:
            self._escapes |= kind
            self.valid = self.valid and self._escapes is not Escapes.GUESS


class WrappedJsonReader(ValueReader):
    """Passes on the JSON that a JSON string holds, with the same mends."""

    __slots__ = ("_after", "_inner", "_is_open", "_rest")

    def __init__(self, out: list[str]) -> None:
        super().__init__(out)
        self._inner = JsonReader(out)
        self._is_open = False
        self._rest = ""  # decoded, and not yet passed on
        self._after: list[str] = []  # what follows whole JSON, which waits since it makes the call incomplete

    def flush(self) -> None:
        self._pass_on("", final=True)
        self._inner.flush()
        self.out += self._after
        self._after.clear()

    def step(self, text: str, position: int, end: int, *, final: bool) -> int:
        if text[position] == '"':
            self.done, self._is_open = self._is_open, True
            self.flush()
            return position + 1
        stop = _WHOLE_ESCAPES.match(text, position, end).end()  # type: ignore[union-attr]
        if stop == position:  # half a surrogate pair, a broken escape, or one that is still arriving
            if not final and end - position < LONGEST_ESCAPE:
                return position
            stop += 6 if re.match(r"\\u\w{4}", text[position : position + 6]) else 1
        for piece in self._decode(text[position:stop]):
            self._pass_on(piece, final=False)
        return stop

    def _pass_on(self, piece: str, *, final: bool) -> None:
        inner, decoded = self._inner, self._rest + piece
        self._rest = decoded[inner.read(decoded, final=final) :]
        if inner.done:
            self._after.append(self._rest)
            self._rest = ""
        self.mends, self.valid = inner.mends, self.valid and inner.valid

    def _decode(self, text: str) -> list[str]:
        if (decoded := unescaped(text)) is not None:
            return [decoded]
        # Escape by escape, so that the text of a broken string does not depend on where it was cut.
        self.valid = False
        return [unescaped(piece) or piece for piece in _ESCAPES_AND_RUNS.findall(text)]
