"""What the literal text of an expression can be: how it begins, how it ends, and how long it is at least.

For `"<a>"? "<b>" NAME "</b>"`, the first literals are `<a>` and `<b>`, and the last is `</b>`. Layout never counts.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable

from .expressions import (
    Ahead,
    Choice,
    Echo,
    Exact,
    Expr,
    Hole,
    Record,
    Repeat,
    Splice,
    Text,
    descend,
    holes,
    may_be_empty,
    written,
)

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


def certain_first_literals(expr: Expr) -> set[str]:
    """`first_literals` if every match begins with one of them, and otherwise none."""
    literals = _edge_literals(expr, last=False)
    return set() if "" in literals or may_be_empty(expr) else literals


def last_literals(expr: Expr) -> set[str]:
    """The literals that a match can end with; "" where it can end with a word."""
    return _edge_literals(expr, last=True)


def _edge_literals(expr: Expr, *, last: bool) -> set[str]:
    if isinstance(expr, Text):
        return {expr.text.strip()} - {""}
    if isinstance(expr, Hole):
        return {""}
    if isinstance(expr, Ahead):
        return _edge_literals(expr.items[0], last=last) if expr.items and not last else set()
    items = expr.children[:1] if isinstance(expr, Repeat) else expr.children
    found: set[str] = set()
    for item in reversed(items) if last else items:
        found |= _edge_literals(item, last=last)
        if not isinstance(expr, Choice) and not may_be_empty(item):
            break
    return found


def ends_exactly(expr: Expr) -> bool:
    """Whether every way to write the markup ends in an exact literal, `@"..."`."""
    if isinstance(expr, Splice):
        return isinstance(expr.items[-2], Exact)
    if isinstance(expr, Choice):
        return all(map(ends_exactly, expr.items))
    return bool(expr.children) and not isinstance(expr, Repeat) and ends_exactly(expr.children[-1])


def begins_line(expr: Expr) -> bool:
    """Whether LINE stands before the first literal of its first alternative."""
    if isinstance(expr, Hole):
        return expr.name == "LINE"
    for item in expr.children[:1] if isinstance(expr, Choice | Repeat) else expr.children:
        if begins_line(item) or not may_be_empty(item):
            return begins_line(item)
    return False


def may_be_output_end(expr: Expr) -> bool:
    """Whether `&end` alone is one way to write the markup."""
    if isinstance(expr, Ahead):
        return not expr.items
    return (isinstance(expr, Choice) or len(expr.children) == 1) and any(map(may_be_output_end, expr.children))


def closing_tags(calls: Expr, names: Collection[str]) -> tuple[str, ...]:
    """The closers that repeat a call's name, for each of the `names`."""
    tags = [node.children for node in descend(calls) if any(isinstance(item, Echo) for item in node.children)]
    return tuple((written(before) + name + written(after)).strip() for before, _, after in tags for name in names)


def opening_markers(expr: Expr, *, at_start: bool = False) -> set[str]:
    """What text must not hold, or it could begin a match. What follows `^` counts only `at_start` of the content.

    These are `first_literals` as they stand in an output: a spliced literal is spelled out, and a record is its `{`.
    """
    if isinstance(expr, Record):
        return {"{"}
    if isinstance(expr, Text | Splice):
        return {text.strip() for text, _ in _spliced(expr)} - {""}
    found: set[str] = set()
    for item in expr.children[:1] if isinstance(expr, Repeat) else expr.children:
        found |= opening_markers(item, at_start=at_start)
        can_pass = may_be_empty(item) and (at_start or "^" not in holes(item))
        if not isinstance(expr, Choice) and not can_pass:
            break
    return found


def _spliced(expr: Expr) -> set[tuple[str, bool]]:
    """A literal's spellings up to its first hole, each with whether it is whole."""
    if not expr.children:
        return {(written(expr), isinstance(expr, Text))}
    if isinstance(expr, Choice):
        return set().union(*map(_spliced, expr.items))
    found = {("", True)}
    for item in expr.children[:1] if isinstance(expr, Repeat) else expr.children:
        ended = {(text, is_whole) for text, is_whole in found if not is_whole}
        found = ended | {(text + more, is_whole) for text, _ in found - ended for more, is_whole in _spliced(item)}
    if isinstance(expr, Repeat) and expr.optional:
        found.add(("", True))
    return found
