"""Where generation should stop: the spellings of a format's `end`, less those after which a turn can go on."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice, product

from .expressions import Choice, Expr, Hole, Repeat, Text
from .format import Format
from .literals import all_literals, last_literals

_MOST_SPELLINGS = 64  # choices in a row multiply


def stop_strings(format: Format) -> list[str]:
    """Each way to write the end of a turn, without layout, in the grammar's order.

    With `end = "<sep>" | "</s>"` and a call that opens with `"<sep>call"`, only `</s>` is one.
    """
    if format.end is None:
        return []
    inner = _inner_literals(format)
    ends = dict.fromkeys(text.strip() for text in _spellings(format.end))
    return [end for end in ends if end and not any(end in literal for literal in inner)]


def _inner_literals(format: Format) -> set[str]:
    """The literals that more of the turn follows. The closer of a block or of the calls may also end it."""
    literals = all_literals(block.opener for block in (*format.thoughts, *format.answers))
    if format.calls:
        literals |= all_literals([format.calls]) - last_literals(format.calls)
    return literals


def _spellings(expr: Expr) -> list[str]:
    return list(islice(_each_spelling(expr), _MOST_SPELLINGS))


def _each_spelling(expr: Expr) -> Iterator[str]:
    """A way that holds a hole has no fixed spelling, and is left out."""
    if isinstance(expr, Text):
        yield expr.text
    elif isinstance(expr, Choice):
        for option in expr.items:
            yield from _spellings(option)
    elif isinstance(expr, Repeat):
        if expr.optional:
            yield ""
        yield from _spellings(expr.items[0])
    elif not isinstance(expr, Hole):
        yield from map("".join, product(*map(_spellings, expr.children)))
