"""Refuses a `calls` rule from which the engine could not read every call in exactly one way.

It may assume that the rules are written out, and that `size_checks.py` has bounded the expression. The checks run from
the outside in: where each node stands, how calls begin, whether one text could fill two holes, and what each call
holds. For instance, `call = "<c>" NAME KEY "</c>"` is refused, since nothing divides NAME from KEY.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from .. import limits
from .expressions import (
    FIELDS,
    VALUES,
    Ahead,
    Call,
    Choice,
    Element,
    Expr,
    Hole,
    Implied,
    Record,
    Reference,
    Repeat,
    Text,
    descend,
    holes,
    is_loop,
    is_markup,
)
from .follow_sets import EDGE, FollowSets, follow_sets, hole_name, reachable
from .ids import IdForm

# The holes that cannot come after each hole, within one call.
_EXCLUDES = {"NAME": {"NAME"}, "ID": {"ID"}, "TYPE": {"TYPE"}, "ARGS": {"ARGS", "KEY"}, "KEY": {"ARGS"}}


def check_calls(calls: Expr, id_form: IdForm) -> None:
    each_call = [node for node in descend(calls) if isinstance(node, Call)]
    if not each_call:
        raise calls.at.error("`calls` never uses `call`", "State one call in the rule `call`, and use it here.")
    inside_a_call = {node for call in each_call for node in descend(call)}
    for node in descend(calls):
        _check_placement(node, inside_a_call)
        _check_shape(node)
    follow = follow_sets(calls)
    _check_anchor(calls, is_first=True)
    _check_opener(calls, follow[EDGE])
    _check_unambiguous(follow)
    naming_holes = {"NAME", "ID"} if id_form.holds_name else {"NAME"}
    for call in each_call:
        _check_parts(call, naming_holes)


def _check_placement(node: Expr, inside_a_call: set[Expr]) -> None:
    hole = hole_name(node)
    if isinstance(node, Reference) or hole in FIELDS:
        raise node.at.error("this cannot stand in a call", "Move it to `thought` or `answer`.")
    if hole not in ("", "^", "LINE") and node not in inside_a_call:
        raise node.at.error(f"{hole} stands outside `call`", "Move it into the rule `call`.")


def _check_shape(node: Expr) -> None:
    if isinstance(node, Call) and sum(isinstance(n, Call) for n in descend(node)) > 1:
        raise node.at.error("`call` contains itself", "Repeat it in `calls`.")
    if is_loop(node) and not is_markup(node) and _may_be_markup(node.children[0]):
        fix = 'Put the markers beside the call or argument, or between them: item / "marker".'
        raise node.at.error("this loop can repeat with only markers in it", fix)
    if isinstance(node, Record):
        names = [hole_name(item) for item in node.items]
        if len(set(names)) < len(names) or not set(names) <= {"NAME", "ID", "ARGS"}:
            raise node.at.error("a record holds NAME, ID and ARGS, each at most once", "Remove the other holes.")


def _may_be_markup(expr: Expr) -> bool:
    if isinstance(expr, Repeat):
        return expr.optional or _may_be_markup(expr.items[0])
    if not expr.children:
        return is_markup(expr)
    return (any if isinstance(expr, Choice) else all)(map(_may_be_markup, expr.children))


def _check_anchor(expr: Expr, *, is_first: bool) -> None:
    if hole_name(expr) == "^" and not is_first:
        raise expr.at.error("^ can only begin the calls", "Move it to the start of `calls`, outside any loop.")
    for index, item in enumerate(expr.children):
        begins_parent = index == 0 or isinstance(expr, Choice)
        _check_anchor(item, is_first=is_first and begins_parent and not is_loop(expr))


def _check_opener(calls: Expr, firsts: list[Expr]) -> None:
    for first in firsts:
        if isinstance(first, Ahead | Implied):
            raise first.at.error("a call cannot begin with this, which takes no text", "Put a marker before it.")
    begins_with_word = any(map(hole_name, firsts)) or all(isinstance(first, Hole) for first in firsts)
    if begins_with_word and "^" not in holes(calls):
        raise calls.at.error("a call could begin with any word", "Begin it with a marker, or with ^.")


def _needs_closer(node: Expr) -> bool:
    """Whether it is a hole that only the literal after it can end. ARGS ends with its own bracket."""
    return hole_name(node) not in ("", "ARGS") and not isinstance(node, Implied)


def _check_unambiguous(follow: FollowSets) -> None:
    """Walks the sets of positions that one text can reach, as the engine will: the subset construction."""
    todo = [frozenset[Expr]([EDGE])]
    seen = set(todo)
    while todo:
        successors = _successors(todo.pop(), follow)
        rivals = {hole_name(node): node for nodes in successors for node in nodes if _needs_closer(node)}
        if len(rivals) > 1:
            fault = f"two holes are possible at one point: {' and '.join(sorted(rivals))}"
            raise rivals[max(rivals)].at.error(fault, "Put a different literal before each.")
        _check_one_implied([node for nodes in successors for node in nodes if isinstance(node, Implied)])
        fresh = set(successors) - seen
        todo += fresh
        seen |= fresh
        if len(seen) > limits.GRAMMAR_STATES:
            fault = f"the grammar has more than {limits.GRAMMAR_STATES} states"
            raise next(iter(fresh.pop())).at.error(fault, "Use fewer alternatives.")


def _check_one_implied(nodes: list[Implied]) -> None:
    if len({(node.name, node.text, node.choice) for node in nodes}) > 1:
        last = max(nodes, key=lambda node: (node.at.line, node.at.column))
        raise last.at.error("two names or keys could be implied at one point", "Put a different literal before each.")


def _successors(state: frozenset[Expr], follow: FollowSets) -> list[frozenset[Expr]]:
    """The positions that may come next, with those that read the same literal or hole in one set."""
    by_symbol: dict[object, set[Expr]] = defaultdict(set)
    for last in state:
        for node in follow[last]:
            if node is not EDGE:
                _check_divided(last, node)
                symbol = node.text.strip() if isinstance(node, Text) else getattr(node, "name", node)
                by_symbol[symbol, isinstance(node, Implied)].add(node)
    return [frozenset(nodes) for nodes in by_symbol.values()]


def _check_divided(last: Expr, node: Expr) -> None:
    first, second = hole_name(last), hole_name(node)
    if _needs_closer(last) and second and (first, second) != ("NAME", "ARGS"):
        fix = "Put a literal between them. Whitespace alone is only layout."
        raise node.at.error(f"nothing divides {first} from {second}", fix)


def _steps(follow: FollowSets, naming_holes: set[str]) -> Iterator[tuple[Expr, Expr, bool, Expr | None]]:
    """Each step through a call, with whether it has a name by then and the key that still awaits its value."""
    todo: list[tuple[Expr, bool, Expr | None]] = [(EDGE, False, None)]
    seen = set(todo)
    while todo:
        last, named, key = todo.pop()
        for node in follow[last]:
            now_named = named or bool(holes(node) & naming_holes)
            yield last, node, now_named, key
            step = (node, now_named, _open_key(node, key))
            if node is not EDGE and step not in seen:
                seen.add(step)
                todo.append(step)


def _open_key(node: Expr, key: Expr | None) -> Expr | None:
    """The key that awaits its value after the node, given the one that did before it."""
    if hole_name(node) == "KEY":
        return node
    return None if hole_name(node) in VALUES else key


def _check_parts(call: Call, naming_holes: set[str]) -> None:
    follow = follow_sets(call)
    _check_once(follow)
    for last, node, named, key in _steps(follow, naming_holes):
        hole, ends = hole_name(node), node is EDGE
        ends_or_begins_argument = ends or hole in ("KEY", "ARGS")
        if not named and (ends_or_begins_argument or isinstance(node, Element)):
            fix = 'Add NAME before the arguments, or take the name from an ID with %ids "{name}:{index}".'
            raise (call if ends else node).at.error("a call has no name here", fix)
        if key and ends_or_begins_argument:
            raise key.at.error("this key has no value", "Follow it with VALUE, STRING, JSON or PYTHON.")
        if hole in VALUES and not key:
            raise node.at.error("this value has no key", "Put KEY before it, or use ARGS for a whole object.")
        if ends:
            _check_end(follow, last)


def _check_end(follow: FollowSets, last: Expr) -> None:
    arguments_may_follow = any(holes(node) & {"KEY", "ARGS"} for node in reachable(follow, last))
    if _needs_closer(last) or isinstance(last, Element) or arguments_may_follow:
        raise last.at.error("nothing marks the end of the call", "End `call` with a literal that is required, or &end.")


def _check_once(follow: FollowSets) -> None:
    for first in list(follow):
        for hole in sorted(holes(first) & _EXCLUDES.keys()):
            for node in reachable(follow, first, VALUES if hole == "TYPE" else frozenset()):
                if clash := holes(node) & _EXCLUDES[hole]:
                    fix = "A call has one NAME, one ID, and one ARGS or else keys with values, each with one TYPE."
                    raise node.at.error(f"{min(clash)} cannot follow {hole} in one call", fix)
