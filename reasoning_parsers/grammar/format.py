"""A format with every rule written out: what the engine, the renderer and the constraints are all derived from.

`thought = "<a>" REASONING ("</a>" | &calls)` becomes `thoughts=(Block("<a>", "</a>", {"calls"}),)`. Only the shape of
each reserved rule is checked here; `checks.py` does the rest. Formats are immutable and compare by identity, so they
are cheap keys for the caches of everything that is compiled from them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

from .dialects import without_dialects
from .expressions import (
    Choice,
    Dialect,
    Expr,
    Header,
    Hole,
    Location,
    Reference,
    Sequence,
    descend,
    holes,
    is_markup,
    may_be_empty,
    transform,
)
from .rules import Rules
from .settings import Notation, Start, is_on


@dataclass(frozen=True, eq=False)
class Block:
    """Text between an opener and a closer. The openers of the rules in `ends_at` end it as well."""

    opener: Expr
    closer: Expr | None
    ends_at: frozenset[str] = frozenset()
    is_dialect: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class SharedMarkers:
    """What either half may state. A pair takes the alternatives of both."""

    header: Expr | None = None
    end: Expr | None = None
    markup: Expr | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class ReasoningHalf:
    """What a pair takes from its reasoning grammar."""

    thoughts: tuple[Block, ...] = ()
    answers: tuple[Block, ...] = ()
    newline: Expr | None = None
    verbatim: tuple[Block, ...] = ()
    start: Start = field(default_factory=Start)
    interleaved: bool = False
    resumes: bool = False
    fallback: bool = False
    unsplit: bool = False
    writes: frozenset[str] = frozenset()


@dataclass(frozen=True, eq=False, kw_only=True)
class ToolHalf:
    """What a pair takes from its tool grammar. With none, `calls` are the reasoning family's (rules 12 and 20)."""

    calls: Expr | None = None
    notation: Notation = field(default_factory=Notation)
    parses_calls: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class Format(SharedMarkers, ReasoningHalf, ToolHalf):
    """Both halves. It has no fields of its own: a new one goes in the base that says how a pair gets it."""

    @classmethod
    def of(cls, rules: Rules, settings: Mapping[str, tuple[str, ...]], start: Start) -> Format:
        calls = rules.get("calls") or rules.get("call")
        return cls(
            header=_markers(rules, "header"),
            end=_markers(rules, "end"),
            markup=_markers(rules, "markup"),
            thoughts=_blocks(rules, "thought", "REASONING"),
            answers=_blocks(rules, "answer", "CONTENT"),
            newline=_markers(rules, "newline"),
            verbatim=_blocks(rules, "verbatim", "TEXT"),
            start=start,
            interleaved=is_on(settings, "interleaved"),
            resumes=is_on(settings, "resumes"),
            fallback=is_on(settings, "fallback"),
            unsplit=is_on(settings, "unsplit"),
            writes=frozenset(settings.get("writes", ())),
            calls=calls,
            notation=Notation.of(settings),
            parses_calls=calls is not None,
        )

    def with_tool_half(self, tool: Format) -> Format:
        """This format's reasoning half, the tool half of another, and the shared markers of both."""
        changes = {part.name: getattr(tool, part.name) for part in fields(ToolHalf)}
        for part in fields(SharedMarkers):
            changes[part.name] = union(getattr(self, part.name), getattr(tool, part.name))
        return replace(self, **changes)

    @cached_property
    def canonical(self) -> Format:
        """This format without its dialects: only what a template writes."""
        return self._with_each(without_dialects, keeps=lambda block: not block.is_dialect)

    @property
    def in_messages(self) -> bool:
        """Whether a turn is a run of messages, each of which may begin with the header."""
        openers = [block.opener for block in (*self.thoughts, *self.answers)]
        if self.calls:
            openers.append(self.calls)
        return any(isinstance(node, Header) for opener in openers for node in descend(opener))

    def expressions(self) -> Iterator[Expr]:
        """Every expression of the format, with each block as its opener and its closer."""
        edges = (edge for b in (*self.thoughts, *self.answers, *self.verbatim) for edge in (b.opener, b.closer))
        return filter(None, (self.header, self.end, self.markup, self.newline, self.calls, *edges))

    def transformed(self, change: Callable[[Expr], Expr]) -> Format:
        """A copy with `change` applied to every node of every expression."""
        return self._with_each(lambda expr: transform(expr, change), keeps=lambda block: True)

    def _with_each(self, change: Callable[[Expr], Expr], keeps: Callable[[Block], bool]) -> Format:
        def changed(value: Any) -> Any:
            if isinstance(value, Expr):
                return change(value)
            if isinstance(value, Block):
                return replace(value, opener=changed(value.opener), closer=changed(value.closer))
            if isinstance(value, tuple):
                return tuple(changed(block) for block in value if keeps(block))
            return value

        return replace(self, **{part.name: changed(getattr(self, part.name)) for part in fields(self)})


