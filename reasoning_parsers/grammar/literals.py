"""What the literal text of an expression can be: how it begins, how it ends, and how long it is at least.

For `"<a>"? "<b>" NAME "</b>"`, the first literals are `<a>` and `<b>`, and the last is `</b>`. Layout never counts.
"""

from __future__ import annotations

from collections.abc import Iterable

from .expressions import Choice, Expr, Hole, Repeat, Text, descend, may_be_empty

_PUNCTUATION_LENGTH = 3


def is_punctuation(text: str) -> bool:
    """Whether text is so short, like `]` or a code fence, that it means something only where it is expected."""
    return len(text) <= _PUNCTUATION_LENGTH


def is_unambiguous(expr: Expr) -> bool:
    """Whether every way to write the markup is longer than punctuation."""
    return min_length(expr) > _PUNCTUATION_LENGTH


def min_length(expr: Expr) -> int:
    """The fewest characters of literal text that it matches."""
    if isinstance(expr, Text):
        return len(expr.text.strip())
    if isinstance(expr, Repeat):
        return 0 if expr.optional else min_length(expr.items[0])
    lengths = map(min_length, expr.children)
    return min(lengths) if isinstance(expr, Choice) else sum(lengths)


def all_literals(exprs: Iterable[Expr]) -> set[str]:
    """Every literal that stands anywhere in the expressions."""
    return {node.text.strip() for expr in exprs for node in descend(expr) if isinstance(node, Text)} - {""}


def first_literals(expr: Expr) -> set[str]:
    """The literals that a match can begin with. One that begins with a word is not found in running text."""
    return _edge_literals(expr, last=False) - {""}


def last_literals(expr: Expr) -> set[str]:
    """The literals that a match can end with; "" where it can end with a word."""
    return _edge_literals(expr, last=True)


def _edge_literals(expr: Expr, *, last: bool) -> set[str]:
    if isinstance(expr, Text):
        return {expr.text.strip()} - {""}
    if isinstance(expr, Hole):
        return {""}
    items = expr.children[:1] if isinstance(expr, Repeat) else expr.children
    found: set[str] = set()
    for item in reversed(items) if last else items:
        found |= _edge_literals(item, last=last)
        if not isinstance(expr, Choice) and not may_be_empty(item):
            break
    return found
