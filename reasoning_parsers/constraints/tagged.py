"""One argument whose key and value stand in the format's own markup, such as `<arg name="city">Oslo</arg>`.

A grammar may have several spellings of an argument, such as one around STRING and one around JSON. Each option of the
argument's schema takes the first spelling that can hold its type. Expressions have been through `as_written`.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ..grammar.expressions import VALUES, Choice, Element, Expr, Hole, Repeat, Text, holes, written
from ..grammar.settings import Notation
from ..schema.subschemas import JsonSchema
from ..schema.types import STRING, Schema
from .arguments import Parameters, allow_only, bounds
from .form import Data, Node, Run, either, listed, row
from .literals import LiteralConstraint
from .members import ANY_KEY, members
from .strings import raw_string

_QUOTE_ENTITIES = ("&quot;", "&#")  # once decoded, they could undo JSON's quoting


def word(notation: Notation, hole: str, text: str) -> Node:
    """`text` as `notation` writes it in `hole`, which is NAME or KEY."""
    if hole in notation.entities:
        text = text.replace("&", "&amp;").replace('"', "&quot;")
    return Data(text)


class _ArgumentSpelling(NamedTuple):
    """One way to write an argument: the value's hole, and the literals and other holes on each side of it."""

    before: list[Expr]
    hole: str
    after: list[Expr]

    def states_type(self) -> bool:
        return self.hole == "STRING" or any("TYPE" in holes(item) for item in (*self.before, *self.after))


class _Frame(NamedTuple):
    """A spelling with its key and type filled in, and the markers that its value cannot hold."""

    before: tuple[Node, ...]
    after: tuple[Node, ...]
    barred: tuple[str, ...]


