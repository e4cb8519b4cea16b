"""Arguments as elements that do not nest: whatever stands between the two tags of a key is its value.

    <path>a.html</path><text><b>Hi</b></text>   ->   "path": "a.html", "text": "<b>Hi</b>"

Its caller finds the tags as it does for elements that nest. Each value is read as a tagged one.
"""

from __future__ import annotations

from typing import Any

from ...grammar.settings import Notation
from ...schema.types import Schema
from .arguments import Arguments
from .elements import ElementNode, ElementReader
from .reader import Mode
from .tagged import TaggedReader, written_types

_TEXT = Schema({"type": "string"}, None)  # what its caller is told of each element, so that it looks for no children


class FlatElementReader(ElementReader):
    """One newline before a closer is layout. With `crlf`, that is a CRLF."""

    def __init__(
        self,
        out: list[str],
        arguments: Arguments | None = None,
        notation: Notation | None = None,
        *,
        crlf: bool = False,
    ) -> None:
        super().__init__(out, arguments)
        self._layout = "\r\n" if crlf else "\n"
        self._entities = notation is not None and "VALUE" in notation.entities
        self._value = TaggedReader(out)

    @property
    def mode(self) -> Mode:
        return self._value.mode

    @mode.setter
    def mode(self, mode: Any) -> None:
        self._value.mode = mode

    @property
    def silent_length(self) -> int:
        return self._value.silent_length

    def open(self, key: str) -> bool:
        if self.stack:
            return False
        types = written_types(self._arguments.open_member(key))
        self._value = TaggedReader(self.out, types, self._layout, entities=self._entities)
        self.stack.append(ElementNode(key, _TEXT))
        return True

    def step(self, text: str, position: int, end: int, *, final: bool) -> int:
        return self._value.step(text, position, end, final=final)

    def close(self, key: str) -> bool:
        if key != self.stack[-1].key:
            return False
        self.stack.pop()
        self._value.close()
        # Nothing here could report a mend, so a value that needs one is invalid.
        self.valid = self.valid and self._value.valid and not self._value.mends
        return True

    def flush(self) -> None:
        if self.stack:
            self.stack.clear()
            self._value.cut_off()
