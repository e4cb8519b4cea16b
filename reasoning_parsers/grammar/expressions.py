"""The expression tree of a rule. Nodes compare by identity, which keeps them cheap as keys."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple
from unicodedata import east_asian_width

from ..errors import GrammarError

CAPTURED = frozenset({"NAME", "ID", "KEY", "TYPE"})
SKIPPED = frozenset({"WORD", "TEXT", "INDEX", "LABEL"})
TAGGED_VALUES = frozenset({"VALUE", "STRING", "JSON"})
VALUES = TAGGED_VALUES | {"PYTHON"}
FIELDS = frozenset({"REASONING", "CONTENT"})
HOLES = CAPTURED | SKIPPED | VALUES | FIELDS | {"ARGS", "LINE"}


class Source(NamedTuple):
    path: str
    text: str


class Location(NamedTuple):
    source: Source
    line: int
    column: int

    def error(self, fault: str, fix: str) -> GrammarError:
        line = [*self.source.text.split("\n"), ""][self.line - 1]
        start = max(0, self.column - 100)
        shown = "".join(c if c.isprintable() else " " for c in line[start : start + 200])
        caret = "".join("  " if east_asian_width(c) in "FW" else " " for c in shown[: self.column - 1 - start]) + "^"
        return GrammarError(f"{self.source.path}:{self.line}:{self.column}: {fault}\n  {shown}\n  {caret}\n{fix}")


NOWHERE = Location(Source("<grammar>", ""), 1, 1)


@dataclass(frozen=True, eq=False)
class Expr:
    at: Location = field(default=NOWHERE, kw_only=True, repr=False)

    @property
    def children(self) -> tuple[Expr, ...]:
        return ()


@dataclass(frozen=True, eq=False)
class Text(Expr):
    """A literal. Whitespace at its edges is layout: written, never required."""

    text: str


@dataclass(frozen=True, eq=False)
class Hole(Expr):
    """A name from HOLES, or `^`."""

    name: str


@dataclass(frozen=True, eq=False)
class Implied(Hole):
    """A NAME or KEY that the model does not write. It is `text`, or the parameter that `choice` picks of the tool's."""

    text: str = ""
    choice: Literal["", "next", "only"] = ""


class Echo(Hole):
    """The LABEL in a call's closing tag, which must be that call's name."""


@dataclass(frozen=True, eq=False)
class Reference(Expr):
    """A rule's name. None is left in a format, but for `&name`, which is `ahead`."""

    name: str
    ahead: bool = False


@dataclass(frozen=True, eq=False)
class Group(Expr):
    items: tuple[Expr, ...]

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.items


class Sequence(Group):
    """Items in order, with any whitespace between them."""


class Dialect(Sequence):
    """An alternative or an option that is read and never written, as its only item. It matches as that item does."""


class Unless(Group):
    """`&!item`: nothing, where the markup `item` does not come next. It has no children, since it matches no text."""

    @property
    def children(self) -> tuple[Expr, ...]:
        return ()


class Ahead(Group):
    """`&(item)`: nothing, where the markup `item` comes next. `&end` has no item, and is where the output ends."""

    @property
    def children(self) -> tuple[Expr, ...]:
        return ()


class Splice(Group):
    """A literal with rules spliced in: items in order, with nothing between them."""


class Exact(Sequence):
    """Nothing, last but one in the `Splice` of `@"literal"`. The whitespace before it is therefore no layout."""


class Choice(Group):
    """Any one item. The first is the one that is written."""


class Call(Group):
    """The rule `call`, as its only item."""


class Header(Group):
    """The rule `header`, as its only item, where a block begins with it."""


@dataclass(frozen=True, eq=False)
class Element(Group):
    """An argument between an opener and a closer that each have its KEY. Unless it `nests`, its value is text."""

    nests: bool = True


@dataclass(frozen=True, eq=False)
class Repeat(Group):
    """`items` is the item and, in a separated list, its separator. `~item` is not `written`.

    In `item?!`, to leave the item out is a dialect.
    """

    optional: bool
    many: bool
    written: bool = True
    omission_is_dialect: bool = False


@dataclass(frozen=True, eq=False)
class Record(Group):
    """A JSON object: `keys[n]` are the spellings of the key of the hole `items[n]`."""

    keys: tuple[tuple[str, ...], ...]
    compact: bool
    dialect_keys: frozenset[str] = frozenset()


def descend(expr: Expr) -> Iterator[Expr]:
    yield expr
    for child in expr.children:
        yield from descend(child)


def references(expr: Expr) -> Iterator[Reference]:
    """Each mention of a rule, those after `&!` included."""
    if isinstance(expr, Reference):
        yield expr
    for item in expr.items if isinstance(expr, Group) else ():
        yield from references(item)


def holes(expr: Expr) -> set[str]:
    return {node.name for node in descend(expr) if isinstance(node, Hole)}


def is_markup(expr: Expr) -> bool:
    """Whether nothing that it matches is kept."""
    return holes(expr) <= SKIPPED | {"LINE"} and not any(isinstance(n, Reference | Call) for n in descend(expr))


def is_loop(expr: Expr) -> bool:
    return isinstance(expr, Repeat) and expr.many


def may_be_empty(expr: Expr) -> bool:
    if isinstance(expr, Text):
        return not expr.text.strip()
    if isinstance(expr, Hole):
        return expr.name in ("^", "LINE", "TEXT")
    if isinstance(expr, Choice):
        return any(map(may_be_empty, expr.items))
    if isinstance(expr, Repeat):
        return expr.optional or may_be_empty(expr.items[0])
    # A lookahead takes no text, but it marks a place as a marker does.
    return not isinstance(expr, Record | Ahead) and all(map(may_be_empty, expr.children))


def written(expr: Expr) -> str:
    """Markup as the model writes it: first alternatives, with their layout."""
    if isinstance(expr, Text):
        return expr.text
    if isinstance(expr, Repeat) and not expr.written:
        return ""
    items = expr.children[:1] if isinstance(expr, Choice | Repeat) else expr.children
    return "".join(written(item) for item in items)


def transform(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """A copy with `change` applied to every node, leaves first."""
    if isinstance(expr, Group):
        expr = replace(expr, items=tuple(transform(item, change) for item in expr.items))
    return change(expr)
