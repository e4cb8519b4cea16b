"""Arguments as a tree of elements, where only the schema tells a list from an object."""

from __future__ import annotations

from dataclasses import dataclass, field

from ... import limits
from ...schema.types import ANY, STRING, Schema
from ..run.calls import CallBuilder
from .json_text import escaped, quoted
from .tagged import typed

_MIXED_TEXT_KEY = "$text"


@dataclass(slots=True)
class _Element:
    key: str
    schema: Schema
    text: list[str] = field(default_factory=list)
    children: list[_Element] = field(default_factory=list)


class ElementReader:
    """A string argument streams. Any other is withheld until the next begins, since a repeated key makes a list."""

    def __init__(self, call: CallBuilder, item_key: str) -> None:
        self._call = call
        self._item_key = item_key
        self._waiting: list[_Element] = []
        self.streaming = False
        self.stack: list[_Element] = []

    def open(self, key: str) -> bool:
        """False where the tag is only text of a string."""
        if not self.stack:
            if not (self._waiting and self._waiting[0].key == key):
                self.flush()
                self.streaming = self._call.open_member(key).types() == STRING
                self._call.write('"' * self.streaming)
            self.stack.append(_Element(key, self._call.schema.member(key)))
            return True
        parent = self.stack[-1]
        if parent.schema.types() == STRING:
            return False
        if len(self.stack) >= limits.NESTING // 2:  # repeated keys can double the depth
            self._call.valid = False
            return False
        is_item = key == self._item_key and self._may_be_list(parent)
        child = _Element(key, parent.schema.item(len(parent.children)) if is_item else parent.schema.member(key))
        parent.children.append(child)
        self.stack.append(child)
        return True

    def write(self, text: str) -> None:
        if self.streaming:
            self._call.write(escaped(text))
        else:
            self.stack[-1].text.append(text)

    def close(self, key: str) -> bool:
        if key != self.stack[-1].key:
            return False
        element = self.stack.pop()
        if self.streaming:
            self._call.write('"')
        elif not self.stack:
            self._waiting.append(element)
        return True

    def flush(self) -> None:
        """Writes what is withheld. An argument that is still open is written as far as it has come."""
        unfinished = self.stack[:1] if not self.streaming else []
        if self._waiting or unfinished:
            self._call.write(self._group(self._waiting + unfinished))
            self._waiting = []

    def _may_be_list(self, element: _Element) -> bool:
        return "array" in element.schema.types() and not element.schema.declares(self._item_key)

    def _group(self, same_key: list[_Element]) -> str:
        if len(same_key) == 1:
            return self._json(same_key[0])
        for index, element in enumerate(same_key):
            if element.schema.types() != ANY and "array" in element.schema.types() and not self._is_list(element):
                _retype(element, element.schema.item(index))
        return f"[{', '.join(map(self._json, same_key))}]"

    def _is_list(self, element: _Element) -> bool:
        keys = {child.key for child in element.children}
        return keys == {self._item_key} and self._may_be_list(element)

    def _json(self, element: _Element) -> str:
        text, types = "".join(element.text), element.schema.types()
        if not element.children:
            if not text.strip() and "string" not in types and types & {"array", "object"}:
                return "[]" if "array" in types else "{}"
            return typed(text, types)
        if self._is_list(element) and not text.strip():
            return f"[{', '.join(map(self._json, element.children))}]"
        groups: dict[str, list[_Element]] = {}
        for child in element.children:
            groups.setdefault(child.key, []).append(child)
        members = [f"{quoted(key)}: {self._group(group)}" for key, group in groups.items()]
        members += [f"{quoted(_MIXED_TEXT_KEY)}: {quoted(text)}"] if text.strip() else []
        return "{" + ", ".join(members) + "}"


def _retype(element: _Element, schema: Schema) -> None:
    element.schema = schema
    for child in element.children:
        child.schema = schema.member(child.key)
