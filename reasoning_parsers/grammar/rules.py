"""Writes rules out: references and splices are replaced by what they name.

With `tag = "think"`, the body `"<$tag>" REASONING` becomes `"<think>" REASONING`. The rules `call` and `header` leave a
`Call` or a `Header` node around their body, and an argument that nests in itself becomes an `Element`. Any other
recursion is refused, so the result is a finite tree, whose only references are lookaheads such as `&calls`.

XML repeats a word in its closing tags. In `"<" KEY ">" VALUE "</" KEY ">"` that makes an `Element` too, and in
`"<" NAME ">" ... "</" NAME ">"` the second NAME becomes an `Echo`.
"""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Mapping
from dataclasses import replace

from .. import limits
from .expressions import (
    HOLES,
    Ahead,
    Call,
    Choice,
    Echo,
    Element,
    Expr,
    Group,
    Header,
    Hole,
    Implied,
    Reference,
    Sequence,
    Splice,
    Text,
    Unless,
    descend,
    holes,
    is_loop,
    is_markup,
    may_be_empty,
    written,
)
from .size_checks import check_size

RESERVED = ("header", "end", "thought", "answer", "call", "calls", "markup", "newline", "verbatim")


def suggestion(name: str, known: Iterable[str], otherwise: str) -> str:
    nearest = difflib.get_close_matches(name, list(known), n=3)
    return f"Did you mean {' or '.join(nearest)}?" if nearest else otherwise


class Rules:
    """The bodies of a grammar's rules by name. The limit on size holds for all that is asked of one instance."""

    def __init__(self, bodies: Mapping[str, Expr]) -> None:
        self._bodies = bodies
        self._size = 0

    def get(self, name: str) -> Expr | None:
        """The rule written out, or None where it is absent or has been emptied with `name = ""`."""
        body = self._bodies.get(name)
        if body is None or (isinstance(body, Text) and not body.text):
            return None
        expr = self._expand(body, (name,), 0)
        return Call((expr,), at=body.at) if name == "call" else expr

    def _expand(self, expr: Expr, inside: tuple[str, ...], depth: int) -> Expr:
        self._size += 1
        if self._size > limits.GRAMMAR_ITEMS or depth > limits.GRAMMAR_NESTING:
            fault = f"the rules expand to over {limits.GRAMMAR_ITEMS} items or {limits.GRAMMAR_NESTING} levels"
            raise expr.at.error(fault, "Use fewer rules within rules.")
        if isinstance(expr, Reference):
            return self._resolve(expr, inside, depth)
        if isinstance(expr, Hole) and expr.name not in HOLES | {"^"}:
            fix = suggestion(expr.name, HOLES, f"The holes are {', '.join(sorted(HOLES))}.")
            raise expr.at.error(f"unknown hole {expr.name}", fix)
        if isinstance(expr, Group):
            expr = replace(expr, items=tuple(self._expand(item, inside, depth + 1) for item in expr.items))
        if is_loop(expr) and may_be_empty(expr.children[0]) and not _has_reference(expr):
            raise expr.at.error("this loop can repeat with nothing in it", "Give it a literal that is not optional.")
        if isinstance(expr, Unless | Ahead):
            _check_lookahead(expr, is_in_call="call" in inside)
        if isinstance(expr, Splice):
            expr = _join_constants(expr)
        _check_literal_lengths(expr)
        return _with_closing_tag(expr) if isinstance(expr, Sequence) else expr

    def _resolve(self, reference: Reference, inside: tuple[str, ...], depth: int) -> Expr:
        name, at = reference.name, reference.at
        if reference.ahead:
            if name == "end" and "call" in inside:
                return Ahead((), at=at)
            if name not in ("calls", "thought", "answer"):
                raise at.error(f"cannot look ahead to `{name}`", "Write &calls, &thought or &answer; in a call, &end.")
            return reference
        if name not in self._bodies:
            raise at.error(f"undefined rule `{name}`", self._fix_undefined(reference))
        if name == inside[-1] and name not in RESERVED:
            return reference
        if name in inside:
            raise at.error(f"`{name}` contains itself", "Only an argument may nest, and only directly in itself.")
        body = self._expand(self._bodies[name], (*inside, name), depth + 1)
        if any(isinstance(node, Reference) and not node.ahead for node in descend(body)):
            return _element(body, name)
        if name == "call":
            return Call((body,), at=body.at)
        return Header((body,), at=at) if name == "header" else body

    def _fix_undefined(self, reference: Reference) -> str:
        name, at = reference.name, reference.at
        if at.source.text.split("\n")[at.line - 1].startswith("$", at.column - 1):
            return suggestion(name, self._bodies, f"Define it: {name} = ...") + " Write a dollar sign as \\$."
        if name.upper() in HOLES:
            return f"Did you mean the hole {name.upper()}?"
        return suggestion(name, self._bodies, f"Define it: {name} = ...")


