"""The follow sets of an expression: what may come after each position, as in a Glushkov automaton.

A position is one use of a literal, hole, record or element, and whatever may be empty is passed over. The expression
must have its rules written out. For `"<a>" (KEY "=")* "</a>"`:

    EDGE -> "<a>"    "<a>" -> KEY, "</a>"    KEY -> "="    "=" -> KEY, "</a>"    "</a>" -> EDGE
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from .expressions import (
    SKIPPED,
    Choice,
    Element,
    Expr,
    Hole,
    Record,
    Repeat,
    Splice,
    Text,
    may_be_empty,
    transform,
)

FollowSets = dict[Expr, list[Expr]]
EDGE = Text("")  # stands for both the start and the end of an expression


def follow_sets(expr: Expr) -> FollowSets:
    follow: FollowSets = defaultdict(list)
    for last in _link(transform(expr, _copy), [EDGE], follow):
        follow[last].append(EDGE)
    return follow


def _link(node: Expr, before: list[Expr], follow: FollowSets) -> list[Expr]:
    """Records that the node may come after each position of `before`, and returns the positions that can end it."""
    if isinstance(node, Choice):
        return list(dict.fromkeys(last for option in node.items for last in _link(option, before, follow)))
    if isinstance(node, Repeat):
        return _link_repeat(node, before, follow)
    if node.children and not isinstance(node, Splice | Record | Element):
        for child in node.children:
            before = _link(child, before, follow)
        return before
    if may_be_empty(node):
        return before
    for last in before:
        follow[last].append(node)
    return [node]


def _link_repeat(repeat: Repeat, before: list[Expr], follow: FollowSets) -> list[Expr]:
    item, *separator = repeat.items
    entry = Text("")  # collects the positions that can begin the item
    after = _link(item, [entry, *before], follow)
    if repeat.many:
        before_next_item = _link(separator[0], after, follow) if separator else after
        for last in before_next_item:
            follow[last] += follow[entry]
    ends = [last for last in after if last is not entry]
    if repeat.optional:
        ends += before
    return list(dict.fromkeys(ends))


def _copy(node: Expr) -> Expr:
    """A rule that is used twice shares its leaves, but each use is a position of its own."""
    if isinstance(node, Text):
        return Text(node.text, at=node.at)
    return replace(node) if isinstance(node, Hole) else node


def hole_name(node: Expr) -> str:
    """The name of a hole that is not skipped, and "" for any other node."""
    return node.name if isinstance(node, Hole) and node.name not in SKIPPED else ""


def reachable(follow: FollowSets, first: Expr, until: frozenset[str] = frozenset()) -> list[Expr]:
    """All that may come after a position, as far as any of the holes `until`."""
    found: dict[Expr, None] = {}
    todo = [first]
    while todo:
        fresh = [node for node in follow[todo.pop()] if node is not EDGE and node not in found]
        found |= dict.fromkeys(fresh)
        todo += (node for node in fresh if hole_name(node) not in until)
    return list(found)
