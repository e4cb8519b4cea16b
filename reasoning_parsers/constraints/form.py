"""The form in which a constraint is derived, and its two writers. A plain `str` is markup, with its added tokens."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

ANY_STRING = '{"type": "string"}'
_STRING_PATTERN = r'/"([^"\\\x00-\x1f]|\\["\\bfnrt]|\\u00[01][0-9a-f])*"/'
# Free whitespace would let a model stall, and llguidance would take the layout after a value for a part of it.
_SPACING = {"whitespace_flexible": False, "item_separator": ", ?", "key_separator": ": ?"}
_MOST_SPACES = 1
_CONTROLS = {"\n": r"\n", "\r": r"\r", "\t": r"\t"}


@dataclass(frozen=True)
class Data:
    """A name, a key or a constant. No part of it is an added token."""

    text: str


@dataclass(frozen=True)
class Json:
    schema: str
    barred: tuple[str, ...] = ()


@dataclass(frozen=True)
class Run:
    """A match of `pattern`; if `free`, any text that holds nothing `barred`; and the markup `then`."""

    pattern: str
    barred: tuple[str, ...] = ()
    free: bool = False
    then: str = ""


@dataclass(frozen=True)
class Loop:
    item: Node
    least: int = 0
    most: int | None = None


@dataclass(frozen=True)
class Either:
    options: tuple[Node, ...]


Node = str | Data | Json | Run | Loop | Either | tuple["Node", ...]


def row(*items: Node) -> tuple[Node, ...]:
    """The items in order: flat, and with neighbouring markup joined."""
    found: list[Node] = []
    for item in (part for each in items for part in (row(*each) if isinstance(each, tuple) else [each]) if part):
        if isinstance(item, str) and found and isinstance(found[-1], str):
            found[-1] += item
        else:
            found.append(item)
    return tuple(found)


def either(options: Iterable[Node]) -> Node:
    unique = tuple(dict.fromkeys(options))
    if not unique:
        raise ValueError("a schema that no value fits")
    return unique[0] if len(unique) == 1 else Either(unique)


def optional(*items: Node) -> Node:
    return Loop(row(*items), 0, 1) if row(*items) else ""


def listed(item: Node, separator: Node, least: int = 1, most: int | None = None) -> Node:
    if not row(separator) or most == 0:
        return Loop(item, least, most) if most != 0 else ""
    items = row(item, Loop(row(separator, item), max(0, least - 1), most and most - 1) if most != 1 else "")
    return items if least else optional(items)


def none_of(characters: Iterable[str]) -> str:
    return "[^" + "".join("\\" + c if c in "\\[]^-" else _CONTROLS.get(c, c) for c in sorted({*characters})) + "]"


def _pieces(markup: str, added: Mapping[str, int]) -> list[str | int]:
    pattern = "|".join(map(re.escape, sorted(added, key=len, reverse=True))) or "(?!)"
    return [added.get(piece, piece) for piece in re.split(f"({pattern})", markup) if piece]


def structural_tag(node: Node, added: Mapping[str, int]) -> dict[str, Any]:
    """xgrammar's form."""

    def in_order(elements: list[dict[str, Any]]) -> dict[str, Any]:
        elements = elements or [{"type": "const_string", "value": ""}]
        return elements[0] if len(elements) == 1 else {"type": "sequence", "elements": elements}

    def write(node: Node | int) -> dict[str, Any]:
        if isinstance(node, int):
            return {"type": "token", "token": node}
        if isinstance(node, str):
            return in_order([write(Data(p) if isinstance(p, str) else p) for p in _pieces(node, added)])
        if isinstance(node, Data):
            return {"type": "const_string", "value": node.text}
        if isinstance(node, Json):
            # Given `excludes`, xgrammar drops the limits on a string's length.
            excludes = {"excludes": list(node.barred)} if node.barred and 'Length"' not in node.schema else {}
            schema = json.loads(node.schema)
            return {"type": "json_schema", "json_schema": schema, "max_whitespace_cnt": _MOST_SPACES, **excludes}
        if isinstance(node, Run):
            parts: list[dict[str, Any]] = [{"type": "regex", "pattern": node.pattern}] * bool(node.pattern)
            # xgrammar loses its place where one token matches both by its id and as text.
            tokens = [token for token in added if any(token in marker for marker in node.barred)]
            parts += [{"type": "any_text", "excludes": sorted({*node.barred, *tokens})}] * node.free
            return in_order(parts + [write(node.then)] * bool(node.then))
        if isinstance(node, Loop):
            kind = {(0, 1): "optional", (0, None): "star", (1, None): "plus"}.get((node.least, node.most))
            loop = {"type": kind} if kind else {"type": "repeat", "min": node.least, "max": node.most or -1}
            return {**loop, "content": write(node.item)}
        if isinstance(node, Either):
            return {"type": "or", "elements": list(map(write, node.options))}
        return in_order(list(map(write, node)))

    return {"type": "structural_tag", "format": write(node)}


def lark(node: Node, added: Mapping[str, int]) -> str:
    """llguidance's form. Its lexer is greedy and never goes back, so where a lexeme ends matters."""
    names: dict[str, str] = {}

    def define(prefix: str, body: str) -> str:
        return names.setdefault(body, f"{prefix}{len(names)}")

    def quote(text: str) -> str:
        return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")

    def without(text: str, barred: tuple[str, ...]) -> str:
        return f"({text} & ~(ANY ({' | '.join(map(quote, barred))}) ANY))" if barred else text

    def words(piece: str | int) -> str:
        """A lexeme for each word and each other character, so that none runs on past the end of a rival."""
        return f"<[{piece}]>" if isinstance(piece, int) else " ".join(map(quote, re.findall(r"(?s)\w+|.", piece)))

    def run(node: Run) -> str:
        """Text cannot end before a marker that it might begin, so its lexeme takes that marker in."""
        first, *rest = _pieces(node.then, added) or [""]
        lead, rest = (first, rest) if isinstance(first, str) else ("", [first, *rest])
        cut = min((lead.index(marker) + len(marker) for marker in node.barred if marker in lead), default=len(lead))
        pattern = re.sub(r"(?s)\\.|[/\n]", lambda m: {"/": r"\/", "\n": r"\n"}.get(m[0], m[0]), node.pattern)
        parts = [f"/{pattern}/" * bool(pattern), without("ANY", node.barred) * node.free, quote(lead[:cut]) * bool(cut)]
        lexeme = define("T", " ".join(filter(None, parts))) if any(parts) else ""
        return " ".join([lexeme, *map(words, [lead[cut:], *rest])])

    def write(node: Node) -> str:
        if isinstance(node, str | Data):
            return " ".join(map(words, _pieces(node, added) if isinstance(node, str) else [node.text]))
        if isinstance(node, Json) and node.schema == ANY_STRING:
            return define("T", without(_STRING_PATTERN, node.barred))
        if isinstance(node, Json):
            return define("r", "%json " + json.dumps({**json.loads(node.schema), "x-guidance": _SPACING}))
        if isinstance(node, Run):
            return run(node)
        if isinstance(node, Loop):
            return define("r", f"({write(node.item)}){{{node.least},{node.most or ''}}}")
        if isinstance(node, Either):
            return define("r", " | ".join(write(option).strip() or '""' for option in node.options))
        return " ".join(map(write, node))

    start = write(node)
    return "\n".join([f"start: {start}", "ANY: /(?s:.*)/", *(f"{name}: {body}" for body, name in names.items())])