def _check_literal_lengths(expr: Expr) -> None:
    if any(isinstance(node, Text) and len(node.text) > limits.LITERAL_LENGTH for node in (expr, *expr.children)):
        raise expr.at.error(f"this literal is longer than {limits.LITERAL_LENGTH} characters", "Split it.")


def _check_lookahead(lookahead: Unless | Ahead, *, is_in_call: bool) -> None:
    (item,) = lookahead.items
    sign = "&!" if isinstance(lookahead, Unless) else "&(...)"
    if isinstance(lookahead, Ahead) and not is_in_call:
        raise lookahead.at.error(
            "&(...) can stand only in `call`", "To end a block, write &calls, &thought or &answer."
        )
    is_nested = any(is_loop(node) or isinstance(node, Unless | Ahead) for node in descend(item))
    if not is_markup(item) or may_be_empty(item) or is_nested:
        fix = "Give it a literal or WORD, or a choice of them."
        raise lookahead.at.error(f"{sign} takes markers alone, with no loop", fix)
    check_size(item)


def _with_closing_tag(sequence: Sequence) -> Expr:
    """The sequence, with a last tag that repeats an earlier KEY or NAME tied to that word."""
    items, at = sequence.items, sequence.at
    opener, between, closer = items[:3], items[3:-3], items[-3:]
    if _tag_hole(closer) == "NAME" and any("NAME" in holes(item) for item in items[:-3]):
        tag = Sequence((closer[0], Echo("LABEL", at=closer[1].at), closer[2]), at=closer[0].at)
        return replace(sequence, items=(*items[:-3], tag))
    is_value = len(between) == 1 and isinstance(between[0], Hole) and between[0].name == "VALUE"
    if is_value and _tag_hole(opener) == _tag_hole(closer) == "KEY" and "/" in written(closer[0]):
        return Element((Sequence(opener, at=at), Sequence(closer, at=at)), nests=False, at=at)
    return sequence


def _tag_hole(items: tuple[Expr, ...]) -> str:
    """The hole of three items such as `"<" KEY ">"`, or "" for any others."""
    if len(items) < 3 or not isinstance(items[1], Hole) or isinstance(items[1], Implied):
        return ""
    return items[1].name if all(is_markup(item) and not may_be_empty(item) for item in items[::2]) else ""


def _has_reference(expr: Expr) -> bool:
    """A rule's mention of itself is still a reference here, and is not empty."""
    return any(isinstance(node, Reference) for node in descend(expr))


def _join_constants(splice: Splice) -> Expr:
    parts: list[Expr] = []
    for item in splice.items:
        if not is_markup(item):
            raise splice.at.error("only markup can be spliced into a literal", "Write the hole outside the quotes.")
        for part in item.items if isinstance(item, Splice) else (item,):
            if isinstance(part, Text) and parts and isinstance(parts[-1], Text):
                parts[-1] = Text(parts[-1].text + part.text, at=splice.at)
            else:
                parts.append(part)
    return parts[0] if len(parts) == 1 else Splice(tuple(parts), at=splice.at)


def _element(body: Expr, name: str) -> Element:
    items = body.items if isinstance(body, Sequence) else ()
    for index, item in enumerate(items):
        if isinstance(item, Choice) and _has_reference(item) and holes(item) == {"VALUE"}:
            ends = (Sequence(items[:index], at=body.at), Sequence(items[index + 1 :], at=body.at))
            if all(
                len(e.items) == 3 and holes(e) == {"KEY"} == holes(e.items[1]) and not _has_reference(e) for e in ends
            ):
                return Element(ends, at=body.at)
    fix = f'An argument that nests has this form: {name} = "<" KEY ">" (VALUE | {name}*) "</" KEY ">"'
    raise body.at.error(f"`{name}` contains itself", fix)
