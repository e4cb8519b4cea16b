"""Compiles a format into the text states of a turn. The order of blocks, and what is tolerated, is decided here.

There is one state for content and one for each kind of thought. Each lists its routes by `Stage`, since more can
begin straight after a marker than in running text: `<think>` opens reasoning at the start of a turn, and is text in
the middle of an answer. The routes into calls come from call_states.py.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from ... import limits
from ...grammar.expressions import Expr, Hole, holes, written
from ...grammar.format import Block, Format, union
from ...grammar.literals import first_literals
from ..budget import COMPILED, Cache
from ..shared import Shared
from .call_states import CallStates
from .end_tokens import EndTokens
from .patterns import END_OF_OUTPUT, LINE, Marker, either, one_of, peek, run_of, same, searching, spell
from .reasoning import CallEffect, any_boundary, any_opener, block_ends, reopening_thoughts, repeated_thoughts
from .searches import MarkerSearches
from .states import Action, Route, Stage, TextState, TextTransition
from .walk import BARE, LOOSE

MACHINE_BYTES = 40_000  # without its transitions and patterns, which count themselves


class Options(NamedTuple):
    """What a request changes about a machine."""

    calls_allowed: bool = True
    tools_known: bool = False
    interleaved: bool | None = None
    has_tool_stage: bool = False  # another parser reads the calls in the content


class Machine(Shared):
    """A format's states under one request's options. `unmark` takes the marks of added tokens out of text."""

    def __init__(self, format: Format, options: Options, unmark: Callable[[str], str] | None = None) -> None:
        self.prefix = ""
        if format.unsplit and format.thoughts:
            self.prefix = written(format.thoughts[0].opener).strip()
            format = replace(format, thoughts=())
        self.format = format
        self.options = options
        self.unmark = unmark
        self.delta_caches: Any = None  # for run/delta_caches.py
        self.plain_tokens: Any = None  # for run/plain_tokens.py, where its streams have token ids
        self.in_messages = format.in_messages
        self.interleaved = self.in_messages or (
            format.interleaved if options.interleaved is None else options.interleaved
        )
        self.header = Marker(format.header) if format.header else None
        self.header_literals = sorted(first_literals(format.header)) if format.header else []
        self.ending = EndTokens(format.end)
        self.parses_calls = format.parses_calls and options.calls_allowed and _can_tell_calls(format, options)
        self.has_markers = bool(
            format.thoughts or format.answers or format.markup or self.parses_calls or self.in_messages
        )
        self.has_drafts = self.parses_calls and not self.in_messages and not format.resumes  # rule 28
        self.calls = format.calls and CallStates(format.calls, format.notation, options.tools_known)
        self.content = self._state(self._content_routes, reasoning=False, between_markers=self.in_messages)
        self._after_call = self.content
        if format.notation.bare_alone:  # After a call with an opener, one with none is not the whole content.
            self._after_call = self._state(functools.partial(self._content_routes, bare=False), reasoning=False)
        self.thoughts = {block: self._block_state(block, reasoning=True) for block in format.thoughts}
        self._answers = {
            block: self._block_state(block, reasoning=False) if self.in_messages else self.content
            for block in format.answers
        }

    @functools.cached_property
    def written_header(self) -> str:
        """The header as a template writes it, or nothing where a part of it varies."""
        return written(self.format.header) if self.format.header and not holes(self.format.header) else ""

    @functools.cached_property
    def reasoning_marker(self) -> re.Pattern[str]:
        return self._reasoning_marker("")

    @functools.cached_property
    def line_end_opener(self) -> re.Pattern[str]:
        openers = any_opener(self.format)
        return searching(spell(openers).whole + r"[ \t\r]*(?:\n|\Z)", first_literals(openers))

    @functools.cached_property
    def last_reasoning_marker(self) -> re.Pattern[str]:
        return self._reasoning_marker(r"\Z")

    def _reasoning_marker(self, then: str) -> re.Pattern[str]:
        edges = any_boundary(self.format)
        return searching(spell(edges).whole + then, first_literals(edges))

    @functools.cached_property
    def quotes(self) -> tuple[str, ...]:
        """Those of the strings in which a marker is data, once arguments have gone wrong."""
        calls, quote = self.format.calls, self.format.notation.quote
        used = holes(calls) if calls else set()
        if quote:
            return (quote,)
        if "PYTHON" in used:
            return ("'", '"')
        return () if "KEY" in used else ('"',)

    @functools.cached_property
    def announces_calls(self) -> bool:
        """Whether the grammar says that a call may end reasoning."""
        return any(block_ends(self.format, block).call is not CallEffect.NONE for block in self.thoughts)

    @functools.cached_property
    def reasoning_closers(self) -> list[Marker]:
        return [Marker(block.closer) for block in self.thoughts if block.closer]

    @functools.cached_property
    def call_closers(self) -> list[Marker]:
        return self.calls.closers() if self.calls else []

    @functools.cached_property
    def searches(self) -> MarkerSearches:
        """Only for a format that has calls."""
        assert self.calls
        return MarkerSearches(self.calls, self.reasoning_closers)

    def _state(
        self, routes: Callable[[Stage], list[Route]], *, reasoning: bool, between_markers: bool = False
    ) -> TextState:
        """Adds what holds in all text: inline markup, spelled newlines and the spans in which those are text."""

        def verbatim(block: Block) -> TextState:
            def inner(stage: Stage) -> list[Route]:
                return routes(Stage.RUNNING) + _routes([block.closer], Action.KEEP_AS_TEXT, state) + common

            return TextState(reasoning=reasoning, routes=inner) if block.closer else state

        def all_routes(stage: Stage) -> list[Route]:
            spans = [
                Route.by(Marker(block.opener), Action.KEEP_AS_TEXT, verbatim(block)) for block in self.format.verbatim
            ]
            return routes(stage) + spans + _routes([self.format.newline], Action.NEWLINE) + common

        common = _routes([self.format.markup], Action.MARKUP)
        state = TextState(reasoning=reasoning, routes=all_routes, between_markers=between_markers)
        return state

    def _openers(self, thoughts: Iterable[Block], answers: Iterable[Block]) -> list[Route]:
        states = {block: self.thoughts[block] for block in thoughts} | {
            block: self._answers[block] for block in answers
        }
        return [Route.by(Marker(block.opener), Action.SWITCH, state) for block, state in states.items()]

    def _content_routes(self, stage: Stage, *, bare: bool = True) -> list[Route]:
        no_content = stage in (Stage.NOTHING, Stage.NO_CONTENT)
        thoughts = self.format.thoughts
        if stage is not Stage.NOTHING:
            thoughts = reopening_thoughts(self.format, interleaved=self.interleaved)
        routes = self._openers(thoughts, self.format.answers if self.interleaved or no_content else ())
        routes += self._early_openers() + self._call_routes(self._after_call)
        if self.calls and self.parses_calls:
            routes += self._loose_routes(stage) + (self._bare_routes() if no_content and bare else [])
        return self._dialects_last(routes) + self._strays() + self._leftover_closers()

    def _loose_routes(self, stage: Stage) -> list[Route]:
        """Rule 14: into a call that leaves out an optional opener."""
        loose = self.calls.routes(self.content, LOOSE) if self.calls else []
        return [route.after(LINE, route.first) for route in loose] if stage is Stage.RUNNING else loose

    def _bare_routes(self) -> list[Route]:
        bare = self.calls.routes(self.content, BARE) if self.calls else []
        return list(map(_alone, bare)) if self.format.notation.bare_alone else bare

    def _early_openers(self) -> list[Route]:
        """Rule 30: a section's opener is markup where a line of text stands between it and a call."""
        if not (self.calls and self.parses_calls) or self.in_messages:
            return []
        text = spell(Hole("WORD")) + spell(Hole("TEXT"))
        return [
            Route.to(TextTransition(Action.EARLY)).after(outer.spelling + peek(text + inner.spelling), outer)
            for outer, inner in self.calls.nested_openers()
        ]

    def _leftover_closers(self) -> list[Route]:
        """Rule 30: two or more closers of a call that end the output."""
        if not (self.calls and self.parses_calls) or self.in_messages:
            return []
        markers = self.calls.markers
        closers = {closer.spelling: closer for closer in (*markers.call_closers, *markers.value_closers)}.values()
        more = run_of(closer.expr for closer in closers)
        return [
            Route.to(TextTransition(Action.LEFTOVER)).after(closer.spelling + more + END_OF_OUTPUT, closer)
            for closer in closers
        ]

    def _dialects_last(self, routes: list[Route]) -> list[Route]:
        """Rule 34: a block that is a dialect opens only where nothing that a template writes does."""
        dialects = {block.opener for block in (*self.thoughts, *self._answers) if block.is_dialect}
        return sorted(routes, key=lambda route: route.first is not None and route.first.expr in dialects)

    def _strays(self) -> list[Route]:
        routes = _routes((block.closer for block in (*self.thoughts, *self._answers)), Action.STRAY)
        closers = union(*(block.closer for block in self._answers))
        if closers and self.calls and not self.parses_calls and not self.in_messages:
            # Calls are text here, but an answer that closes just before them has closed all the same.
            closer, calls = Marker(closers), peek(either(opener.spelling for opener in self.calls.openers()))
            routes.insert(
                0, Route.to(TextTransition(Action.MARKUP, opener=closer)).after(closer.spelling + calls, closer)
            )
        return routes

    def _block_state(self, block: Block, *, reasoning: bool) -> TextState:
        def routes(stage: Stage) -> list[Route]:
            ends = block_ends(self.format, block, calls_allowed=self.options.calls_allowed)
            found = _routes([ends.closer], Action.SWITCH, self.content) + self._openers(ends.thoughts, ends.answers)
            if reasoning and self.has_drafts:
                found += self._calls_inside(self.content)
                found += [route for route in self._loose_routes(stage) if route.is_unambiguous]
                found += self._leftover_closers()
            elif ends.call is not CallEffect.NONE:
                found += self._calls_inside(state if ends.call is CallEffect.PAUSES else self.content)
            found = self._dialects_last(found)
            if self.in_messages:
                return [_from_a_literal(route) for route in found]
            if reasoning:
                at_start = stage is Stage.NOTHING
                repeated = repeated_thoughts(self.format, block, at_start=at_start, interleaved=self.interleaved)
                found += _routes((thought.opener for thought in repeated), Action.MARKUP)
            return found

        state = self._state(routes, reasoning=reasoning)
        return state

    def _calls_inside(self, home: TextState) -> list[Route]:
        """Rule 12. Punctuation is too common in reasoning to end it."""
        if self.in_messages or self.parses_calls:
            routes = [route for route in self._call_routes(home) if route.is_unambiguous or self.in_messages]
            return [route for route in routes if not _is_only_markup(route)]
        if self.calls and home is self.content:
            return [Route.by(opener, Action.KEEP_AS_TEXT, home) for opener in self.calls.openers()]
        return []

    def _call_routes(self, home: TextState) -> list[Route]:
        if self.calls and self.parses_calls:
            return self.calls.routes(home) + ([] if self.in_messages else self._dangling(self.calls.openers()))
        if self.calls and self.in_messages:
            return self.calls.routes(home, as_text=self._call_as_text)
        return []

    @functools.cached_property
    def _call_as_text(self) -> TextState:
        """Rule 20: a call's message is passed on whole, so that no part of it is read as another message."""
        terminators = self.calls.last_closers() if self.calls else []
        routes = [Route.by(marker, Action.KEEP_AS_TEXT, self.content) for marker in terminators]
        return TextState(reasoning=False, routes=lambda stage: routes, keeps_markers=True)

    def _dangling(self, openers: list[Marker]) -> list[Route]:
        markers = either(marker.spelling for marker in (*openers, *self.call_closers, *self.reasoning_closers))
        tail = markers.wrap("(?:", f"){{1,{limits.MARKER_REPEATS}}}") + END_OF_OUTPUT
        return [Route.to(TextTransition(Action.DANGLING, opener=o)).after(o.spelling + tail, o) for o in openers]


