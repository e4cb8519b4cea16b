"""The calls of one tool, in the first way that the format has to write them."""

from __future__ import annotations

import contextlib
import html
import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..engine.values.json_text import quoted
from ..engine.values.tagged import typed
from ..grammar.expressions import VALUES, Choice, Element, Expr, Hole, Record, Repeat, Text, holes, written
from ..grammar.settings import ID_FIELD, Notation
from ..render.input import read_arguments
from ..render.spellings import notate
from ..schema.subschemas import JsonSchema as Schema
from ..schema.subschemas import inlined_size
from ..schema.types import STRING, Types
from ..schema.types import Schema as Place
from .arguments import Parameters, bounds, only, string_pattern
from .form import Data, Node, Run, either, listed, none_of, optional, row

_INDEX = Run("[0-9]{1,4}")
_ANY_KEY = Run("[A-Za-z_][A-Za-z0-9_]{0,63}")
_JSON_BEGINS = {"array": "[", "object": "{", "integer": "-0123456789", "number": "-0123456789"}
# xgrammar's form cannot refer to itself or share a part, so what is deeper or larger than this is left as JSON.
_MOST_DEPTH, _MOST_SUBSCHEMAS = 5, 200


def spellings(expr: Expr) -> list[list[Expr]]:
    """An argument's alternatives, each as a row of literals and holes."""
    if isinstance(expr, Text | Hole):
        return [[expr]]
    if isinstance(expr, Choice):
        return [spelling for option in expr.items for spelling in spellings(option)]
    items = [expr.items[0], Hole("VALUE"), expr.items[1]] if isinstance(expr, Element) else expr.children
    items = () if isinstance(expr, Repeat) and not expr.written else items
    return [[*itertools.chain(*parts)] for parts in itertools.product(*map(spellings, items))]


def _first_literal(items: Sequence[Expr]) -> str:
    return next(filter(None, (written(item).strip() for item in items)), "")


