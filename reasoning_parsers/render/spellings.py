"""The ways to write calls in a format, the model's own first. Whether one reads back is for the caller to check.

Spellings are numbered in the order of the grammar's alternatives. For `"<v>" VALUE "</v>" | "<s>" STRING "</s>"`, the
string `1` has spelling 0, `<v>1</v>`, and spelling 1, `<s>1</s>`. The number 1 has only the first.
"""

from __future__ import annotations

import html
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from ..engine.values.json_text import quoted
from ..grammar.alternatives import has_call, serves
from ..grammar.expressions import Call, Choice, Element, Expr, Hole, Implied, Record, Repeat, Text, holes
from ..grammar.settings import Notation
from .input import InputCall, Number

_TYPES = {str: "string", Number: "number", bool: "boolean", type(None): "null", list: "array", dict: "object"}
_BARE_KEY = re.compile(r"[\w.$-]+")
_JSON_WORDS = {True: "true", False: "false", None: "null"}


def notate(value: Any, *, compact: bool = False, python: bool = False, quote: str = "") -> str:
    """A value as JSON, as a Python literal, or in brace notation with `quote` around its strings."""
    space = "" if compact or quote else " "

    def key(text: str) -> str:
        return text if quote and is_bare_key(text) else write(text)

    def write(value: Any) -> str:
        if isinstance(value, dict):
            return "{" + f",{space}".join([f"{key(name)}:{space}{write(item)}" for name, item in value.items()]) + "}"
        if isinstance(value, list):
            return "[" + f",{space}".join(map(write, value)) + "]"
        if isinstance(value, str):
            return f"{quote}{value}{quote}" if quote else quoted(value)
        if isinstance(value, Number):
            return value.text
        return str(value) if python else _JSON_WORDS[value]

    return write(value)


def is_bare_key(key: str) -> bool:
    """Whether brace notation writes `key` with no quotes."""
    return bool(_BARE_KEY.fullmatch(key))


def as_attribute(word: str) -> str:
    """A name or a key as a format with XML entities writes it."""
    return word.replace("&", "&amp;").replace('"', "&quot;")


class NoSpellingLeft(Exception):
    """The format has no further way to write a call, or one of its arguments."""


