"""Readers that pass text on as it stands: JSON, JSON inside a string, and arguments that have gone wrong.

They follow only strings and brackets, which is enough to know where a value ends. Whether it is valid is asked of
the standard library once it has.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any

from .json_text import LONGEST_ESCAPE, escaped, find_quote, unescaped
from .reader import Mode, ValueReader, is_begun

NO_STOPS = "(?!)"

_CONTROL = re.compile(r"[\0-\x1f]")
_ESCAPE_OR_CONTROL = re.compile(r"\\[\s\S]|([\0-\x1f])")
_WHOLE_ESCAPES = re.compile(r'(?:[^"\\]+|\\u[dD][89abAB]\w\w\\u\w{4}|\\u(?![dD][89abAB])\w{4}|\\[^u]){0,1000}')
_ESCAPES_AND_RUNS = re.compile(r"\\u[dD][89abAB]\w\w\\u\w{4}|\\u\w{4}|\\[\s\S]?|[^\\]+")
_DEEPEST_MODE = 8  # which bounds the number of the fast paths' caches


@functools.lru_cache(maxsize=256)
def _patterns(quotes: tuple[str, ...], brackets: str, stops: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    notable = re.escape(brackets + "".join(quote[0] for quote in quotes))
    return re.compile(f"{stops}|[{notable}]" if notable else stops), re.compile(stops)


@functools.cache
def _string_body(quote: str) -> Callable[[str, int, int], Any]:
    return re.compile(rf"[^{quote}\\]*(?:\\[\s\S][^{quote}\\]*){{0,1000}}").match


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
        self._brackets = brackets
        self._notable, self._stop = _patterns(quotes, brackets, stops)
        self._quote = ""  # of the string that is open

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
            self.depth += 1 if character in "{[(" else -1
            self.out.append(character)
            return position + 1
        found = self._notable.search(text, position + 1, end)
        stop = found.start() if found else end
        self.out.append(text[position:stop])
        return stop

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
        if quote == '"' and _CONTROL.search(piece):
            piece = _ESCAPE_OR_CONTROL.sub(lambda found: escaped(found[1]) if found[1] else found[0], piece)
        self.out.append(piece)
        return stop


class JsonReader(Scanner):
    """Reads one JSON object, array or string."""

    __slots__ = ()

    def __init__(self, out: list[str], brackets: str = "{}", stops: str = NO_STOPS) -> None:
        super().__init__(out, ('"',), brackets, stops)

    @property
    def mode(self) -> Mode:
        return (self._quote, self.depth, self._brackets, self._stop.pattern) if self.depth <= _DEEPEST_MODE else None

    @mode.setter
    def mode(self, mode: Any) -> None:
        self._quote, self.depth, self._brackets, stops = mode
        self._notable, self._stop = _patterns(self._quotes, self._brackets, stops)

    def is_plain(self, text: str) -> bool:
        return (self._quote and '"' not in text) or not self._stop.search(text)  # type: ignore[return-value]

    def step(self, text: str, position: int, end: int, *, final: bool) -> int:
        stop = Scanner.step(self, text, position, end, final=final)
        self.done = not (self.depth or self._quote)
        return stop


class WrappedJsonReader(ValueReader):
    """Passes on the JSON that a JSON string holds."""

    __slots__ = ("_inner", "_is_open", "_rest")

    def __init__(self, out: list[str]) -> None:
        super().__init__(out)
        self._inner = Scanner(out)
        self._is_open = False
        self._rest = ""  # decoded, and not yet passed on

    def step(self, text: str, position: int, end: int, *, final: bool) -> int:
        if text[position] == '"':
            self.done, self._is_open = self._is_open, True
            self.out.append(self._rest)
            return position + 1
        stop = _WHOLE_ESCAPES.match(text, position, end).end()  # type: ignore[union-attr]
        if stop == position:  # half a surrogate pair, a broken escape, or one that is still arriving
            if not final and end - position < LONGEST_ESCAPE:
                return position
            stop += 6 if re.match(r"\\u\w{4}", text[position : position + 6]) else 1
        for piece in self._decode(text[position:stop]):
            decoded = self._rest + piece
            self._rest = decoded[self._inner.read(decoded, final=False) :]
        return stop

    def _decode(self, text: str) -> list[str]:
        if (decoded := unescaped(text)) is not None:
            return [decoded]
        # Escape by escape, so that the text of a broken string does not depend on where it was cut.
        self.valid = False
        return [unescaped(piece) or piece for piece in _ESCAPES_AND_RUNS.findall(text)]
