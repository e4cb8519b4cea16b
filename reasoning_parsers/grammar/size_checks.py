"""Refuses an expression that would be too costly to compile or to match.

The engine compiles each path through an expression, and matches each marker with one backtracking pattern. So
`("a" KEY)? ("b" KEY)?` counts as four paths, and `("a"+ "b")+` is refused. The bounds are in `limits.py`.
"""

from __future__ import annotations

import math

from .. import limits
from .expressions import (
    Choice,
    Expr,
    Hole,
    Record,
    Repeat,
    Splice,
    descend,
    holes,
    is_loop,
    is_markup,
    may_be_empty,
)


def check_size(expr: Expr) -> tuple[int, int]:
    """Returns the number of paths through an expression, and the length of the longest."""
    if not expr.children or isinstance(expr, Record):
        return 1, 1
    counts, lengths = zip(*map(check_size, expr.children), strict=True)
    paths, length = (sum(counts), max(lengths)) if isinstance(expr, Choice) else (math.prod(counts), sum(lengths))
    if isinstance(expr, Repeat) and expr.optional:
        paths += 1
    ways = paths * paths if is_loop(expr) else paths  # in a loop, any path may follow any other
    if ways > limits.GRAMMAR_PATHS:
        fault = f"there are more than {limits.GRAMMAR_PATHS} ways to write this"
        raise expr.at.error(fault, "Use fewer options and alternatives in a row.")
    if length > limits.GRAMMAR_PATH_LENGTH:
        raise expr.at.error(
            f"this has more than {limits.GRAMMAR_PATH_LENGTH} items in a row", "Join neighbouring literals."
        )
    _check_backtracking(expr)
    if is_markup(expr) and not may_be_empty(expr):  # one marker, however it is spelled
        return 1 if isinstance(expr, Splice) else min(paths, 2), 1
    return paths, length


def _check_backtracking(expr: Expr) -> None:
    """Markup is matched by one pattern, which tries every way to share text out among its loops and words."""
    if isinstance(expr, Splice) or (is_loop(expr) and is_markup(expr)):
        inner = list(descend(expr))[1:]
        if is_loop(expr) and any(map(is_loop, inner)):
            raise expr.at.error("this loop of markers holds another loop", "Write one loop over the alternatives.")
        words = sum(isinstance(node, Hole) for node in inner)
        if isinstance(expr, Splice) and (words > 2 or any(is_loop(node) and holes(node) for node in inner)):
            raise expr.at.error("a literal can hold at most two holes", "Write the others outside the quotes.")
