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
    Implied,
    Repeat,
    Text,
    Unless,
    descend,
    holes,
    is_loop,
    is_markup,
    written,
)

_NOTHING = Text("")


def as_written(expr: Expr, header: bool = True, avoid: Collection[str] = ()) -> Expr:
    """The expression with all its markup decided, so that a choice or a loop is left only where data decides it.

    `header` says whether a leading header is written. A marker in `avoid` gives way to its next alternative.
    No dialect is left. LINE is a newline, unless the markup before it ends in one.
    """
    return _with_line_breaks(_decided(without_dialects(expr), header=header, avoid=avoid), at_line_start=False)[0]


def _with_line_breaks(expr: Expr, *, at_line_start: bool) -> tuple[Expr, bool]:
    """The expression with each LINE written out, and whether a line is sure to start after it."""
    if isinstance(expr, Hole) and expr.name == "LINE":
        return _NOTHING if at_line_start else Text("\n"), True
    if isinstance(expr, Text):
        return expr, expr.text.endswith("\n") if expr.text else at_line_start
    if not isinstance(expr, Group) or "LINE" not in holes(expr):
        return expr, is_markup(expr) and (written(expr).endswith("\n") if written(expr) else at_line_start)
    items = []
    for item in expr.items:
        follows_line = at_line_start and not isinstance(expr, Choice | Repeat)
        item, at_line_start = _with_line_breaks(item, at_line_start=follows_line)
        items.append(item)
    return replace(expr, items=tuple(items)), at_line_start and not isinstance(expr, Choice | Repeat)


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
    return isinstance(expr, Unless) or (isinstance(expr, Hole) and expr.name == "TEXT")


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


def describe_calls(expr: Expr) -> str:
    """For an error: the calls that the fixed names and keys allow, as in `search(query)`."""
    ways = fixed_calls(expr)
    return " or ".join(f"{name or 'a tool'}({', '.join(sorted(keys)) or '...'})" for name, keys in ways)


def serves(expr: Expr, name: str, keys: Collection[str]) -> bool:
    """Whether the fixed names and keys of some alternative allow a call of `name` that has just these `keys`."""
    return any(
        fixed_name in ("", name) and (not fixed_keys or fixed_keys == set(keys))
        for fixed_name, fixed_keys in fixed_calls(expr)
    )


def fixed_calls(expr: Expr) -> list[tuple[str, frozenset[str]]]:
    """For each way through the expression, its fixed name or "", and the fixed keys that it has outside any loop."""
    if isinstance(expr, Implied) and expr.text:
        return [(expr.text, frozenset()) if expr.name == "NAME" else ("", frozenset({expr.text}))]
    if isinstance(expr, Choice):
        return list(dict.fromkeys(way for option in expr.items for way in fixed_calls(option)))
    ways: list[tuple[str, frozenset[str]]] = [("", frozenset())]
    for item in () if is_loop(expr) and not has_call(expr) else expr.children:
        ways = [(name or other, keys | more) for name, keys in ways for other, more in fixed_calls(item)]
    return ways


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
