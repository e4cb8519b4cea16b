"""The part of a grammar that is written. The parser takes every alternative; whoever writes takes the first."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from .dialects import without_dialects
from .expressions import (
    Call,
    Choice,
    Expr,
    Group,
    Header,
    Hole,
    Repeat,
    Text,
    Unless,
    descend,
    is_loop,
    is_markup,
    written,
)

_NOTHING = Text("")


def as_written(expr: Expr, header: bool = True, avoid: Collection[str] = ()) -> Expr:
    """The expression with all its markup decided, so that a choice or a loop is left only where data decides it.

    `header` says whether a leading header is written. A marker in `avoid` gives way to its next alternative.
    No dialect is left.
    """
    return _decided(without_dialects(expr), header=header, avoid=avoid)


def _decided(expr: Expr, *, header: bool, avoid: Collection[str]) -> Expr:
    if _is_unwritten(expr, header=header):
        return _NOTHING
    if isinstance(expr, Choice | Repeat) and is_markup(expr):
        return _decided(_preferred(expr, avoid), header=header, avoid=avoid)
    if not isinstance(expr, Group):
        return expr
    items = filter(has_call, expr.items) if isinstance(expr, Choice) and has_call(expr) else expr.items
    return replace(expr, items=tuple(_decided(item, header=header, avoid=avoid) for item in items))


def _is_unwritten(expr: Expr, *, header: bool) -> bool:
    if isinstance(expr, Header):
        return not header
    return isinstance(expr, Unless) or (isinstance(expr, Hole) and expr.name in ("LINE", "TEXT"))


def _preferred(markup: Choice | Repeat, avoid: Collection[str]) -> Expr:
    if isinstance(markup, Repeat):
        return markup.items[0] if markup.written else _NOTHING
    return next((option for option in markup.items if written(option).strip() not in avoid), markup.items[0])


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
    return is_loop(expr) or any(map(takes_many_calls, expr.children))


def must_come_first(expr: Expr) -> bool:
    """Whether every alternative that is written has `^`, so that no content can precede it."""
    return _is_anchored(without_dialects(expr))


def _is_anchored(expr: Expr) -> bool:
    if isinstance(expr, Hole):
        return expr.name == "^"
    return (all if isinstance(expr, Choice) else any)(map(_is_anchored, expr.children))
