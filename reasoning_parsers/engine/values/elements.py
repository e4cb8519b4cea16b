"""Arguments as a tree of elements, where only the schema tells a list from an object.

    <stops><item>Oslo</item><item>Bergen</item></stops>   ->   "stops": ["Oslo", "Bergen"]

One reader serves all the arguments of a call. Its caller finds the tags, and gives it the text between them.
"""

from __future__ import annotations

import sys
from dataclasses import dataclass, field
from typing import Any

from ... import limits
from ...schema.types import ANY, STRING, Schema
from .arguments import Arguments
from .json_text import escaped, quoted
from .reader import Mode, ValueReader
from .tagged import typed, written_types

_MIXED_TEXT_KEY = "$text"


@dataclass(slots=True)
class ElementNode:
    key: str
    schema: Schema
    text: list[str] = field(default_factory=list)
    children: list[ElementNode] = field(default_factory=list)

    @property
    def is_scalar(self) -> bool:
        return self.schema.types().isdisjoint({"array", "object"})


class ElementReader(ValueReader):
    """A string argument streams. Any other is withheld until the next begins, since a repeated key makes a list."""

    ends_at_markup = True

    def __init__(self, out: list[str], arguments: Arguments | None = None, item_key: str = "") -> None:
        super().__init__(out)
        self._arguments = arguments or Arguments(out)
        self._item_key = item_key
        self._waiting: list[ElementNode] = []
        self.streaming = False
        self.stack: list[ElementNode] = []

    @property
    def mode(self) -> Mode:
        return "string" if self.streaming else None

    @mode.setter
    def mode(self, mode: Any) -> None:
        self.streaming = True

    @property
    def silent_length(self) -> int:
        return sys.maxsize  # only a tag makes it write

    def open(self, key: str) -> bool:
        """False where the tag is only text of a string."""
        if not self.stack:
            if not (self._waiting and self._waiting[0].key == key):
                self.flush()
                self.streaming = written_types(self._arguments.open_member(key)) == STRING
                if self.streaming:
                    self.out.append('"')
            self.stack.append(ElementNode(key, self._arguments.schema.member(key)))
            return True
        parent = self.stack[-1]
        if parent.schema.types() == STRING:
            return False
        if len(self.stack) >= limits.NESTING // 2:  # repeated keys can double the depth
            self.valid = False
            return False
        is_item = key == self._item_key and self._may_be_list(parent)
        child = ElementNode(key, parent.schema.item(len(parent.children)) if is_item else parent.schema.member(key))
        parent.children.append(child)
        self.stack.append(child)
        return True

    def step(self, text: str, position: int, end: int, *, final: bool) -> int:
        if self.streaming:
            self.out.append(escaped(text[position:end]))
        else:
            self.stack[-1].text.append(text[position:end])
        return end

    def close(self, key: str) -> bool:
        if key != self.stack[-1].key:
            return False
        element = self.stack.pop()
        if self.streaming:
            self.out.append('"')
        elif not self.stack:
            self._waiting.append(element)
        return True

    def flush(self) -> None:
        """Writes what is withheld. An argument that is still open is written as far as it has come."""
        unfinished = self.stack[:1] if not self.streaming else []
        if self._waiting or unfinished:
            self.out.append(self._group(self._waiting + unfinished))
            self._waiting = []

    def _may_be_list(self, element: ElementNode) -> bool:
        return "array" in element.schema.types() and not element.schema.declares(self._item_key)

    def _group(self, same_key: list[ElementNode]) -> str:
        if len(same_key) == 1:
            return self._json(same_key[0])
        for index, element in enumerate(same_key):
            if element.schema.types() != ANY and "array" in element.schema.types() and not self._is_list(element):
                _retype(element, element.schema.item(index))
        return f"[{', '.join(map(self._json, same_key))}]"

    def _is_list(self, element: ElementNode) -> bool:
        keys = {child.key for child in element.children}
        return keys == {self._item_key} and self._may_be_list(element)

    def _json(self, element: ElementNode) -> str:
        text, types = "".join(element.text), written_types(element.schema)
        if not element.children:
            if not text.strip() and "string" not in types and types & {"array", "object"}:
                return "[]" if "array" in types else "{}"
            return typed(text, types)
        if self._is_list(element) and not text.strip():
            return f"[{', '.join(map(self._json, element.children))}]"
        groups: dict[str, list[ElementNode]] = {}
        for child in element.children:
            groups.setdefault(child.key, []).append(child)
        members = [f"{quoted(key)}: {self._group(group)}" for key, group in groups.items()]
        members += [f"{quoted(_MIXED_TEXT_KEY)}: {quoted(text)}"] if text.strip() else []
        return "{" + ", ".join(members) + "}"


def _retype(element: ElementNode, schema: Schema) -> None:
    element.schema = schema
    for child in element.children:
        child.schema = schema.member(child.key)
