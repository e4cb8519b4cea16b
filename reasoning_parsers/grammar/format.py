"""A format with every rule written out: what the engine, the renderer and the constraints are all derived from."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from .expressions import (
    Choice,
    Expr,
    Header,
    Hole,
    Reference,
    Sequence,
    descend,
    holes,
    is_markup,
    may_be_empty,
    transform,
)
from .rules import Rules
from .settings import Notation, Start


@dataclass(frozen=True, eq=False)
class Block:
    """Text between an opener and a closer. The openers of the rules in `ends_at` end it as well."""

    opener: Expr
    closer: Expr | None
    ends_at: frozenset[str] = frozenset()


@dataclass(frozen=True, eq=False)
class Format:
    # Of either half.
    header: Expr | None = None
    end: Expr | None = None
    markup: Expr | None = None
    # The reasoning half.
    thoughts: tuple[Block, ...] = ()
    answers: tuple[Block, ...] = ()
    newline: Expr | None = None
    verbatim: tuple[Block, ...] = ()
    start: Start = field(default_factory=Start)
    interleaved: bool = False
    resumes: bool = False
    fallback: bool = False
    unsplit: bool = False
    # The tool half. With no tool parser, `calls` are those of the reasoning family (rules 12 and 20).
    calls: Expr | None = None
    notation: Notation = field(default_factory=Notation)
    parses_calls: bool = False

    @classmethod
    def of(cls, rules: Rules, settings: Mapping[str, tuple[str, ...]], start: Start) -> Format:
        def flag(name: str) -> bool:
            return settings.get(name, ("no",)) != ("no",)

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
            interleaved=flag("interleaved"),
            resumes=flag("resumes"),
            fallback=flag("fallback"),
            unsplit=flag("unsplit"),
            calls=calls,
            notation=Notation.of(settings),
            parses_calls=calls is not None,
        )

    @property
    def in_messages(self) -> bool:
        """Whether a turn is a run of messages, each of which may begin with the header."""
        blocks = [block.opener for block in (*self.thoughts, *self.answers)] + [self.calls] * bool(self.calls)
        return any(isinstance(node, Header) for block in blocks if block for node in descend(block))

    def expressions(self) -> Iterator[Expr]:
        edges = (edge for b in (*self.thoughts, *self.answers, *self.verbatim) for edge in (b.opener, b.closer))
        return filter(None, (self.header, self.end, self.markup, self.newline, self.calls, *edges))

    def transformed(self, change: Callable[[Expr], Expr]) -> Format:
        def each(expr: Expr | None) -> Expr | None:
            return expr and transform(expr, change)

        def blocks(found: tuple[Block, ...]) -> tuple[Block, ...]:
            return tuple(Block(transform(b.opener, change), each(b.closer), b.ends_at) for b in found)

        return replace(
            self,
            header=each(self.header),
            end=each(self.end),
            markup=each(self.markup),
            thoughts=blocks(self.thoughts),
            answers=blocks(self.answers),
            newline=each(self.newline),
            verbatim=blocks(self.verbatim),
            calls=each(self.calls),
        )


def union(*exprs: Expr | None) -> Expr | None:
    given = tuple(dict.fromkeys(filter(None, exprs)))
    return Choice(given, at=given[0].at) if len(given) > 1 else next(iter(given), None)


def _markers(rules: Rules, name: str) -> Expr | None:
    expr = rules.get(name)
    if expr and (not is_markup(expr) or may_be_empty(expr)):
        raise expr.at.error(f"`{name}` must be markers alone", "Give it literals, at least one of them required.")
    return expr


def _alternatives(expr: Expr, hole: str) -> Iterator[list[Expr]]:
    """The expression as flat sequences, opened up only as far as it takes to reach the hole."""
    if isinstance(expr, Choice) and hole in holes(expr):
        for option in expr.items:
            yield from _alternatives(option, hole)
    elif isinstance(expr, Sequence) and hole in holes(expr):
        index = next(n for n, item in enumerate(expr.items) if hole in holes(item))
        for inner in _alternatives(expr.items[index], hole):
            yield [*expr.items[:index], *inner, *expr.items[index + 1 :]]
    else:
        yield [expr]


def _blocks(rules: Rules, name: str, hole: str) -> tuple[Block, ...]:
    expr = rules.get(name)
    return tuple(_block(items, name, hole) for items in _alternatives(expr, hole)) if expr else ()


def _block(items: list[Expr], name: str, hole: str) -> Block:
    at = items[0].at
    form = f'Write it as: {name} = "<opener>" {hole} "<closer>"'
    index = next((n for n, item in enumerate(items) if isinstance(item, Hole) and item.name == hole), len(items))
    opener, after = Sequence(tuple(items[:index]), at=at), items[index + 1 :]
    if index == len(items) and name != "verbatim":
        raise at.error(f"`{name}` needs {hole}, outside any loop or option", form)
    ending = after[0] if len(after) == 1 else Sequence(tuple(after), at=at)
    options = ending.items if isinstance(ending, Choice) else (ending,)
    closer = union(*(option for option in options if after and not isinstance(option, Reference)))
    for edge in filter(None, (opener, closer)):
        if not is_markup(edge):
            culprit = next(n for n in descend(edge) if not is_markup(n) and not n.children)
            raise culprit.at.error(f"`{name}` can hold only markers around one {hole}", form)
    if may_be_empty(opener) or (not after and name == "thought"):
        raise at.error(f"`{name}` needs a marker on each side of {hole}", form)
    return Block(opener, closer, frozenset(option.name for option in options if isinstance(option, Reference)))
