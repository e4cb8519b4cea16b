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

from ..grammar.expressions import VALUES, Choice, Element, Expr, Hole, Repeat, Splice, Text, holes, written
from ..grammar.settings import Notation
from ..render.spellings import as_attribute
from ..schema.subschemas import JsonSchema, counts
from ..schema.types import STRING, Schema
from .arguments import Parameters, allow_only, is_unrestricted
from .form import Data, Either, Node, OtherWord, Run, either, listed, row
from .literals import LiteralConstraint
from .members import ANY_KEY, KEY_ALPHABET, NAME_ALPHABET, members
from .strings import RawString, before_closer

_QUOTE_ENTITIES = ("&quot;", "&#")  # once decoded, they could undo JSON's quoting


def word(notation: Notation, hole: str, text: str) -> Data:
    """`text` as `notation` writes it in `hole`, which is NAME or KEY."""
    return Data(as_attribute(text) if hole in notation.entities else text)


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
        any_key: What stands for a key that the object does not declare.
    """

    expr: Expr
    notation: Notation
    parameters: Parameters
    markers: tuple[str, ...]
    depth: int = 0
    any_key: Node = ANY_KEY

    def members(self, option: JsonSchema, schema: Schema, separator: str) -> Node:
        """The arguments of the object `option`, which the parser reads as `schema`, with `separator` between them."""
        inside = self
        if self.parameters.is_relaxed:
            alphabet = NAME_ALPHABET if "PYTHON" in holes(self.expr) else KEY_ALPHABET
            inside = replace(self, any_key=OtherWord(tuple(option.get("properties", ())), alphabet))

        def member(key: str | None, node: Any) -> Node:
            return inside.argument(key, node, schema.undeclared_member() if key is None else schema.member(key))

        return members(option, member, separator, self.parameters)

    def argument(self, key: str | None, node: Any, schema: Schema) -> Node:
        """The argument `key`, or any that is not declared, whose subschema `node` the parser reads as `schema`."""
        if key is None and isinstance(self.expr, Element) and not self.parameters.is_relaxed:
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
        for option in self._not_covered(options, spellings):
            for spelling in self._spellings_for(option, spellings):
                if option["type"] == "string" and spelling.hole != "PYTHON":
                    found.append(self._string(spelling, key, option, options, schema))
                elif (children := self._children(option, schema)) is not None:
                    frame = self._frame(spelling, key, option["type"])
                    found.append(row(frame.before, children, frame.after))
                else:
                    found.append(self._literal(spelling, key, option["type"], option, options))
        return either(found)

    def _not_covered(self, options: list[JsonSchema], spellings: list[_ArgumentSpelling]) -> list[JsonSchema]:
        """Where all types have one spelling, a relaxed string with no limits allows the text of every other option."""
        is_alike = spellings[0].hole == "VALUE" and not any(spelling.states_type() for spelling in spellings)
        is_text = is_alike and not isinstance(self.expr, Element)
        if not (self.parameters.is_relaxed and is_text and {"type": "string"} in options):
            return options
        return [option for option in options if option["type"] == "string" and is_unrestricted(option)]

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
        spelled: Node = self.any_key
        if key is not None:
            spelled = replace(word(self.notation, "KEY", key), undivided=self.parameters.is_relaxed)
        fills: dict[str, Node] = {
            "KEY": spelled,
            "TYPE": "number" if kind == "integer" else kind,
        }

        def filled(items: list[Expr]) -> tuple[Node, ...]:
            return row(*(fills.get(item.name, "") if isinstance(item, Hole) else written(item) for item in items))

        before = filled(spelling.before)
        if isinstance(self.expr, Element) and not self.expr.nests and key is not None:
            return self._flat_frame(self.expr, before, key)
        barred = [_first_literal(spelling.after), _first_literal([*spelling.before, *spelling.after])]
        for verbatim in self._verbatim():
            opener = written(verbatim.before[-1])
            barred.append(opener)  # in any other value it would not read as text
            if spelling.hole == "STRING":  # one lexeme, so that it wins over that value's text
                before = (*before[:-1], str(before[-1]).removesuffix(opener), Run("", then=opener))
        return _Frame(before, filled(spelling.after), tuple(dict.fromkeys(filter(None, (*barred, *self.markers)))))

    def _flat_frame(self, element: Element, before: tuple[Node, ...], key: str) -> _Frame:
        """The value of an element that does not nest may hold any tags but those of the tool's own keys."""
        opener, closer = ([written(item) for item in tag.children[::2]] for tag in element.items)
        after = word(self.notation, "KEY", key).text.join(closer)
        starts = [opener[0].strip() + name for name in self.parameters.schema.declared_in_order]
        barred = [after.strip(), *(start + end for start in starts for end in (opener[1].strip(), " "))]
        return _Frame(before, (after,), (*barred, *self.markers))

    def _string(
        self,
        spelling: _ArgumentSpelling,
        key: str | None,
        option: JsonSchema,
        siblings: list[JsonSchema],
        schema: Schema,
    ) -> Node:
        frame = self._frame(spelling, key, "string")
        text = RawString(
            self.parameters,
            barred=frame.barred,
            closer=str(frame.after[0]) if frame.after else "",
            read_as=STRING if spelling.states_type() else schema.types(),
            siblings=siblings,
            has_entities=spelling.hole in self.notation.entities,
        )
        return row(frame.before, text.value(option), frame.after[1:])

    def _literal(
        self, spelling: _ArgumentSpelling, key: str | None, kind: str, node: Any, siblings: Sequence[JsonSchema] = ()
    ) -> Node:
        frame = self._frame(spelling, key, kind)
        if spelling.hole == "PYTHON":
            literals = LiteralConstraint(self.parameters, self.depth, python=True)
        elif spelling.hole in self.notation.entities:
            literals = LiteralConstraint(self.parameters, self.depth, frame.barred + _QUOTE_ENTITIES)
        else:
            literals = LiteralConstraint(self.parameters, self.depth, frame.barred)
        value = literals.value(node)
        ways = value.options if isinstance(value, Either) else (value,)
        constants = [way.text for way in ways if isinstance(way, Data)]
        may_be_text = any(other["type"] == "string" and "const" not in other for other in siblings)
        if spelling.hole == "PYTHON" or not may_be_text or len(constants) < len(ways):
            return row(frame.before, value, frame.after)
        closed = either(before_closer(text, frame.barred, str(frame.after[0])) for text in constants)
        return row(frame.before, closed, frame.after[1:])

    def _children(self, option: JsonSchema, schema: Schema) -> Node | None:
        """A list or an object as child elements. None where only JSON text is sure to read back."""
        nests = isinstance(self.expr, Element) and self.expr.nests
        if not nests or schema.types() & {"array", "object"} != {option["type"]}:
            return None
        if not self.parameters.can_spell_out(option, self.depth):
            return None
        inner = replace(self, depth=self.depth + 1)
        may_be_empty = "string" not in schema.types()  # or else it would read as one
        with contextlib.suppress(ValueError):
            if option["type"] == "array":
                allow_only(option, "items", "minItems", "maxItems")
                item = inner.argument(self.notation.item, option.get("items"), schema.item(0))
                least, most = counts(option, "minItems", "maxItems")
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
    if isinstance(expr, Splice) and not holes(expr):  # one marker, of which no part alone is barred from a value
        return [[Text(written(expr))]]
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