@dataclass(frozen=True)
class ArgumentConstraint:
    """Constrains the arguments of one tool, one at a time.

    Args:
        expr: The grammar of one argument.
        notation: The format's settings for values.
        parameters: The tool's schema.
        markers: The markers of the format's calls. In a value, one of them could read as a slip (rule 30).
        depth: How many elements are open around the argument.
    """

    expr: Expr
    notation: Notation
    parameters: Parameters
    markers: tuple[str, ...]
    depth: int = 0

    def members(self, option: JsonSchema, schema: Schema, separator: str) -> Node:
        """The arguments of the object `option`, which the parser reads as `schema`, with `separator` between them."""

        def member(key: str | None, node: Any) -> Node:
            return self._argument(key, node, schema.undeclared_member() if key is None else schema.member(key))

        return members(option, member, separator)

    def _argument(self, key: str | None, node: Any, schema: Schema) -> Node:
        if key is None and isinstance(self.expr, Element):
            raise ValueError("keys that are not declared, which each closer would have to repeat")
        spellings = _spellings(self.expr)
        try:
            options = self.parameters.options(node)
        except ValueError:
            # The back end can enforce more in JSON than we can take apart, but raw text is no JSON.
            if "string" in schema.types() and spellings[0].hole != "PYTHON":
                raise
            usable = _first_without("STRING", spellings)
            return either(self._literal(spelling, key, min(schema.types()), node) for spelling in usable)
        found = []
        for option in options:
            for spelling in self._spellings_for(option, spellings):
                if option["type"] == "string" and spelling.hole != "PYTHON":
                    found.append(self._string(spelling, key, option, options, schema))
                elif (children := self._children(option, schema)) is not None:
                    frame = self._frame(spelling, key, option["type"])
                    found.append(row(frame.before, children, frame.after))
                else:
                    found.append(self._literal(spelling, key, option["type"], option))
        return either(found)

    def _spellings_for(self, option: JsonSchema, spellings: list[_ArgumentSpelling]) -> list[_ArgumentSpelling]:
        if option["type"] != "string":
            return _first_without("STRING", spellings)
        if option == {"type": "string"}:
            return _first_without("JSON", spellings) + self._verbatim()
        return _first_without("JSON", spellings)

    def _verbatim(self) -> list[_ArgumentSpelling]:
        """Beside a value with entities, a format may offer a verbatim spelling, such as CDATA. This is it, if any."""
        if "VALUE" not in self.notation.entities:
            return []
        return [spelling for spelling in _spellings(self.expr) if spelling.hole == "STRING"][:1]

    def _frame(self, spelling: _ArgumentSpelling, key: str | None, kind: str) -> _Frame:
        fills: dict[str, Node] = {
            "KEY": ANY_KEY if key is None else word(self.notation, "KEY", key),
            "TYPE": "number" if kind == "integer" else kind,
        }

        def filled(items: list[Expr]) -> tuple[Node, ...]:
            return row(*(fills.get(item.name, "") if isinstance(item, Hole) else written(item) for item in items))

        before = filled(spelling.before)
        barred = [_first_literal(spelling.after), _first_literal([*spelling.before, *spelling.after])]
        for verbatim in self._verbatim():
            opener = written(verbatim.before[-1])
            barred.append(opener)  # in any other value it would not read as text
            if spelling.hole == "STRING":  # one lexeme, so that it wins over that value's text
                before = (*before[:-1], str(before[-1]).removesuffix(opener), Run("", then=opener))
        return _Frame(before, filled(spelling.after), tuple(dict.fromkeys(filter(None, (*barred, *self.markers)))))

    def _string(
        self,
        spelling: _ArgumentSpelling,
        key: str | None,
        option: JsonSchema,
        siblings: list[JsonSchema],
        schema: Schema,
    ) -> Node:
        frame = self._frame(spelling, key, "string")
        text = raw_string(
            option,
            barred=frame.barred,
            closer=str(frame.after[0]),
            read_as=STRING if spelling.states_type() else schema.types(),
            siblings=siblings,
            has_entities=spelling.hole in self.notation.entities,
        )
        return row(frame.before, text, frame.after[1:])

    def _literal(self, spelling: _ArgumentSpelling, key: str | None, kind: str, node: Any) -> Node:
        frame = self._frame(spelling, key, kind)
        if spelling.hole == "PYTHON":
            literals = LiteralConstraint(self.parameters, self.depth, python=True)
        elif spelling.hole in self.notation.entities:
            literals = LiteralConstraint(self.parameters, self.depth, frame.barred + _QUOTE_ENTITIES)
        else:
            literals = LiteralConstraint(self.parameters, self.depth, frame.barred)
        return row(frame.before, literals.value(node), frame.after)

    def _children(self, option: JsonSchema, schema: Schema) -> Node | None:
        """A list or an object as child elements. None where only JSON text is sure to read back."""
        if not isinstance(self.expr, Element) or schema.types() & {"array", "object"} != {option["type"]}:
            return None
        if not self.parameters.can_spell_out(option, self.depth):
            return None
        inner = replace(self, depth=self.depth + 1)
        may_be_empty = "string" not in schema.types()  # or else it would read as one
        with contextlib.suppress(ValueError):
            if option["type"] == "array":
                allow_only(option, "items", "minItems", "maxItems")
                item = inner._argument(self.notation.item, option.get("items"), schema.item(0))
                least, most = bounds(option, "minItems", "maxItems")
                return None if most == 0 else listed(item, "", least if may_be_empty else max(least, 1), most)
            if may_be_empty or option.get("required"):
                return inner.members(option, schema, "")
        return None


def _spellings(expr: Expr) -> list[_ArgumentSpelling]:
    """The alternatives of an argument that hold a value."""
    found = []
    for items in _alternatives(expr):
        for index, item in enumerate(items):
            if isinstance(item, Hole) and item.name in VALUES:
                found.append(_ArgumentSpelling(items[:index], item.name, items[index + 1 :]))
                break
    return found


def _alternatives(expr: Expr) -> list[list[Expr]]:
    """Each way through an expression, as a row of literals and holes."""
    if isinstance(expr, Text | Hole):
        return [[expr]]
    if isinstance(expr, Choice):
        return [way for option in expr.items for way in _alternatives(option)]
    if isinstance(expr, Repeat) and not expr.written:
        return [[]]
    items = (expr.items[0], Hole("VALUE"), expr.items[1]) if isinstance(expr, Element) else expr.children
    return [list(itertools.chain(*parts)) for parts in itertools.product(*map(_alternatives, items))]


def _first_without(hole: str, spellings: list[_ArgumentSpelling]) -> list[_ArgumentSpelling]:
    """The first spelling whose value stands in another hole, if there is one."""
    return [spelling for spelling in spellings if spelling.hole != hole][:1]


def _first_literal(items: Sequence[Expr]) -> str:
    return next(filter(None, (written(item).strip() for item in items)), "")
