"""A well-formed turn, as an automaton over skeletons. Each edge is one literal or hole of the canonical format.

A turn is reasoning, and then answers and calls in any order. Where reasoning can open again, it joins those. Every
block has its opener and its own closer: a marker that only stands in for the closer, as `&calls` does, has no edge.

The search visits each pair of a state and a position once, so it is linear however ambiguous the grammar is.
"""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from ...grammar.alternatives import markers
from ...grammar.expressions import (
    Ahead,
    Choice,
    Element,
    Expr,
    Header,
    Hole,
    Implied,
    Record,
    Repeat,
    Sequence,
    Splice,
    Text,
    Unless,
    holes,
    written,
)
from ...grammar.format import Block
from ..compile.machine import Machine
from ..compile.patterns import GAP, spell
from ..compile.reasoning import CallEffect, block_ends, reopening_thoughts
from ..run.start import TurnStart
from .skeleton import CALL_AS_TEXT, MASKS

_NOTHING = Sequence(())
_AT_START = Hole("start of the output")
_AT_END = Hole("end of the output")
_BEFORE_CONTENT = Hole("^")
_JSON_STRING = Hole("string")
_PATTERNS = {
    _AT_START.name: r"\A",
    _AT_END.name: GAP + r"(?=\0\Z)",
    _JSON_STRING.name: GAP + r'"(?:[^"\\]|\\.)*"',
    _BEFORE_CONTENT.name: "",
    **{hole: f"{GAP}{mask}+" for hole, mask in MASKS.items()},
    **{hole: f"{GAP}{MASKS[hole]}*" for hole in ("VALUE", "STRING")},  # these may be empty
}


class Opening(Enum):
    """How the prompt leaves a turn in which no reasoning is open."""

    NOTHING = auto()
    PAST_REASONING = auto()
    IN_ANSWER = auto()


class Departure(NamedTuple):
    """The furthest `position` up to which a skeleton is well formed, and the markers that could stand there."""

    position: int
    expected: list[str]


@dataclass(eq=False)
class _State:
    """It goes to each of `then`, past its `item` if it has one."""

    then: list[_State] = field(default_factory=list)
    item: Expr | None = None
    pattern: re.Pattern[str] | None = None


