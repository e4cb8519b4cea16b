"""The part of a grammar that is written. The parser takes every alternative; whoever writes takes the first."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from .expressions import Call, Choice, Expr, Group, Header, Hole, Repeat, Text, descend, is_markup, written

_NOTHING = Text("")


def as_written(expr: Expr, header: bool = True, avoid: Collection[str] = ()) -> Expr:
    """The expression with all its markup decided, so that a choice or a loop is left only where data decides it.

    `header` says whether a leading header is written. A marker in `avoid` gives way to its next alternative.
    """
    if (isinstance(expr, Header) and not header) or (isinstance(expr, Hole) and expr.name in ("LINE", "TEXT")):
        return _NOTHING
    if isinstance(expr, Choice) and is_markup(expr):
        first = next((option for option in expr.items if written(option).strip() not in avoid), expr.items[0])
        return as_written(first, header, avoid)
    if isinstance(expr, Repeat) and is_markup(expr):
        return as_written(expr.items[0], header, avoid) if expr.written else _NOTHING
    if not isinstance(expr, Group):
        return expr
    items = filter(has_call, expr.items) if isinstance(expr, Choice) and has_call(expr) else expr.items
    return replace(expr, items=tuple(as_written(item, header, avoid) for item in items))


def markers(expr: Expr | None) -> set[str]:
    """Each alternative of some markup, less its layout."""
    if isinstance(expr, Choice):
        return set().union(*map(markers, expr.items))
    return {written(expr).strip()} if expr else set()


def has_call(expr: Expr) -> bool:
    return any(isinstance(node, Call) for node in descend(expr))


def takes_many_calls(expr: Expr) -> bool:
    """Whether one wrapper is written around all calls, and not one around each."""
    if isinstance(expr, Call) or not has_call(expr):
        return False
    if isinstance(expr, Choice):
        return takes_many_calls(next(filter(has_call, expr.items)))
    return (isinstance(expr, Repeat) and expr.many) or any(map(takes_many_calls, expr.children))


def must_come_first(expr: Expr) -> bool:
    """Whether every alternative has `^`, so that no content can precede it."""
    if isinstance(expr, Hole):
        return expr.name == "^"
    return (all if isinstance(expr, Choice) else any)(map(must_come_first, expr.children))
