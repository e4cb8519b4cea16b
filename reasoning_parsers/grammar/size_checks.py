"""Refuses an expression that would be too costly to compile or to match.

The engine compiles each path through an expression, and matches each marker with one backtracking pattern. So
`("a" KEY)? ("b" KEY)?` counts as four paths, and `("a"+ "b")+` is refused. So is a long row of loops
that take the same text, such as `"<a>"+ "<a>"+ ...`, since each way to share it out is tried.
The bounds are in `limits.py`.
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
from .literals import first_literals

_WORD_READINGS = 64  # for a hole in a literal: the places where it may end, in a word of ordinary length


def check_size(expr: Expr) -> None:
    """Raises where the expression is past a limit."""
    _paths_and_length(expr)
    _readings(expr, set())


def _paths_and_length(expr: Expr) -> tuple[int, int]:
    """Returns the number of paths through an expression, and the length of the longest."""
    if not expr.children or isinstance(expr, Record):
        return 1, 1
    counts, lengths = zip(*map(_paths_and_length, expr.children), strict=True)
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


def _readings(expr: Expr, following: set[str], *, spliced: bool = False) -> int:
    """At most how many ways one text can match `expr`, where any of the literals in `following` may come next.

    There is a second way only where the next literal does not say which option to take, or whether a loop goes on.
    """
    if isinstance(expr, Hole):
        return _WORD_READINGS if spliced and any(text[0].isalnum() for text in following) else 1
    if not expr.children or isinstance(expr, Record):
        return 1
    if isinstance(expr, Choice):
        ways = [(_next(item, following), _readings(item, following, spliced=spliced)) for item in expr.items]
        count = max(sum(n for other, n in ways if other is first or _overlap(first, other)) for first, _ in ways)
    elif isinstance(expr, Repeat):
        count = _readings_of_repeat(expr, following, spliced=spliced)
    else:
        count = 1
        for item in reversed(expr.children):
            count *= _readings(item, following, spliced=spliced or isinstance(expr, Splice))
            following = _next(item, following)
    if count > limits.GRAMMAR_READINGS:
        fault = f"one text can match this markup in more than {limits.GRAMMAR_READINGS:,} ways"
        raise expr.at.error(fault, "Use fewer loops and alternatives that begin with the same literal.")
    return count


def _readings_of_repeat(expr: Repeat, following: set[str], *, spliced: bool) -> int:
    again = set().union(*map(first_literals, expr.items))
    after_one = following | again if expr.many else following
    once = math.prod(_readings(item, after_one, spliced=spliced) for item in expr.items)
    if not is_markup(expr):  # a part that is kept ends the pattern, so its rounds are matched one by one
        return once
    rounds = limits.MARKER_REPEATS if expr.many else 1
    places_to_stop = 1
    if _overlap(again, following):
        places_to_stop = rounds + 1 if expr.optional else rounds
    return int(once**rounds) * places_to_stop


def _next(expr: Expr, following: set[str]) -> set[str]:
    """The literals that can come first, from the start of `expr` on."""
    return first_literals(expr) | (following if may_be_empty(expr) else set())


def _overlap(some: set[str], others: set[str]) -> bool:
    return any(one.startswith(other) or other.startswith(one) for one in some for other in others)