@dataclass(frozen=True)
class Speller:
    """One place among the calls of a wrapper. It takes expressions that have been through `as_written`.

    Args:
        notation: How the format writes values.
        calls: The calls of the wrapper. The first is the one that is being written.
        index: The index of that call in its turn.
        may_be_bare: Whether a call may be written with no opener here.
        key: The key of the argument that is being written, if one is.
        value: The value of that argument.
    """

    notation: Notation
    calls: list[InputCall]
    index: int
    may_be_bare: bool
    key: str = ""
    value: Any = None

    def write(self, expr: Expr, number: int = 0) -> str:
        """The spelling of `expr` that has this `number`. Past the last, it raises `NoSpellingLeft`."""
        for text in itertools.islice(self._spellings(expr), number, None):
            return text
        raise NoSpellingLeft

    def _spellings(self, expr: Expr) -> Iterator[str]:
        if isinstance(expr, Text):
            yield expr.text
        elif isinstance(expr, Implied):
            yield from [""] if expr.name == "NAME" or expr.text in ("", self.key) else []
        elif isinstance(expr, Hole):
            yield from self._hole(expr.name)
        elif isinstance(expr, Call):
            if self._serves(expr):
                yield self.write(expr.items[0], self.calls[0].spelling.get(None, 0))
        elif isinstance(expr, Record):
            yield self._record(expr)
        elif isinstance(expr, Element) and not expr.nests:
            yield self._as_lines(expr)
        elif isinstance(expr, Element):
            yield self._as_children(expr)
            yield self._as_text(expr)
        elif isinstance(expr, Repeat):
            yield from self._repeat(expr)
        elif isinstance(expr, Choice):
            # Where a string would need entities, models write it in the verbatim form that the format offers.
            verbatim = "VALUE" in self.notation.entities and isinstance(self.value, str) and {*self.value} & {*"<&\n"}
            options = sorted(expr.items, key=lambda item: "STRING" not in holes(item)) if verbatim else expr.items
            for option in options:
                if self.key or self._serves(option):
                    yield from self._spellings(option)
        else:
            yield from self._in_order(expr.children)

    def _serves(self, expr: Expr) -> bool:
        return serves(expr, self.calls[0].name, self.calls[0].arguments)

    def _in_order(self, items: tuple[Expr, ...]) -> Iterator[str]:
        """Outside a loop over the arguments, a key that is implied says which of them the items after it hold."""
        arguments, speller, parts = self.calls[0].arguments, self, []
        for item in items:
            if isinstance(item, Implied) and item.name == "KEY" and not self.key:
                key = item.text or (next(iter(arguments)) if len(arguments) == 1 else "")
                if key not in arguments:
                    return
                speller = replace(self, key=key, value=arguments[key])
            parts.append(speller._spellings(item))
        yield from map("".join, itertools.product(*parts))

    def _repeat(self, expr: Repeat) -> Iterator[str]:
        item, call = expr.items[0], self.calls[0]
        if not expr.many:
            if not expr.written:
                yield ""
            yield from self._spellings(item)
            if expr.written and not call.arguments and "KEY" in holes(item):
                yield ""
            return
        if has_call(item):
            parts = [replace(self, calls=[c], index=n).write(item) for n, c in enumerate(self.calls, self.index)]
        else:
            arguments = call.arguments.items()
            parts = [replace(self, key=k, value=v).write(item, call.spelling.get(k, 0)) for k, v in arguments]
        if parts or expr.optional:
            yield "".join(map(self.write, expr.items[1:])).join(parts)

    def _hole(self, name: str) -> list[str]:
        call, value = self.calls[0], self.value
        words = {"NAME": call.name, "LABEL": call.name, "ID": call.id, "KEY": self.key, "INDEX": str(self.index + 1)}
        if name in words and name in self.notation.entities:
            return [as_attribute(words[name]), html.escape(words[name])]
        if name in words:
            return [words[name]]
        if name == "ARGS":
            return [notate(call.arguments, quote=self.notation.quote)]
        if name in ("JSON", "PYTHON"):
            return [notate(value, python=name == "PYTHON")]
        if name == "VALUE" or (name == "STRING" and isinstance(value, str)):
            text = value if isinstance(value, str) else notate(value)
            return [html.escape(text, quote=False) if name in self.notation.entities else text]
        if name == "TYPE":
            return [_TYPES[type(value)]]
        return [""] if name == "^" and self.may_be_bare else []

    def _record(self, record: Record) -> str:
        call = self.calls[0]
        values = {"NAME": call.name, "ID": call.id, "ARGS": call.arguments}
        members = zip(record.keys, record.items, strict=True)
        return notate({keys[0]: values[hole] for keys, item in members for hole in holes(item)}, compact=record.compact)

    def _as_children(self, element: Element) -> str:
        """A list or an object as child elements, and any other value as text."""
        value = self.value
        if not isinstance(value, dict | list):
            return self._as_text(element)
        opener, closer = map(self.write, element.items)
        children = value.items() if isinstance(value, dict) else [(self.notation.item, item) for item in value]
        parts = [replace(self, key=key, value=child)._as_children(element) for key, child in children]
        return opener + "".join(parts) + closer

    def _as_lines(self, element: Element) -> str:
        """A value of several lines has a newline of layout on each side."""
        opener, closer = map(self.write, element.items)
        text = self._hole("VALUE")[0]
        if "\n" in text or text.startswith(opener.strip()):  # or else it would read as a repeat of that
            opener, closer = opener.removesuffix("\n") + "\n", "\n" + closer.removeprefix("\n")
        return opener + text + closer

    def _as_text(self, element: Element) -> str:
        opener, closer = map(self.write, element.items)
        return opener + self._hole("VALUE")[0] + closer
