"""The parts of a call that depend on its tool: the name, the id and the arguments.

In `"<call>" NAME ARGS "</call>"`, `tool_calls.py` writes the markers and asks here for the two holes. Expressions have
been through `as_written`. What the format cannot hold is a `ValueError`.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from ..engine.values.json_text import quoted
from ..grammar.alternatives import fixed_calls
from ..grammar.expressions import Expr, Hole, Implied, Record, Repeat, Sequence, holes, written
from ..grammar.settings import Notation
from .arguments import Parameters, any_arguments
from .form import Data, Node, Run, either, row
from .literals import LiteralConstraint
from .tagged import ArgumentConstraint, word

_INDEX = Run("[0-9]{1,4}")


@dataclass(frozen=True)
class CallConstraint:
    """Constrains the calls of one tool.

    Args:
        notation: The format's settings for ids and values.
        name: The tool's name.
        parameters: The tool's schema.
        markers: The markers of the format's calls.
        fixed_keys: The keys of its calls, where the format fixes them.
    """

    notation: Notation
    name: str
    parameters: Parameters
    markers: tuple[str, ...]
    fixed_keys: frozenset[str] = frozenset()

    def fitted_to(self, calls: Expr) -> CallConstraint:
        """With the keys of the first way through `calls` that fixes some, and suits the tool."""
        schema = self.parameters.schema
        for name, keys in fixed_calls(calls):
            if keys and name in ("", self.name) and schema.required <= keys <= schema.declared:
                return replace(self, fixed_keys=keys)
        return self

    def with_any_arguments(self) -> CallConstraint:
        """A relaxed tool whose schema is of no use at all. This one's `left_out` then says so."""
        parameters = any_arguments(for_xgrammar=self.parameters.for_xgrammar)
        self.parameters.left_out.clear()
        self.parameters.left_out.update(parameters.left_out)
        return replace(self, parameters=parameters)

    def keys(self) -> list[str]:
        """The keys that an argument may have, as far as the schema names them."""
        options = self.parameters.options(self.parameters.root)
        return [key for option in options for key in (*option.get("properties", ()), *option.get("required", ()))]

    def part(self, expr: Hole | Record | Repeat | Sequence) -> Node:
        """What stands for a hole, a record, the loop over the arguments, or an implied key and what follows it."""
        if isinstance(expr, Hole):
            return "" if isinstance(expr, Implied) else self.hole(expr.name)
        if isinstance(expr, Sequence):
            return self._implied_argument(expr)
        return self.record(expr) if isinstance(expr, Record) else self.arguments(expr)

    def arguments(self, loop: Repeat) -> Node:
        """All arguments, for the grammar's `loop` over one argument."""
        constraint = ArgumentConstraint(loop.items[0], self.notation, self.parameters, self.markers)
        separator = "".join(map(written, loop.items[1:]))
        options = self.parameters.options(self.parameters.root)
        return either(constraint.members(option, self.parameters.schema, separator) for option in options)

    def _implied_argument(self, argument: Sequence) -> Node:
        implied, *rest = argument.items
        assert isinstance(implied, Implied)
        keys = [implied.text] if implied.text else self.parameters.schema.declared_in_order
        if len(keys) != 1:
            raise ValueError("it must have just one parameter")
        constraint = ArgumentConstraint(Sequence(tuple(rest)), self.notation, self.parameters, self.markers)
        options = self.parameters.options(self.parameters.root)
        nodes = (option.get("properties", {}).get(keys[0], {}) for option in options)
        return either(constraint.argument(keys[0], node, self.parameters.schema.member(keys[0])) for node in nodes)

    def record(self, record: Record) -> Node:
        """A call as the JSON object that `record` describes."""
        space = "" if record.compact else " "
        parts: list[Node] = []
        for keys, item in zip(record.keys, record.items, strict=True):
            (hole,) = holes(item)
            if parts:
                parts.append("," + space)
            parts += [f"{quoted(keys[0])}:{space}", self._in_record(hole)]
        return row("{", *parts, "}")

    def hole(self, name: str) -> Node:
        """What stands in the hole called `name`, outside any record or argument."""
        match name:
            case "ARGS" if self.notation.quote or self.parameters.is_relaxed or self.parameters.has_long_strings():
                literals = LiteralConstraint(self.parameters, quote=self.notation.quote, is_arguments=True)
                return literals.value(self.parameters.root)
            case "ARGS":
                return self.parameters.json(self.parameters.root)
            case "ID":
                return self._id()
            case "NAME":
                return word(self.notation, "NAME", self.name)
            case "LABEL":
                return Data(self.name)
            case "INDEX":
                return _INDEX
        return ""

    def _in_record(self, hole: str) -> Node:
        if hole == "NAME":
            return Data(quoted(self.name))
        if hole == "ID":
            return row('"', self._id(), '"')
        return self.hole(hole)

    def _id(self) -> Node:
        form = self.notation.id_form
        fields: dict[str, Node] = {"name": Data(self.name), "index": _INDEX}
        random = Run(form.random_pattern)
        parts: list[Node] = list(form.parts)
        parts[1::2] = [fields.get(field, random) for field in form.parts[1::2]]
        return row(*parts)
