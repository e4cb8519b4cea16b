"""Refuses a format that is ambiguous, and says where. The engine may assume whatever is checked from here.

This file checks markers: each has a literal to look for, and one meaning. A format in which `"<a>"` both opens and
closes reasoning is refused, for instance. `size_checks.py` bounds each expression, and `call_checks.py` checks calls.
"""

from __future__ import annotations

from collections.abc import Iterator

from .call_checks import check_calls
from .expressions import (
    Choice,
    Expr,
    Hole,
    is_markup,
    may_be_empty,
    written,
)
from .follow_sets import EDGE, follow_sets
from .format import Format
from .size_checks import check_size


def check_format(format: Format) -> None:
    for expr in format.expressions():
        check_size(expr)
        _check_marker(expr)
    if format.calls:
        check_calls(format.calls, format.notation.id_form)
    check_meanings(format)


def _check_marker(expr: Expr) -> None:
    """The engine looks for a literal, and must move on when it finds one."""
    if may_be_empty(expr):
        fix = "Give it a literal that is required. Whitespace alone is only layout."
        raise expr.at.error("this can match with no marker at all", fix)
    if is_markup(expr) and all(isinstance(first, Hole) for first in follow_sets(expr)[EDGE]):
        raise expr.at.error("this marker could begin with any word", "Begin it with a literal.")


def check_meanings(format: Format) -> None:
    """No marker has two roles. Two halves that pass alone may fail as a pair."""
    meanings: dict[str, str] = {}
    for role, expr in _roles(format):
        while len(expr.children) == 1:
            expr = expr.children[0]
        for option in expr.items if isinstance(expr, Choice) else (expr,):
            marker = written(option).strip()
            if marker and meanings.setdefault(marker, role) != role:
                fault = f"the marker {marker!r} has two meanings: it {meanings[marker]}, and it {role}"
                raise option.at.error(fault, "Give one of the two a marker of its own.")


def _roles(format: Format) -> Iterator[tuple[str, Expr]]:
    yield from (("opens reasoning", block.opener) for block in format.thoughts)
    yield from (("opens the answer", block.opener) for block in format.answers)
    yield from (("closes reasoning", block.closer) for block in format.thoughts if block.closer)
    if format.in_messages:  # there, messages share their first and last markers by design
        return
    if format.end:
        yield "ends the turn", format.end
    if format.calls:
        yield from (("opens a call", first) for first in follow_sets(format.calls)[EDGE])
