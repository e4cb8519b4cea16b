"""One call while it is being read: its name, its id, and the JSON text of its arguments."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable

from ..grammar.settings import ID_FIELD
from ..message import ToolCall
from ..tools import UNKNOWN, Schema
from .fields import Text
from .json_text import is_json, quoted, unescaped

_ALPHANUMERIC = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
_BYTE_TO_ALPHANUMERIC = (_ALPHANUMERIC * 5)[:256]
_WRAPPER_KEYS = ("arguments", "input")


@functools.lru_cache(maxsize=64)
def _id_parts(form: str) -> list[str]:
    return ID_FIELD.split(form)


def fresh_id(form: str, name: str, index: int) -> str:
    parts = _id_parts(form).copy()
    for n in range(1, len(parts), 2):
        if parts[n].startswith("random"):
            parts[n] = os.urandom(int(parts[n].removeprefix("random:"))).translate(_BYTE_TO_ALPHANUMERIC).decode()
        else:
            parts[n] = name if parts[n] == "name" else str(index)
    return "".join(parts)


def name_in_id(form: str, written: str) -> tuple[str, bool]:
    """The name in an id of the form `prefix{name}separator{index}`, and whether the rest makes it an id."""
    prefix, _, separator, _, suffix = map(re.escape, _id_parts(form))
    found = re.fullmatch(f"(?:{prefix})?(.+?)({separator}[0-9]+{suffix})?", written, re.DOTALL)
    return (found[1], bool(found[2])) if found else (written, False)


class Call(Text):
    __slots__ = ("announced", "complete", "id", "keys", "name", "schema", "valid", "wrapped", "write")

    def __init__(self, unmark: Callable[[str], str] | None) -> None:
        super().__init__(unmark)
        self.write = self.fresh.append
        self.id = self.name = ""
        self.schema = UNKNOWN
        self.keys: set[str] = set()
        self.valid = True
        self.complete = self.announced = False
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
            return
        self._release_wrapped()
        if complete and (self.keys or not any(self.parts + self.fresh)):
            self.write("}" if self.keys else "{}")

    def result(self) -> ToolCall:
        return ToolCall(self.id, self.name, str(self), self.complete)

    def _release_wrapped(self) -> None:
        if self.wrapped is not None:
            self.fresh += self.wrapped
            self.wrapped, self.write = None, self.fresh.append


def _sole_object(value: str) -> str | None:
    text = (unescaped(value[1:-1]) or "").strip() if value.startswith('"') else value
    return text if text.startswith("{") and is_json(text) else None