def union(*exprs: Expr | None) -> Expr | None:
    """A choice of those that are given, or None if none is."""
    given = tuple(dict.fromkeys(filter(None, exprs)))
    return Choice(given, at=given[0].at) if len(given) > 1 else next(iter(given), None)


def _markers(rules: Rules, name: str) -> Expr | None:
    expr = rules.get(name)
    if expr and (not is_markup(expr) or may_be_empty(expr)):
        raise expr.at.error(f"`{name}` must be markers alone", "Give it literals, at least one of them required.")
    return expr


def _alternatives(expr: Expr, hole: str) -> Iterator[tuple[list[Expr], bool]]:
    """The expression as flat sequences, each with whether it is a dialect, opened up only as far as the hole."""
    if isinstance(expr, Choice) and hole in holes(expr):
        for option in expr.items:
            yield from _alternatives(option, hole)
    elif isinstance(expr, Sequence) and hole in holes(expr):
        index = next(n for n, item in enumerate(expr.items) if hole in holes(item))
        for inner, is_dialect in _alternatives(expr.items[index], hole):
            yield [*expr.items[:index], *inner, *expr.items[index + 1 :]], is_dialect or isinstance(expr, Dialect)
    else:
        yield [expr], False


def _blocks(rules: Rules, name: str, hole: str) -> tuple[Block, ...]:
    expr = rules.get(name)
    alternatives = _alternatives(expr, hole) if expr else ()
    return tuple(replace(_block(items, name, hole), is_dialect=is_dialect) for items, is_dialect in alternatives)


def _block(items: list[Expr], name: str, hole: str) -> Block:
    """One alternative of the rule `name`, split at its hole."""
    at = items[0].at
    fix = f'Write it as: {name} = "<opener>" {hole} "<closer>"'
    index = next((n for n, item in enumerate(items) if isinstance(item, Hole) and item.name == hole), len(items))
    if index == len(items) and name != "verbatim":
        raise at.error(f"`{name}` needs {hole}, outside any loop or option", fix)
    opener, after = Sequence(tuple(items[:index]), at=at), items[index + 1 :]
    closer, ends_at = _closer_and_lookaheads(after, at)
    for edge in (opener, closer):
        if edge and not is_markup(edge):
            raise _first_non_markup(edge).at.error(f"`{name}` can hold only markers around one {hole}", fix)
    if may_be_empty(opener) or (not after and name == "thought"):
        raise at.error(f"`{name}` needs a marker on each side of {hole}", fix)
    return Block(opener, closer, ends_at)


def _closer_and_lookaheads(after: list[Expr], at: Location) -> tuple[Expr | None, frozenset[str]]:
    """Splits what follows a block's hole: `"</a>" | &calls` gives the closer `"</a>"` and the name `calls`."""
    if not after:
        return None, frozenset()
    ending = after[0] if len(after) == 1 else Sequence(tuple(after), at=at)
    options = ending.items if isinstance(ending, Choice) else (ending,)
    closers = [option for option in options if not isinstance(option, Reference)]
    if closers and isinstance(closers[0], Dialect):
        raise closers[0].at.error("the first closer cannot be a dialect", "Put the closer that is written before it.")
    closer = union(*closers)
    return closer, frozenset(option.name for option in options if isinstance(option, Reference))


def _first_non_markup(expr: Expr) -> Expr:
    return next(node for node in descend(expr) if not is_markup(node) and not node.children)
