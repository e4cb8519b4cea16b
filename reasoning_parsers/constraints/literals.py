"""A value that is written as a literal: in JSON, in Python (`[True, 'a']`) or in brace notation (`{key:<q>a<q>}`).

The parser takes JSON's spelling in all three, so whatever cannot be spelled out here is left to the back end as JSON.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Any

from ..engine.values.json_text import quoted
from ..render.input import read_arguments
from ..render.spellings import notate
from ..schema.subschemas import JsonSchema
from .arguments import Parameters, allow_only, bounds, is_unrestricted
from .form import Data, Node, Run, either, listed, row
from .members import ANY_KEY, members
from .strings import raw_string

_SINGLE_QUOTED = Run(r"""'([^'\\\n\r]|\\['"\\nrt])*'""")
_BARE_KEY = re.compile(r"[\w.$-]+")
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
    """

    parameters: Parameters
    depth: int = 0
    barred: tuple[str, ...] = ()
    python: bool = False
    quote: str = ""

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
        if kind == "array" and self.parameters.can_spell_out(option, self.depth):
            return self._array(option)
        is_arguments_in_braces = bool(self.quote) and self.depth == 0
        if kind == "object" and (is_arguments_in_braces or self.parameters.can_spell_out(option, self.depth)):
            return row("{", members(option, self._member, self._spaced(",")), "}")
        return self.parameters.json(option, self.barred)

    def _constants(self, values: list[Any]) -> Node:
        arguments = read_arguments({"values": values}) or {}
        return either(Data(notate(value, python=self.python)) for value in arguments["values"])

    def _string(self, option: JsonSchema) -> Node:
        if self.quote:
            return row(self.quote, raw_string(option, barred=(self.quote,), closer=self.quote))
        if self.python and is_unrestricted(option):
            return either([self.parameters.json(option), _SINGLE_QUOTED])
        return self.parameters.json(option, self.barred)

    def _array(self, option: JsonSchema) -> Node:
        allow_only(option, "items", "minItems", "maxItems")
        if not isinstance(option.get("items", {}), dict):
            raise ValueError("`items` that is no object")
        item = self._value_or_any_json(option.get("items"))
        return row("[", listed(item, self._spaced(","), *bounds(option, "minItems", "maxItems")), "]")

    def _member(self, key: str | None, node: Any) -> Node:
        if key is None:
            any_key = ANY_KEY if self.quote else self.parameters.json({"type": "string"}, self.barred)
            return row(any_key, self._spaced(":"), self._value_or_any_json(node))
        spelled = key if self.quote and _BARE_KEY.fullmatch(key) else quoted(key)
        return row(Data(spelled), self._spaced(":"), self._inner().value(node))

    def _value_or_any_json(self, node: Any) -> Node:
        """A schema that says nothing would be spelled out as lists within lists, down to the limit on depth."""
        if isinstance(node, dict) and node:
            return self._inner().value(node)
        return self.parameters.json({})

    def _inner(self) -> LiteralConstraint:
        return replace(self, depth=self.depth + 1)

    def _spaced(self, punctuation: str) -> str:
        return punctuation if self.quote else punctuation + " "
