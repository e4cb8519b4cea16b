"""A value that is written as a literal: in JSON, in Python (`[True, 'a']`) or in brace notation (`{key:<q>a<q>}`).

The parser takes JSON's spelling in all three, so whatever cannot be spelled out here is left to the back end as JSON.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from ..engine.values.json_text import quoted
from ..render.input import read_arguments
from ..render.spellings import is_bare_key, notate
from ..schema.regexes import ANY_CHARACTER
from ..schema.strings import bars_escapes, json_text_from
from ..schema.subschemas import JsonSchema, counts
from .arguments import Parameters, allow_only, is_unrestricted
from .form import Data, LimitedText, Node, OtherWord, Run, either, listed, row, size_of
from .members import ANY_KEY, KEY_ALPHABET, members
from .strings import RawString

_SINGLE_QUOTED = Run(r"""'([^'\\\n\r]|\\['"\\nrt])*'""")
_IN_JSON_STRING = ANY_CHARACTER.without([*'"\\', *map(chr, range(0x20))])
_WITH_ESCAPE = r'[^"\\\x00-\x1f]*(?:\\(?:["\\bfnrt]|u00[01][0-9a-f])[^"\\\x00-\x1f]*)+'
_LONG_NUMBER = Run(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]{7,}|(?:\.[0-9]+)?[eE][+-]?[0-9]+)")
_SMALL_OBJECT = 200  # nodes, for which there is always room
_ALL_VALUES: dict[str, list[Any]] = {"boolean": [True, False], "null": [None]}


@dataclass(frozen=True)
class LiteralConstraint:
    """Constrains literals in one notation, which is JSON unless `python` or `quote` is set.

    Args:
        parameters: The tool's schema.
        depth: How many lists and objects are open around the value.
        barred: The markers that a JSON string should not hold.
        python: Whether the notation is Python's.
        quote: The marker on each side of a string, in brace notation.
        is_arguments: Whether the value is all of a call's arguments, which are spelled out whatever their size.
    """

    parameters: Parameters
    depth: int = 0
    barred: tuple[str, ...] = ()
    python: bool = False
    quote: str = ""
    is_arguments: bool = False

    def value(self, node: Any) -> Node:
        """A value that fits the subschema `node`."""
        try:
            return either(map(self._option, self.parameters.options(node)))
        except ValueError:
            return self.parameters.json(node, self.barred)

    def _option(self, option: JsonSchema) -> Node:
        kind = option["type"]
        if "const" in option and not (kind == "string" and self.quote):
            return self._constants([option["const"]])
        if kind == "string":
            return self._string(option)
        if kind in _ALL_VALUES and is_unrestricted(option):
            return self._constants(_ALL_VALUES[kind])
        if kind in ("array", "object") and self._is_spelled_out(option):
            return self._array(option) if kind == "array" else self._object(option)
        if self.parameters.is_relaxed and self.parameters.too_narrow(option):
            return either([self.parameters.json(option), _LONG_NUMBER])  # xgrammar can bound only the short ones
        return self.parameters.json(option, self.barred)

    def _is_spelled_out(self, option: JsonSchema) -> bool:
        if self.parameters.is_relaxed and is_unrestricted(option) and not (self.python or self.quote):
            return False
        return self.is_arguments or self.parameters.can_spell_out(option, self.depth)

    def _object(self, option: JsonSchema) -> Node:
        def member(key: str | None, node: Any) -> Node:
            if key is None:
                return row(self._undeclared_key(option), self._spaced(":"), self._value_or_any_json(node))
            spelled = key if self.quote and is_bare_key(key) else quoted(key)
            return row(self._data(spelled), self._spaced(":"), self._inner().value(node))

        inside = members(option, member, self._spaced(","), self.parameters)
        is_too_large = self.parameters.is_relaxed and size_of(inside) > max(self.parameters.room, _SMALL_OBJECT)
        if is_too_large and not self.is_arguments:
            return self.parameters.json(option, self.barred)
        return row("{", inside, "}")

    def _undeclared_key(self, option: JsonSchema) -> Node:
        declared = option.get("properties", {})
        if not self.parameters.is_relaxed:
            return ANY_KEY if self.quote else self.parameters.json({"type": "string"}, self.barred)
        if self.quote:
            return OtherWord(tuple(declared), KEY_ALPHABET)
        if not declared:
            return self.parameters.json({"type": "string"}, self.barred)
        rare = [] if "" in declared else [Run('""')]
        if all(quoted(key) == f'"{key}"' for key in declared):
            rare.append(Run(f'"{_WITH_ESCAPE}"'))
        return either([OtherWord(tuple(declared), _IN_JSON_STRING, quote='"'), *rare])

    def _data(self, text: str) -> Data:
        return Data(text, undivided=self.parameters.is_relaxed or text.startswith('"'))

    def _constants(self, values: list[Any]) -> Node:
        arguments = read_arguments({"values": values}) or {}
        return either(self._data(notate(value, python=self.python)) for value in arguments["values"])

    def _string(self, option: JsonSchema) -> Node:
        if self.quote:
            return row(self.quote, RawString(self.parameters, (self.quote,), self.quote).value(option))
        if self.python and is_unrestricted(option):
            return either([self.parameters.json(option), _SINGLE_QUOTED])
        value = self.parameters.json(option, self.barred)
        if not self.parameters.too_narrow(option):
            return value
        if self.parameters.is_relaxed:
            return either([value, Run(f'"{_WITH_ESCAPE}"')])
        least, most = counts(option, "minLength", "maxLength")
        if "pattern" in option or bars_escapes({"minLength": least}):
            return value
        # xgrammar counts the characters of the JSON text, of which an escape has more than the value.
        return row('"', LimitedText(json_text_from(least), 0, most, barred=('"',), then='"', followed=()))

    def _array(self, option: JsonSchema) -> Node:
        allow_only(option, "items", "minItems", "maxItems")
        if not isinstance(option.get("items", {}), dict):
            raise ValueError("`items` that is no object")
        item = self._value_or_any_json(option.get("items"))
        return row("[", listed(item, self._spaced(","), *counts(option, "minItems", "maxItems")), "]")

    def _value_or_any_json(self, node: Any) -> Node:
        """A schema that says nothing would be spelled out as lists within lists, down to the limit on depth."""
        if isinstance(node, dict) and node:
            return self._inner().value(node)
        if self.parameters.is_relaxed and (self.python or self.quote):
            scalars = self._inner().value({"type": ["string", "boolean", "null"]})
            return either([scalars, self.parameters.json({})])
        return self.parameters.json({})

    def _inner(self) -> LiteralConstraint:
        return replace(self, depth=self.depth + 1, is_arguments=False)

    def _spaced(self, punctuation: str) -> Node:
        if not self.quote and (self.parameters.is_relaxed or not self.python):
            return Run(punctuation + " ?")
        return punctuation if self.quote else punctuation + " "
