"""One call while it is being read: its name, its id, and the JSON text of its arguments."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable

from ...grammar.settings import ID_FIELD
from ...message import ToolCall
from ...schema.types import UNKNOWN, Schema
from ..values.json_text import is_json, quoted, unescaped
from .fields import GrowingText

_ALPHANUMERIC = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
_BYTE_TO_ALPHANUMERIC = (_ALPHANUMERIC * 5)[:256]
_WRAPPER_KEYS = ("arguments", "input")


@functools.lru_cache(maxsize=64)
def _random_part(form: str) -> tuple[str, int, str] | None:
    found = re.fullmatch(r"(.*)\{random:(\d+)\}(.*)", form, re.DOTALL)
    return (found[1], int(found[2]), found[3]) if found else None


def fresh_id(form: str, name: str, index: int) -> str:
    if random := _random_part(form):
        return random[0] + os.urandom(random[1]).translate(_BYTE_TO_ALPHANUMERIC).decode() + random[2]
    return form.format(name=name, index=index)


def name_in_id(form: str, written: str) -> tuple[str, bool]:
    """The name in an id of the form `prefix{name}separator{index}`, and whether the rest makes it an id."""
    prefix, _, separator, _, suffix = map(re.escape, ID_FIELD.split(form))
    found = re.fullmatch(f"(?:{prefix})?(.+?)({separator}[0-9]+{suffix})?", written, re.DOTALL)
    return (found[1], bool(found[2])) if found else (written, False)


class CallBuilder(GrowingText):
    __slots__ = ("complete", "id", "index", "keys", "name", "schema", "valid", "wrapped", "write")

    def __init__(self, unmark: Callable[[str], str] | None) -> None:
        GrowingText.__init__(self, unmark)
        self.write = self.fresh.append
        self.id = self.name = ""
        self.schema = UNKNOWN
        self.keys: set[str] = set()
        self.valid = True
        self.complete = False
        self.index: int | None = None  # once a delta has announced it
        self.wrapped: list[str] | None = None

    def open_member(self, key: str, may_be_wrapper: bool = False) -> Schema:
        """Writes the key of an argument that the format spells by itself. The value follows."""
        self._release_wrapped()
        is_wrapper = may_be_wrapper and not self.keys and key in _WRAPPER_KEYS
        if is_wrapper and self.schema is not UNKNOWN and not self.schema.declares(key):
            self.wrapped = []
            self.write = self.wrapped.append
        self.write(f"{', ' if self.keys else '{'}{quoted(key)}: ")
        self.keys.add(key)
        return self.schema.member(key)

    def close(self, complete: bool) -> None:
        self.complete = complete
        if complete and self.wrapped and (inner := _sole_object("".join(self.wrapped[1:]))):
            self.fresh.append(inner)
        else:
            self._release_wrapped()
            if complete and (self.keys or not any(self.parts + self.fresh)):
                self.write("}" if self.keys else "{}")
        del self.keys, self.schema, self.write  # a flood of calls must fit in memory

    def result(self) -> ToolCall:
        return ToolCall(self.id, self.name, str(self), self.complete)

    def _release_wrapped(self) -> None:
        if self.wrapped is not None:
            self.fresh += self.wrapped
            self.wrapped, self.write = None, self.fresh.append


def _sole_object(value: str) -> str | None:
    text = (unescaped(value[1:-1]) or "").strip() if value.startswith('"') else value
    return text if text.startswith("{") and is_json(text) else None
