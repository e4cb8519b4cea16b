"""Dialects: what models are seen to write, although no template does (rule 34).

`"<a>" ("b" | !"c") ~!"d" "</a>"?!` without its dialects is `"<a>" "b" "</a>"`. The syntax sees to it that a `Dialect`
is either an alternative other than the first or the item of an option, so something is always left.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from .expressions import Choice, Dialect, Expr, Record, Repeat, Text, references, transform
from .syntax import Statement


def without_dialects(expr: Expr) -> Expr:
    """The forms of the expression that a template writes."""
    return transform(expr, _drop_dialects)


def _drop_dialects(expr: Expr) -> Expr:
    if isinstance(expr, Choice):
        kept = tuple(item for item in expr.items if not isinstance(item, Dialect))
        return kept[0] if len(kept) == 1 else replace(expr, items=kept)
    if isinstance(expr, Repeat) and isinstance(expr.items[0], Dialect):
        return Text("", at=expr.at)
    if isinstance(expr, Repeat) and expr.omission_is_dialect:
        return expr.items[0]
    if isinstance(expr, Record):
        keys = tuple(tuple(key for key in spellings if key not in expr.dialect_keys) for spellings in expr.keys)
        return replace(expr, keys=keys, dialect_keys=frozenset())
    return expr


def rule_bodies(statements: Iterable[Statement]) -> dict[str, Expr]:
    """The last definition of each rule, with the `%dialect` lines that still hold for it as further alternatives.

    A line holds until its rule is defined again, or another file defines a rule that uses it or used to: a record
    that is safe inside one wrapper may not be inside another, or inside none.
    """
    bodies: dict[str, Expr] = {}
    lines: list[tuple[Statement, Expr]] = []
    for statement in statements:
        if statement.body and statement.kind == "dialect":
            _check_has_rule(statement, bodies)
            lines.append((statement, statement.body))
        elif statement.body:
            used = _rules_in([statement.body, bodies.get(statement.name)], bodies) if lines else set()
            lines = [(line, body) for line, body in lines if not _is_outdated(line, statement, used)]
            bodies[statement.name] = statement.body
    for line, body in lines:
        dialects = (Dialect((option,), at=option.at) for option in _options(body))
        bodies[line.name] = Choice((*_options(bodies[line.name]), *dialects), at=bodies[line.name].at)
    return bodies


def _check_has_rule(line: Statement, bodies: Mapping[str, Expr]) -> None:
    body = bodies.get(line.name)
    if body is None or (isinstance(body, Text) and not body.text):
        fix = f"Define it above this line: {line.name} = ..."
        raise line.at.error(f"there is no rule `{line.name}` for this to be a dialect of", fix)


def _is_outdated(line: Statement, rule: Statement, used: set[str]) -> bool:
    return line.name == rule.name or (line.name in used and line.at.source != rule.at.source)


def _rules_in(exprs: Iterable[Expr | None], bodies: Mapping[str, Expr]) -> set[str]:
    """The rules that the expressions use, directly or through others."""
    found: set[str] = set()
    todo = list(filter(None, exprs))
    while todo:
        fresh = {node.name for node in references(todo.pop()) if not node.ahead} - found
        found |= fresh
        todo += (bodies[name] for name in fresh if name in bodies)
    return found


def _options(expr: Expr) -> tuple[Expr, ...]:
    return expr.items if isinstance(expr, Choice) else (expr,)
