"""The ways to write calls in a format, the model's own first. Whether one reads back is for the caller to check."""

from __future__ import annotations

import html
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from ..engine.values.json_text import quoted
from ..grammar.alternatives import has_call
from ..grammar.expressions import Call, Choice, Element, Expr, Hole, Record, Repeat, Text, holes
from ..grammar.settings import Notation
from .input import InputCall, Number

_TYPES = {str: "string", Number: "number", bool: "boolean", type(None): "null", list: "array", dict: "object"}
_JSON_WORDS = {True: "true", False: "false", None: "null"}


def notate(value: Any, compact: bool = False, python: bool = False, quote: str = "") -> str:
    """A value as JSON, as a Python literal, or in brace notation with `quote` around its strings."""
    space = "" if compact or quote else " "

    def key(text: str) -> str:
        return text if quote and re.fullmatch(r"[\w.$-]+", text) else write(text)

    def write(value: Any) -> str:
        if isinstance(value, dict):
            return "{" + f",{space}".join([f"{key(name)}:{space}{write(item)}" for name, item in value.items()]) + "}"
        if isinstance(value, list):
            return "[" + f",{space}".join(map(write, value)) + "]"
        if isinstance(value, str):
            return f"{quote}{value}{quote}" if quote else quoted(value)
        return value.text if isinstance(value, Number) else str(value) if python else _JSON_WORDS[value]

    return write(value)


class NoSpellingLeft(Exception):
    """The format has no further way to write a call, or one of its arguments."""


@dataclass(frozen=True)
class Speller:
    """One place among the calls of a wrapper. It takes expressions that have been through `as_written`."""

    notation: Notation
    calls: list[InputCall]  # the first is the one that is being written
    index: int  # of that call in its turn
    may_be_bare: bool
    key: str = ""
    value: Any = None

    def write(self, expr: Expr, number: int = 0) -> str:
        for text in itertools.islice(self._spellings(expr), number, None):
            return text
        raise NoSpellingLeft

    def _spellings(self, expr: Expr) -> Iterator[str]:
        if isinstance(expr, Text):
            yield expr.text
        elif isinstance(expr, Hole):
            yield from self._hole(expr.name)
        elif isinstance(expr, Call):
            yield self.write(expr.items[0], self.calls[0].spelling.get(None, 0))
        elif isinstance(expr, Record):
            yield self._record(expr)
        elif isinstance(expr, Element):
            yield from (self._element(expr, nested) for nested in (True, False))
        elif isinstance(expr, Repeat):
            yield from self._repeat(expr)
        elif isinstance(expr, Choice):
            # Where a string would need entities, models write it in the verbatim form that the format offers.
            verbatim = "VALUE" in self.notation.entities and isinstance(self.value, str) and {*self.value} & {*"<&\n"}
            options = sorted(expr.items, key=lambda item: "STRING" not in holes(item)) if verbatim else expr.items
            for option in options:
                yield from self._spellings(option)
        else:
            yield from map("".join, itertools.product(*map(self._spellings, expr.children)))

    def _repeat(self, expr: Repeat) -> Iterator[str]:
        item, call = expr.items[0], self.calls[0]
        if not expr.many:
            yield from [""] * (not expr.written)
            yield from self._spellings(item)
            yield from [""] * (expr.written and not call.arguments and "KEY" in holes(item))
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
            return [words[name].replace("&", "&amp;").replace('"', "&quot;"), html.escape(words[name])]
        if name in words:
            return [words[name]]
        if name == "ARGS":
            return [notate(call.arguments, quote=self.notation.quote)]
        if name in ("JSON", "PYTHON"):
            return [notate(value, python=name == "PYTHON")]
        if name == "VALUE" or (name == "STRING" and isinstance(value, str)):
            text = value if isinstance(value, str) else notate(value)
            return [html.escape(text, quote=False) if name in self.notation.entities else text]
        return [_TYPES[type(value)]] if name == "TYPE" else [""] * (name == "^" and self.may_be_bare)

    def _record(self, record: Record) -> str:
        call = self.calls[0]
        values = {"NAME": call.name, "ID": call.id, "ARGS": call.arguments}
        members = zip(record.keys, record.items, strict=True)
        return notate({keys[0]: values[hole] for keys, item in members for hole in holes(item)}, record.compact)

    def _element(self, element: Element, nested: bool) -> str:
        """A list or an object is child elements, or failing that JSON text."""
        value, (opener, closer) = self.value, map(self.write, element.items)
        if not (nested and isinstance(value, dict | list)):
            return opener + self._hole("VALUE")[0] + closer
        children = value.items() if isinstance(value, dict) else [(self.notation.item, item) for item in value]
        return opener + "".join([replace(self, key=k, value=v)._element(element, True) for k, v in children]) + closer