def _can_tell_calls(format: Format, options: Options) -> bool:
    """Where only an offered name makes a call and the tools are unknown, nothing but a JSON object vouches for one."""
    needs_tools = format.notation.offered_names and format.calls is not None and "ARGS" not in holes(format.calls)
    return options.tools_known or not needs_tools


def _is_only_markup(route: Route) -> bool:
    return all(isinstance(way, TextTransition) and way.action is Action.MARKUP for way in route.transitions.values())


def _alone(route: Route) -> Route:
    transitions = {group: replace(way, must_be_alone=True) for group, way in route.transitions.items()}
    return replace(route, transitions=transitions)


def _from_a_literal(route: Route) -> Route:
    """Inside a message a word is text, even where a label could stand before the next message."""
    firsts = one_of(text[0] for text in first_literals(route.first.expr)) if route.first else ""
    return route.after(same(rf"(?=\s*[{firsts}\0])"), route.first)


def _routes(exprs: Iterable[Expr | None], action: Action, target: TextState | None = None) -> list[Route]:
    expr = union(*exprs)
    return [Route.by(Marker(expr), action, target)] if expr else []


_machines: Cache[tuple[Format, Options], Machine] = Cache(COMPILED)


def compile_machine(format: Format, options: Options) -> Machine:
    """The shared machine for a format under a request's options."""
    key = format, options
    return _machines.get(key) or _machines.store(key, Machine(format, options), MACHINE_BYTES)
