"""Finds what would make a format ambiguous or a call unreadable, and says where."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator

from .. import limits
from .expressions import (
    FIELDS,
    SKIPPED,
    VALUES,
    Call,
    Choice,
    Element,
    Expr,
    Hole,
    Record,
    Reference,
    Repeat,
    Splice,
    Text,
    descend,
    holes,
    is_markup,
    may_be_empty,
    transform,
    written,
)
from .format import Format

_Follow = dict[Expr, list[Expr]]
_EDGE = Text("")  # stands for both the start and the end of an expression
_EXCLUDES = {"NAME": {"NAME"}, "ID": {"ID"}, "TYPE": {"TYPE"}, "ARGS": {"ARGS", "KEY"}, "KEY": {"ARGS"}}


def check_format(format: Format) -> None:
    for expr in format.expressions():
        _measure(expr)
        _check_marker(expr)
    if format.calls:
        _check_calls(format.calls, "{name}" in format.notation.ids)
    check_meanings(format)


def _measure(expr: Expr) -> tuple[int, int]:
    """The number of paths through an expression, and the length of the longest."""
    if not expr.children or isinstance(expr, Record):
        return 1, 1
    counts, lengths = zip(*map(_measure, expr.children), strict=True)
    paths, length = (sum(counts), max(lengths)) if isinstance(expr, Choice) else (math.prod(counts), sum(lengths))
    if isinstance(expr, Repeat):
        paths += expr.optional
    if paths ** (1 + _is_loop(expr)) > limits.GRAMMAR_PATHS:  # in a loop, any path may follow any other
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
    if isinstance(expr, Splice) or (_is_loop(expr) and is_markup(expr)):
        inner = list(descend(expr))[1:]
        if _is_loop(expr) and any(map(_is_loop, inner)):
            raise expr.at.error("this loop of markers holds another loop", "Write one loop over the alternatives.")
        words = sum(isinstance(node, Hole) for node in inner)
        if isinstance(expr, Splice) and (words > 2 or any(_is_loop(node) and holes(node) for node in inner)):
            raise expr.at.error("a literal can hold at most two holes", "Write the others outside the quotes.")


def _is_loop(expr: Expr) -> bool:
    return isinstance(expr, Repeat) and expr.many


def _check_marker(expr: Expr) -> None:
    """The engine looks for a literal, and must move on when it finds one."""
    if may_be_empty(expr):
        fix = "Give it a literal that is required. Whitespace alone is only layout."
        raise expr.at.error("this can match with no marker at all", fix)
    if is_markup(expr) and all(isinstance(first, Hole) for first in _follow(expr)[_EDGE]):
        raise expr.at.error("this marker could begin with any word", "Begin it with a literal.")


def check_meanings(format: Format) -> None:
    roles = [("opens reasoning", block.opener) for block in format.thoughts]
    roles += [("opens the answer", block.opener) for block in format.answers]
    roles += [("closes reasoning", block.closer) for block in format.thoughts if block.closer]
    if not format.in_messages:  # there, messages share their first and last markers by design
        roles += [("ends the turn", format.end)] if format.end else []
        roles += [("opens a call", first) for first in _follow(format.calls)[_EDGE]] if format.calls else []
    meanings: dict[str, str] = {}
    for role, expr in roles:
        while len(expr.children) == 1:
            expr = expr.children[0]
        for option in expr.items if isinstance(expr, Choice) else (expr,):
            marker = written(option).strip()
            if marker and meanings.setdefault(marker, role) != role:
                fault = f"the marker {marker!r} has two meanings: it {meanings[marker]}, and it {role}"
                raise option.at.error(fault, "Give one of the two a marker of its own.")


def _follow(expr: Expr) -> _Follow:
    """What may come after each literal, hole, record and element."""
    follow: _Follow = defaultdict(list)

    def link(node: Expr, before: list[Expr]) -> list[Expr]:
        if isinstance(node, Choice):
            return list(dict.fromkeys(last for option in node.items for last in link(option, before)))
        if isinstance(node, Repeat):
            entry = Text("")
            after = link(node.items[0], [entry, *before])
            if node.many:
                for last in link(node.items[1], after) if node.items[1:] else after:
                    follow[last] += follow[entry]
            return list(dict.fromkeys([last for last in after if last is not entry] + before * node.optional))
        if node.children and not isinstance(node, Splice | Record | Element):
            for child in node.children:
                before = link(child, before)
            return before
        if may_be_empty(node):
            return before
        for last in before:
            follow[last].append(node)
        return [node]

    for last in link(transform(expr, _copy), [_EDGE]):
        follow[last].append(_EDGE)
    return follow


def _copy(node: Expr) -> Expr:
    """A rule that is used twice shares its leaves, but each use is a position of its own."""
    if isinstance(node, Text):
        return Text(node.text, at=node.at)
    return Hole(node.name, at=node.at) if isinstance(node, Hole) else node


def _hole(node: Expr) -> str:
    return node.name if isinstance(node, Hole) and node.name not in SKIPPED else ""


def _check_calls(calls: Expr, id_holds_name: bool) -> None:
    found = [node for node in descend(calls) if isinstance(node, Call)]
    if not found:
        raise calls.at.error("`calls` never uses `call`", "State one call in the rule `call`, and use it here.")
    inside = {node for call in found for node in descend(call)}
    for node in descend(calls):
        if isinstance(node, Reference) or _hole(node) in FIELDS:
            raise node.at.error("this cannot stand in a call", "Move it to `thought` or `answer`.")
        if _hole(node) not in ("", "^", "LINE") and node not in inside:
            raise node.at.error(f"{_hole(node)} stands outside `call`", "Move it into the rule `call`.")
        if isinstance(node, Call) and sum(isinstance(n, Call) for n in descend(node)) > 1:
            raise node.at.error("`call` contains itself", "Repeat it in `calls`.")
        if _is_loop(node) and not is_markup(node) and _may_be_markup(node.children[0]):
            fix = 'Put the markers beside the call or argument, or between them: item / "marker".'
            raise node.at.error("this loop can repeat with only markers in it", fix)
        if isinstance(node, Record):
            names = [_hole(item) for item in node.items]
            if len(set(names)) < len(names) or not set(names) <= {"NAME", "ID", "ARGS"}:
                raise node.at.error("a record holds NAME, ID and ARGS, each at most once", "Remove the other holes.")
    follow = _follow(calls)
    _check_start(calls, True)
    firsts = follow[_EDGE]
    if (any(map(_hole, firsts)) or all(isinstance(first, Hole) for first in firsts)) and "^" not in holes(calls):
        raise calls.at.error("a call could begin with any word", "Begin it with a marker, or with ^.")
    _check_holes(follow)
    for call in found:
        _check_parts(call, id_holds_name)


def _may_be_markup(expr: Expr) -> bool:
    if isinstance(expr, Repeat):
        return expr.optional or _may_be_markup(expr.items[0])
    if not expr.children:
        return is_markup(expr)
    return (any if isinstance(expr, Choice) else all)(map(_may_be_markup, expr.children))


def _check_start(expr: Expr, first: bool) -> None:
    if _hole(expr) == "^" and not first:
        raise expr.at.error("^ can only begin the calls", "Move it to the start of `calls`, outside any loop.")
    for index, item in enumerate(expr.children):
        _check_start(item, first and not _is_loop(expr) and (index == 0 or isinstance(expr, Choice)))


def _check_holes(follow: _Follow) -> None:
    """Walks the sets of positions that one text can reach, as the engine will."""
    todo = [frozenset[Expr]([_EDGE])]
    seen = set(todo)
    while todo:
        state = todo.pop()
        steps: dict[object, set[Expr]] = defaultdict(set)
        for last, node in [(a, b) for a in state for b in follow[a] if b is not _EDGE]:
            if _hole(last) not in ("", "ARGS") and _hole(node) and (_hole(last), _hole(node)) != ("NAME", "ARGS"):
                fix = "Put a literal between them. Whitespace alone is only layout."
                raise node.at.error(f"nothing divides {_hole(last)} from {_hole(node)}", fix)
            steps[node.text.strip() if isinstance(node, Text) else getattr(node, "name", node)].add(node)
        rivals = {_hole(n): n for nodes in steps.values() for n in nodes if _hole(n) not in ("", "ARGS")}
        if len(rivals) > 1:
            fault = f"two holes are possible at one point: {' and '.join(sorted(rivals))}"
            raise rivals[max(rivals)].at.error(fault, "Put a different literal before each.")
        todo += (fresh := set(map(frozenset, steps.values())) - seen)
        seen |= fresh
        if len(seen) > limits.GRAMMAR_STATES:
            fault = f"the grammar has more than {limits.GRAMMAR_STATES} states"
            raise next(iter(fresh.pop())).at.error(fault, "Use fewer alternatives.")


def _steps(follow: _Follow, id_holds_name: bool) -> Iterator[tuple[Expr, Expr, bool, Expr | None]]:
    """Each step through a call, with whether it has a name by then and the key that still awaits its value."""
    todo: list[tuple[Expr, bool, Expr | None]] = [(_EDGE, False, None)]
    seen = set(todo)
    while todo:
        last, named, key = todo.pop()
        for node in follow[last]:
            now_named = named or bool(holes(node) & ({"NAME", "ID"} if id_holds_name else {"NAME"}))
            yield last, node, now_named, key
            step = (node, now_named, node if _hole(node) == "KEY" else None if _hole(node) in VALUES else key)
            if node is not _EDGE and step not in seen:
                seen.add(step)
                todo.append(step)


def _check_parts(call: Call, id_holds_name: bool) -> None:
    follow = _follow(call)
    _check_once(follow)
    for last, node, named, key in _steps(follow, id_holds_name):
        hole, ends = _hole(node), node is _EDGE
        if not named and (ends or hole in ("KEY", "ARGS") or isinstance(node, Element)):
            fix = 'Add NAME before the arguments, or take the name from an ID with %ids "{name}:{index}".'
            raise (call if ends else node).at.error("a call has no name here", fix)
        if key and (ends or hole in ("KEY", "ARGS")):
            raise key.at.error("this key has no value", "Follow it with VALUE, STRING, JSON or PYTHON.")
        if hole in VALUES and not key:
            raise node.at.error("this value has no key", "Put KEY before it, or use ARGS for a whole object.")
        if ends and (_hole(last) not in ("", "ARGS") or isinstance(last, Element) or _may_go_on(follow, last)):
            raise last.at.error("nothing marks the end of the call", "End `call` with a literal that is required.")


def _may_go_on(follow: _Follow, last: Expr) -> bool:
    """Whether arguments may still follow a position at which the call may also end."""
    return any(holes(node) & {"KEY", "ARGS"} for node in _later(follow, last))


def _check_once(follow: _Follow) -> None:
    for first in list(follow):
        for hole in sorted(holes(first) & _EXCLUDES.keys()):
            for node in _later(follow, first, VALUES if hole == "TYPE" else frozenset()):
                if clash := holes(node) & _EXCLUDES[hole]:
                    fix = "A call has one NAME, one ID, and one ARGS or else keys with values, each with one TYPE."
                    raise node.at.error(f"{min(clash)} cannot follow {hole} in one call", fix)


def _later(follow: _Follow, first: Expr, until: frozenset[str] = frozenset()) -> list[Expr]:
    """All that may come after a position, as far as any of the holes `until`."""
    found: dict[Expr, None] = {}
    todo = [first]
    while todo:
        fresh = [node for node in follow[todo.pop()] if node is not _EDGE and node not in found]
        found |= dict.fromkeys(fresh)
        todo += (node for node in fresh if _hole(node) not in until)
    return list(found)
