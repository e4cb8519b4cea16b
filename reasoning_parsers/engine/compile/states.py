"""The compiled form of a format: states, and the transitions between them.

A transition is all the markup from one fact to the next (a field opens, a call is named, a value opens, the arguments
close), matched by one pattern. Until it matches, its text is withheld; if it fails, that text was never markup.
A state's pattern is compiled when a stream first reaches it.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

from ..constants import Constants
from .patterns import Marker, Spelling, either, first_literals, one_of, same, searching

_group_numbers = itertools.count()


def new_group() -> str:
    return f"g{next(_group_numbers)}"


class Action(Constants):
    SWITCH: ClassVar[Action]  # markup that opens or closes a field
    MARKUP: ClassVar[Action]  # markup that changes nothing
    STRAY: ClassVar[Action]  # a closer with nothing open: markup, unless content stands on both sides
    NEWLINE: ClassVar[Action]
    KEEP_AS_TEXT: ClassVar[Action]  # kept as text, although it changes the place
    CALL: ClassVar[Action]
    CLOSER: ClassVar[Action]  # of a call whose arguments are whole
    DANGLING: ClassVar[Action]  # an opener with only markers between it and the end of the output
    LONG_NAME: ClassVar[Action]
    OPEN_ELEMENT: ClassVar[Action]
    CLOSE_ELEMENT: ClassVar[Action]
    CLOSE_INNER_ELEMENT: ClassVar[Action]  # text follows, which only an element inside another allows
    ALARM: ClassVar[Action]  # no transition at all: it only takes an end token off the fast path


class Stage(Constants):
    """What has been visible. In all but RUNNING, only whitespace has come since the last marker."""

    NOTHING: ClassVar[Stage]
    NO_CONTENT: ClassVar[Stage]
    CONTENT: ClassVar[Stage]
    RUNNING: ClassVar[Stage]


@dataclass(frozen=True, slots=True)
class Transition:
    action: Action
    target: TextState | CallState | None = None
    opener: Marker | None = None  # the first marker on the way
    groups: Mapping[str, str] = field(default_factory=dict)  # hole name -> the group that captures it
    begins: bool = False  # a new call
    confirms: TextState | None = None  # the call exists from here on, and stands in this place
    follows_call: bool = False
    only_offered: bool = False
    in_json: bool = False  # its words have JSON's escapes
    closer_forgotten: bool = False
    spoils: bool = False  # the arguments are no object


@dataclass(frozen=True)
class Route:
    """Transitions that begin alike."""

    spelling: Spelling
    transitions: Mapping[str, Transition]  # by the empty group that ends each
    first: Marker | None = None

    @classmethod
    def to(cls, transition: Transition) -> Route:
        group = new_group()
        return cls(same(f"(?P<{group}>)"), {group: transition})

    @classmethod
    def any_of(cls, routes: list[Route]) -> Route:
        transitions = {group: transition for route in routes for group, transition in route.transitions.items()}
        return cls(either(route.spelling for route in routes), transitions)

    @classmethod
    def by(cls, marker: Marker, action: Action, target: TextState | None = None) -> Route:
        return cls.to(Transition(action, target, marker)).after(marker.spelling, marker)

    def after(self, spelling: Spelling, first: Marker | None = None) -> Route:
        return Route(spelling + self.spelling, self.transitions, first)

    @property
    def is_unambiguous(self) -> bool:
        return self.first is not None and self.first.is_unambiguous


class Transitions:
    """The routes out of a state, in order of precedence."""

    def __init__(self, routes: list[Route]) -> None:
        merged = Route.any_of(routes)
        self.transitions = merged.transitions
        self.literals = {text for route in routes if route.first for text in first_literals(route.first.expr)}
        self.firsts = "".join(sorted({text[0] for text in self.literals}))
        self.first_character = f"[{one_of(self.firsts)}]" if self.firsts else "(?!)"  # as a pattern
        self.verdicts: dict[object, Any] = {}  # a cache for fast_paths.py
        self._spelling = merged.spelling

    @cached_property
    def search(self) -> Callable[..., re.Match[str] | None]:
        return searching(self._spelling.live, self.literals).search

    @cached_property
    def match(self) -> Callable[[str, int], re.Match[str] | None]:
        return re.compile(self._spelling.live).match

    @cached_property
    def match_whole(self) -> Callable[[str, int], re.Match[str] | None]:
        return re.compile(self._spelling.whole).match

    @cached_property
    def match_cut(self) -> Callable[[str, int], re.Match[str] | None]:
        return re.compile(self._spelling.cut + r"\Z").match


class _ExitsByStage(dict[Stage, Transitions]):
    def __init__(self, routes: Callable[[Stage], list[Route]]) -> None:
        self._routes = routes

    def __missing__(self, stage: Stage) -> Transitions:
        return self.setdefault(stage, Transitions(self._routes(stage)))


@dataclass(eq=False)
class TextState:
    """A state in which text belongs to a field."""

    reasoning: bool
    routes: Callable[[Stage], list[Route]]
    between_markers: bool = False  # whitespace before its first transition is markup
    echo: bool = False  # its own markers are text

    def __post_init__(self) -> None:
        self.exits: Mapping[Stage, Transitions] = _ExitsByStage(self.routes)


class Reading(Constants):
    BETWEEN: ClassVar[Reading]  # parts of a call: only a transition can come
    VALUE: ClassVar[Reading]  # tagged
    ELEMENT: ClassVar[Reading]
    JSON: ClassVar[Reading]
    WRAPPED: ClassVar[Reading]  # a JSON string that holds the arguments
    LITERAL: ClassVar[Reading]  # Python or brace notation
    SKIP: ClassVar[Reading]
    INVALID: ClassVar[Reading]  # arguments that went wrong, up to the call's closer


@dataclass(eq=False)
class CallState:
    """A state inside a call. Its links are functions, so that only what a stream reaches is built."""

    reading: Reading
    routes: Callable[[], list[Route]]
    find_after: Callable[[], TextState | CallState]
    find_invalid: Callable[[], CallState]
    hole: str = ""
    layout: str = ""  # before a tagged value's closer
    awaits_id: bool = False

    @cached_property
    def exits(self) -> Transitions:
        return Transitions(self.routes())

    @cached_property
    def inner_exits(self) -> Transitions:
        """Those that count inside brackets, where punctuation belongs to the value."""
        return Transitions([route for route in self.routes() if route.is_unambiguous])

    @cached_property
    def after(self) -> TextState | CallState:
        """Where the stream goes on once a value has ended by itself."""
        return self.find_after()
