"""JSON as text: it is checked and passed on, never rebuilt, so the model's numbers, order and escapes stay."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, NoReturn

from ... import limits

quoted: Callable[[str], str] = json.encoder.encode_basestring


def _refuse(constant: str) -> NoReturn:
    raise ValueError(constant)


# Numbers are not converted: Python refuses an integer of 5,000 digits, which is valid JSON.
_DECODER = json.JSONDecoder(parse_int=len, parse_float=len, parse_constant=_refuse)
_LENIENT_DECODER = json.JSONDecoder(strict=False)  # it takes raw control characters
LONGEST_ESCAPE = 12  # a surrogate pair


def escaped(text: str) -> str:
    return quoted(text)[1:-1]


def unescaped(text: str) -> str | None:
    try:
        return str(_LENIENT_DECODER.decode(f'"{text}"'))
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
        return error.msg.startswith("Unterminated") or error.pos >= len(text) - LONGEST_ESCAPE
    except (ValueError, RecursionError):
        return False


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(limits.NESTING):
        members = (member for item in level for member in (item.values() if isinstance(item, dict) else item))
        level = [member for member in members if isinstance(member, dict | list)]
    return bool(level)


def find_quote(buffer: str, position: int, end: int, quote: str, *, final: bool) -> int:
    """Where a quote of several characters stands, or may be beginning."""
    found = buffer.find(quote, position, end)
    if found >= 0:
        return found
    if buffer.find(quote[0], position, end) < 0:
        return end
    begun = range(max(position, end - len(quote) + 1), end)
    return end if final else next((n for n in begun if quote.startswith(buffer[n:end])), end)


def is_arguments(text: str) -> bool:
    """Whether the text is a JSON object. An empty one counts, as the arguments of a call that has none."""
    return not text or (text.lstrip().startswith("{") and is_json(text.strip(" \t\r\n")))