def _some(items: list[Node], separator: Node) -> Node:
    """One or more of the items, in order. Halving keeps the size at n log n."""
    if len(items) == 1:
        return items[0]
    left, right = items[: len(items) // 2], items[len(items) // 2 :]
    later = (optional(separator, item) for item in right)
    return either([row(_some(left, separator), *later), _some(right, separator)])


@dataclass(frozen=True)
class ToolCalls:
    """It takes expressions that have been through `as_written`."""

    notation: Notation
    name: str
    parameters: Parameters
    depth: int = 0

    def keys(self) -> list[str]:
        options = self.parameters.options(self.parameters.root)
        return [key for option in options for key in (*option.get("properties", ()), *option.get("required", ()))]

    def arguments(self, loop: Repeat) -> Node:
        def argument(key: str | None, node: Any) -> Node:
            return self._argument(loop.items[0], key, node, self.parameters.place.member(key or "\0"))

        separator = "".join(map(written, loop.items[1:]))
        return either(self._members(o, argument, separator) for o in self.parameters.options(self.parameters.root))

    def record(self, record: Record) -> Node:
        space, parts = "" if record.compact else " ", list[Node]()
        for keys, item in zip(record.keys, record.items, strict=True):
            (hole,) = holes(item)
            value = Data(quoted(self.name)) if hole == "NAME" else self.hole(hole)
            parts += ["," + space if parts else "{", f"{quoted(keys[0])}:{space}"]
            parts += ['"', value, '"'] if hole == "ID" else [value]
        return row(*parts, "}")

    def hole(self, name: str) -> Node:
        if name == "ARGS":
            root = self.parameters.root
            return self._literal(root, "BRACES") if self.notation.quote else self.parameters.json(root)
        if name == "ID":
            fields: dict[str, Node] = {"name": Data(self.name), "index": _INDEX}
            parts = enumerate(ID_FIELD.split(self.notation.ids))
            return row(*(fields.get(p) or Run(f"[a-zA-Z0-9]{{{p[7:]}}}") if n % 2 else p for n, p in parts))
        words: dict[str, Node] = {"NAME": self._word("NAME", self.name), "LABEL": Data(self.name), "INDEX": _INDEX}
        return words.get(name, "")

    def _word(self, hole: str, text: str) -> Node:
        return Data(text.replace("&", "&amp;").replace('"', "&quot;") if hole in self.notation.entities else text)

    def _members(self, option: Schema, member: Callable[[str | None, Any], Node], separator: str) -> Node:
        """The declared keys, in their order. Only an object that declares none takes others, and their key is None."""
        only(option, "properties", "required", "additionalProperties")
        required, others = option.get("required", ()), option.get("additionalProperties", True)
        declared = option.get("properties", {})
        nodes = declared | {key: others for key in required if key not in declared}
        items = {key: member(key, node) for key, node in nodes.items() if node is not False or key in required}
        if not items:
            return listed(member(None, others), separator, 0) if others is not False and not nodes else ""
        if not required and separator:
            return optional(_some([*items.values()], separator))
        parts, begun = list[Node](), False
        for key, item in items.items():
            item = row(separator * begun, item, separator * (not begun and key not in required))
            parts.append(item if key in required else optional(item))
            begun |= key in required
        return row(*parts)

    def _argument(self, expr: Expr, key: str | None, node: Any, place: Place) -> Node:
        ways = [(next(iter(holes(Choice(tuple(way))) & VALUES), ""), way) for way in spellings(expr)]
        word = _ANY_KEY if key is None else self._word("KEY", key)
        if key is None and isinstance(expr, Element):
            raise ValueError("keys that are not declared, which each closer would have to repeat")
        try:
            options = self.parameters.options(node)
        except ValueError:
            if "string" in place.types() and ways[0][0] != "PYTHON":
                raise
            options = [{"type": min(place.types()), "whole": node}]
        # Beside a value with entities, a format may offer a verbatim form, whose opener is then no text.
        verbatim = [way for way in ways if way[0] == "STRING" and "VALUE" in self.notation.entities][:1]
        found = []
        for option in options:
            is_string = option["type"] == "string" and "whole" not in option
            first = [way for way in ways if way[0] not in ("", "JSON" if is_string else "STRING")][:1]
            for hole, way in first + verbatim * (option == {"type": "string"}):
                at = next(n for n, item in enumerate(way) if holes(item) & VALUES)
                fills = {"KEY": word, "TYPE": option["type"].replace("integer", "number")}
                before, after = (
                    row(*(fills.get(item.name, "") if isinstance(item, Hole) else written(item) for item in side))
                    for side in (way[:at], way[at + 1 :])
                )
                openers = [
                    written(other[n - 1]) for _, other in verbatim for n, e in enumerate(other) if holes(e) & VALUES
                ]
                barred = tuple(filter(None, [_first_literal(way[at + 1 :]), _first_literal(way), *openers]))
                if hole == "STRING" and openers:
                    before = (*before[:-1], str(before[-1]).removesuffix(openers[0]), Run("", then=openers[0]))
                if hole == "PYTHON":
                    found.append(row(before, self._literal(option.get("whole", option), hole), after))
                elif is_string:
                    says_type = hole == "STRING" or any("TYPE" in holes(item) for item in way)
                    rivals, types = ([], STRING) if says_type else (options, place.types())
                    text = self._text(option, barred, str(after[0]), types, rivals, hole in self.notation.entities)
                    found.append(row(before, text, after[1:]))
                else:
                    barred += ("&quot;", "&#") * (hole in self.notation.entities)  # they could undo JSON's quoting
                    value = self._elements(expr, option, place) if isinstance(expr, Element) else None
                    value = self._literal(option.get("whole", option), "JSON", barred) if value is None else value
                    found.append(row(before, value, after))
        return either(found)

    def _text(
        self, option: Schema, barred: tuple[str, ...], then: str, types: Types, rivals: list[Schema], entities: bool
    ) -> Node:
        """A string with no escapes, and its closer. It must not read as a value of another type that is not allowed."""
        if "const" in option:
            text = option["const"]
            spelled = html.escape(text, quote=False) if entities else text
            if any(marker in spelled for marker in barred) or typed(text, types) != quoted(text):
                raise ValueError(f"the value {text!r}, which would not read back as that string")
            return row(Data(spelled), then)
        unlimited = {rival["type"] for rival in rivals if len(rival) == 1}
        limited = types - unlimited - {"string", "null", "boolean"} - ({"integer"} if "number" in unlimited else set())
        unsafe = {marker[0] for marker in barred} | ({"&"} if entities else set())
        if len(option) == 1:
            begins = "".join(_JSON_BEGINS[kind] for kind in limited)
            return Run(none_of({*begins, *unsafe}) if limited else "", barred, True, then)
        if limited:
            raise ValueError(f"a string with limits that may read as another type, {min(limited)}")
        return Run(string_pattern(option, unsafe), barred, False, then)

    def _elements(self, expr: Element, option: Schema, place: Place) -> Node | None:
        """A list or an object as child elements. None where only JSON text is sure to read back."""
        inner, types = replace(self, depth=self.depth + 1), place.types()
        if types & {"array", "object"} != {option["type"]} or not self._is_small(option):
            return None
        may_be_empty = "string" not in types  # or else it would read as one
        with contextlib.suppress(ValueError):
            if option["type"] == "array":
                only(option, "items", "minItems", "maxItems")
                item = inner._argument(expr, self.notation.item, option.get("items"), place.item(0))
                least, most = bounds(option, "minItems", "maxItems")
                return listed(item, "", max(least, 1 - may_be_empty), most) if most != 0 else None
            if may_be_empty or option.get("required"):
                return self._members(option, lambda k, node: inner._argument(expr, k, node, place.member(k or "")), "")
        return None

    def _is_small(self, option: Schema) -> bool:
        size = inlined_size(self.parameters.whole(option))
        return self.depth < _MOST_DEPTH and size is not None and size <= _MOST_SUBSCHEMAS

    def _literal(self, node: Any, style: str, barred: tuple[str, ...] = ()) -> Node:
        """A value as JSON, as PYTHON or in BRACES. All three are read in JSON's spelling, which does the rest."""
        try:
            return either(self._spelled(option, style, barred) for option in self.parameters.options(node))
        except ValueError:
            return self.parameters.json(node, barred)

    def _spelled(self, option: Schema, style: str, barred: tuple[str, ...]) -> Node:
        kind, inner = option["type"], replace(self, depth=self.depth + 1)
        quote = self.notation.quote * (style == "BRACES")
        comma, colon = (",", ":") if quote else (", ", ": ")

        def member(key: str | None, node: Any) -> Node:
            if key is None:
                name: Node = _ANY_KEY if quote else self.parameters.json({"type": "string"}, barred)
            else:
                name = Data(key if quote and re.fullmatch(r"[\w.$-]+", key) else quoted(key))
            return row(name, colon, value(node) if key is None else inner._literal(node, style, barred))

        def value(node: Any) -> Node:
            return inner._literal(node, style, barred) if isinstance(node, dict) and node else self.parameters.json({})

        if kind == "string" and quote:
            return row(quote, self._text(option, (quote,), quote, STRING, [], False))
        if "const" in option or (kind in ("boolean", "null") and len(option) == 1):
            values = [option["const"]] if "const" in option else [True, False] if kind == "boolean" else [None]
            drafts = read_arguments({"": values}) or {}
            return either(Data(notate(draft, python=style == "PYTHON")) for draft in drafts[""])
        if option == {"type": "string"} and style == "PYTHON":
            return either([self.parameters.json(option), Run(r"""'([^'\\\n\r]|\\['"\\nrt])*'""")])
        if kind == "array" and self._is_small(option):
            only(option, "items", "minItems", "maxItems")
            if not isinstance(option.get("items", {}), dict):
                raise ValueError("`items` that is no object")
            return row("[", listed(value(option.get("items")), comma, *bounds(option, "minItems", "maxItems")), "]")
        if kind == "object" and (self._is_small(option) or (quote and not self.depth)):
            return row("{", self._members(option, member, comma), "}")
        return self.parameters.json(option, barred)
