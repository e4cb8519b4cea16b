"""JSON as text: it is checked and passed on, never rebuilt, so the model's numbers, order and escapes stay."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Callable
from typing import Any, NoReturn

from ... import limits

Write = Callable[[str], object]
quoted: Callable[[str], str] = json.encoder.encode_basestring


def _refuse(constant: str) -> NoReturn:
    raise ValueError(constant)


# Numbers are not converted: Python refuses an integer of 5,000 digits, which is valid JSON.
_DECODER = json.JSONDecoder(parse_int=len, parse_float=len, parse_constant=_refuse)
_CONTROL = re.compile(r"[\0-\x1f]")
_ESCAPE_OR_CONTROL = re.compile(r"\\[\s\S]|([\0-\x1f])")
_WHOLE_ESCAPES = re.compile(r'(?:[^"\\]+|\\u[dD][89abAB]\w\w\\u\w{4}|\\u(?![dD][89abAB])\w{4}|\\[^u]){0,1000}')
_LONGEST_ESCAPE = 12  # a surrogate pair


def escaped(text: str) -> str:
    return quoted(text)[1:-1]


def unescaped(text: str) -> str | None:
    try:
        return str(json.loads(f'"{text}"', strict=False))
    except ValueError:
        return None


def value_end(text: str, start: int = 0) -> int | None:
    """Where the valid JSON value that begins at `start` ends."""
    try:
        value, end = _DECODER.raw_decode(text, start)
    except (ValueError, RecursionError):
        return None
    brackets = end - start > 2 * limits.NESTING and text.count("[", start, end) + text.count("{", start, end)
    return None if brackets > limits.NESTING and _too_deep(value) else end


def is_json(text: str) -> bool:
    return value_end(text) == len(text)


def may_become_json(text: str) -> bool:
    try:
        return _DECODER.raw_decode(text)[1] == len(text)
    except json.JSONDecodeError as error:
        return error.msg.startswith("Unterminated") or error.pos >= len(text) - _LONGEST_ESCAPE
    except (ValueError, RecursionError):
        return False


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(limits.NESTING):
        members = (member for item in level for member in (item.values() if isinstance(item, dict) else item))
        level = [member for member in members if isinstance(member, dict | list)]
    return bool(level)


def find_quote(buffer: str, position: int, end: int, quote: str, final: bool) -> int:
    """Where a quote of several characters stands, or may be beginning."""
    found = buffer.find(quote, position, end)
    if found >= 0:
        return found
    begun = range(max(position, end - len(quote) + 1), end)
    return end if final else next((n for n in begun if quote.startswith(buffer[n:end])), end)


@functools.lru_cache(maxsize=256)
def _patterns(quotes: tuple[str, ...], brackets: str, stops: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    notable = re.escape(brackets + "".join(quote[0] for quote in quotes))
    return re.compile(f"{stops}|[{notable}]" if notable else stops), re.compile(stops)


@functools.cache
def _string_body(quote: str) -> Callable[[str, int, int], Any]:
    return re.compile(rf"[^{quote}\\]*(?:\\[\s\S][^{quote}\\]*){{0,1000}}").match


class Scanner:
    """Follows strings and brackets through text that it passes on. It escapes raw control characters in strings."""

    __slots__ = ("_brackets", "_notable", "_quotes", "_stop", "depth", "quote")

    def __init__(self, quotes: tuple[str, ...], brackets: str, stops: str, depth: int = 0) -> None:
        """`brackets` are pairs. `stops` is the pattern of a character that the caller wants to see, outside strings."""
        self._quotes = quotes
        self._brackets = brackets
        self._notable, self._stop = _patterns(quotes, brackets, stops)
        self.depth = depth
        self.quote = ""

    def is_stop(self, buffer: str, position: int) -> bool:
        return not self.quote and self._stop.match(buffer, position) is not None

    def step(self, buffer: str, position: int, end: int, final: bool, write: Write) -> int:
        """Consumes part of a string, a quote, a bracket or a run without one. It stays put to wait for more."""
        if self.quote:
            return self._in_string(buffer, position, end, final, write)
        character = buffer[position]
        for quote in self._quotes:
            if character == quote[0]:
                if buffer.startswith(quote, position, end):
                    self.quote = quote
                    write(quote)
                    return position + len(quote)
                if not final and end - position < len(quote) and quote.startswith(buffer[position:end]):
                    return position
        if character in self._brackets:
            self.depth += 1 if character in "{[(" else -1
            write(character)
            return position + 1
        found = self._notable.search(buffer, position + 1, end)
        stop = found.start() if found else end
        write(buffer[position:stop])
        return stop

    def _in_string(self, buffer: str, position: int, end: int, final: bool, write: Write) -> int:
        if len(self.quote) > 1:
            stop = find_quote(buffer, position, end, self.quote, final)
        else:
            stop = _string_body(self.quote)(buffer, position, end).end()
            stop = end if final and stop == position == end - 1 and buffer[stop] == "\\" else stop
        is_json_string = self.quote == '"'
        if buffer.startswith(self.quote, stop, end):
            stop, self.quote = stop + len(self.quote), ""
        text = buffer[position:stop]
        if is_json_string and _CONTROL.search(text):
            text = _ESCAPE_OR_CONTROL.sub(lambda found: escaped(found[1]) if found[1] else found[0], text)
        write(text)
        return stop


class Unwrapper:
    """Passes on the JSON that a JSON string holds, from just after its opening quote."""

    __slots__ = ("_inner", "_rest", "closed", "valid")

    def __init__(self) -> None:
        self._inner = Scanner(('"',), "", "(?!)")
        self._rest = ""
        self.closed = False
        self.valid = True

    def step(self, buffer: str, position: int, end: int, final: bool, write: Write) -> int:
        stop = _WHOLE_ESCAPES.match(buffer, position, end).end()  # type: ignore[union-attr]
        if buffer[position] == '"':
            self.closed = True
            write(self._rest)
            return position + 1
        if stop == position:  # half a surrogate pair, a broken escape, or one that is still arriving
            if not final and end - position < _LONGEST_ESCAPE:
                return position
            stop += 6 if re.match(r"\\u\w{4}", buffer[position : position + 6]) else 1
        for piece in self._pieces(buffer[position:stop]):
            self._pass_on(piece, write)
        return stop

    def _pieces(self, text: str) -> list[str]:
        if (decoded := unescaped(text)) is not None:
            return [decoded]
        # Escape by escape, so that the text of a broken string does not depend on where it was cut.
        self.valid = False
        pieces = re.findall(r"\\u[dD][89abAB]\w\w\\u\w{4}|\\u\w{4}|\\[\s\S]?|[^\\]+", text)
        return [unescaped(piece) or piece for piece in pieces]

    def _pass_on(self, piece: str, write: Write) -> None:
        text, position = self._rest + piece, 0
        while position < len(text) and (stop := self._inner.step(text, position, len(text), False, write)) > position:
            position = stop
        self._rest = text[position:]
