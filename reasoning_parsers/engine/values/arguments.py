"""The JSON object of a call's arguments, where the format spells each key by itself."""

from __future__ import annotations

import re

from ...schema.types import UNKNOWN, Schema
from .json_text import is_json, quoted, unescaped

_WRAPPER_KEYS = ("arguments", "input", "parameters")
_NO_KEY = re.compile(r"[^\w.:@$-]")


class Arguments:
    """Writes the braces, commas and keys. The reader of each value writes to `out`."""

    __slots__ = ("_text", "has_garbled_key", "keys", "may_be_swallowed", "out", "schema")

    def __init__(self, text: list[str], schema: Schema = UNKNOWN) -> None:
        self._text = self.out = text
        self.schema = schema
        self.keys: set[str] = set()
        self.has_garbled_key = False
        self.may_be_swallowed: set[str] = set()  # keys whose value may be the end of another, for want of an opener

    def open_member(self, key: str, *, may_be_wrapper: bool = False) -> Schema:
        """Writes a key, and returns the schema of the value that follows.

        With `may_be_wrapper`, a first parameter that the tool does not declare may hold all the arguments. It is
        set aside until that is known.
        """
        if self.keys:
            self._release()
        is_wrapper = may_be_wrapper and not self.keys and key in _WRAPPER_KEYS
        if is_wrapper and self.schema is not UNKNOWN and not self.schema.declares(key):
            self.out = []
        self.out.append(f"{', ' if self.keys else '{'}{quoted(key)}: ")
        self.keys.add(key)
        if not key.isidentifier() and _NO_KEY.search(key) and not self.schema.declares(key):
            # The key's tag lacked its end, and one in the value stood in for it.
            self.has_garbled_key |= any(map(key.startswith, self.schema.declared - self.keys))
        return self.schema.member(key)

    @property
    def lacks_required(self) -> bool:
        return not (self.is_set_aside or self.schema.required <= self.keys)

    @property
    def has_lost_parameter(self) -> bool:
        return self.has_garbled_key or not self.may_be_swallowed <= self.keys

    @property
    def is_set_aside(self) -> bool:
        return self.out is not self._text

    def close(self, *, complete: bool) -> None:
        if complete and self.is_set_aside and (inner := _sole_object("".join(self.out[1:]))):
            self._text.append(inner)
            return
        self._release()
        if complete and self.keys:
            self._text.append("}")

    def _release(self) -> None:
        if self.is_set_aside:
            self._text += self.out
            self.out = self._text


def _sole_object(value: str) -> str | None:
    text = (unescaped(value[1:-1]) or "").strip() if value.startswith('"') else value
    return text if text.startswith("{") and is_json(text) else None