class TurnAutomaton:
    """Requests share one: get it with `automaton_for`.

    Args:
        machine: The format under the request's options.
        opening: The index in the format's `thoughts` of the block that is open at the start, or else an `Opening`.
        may_reopen: Whether the model may write the opener of that block, since no prompt is known to hold it.
    """

    def __init__(self, machine: Machine, opening: int | Opening, *, may_reopen: bool) -> None:
        self._machine, self._format = machine, machine.format.canonical
        self._end_tokens = markers(self._format.end)
        self._accept = _State()
        self._start = self._build(Sequence((self._turn(opening, may_reopen=may_reopen), _AT_END)), self._accept)

    def departure(self, skeleton: str, content_start: int) -> Departure | None:
        """Where the `skeleton` leaves the format, if it does. `content_start` is where content or a call begins."""
        text = skeleton + "\0"
        todo = [(self._start, 0)]
        seen = set(todo)
        while todo:
            state, index = todo.pop()
            if state is self._accept:
                return None
            if state.pattern:
                found = state.pattern.match(text, index)
                if not found or (state.item is _BEFORE_CONTENT and index > content_start):
                    continue
                index = found.end()
            fresh = {(following, index) for following in state.then} - seen
            seen |= fresh
            todo += fresh
        return _furthest(skeleton, seen)

    # The turn, as an expression

    def _turn(self, opening: int | Opening, *, may_reopen: bool) -> Expr:
        format = self._format
        first: list[Expr] = []
        if opening is Opening.IN_ANSWER:
            first += [self._rest_of_answer(block) for block in format.answers] or [_NOTHING]
        elif isinstance(opening, Opening):
            first.append(_NOTHING)
        else:
            first.append(self._rest_of_thought(format.thoughts[opening]))
        if opening is Opening.NOTHING or may_reopen:
            first += self._thoughts(format.thoughts)
            if "lone_closer" in format.writes:
                first += [block.closer for block in format.thoughts if block.closer]
        later = self._thoughts(reopening_thoughts(format, interleaved=self._machine.interleaved))
        later += [Sequence((block.opener, self._rest_of_answer(block))) for block in format.answers]
        later += self._calls() + ([] if format.answers else self._text("CONTENT"))
        return Sequence((Choice(tuple(first)), _any_number(later)))

    def _thoughts(self, blocks: Iterable[Block]) -> list[Expr]:
        return [Sequence((block.opener, self._rest_of_thought(block))) for block in blocks]

    def _rest_of_thought(self, block: Block) -> Expr:
        closer, parts = block.closer or _NOTHING, self._text("REASONING")
        if block_ends(self._format, block).call is CallEffect.PAUSES:  # the turn may end while reasoning waits
            closer, parts = Choice((closer, _AT_END)), parts + self._calls()
        return Sequence((_any_number(parts), closer))

    def _rest_of_answer(self, block: Block) -> Expr:
        calls = [] if self._format.in_messages else self._calls()
        return Sequence((_any_number(self._text("CONTENT") + calls), block.closer or _NOTHING))

    def _text(self, hole: str) -> list[Expr]:
        return [Hole(hole), *filter(None, (self._format.markup, self._format.newline))]

    def _calls(self) -> list[Expr]:
        calls = self._format.calls
        return [calls if calls and self._machine.parses_calls else Hole(CALL_AS_TEXT)]

    # The expression, as states

    def _build(self, expr: Expr, then: _State) -> _State:
        """The state from which `expr` leads to `then`."""
        if isinstance(expr, Implied):
            return then
        if isinstance(expr, Text | Splice | Hole | Unless | Ahead):
            return self._edge(expr, then)
        if isinstance(expr, Choice):
            return _State([self._build(option, then) for option in expr.items])
        if isinstance(expr, Repeat):
            return self._repeat(expr, then)
        if isinstance(expr, Record):
            return self._build(_spelled_out(expr), then)
        # An element's closer, and all inside it, is under the mask of its value.
        items = (expr.children[0], Hole("VALUE")) if isinstance(expr, Element) else expr.children
        for item in reversed(items):
            then = self._build(item, then)
        return then

    def _repeat(self, expr: Repeat, then: _State) -> _State:
        after = _State([then])
        once = self._build(expr.items[0], after)
        if expr.many:
            after.then.append(self._build(Sequence(expr.items[1:]), once))
        if isinstance(expr.items[0], Header):  # only the first message has its header in the prompt
            return _State([once, self._edge(_AT_START, then)])
        return _State([once, then]) if expr.optional else once

    def _edge(self, item: Expr, then: _State) -> _State:
        if isinstance(item, Hole) and item.name in _PATTERNS:
            pattern = _PATTERNS[item.name]
            item = _BEFORE_CONTENT if item.name == _BEFORE_CONTENT.name else item
        else:
            pattern = spell(item).whole
        if written(item).strip() in self._end_tokens:  # a skeleton has lost these at its end
            pattern += "|" + _PATTERNS[_AT_END.name]
        return _State([then], item, re.compile(pattern)) if pattern or item is _BEFORE_CONTENT else then


_automaton = functools.lru_cache(maxsize=256)(TurnAutomaton)


def automaton_for(machine: Machine, start: TurnStart) -> TurnAutomaton:
    """The well-formed turns of a request whose prompt leaves the turn at `start`."""
    opening: int | Opening = Opening.NOTHING
    if start.thought and start.prompt_tail != "":  # after a bare header, the opener is the model's to write
        written_thoughts = [block for block in machine.format.thoughts if not block.is_dialect]
        opening = 0 if start.thought.is_dialect else written_thoughts.index(start.thought)
    elif start.in_answer:
        opening = Opening.IN_ANSWER
    elif start.reasoning_is_over and start.prompt_tail:
        opening = Opening.PAST_REASONING
    return _automaton(machine, opening, may_reopen=start.prompt_tail is None)


def _any_number(options: list[Expr]) -> Expr:
    return Repeat((Choice(tuple(options)),), optional=True, many=True)


def _spelled_out(record: Record) -> Expr:
    """A record with its own keys, in any order. A call with no id gets a fresh one, so that key may be left out."""
    members: dict[str, Expr] = {}
    for keys, item in zip(record.keys, record.items, strict=True):
        (hole,) = holes(item)
        key = Choice(tuple(Text(f'"{key}"') for key in keys))
        members[hole] = Sequence((key, Text(":"), item if hole == "ARGS" else _JSON_STRING))
    orders = {*itertools.permutations(members), *itertools.permutations(members.keys() - {"ID"})}
    bodies = ([part for hole in order for part in (Text(","), members[hole])][1:] for order in orders)
    return Sequence((Text("{"), Choice(tuple(Sequence(tuple(body)) for body in bodies)), Text("}")))


def _furthest(skeleton: str, seen: set[tuple[_State, int]]) -> Departure:
    furthest = max(index for _, index in seen)
    since = len(skeleton[:furthest].rstrip())
    items = (state.item for state, index in seen if index >= since)
    expected = {written(item).strip() for item in items if isinstance(item, Text | Splice)}
    return Departure(len(skeleton) - len(skeleton[furthest:].lstrip()), sorted(expected))
