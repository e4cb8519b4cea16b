"""Steps through the expression of the calls, as a parser generator steps through its items.

A position in the expression is a `Rest`: the items that are still to come. `steps` gives what can come next there.
In `"<a>" NAME ("<k>" KEY)* "</a>"`, the steps after NAME are `"<k>"`, followed by KEY and the loop again, and `"</a>"`.

The expression has passed the grammar's checks, so no loop can be empty and every call has a name.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from ...grammar.expressions import (
    VALUES,
    Call,
    Choice,
    Element,
    Expr,
    Group,
    Header,
    Hole,
    Record,
    Repeat,
    Sequence,
    Splice,
    Text,
    Unless,
    descend,
    holes,
    is_markup,
    may_be_empty,
)
from .patterns import Marker

Rest = tuple[Expr, ...]
Step = tuple[Expr, Rest]

BEGIN = Hole("begin")  # of a call, or of the separator before it
DONE = Hole("done")  # with a call
FINISHED = Hole("finished")  # with all calls
BARE = Hole("^")
LOOSE = Hole("loose")  # stands where the outer opener was left out
SKIP = Hole("skip")  # the value of a record's unknown key
MEMBERS = {name: Hole(name) for name in ("NAME", "ID", "ARGS")}  # the holes of a record, told apart by identity


def _syntax(*items: Expr | str) -> Marker:
    return Marker(Sequence(tuple(Text(item) if isinstance(item, str) else item for item in items)), syntax=True)


_OPEN, _CLOSE, _QUOTE = _syntax("{"), _syntax("}"), _syntax(Choice((Text('"'), Text("'"))))
NO_ARGUMENTS = _syntax("null")
# Python's spelling of a record is read too (rule 31).
_ANY_KEY = Choice((Splice((Text('"'), Hole("TEXT"), Text('"'))), Splice((Text("'"), Hole("WORD"), Text("'")))))


@dataclass(frozen=True)
class _Again(Expr):
    loop: Repeat


@dataclass(frozen=True)
class _Members(Expr):
    record: Record
    seen: frozenset[int]
    first: bool


def fold(expr: Expr, *, opening: bool = True) -> Expr:
    """The expression with its markup gathered into markers. `opening` is whether nothing precedes it."""
    if isinstance(expr, Hole) and expr.name == "^":
        return BARE
    if isinstance(expr, Record):
        return expr
    if isinstance(expr, Repeat) and expr.optional and is_markup(expr):
        return _fold_option(expr, opening=opening)
    if is_markup(expr):
        if not may_be_empty(expr) or isinstance(expr, Hole | Unless):
            return Marker(expr)
        if isinstance(expr, Text):
            return Sequence(())
    if isinstance(expr, Choice):
        return Choice(tuple(fold(option, opening=opening) for option in expr.items))
    if isinstance(expr, Group):
        items = expr.items
        if isinstance(expr, Sequence) and not is_markup(expr):
            items = _merge_options(items, opening=opening)
        return replace(expr, items=tuple(fold(item, opening=opening and n == 0) for n, item in enumerate(items)))
    return expr


def _fold_option(option: Repeat, *, opening: bool) -> Choice:
    marker = Marker(replace(option, optional=False))
    is_opener = opening and not any(isinstance(node, Header) for node in descend(option))
    return Choice((marker, LOOSE if is_opener else Sequence(())))


def _merge_options(items: tuple[Expr, ...], *, opening: bool) -> tuple[Expr, ...]:
    """Joins optional markup to the marker after it, since each option that stands alone doubles the paths."""
    merged: list[Expr] = []
    for item in items:
        last = merged[-1] if merged else None
        # An opener's absence has a meaning, and the first marker after a name completes it.
        stands_alone = (opening and len(merged) == 1) or (len(merged) > 1 and _ends_in_name(merged[-2]))
        if last and is_markup(last) and may_be_empty(last) and is_markup(item) and not stands_alone:
            merged[-1] = Sequence((last, item))
        else:
            merged.append(item)
    return tuple(merged)


def _ends_in_name(expr: Expr) -> bool:
    if isinstance(expr, Choice | Sequence):
        return any(map(_ends_in_name, expr.items if isinstance(expr, Choice) else expr.items[-1:]))
    return isinstance(expr, Hole) and expr.name == "NAME"


@functools.lru_cache(maxsize=256)
def _key(keys: tuple[str, ...], first: bool) -> Marker:
    name = Choice(tuple(Text(quote + key + quote) for key in keys for quote in "\"'")) if keys else _ANY_KEY
    return _syntax("" if first else ",", name, ":")


def steps(rests: Iterable[Rest], stop_at: tuple[Hole, ...] = ()) -> Iterator[Step]:
    """Each marker or hole that can come next, with what follows it. BEGIN, BARE and LOOSE count only if asked for."""
    for rest in rests:
        if not rest:
            yield FINISHED, ()
            continue
        item, after = rest[0], rest[1:]
        if item in (BEGIN, BARE, LOOSE) and item not in stop_at:
            yield from steps([after], stop_at)
        elif isinstance(item, Marker | Hole | Element):
            yield item, after
        else:
            yield from steps([option + after for option in _open(item)], stop_at)


def with_literals(first: Iterable[Step]) -> Iterator[Step]:
    """The steps, with a LINE or `&!` that stands alone joined to the marker after it, by which text can be searched."""
    for item, after in first:
        if not (isinstance(item, Marker) and may_be_empty(item.expr)):
            yield item, after
            continue
        following = list(with_literals(steps([after])))
        markers = [(marker, rest) for marker, rest in following if isinstance(marker, Marker) and not marker.syntax]
        if len(markers) < len(following):
            yield item, after
        else:
            yield from ((Marker(Sequence((item.expr, marker.expr))), rest) for marker, rest in markers)


def _open(item: Expr) -> list[Rest]:
    if isinstance(item, Choice):
        return [(option,) for option in item.items]
    if isinstance(item, Call):
        return [(BEGIN, *item.items, DONE)]
    if isinstance(item, Repeat):
        once = (item.items[0], _Again(item)) if item.many else item.items
        return [once, ()] if item.optional else [once]
    if isinstance(item, _Again):
        body, *separator = item.loop.items
        begin = [BEGIN] if any(isinstance(node, Call) for node in descend(body)) else []
        return [(*begin, *separator, body, item), ()]
    if isinstance(item, Record):
        return [(_OPEN, _Members(item, frozenset(), first=True))]
    if isinstance(item, _Members):
        return list(_members(item))
    return [item.children]


def _members(members: _Members) -> Iterator[Rest]:
    record, seen = members.record, members.seen
    for index, (keys, item) in enumerate(zip(record.keys, record.items, strict=True)):
        if index not in seen:
            key, hole = _key(keys, members.first), MEMBERS[holes(item).pop()]
            others = _Members(record, seen | {index}, first=False)
            if hole.name == "ARGS":
                yield key, hole, others
            else:
                yield key, _QUOTE, hole, _QUOTE, others
    yield _key((), members.first), SKIP, _Members(record, seen, first=False)
    yield (_CLOSE,)


def is_argument(item: Expr) -> bool:
    return isinstance(item, Element) or (isinstance(item, Hole) and item.name in VALUES | {"KEY", "ARGS"})


def reachable(rests: Iterable[Rest], until: tuple[Hole, ...] = (BEGIN,), past_arguments: bool = True) -> list[Step]:
    """Every step up to and including the first of `until`."""
    found: dict[Step, None] = {}
    todo = list(rests)
    for rest in todo:
        for item, after in steps([rest], until):
            if (item, after) not in found:
                found[item, after] = None
                if item not in until and item is not FINISHED and (past_arguments or not is_argument(item)):
                    todo.append(after)
    return list(found)


def awaits_arguments(rests: Iterable[Rest]) -> bool:
    """Whether the call that is open can still get arguments."""
    return any(map(_awaits_arguments, rests))


@functools.lru_cache(maxsize=256)
def _awaits_arguments(rest: Rest) -> bool:
    ahead = reachable([rest], (DONE, BEGIN), past_arguments=False)
    return any(is_argument(item) for item, _ in ahead)


def closers(rests: Iterable[Rest]) -> list[Step]:
    """The markers before the next call after which this one can get no more arguments."""
    return [
        (item, after)
        for item, after in reachable(rests)
        if isinstance(item, Marker)
        and (not item.syntax or item is _CLOSE or after[:1] == (SKIP,))
        and not awaits_arguments([after])
    ]


def awaits_id(rests: Iterable[Rest]) -> bool:
    ahead = reachable(rests, (DONE, BEGIN), past_arguments=False)
    return any(isinstance(item, Hole) and item.name == "ID" for item, _ in ahead)
