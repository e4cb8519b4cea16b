"""The compiled form of a format: states, and the transitions between them.

An *event* is something that the stream acts on: a field opens, a call is named, a value opens, the arguments close.
A *transition* is all the markup from one event to the next, matched by one pattern. Until it matches, its text is
withheld. If it fails, that text was never markup.

For `call = "<call>" NAME ("<key>" KEY "<value>" VALUE "</value>")* "</call>"`:

    content  --  <call> NAME <key>        -->  between  (the call exists, since its name is whole)
    between  --  KEY <value>              -->  value
    value    --  </value> <key>           -->  between
    value    --  </value> </call>         -->  content

A route's pattern is compiled when a stream first needs it (alternatives.py).
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, IntEnum, auto
from functools import cached_property
from typing import Any

from ...grammar.expressions import Implied
from ...grammar.literals import certain_first_literals, first_literals
from ..budget import COMPILED
from ..shared import Shared
from .alternatives import Alternative, first_match, next_match
from .markers import TagPair
from .patterns import Marker, Matcher, Spelling, either, one_of, same

_CHARACTER_BYTES = 6  # of a pattern's source, in its three forms
_TRANSITION_BYTES = 1000
_group_numbers = itertools.count()


def new_group() -> str:
    return f"g{next(_group_numbers)}"


class Stage(IntEnum):
    """What has been visible in a turn. In all but RUNNING, only whitespace has come since the last marker."""

    NOTHING = auto()
    NO_CONTENT = auto()
    CONTENT = auto()
    RUNNING = auto()


@dataclass(frozen=True, slots=True, kw_only=True)
class Transition:
    opener: Marker | None = None  # the first marker on the way
    gives_up: bool = False  # it is what is left where no arguments follow
    must_be_alone: bool = False  # it leads into a call that must be the whole content

    def with_groups(self, names: Mapping[str, str]) -> Transition:
        """The same transition, for a pattern whose groups have these new names."""
        return self


@dataclass(frozen=True, slots=True)
class Suspicion(Transition):
    """A marker stands where no other transition matches. Recovery decides whether it is a slip or text."""


class Action(Enum):
    """What a `TextTransition` does."""

    SWITCH = auto()  # markup that opens or closes a field
    MARKUP = auto()  # markup that changes nothing
    STRAY = auto()  # a closer with nothing open: markup, unless content stands on both sides
    NEWLINE = auto()
    KEEP_AS_TEXT = auto()  # kept as text, although it changes the state
    DANGLING = auto()  # a call's opener with only markers between it and the end of the output
    EARLY = auto()  # the opener of a section, with text before its first call
    LEFTOVER = auto()  # closers of a call that end the output, with no call open
    LONG_NAME = auto()


@dataclass(frozen=True, slots=True)
class TextTransition(Transition):
    """Markup of reasoning and content. With no target, the state stays."""

    action: Action
    target: TextState | None = None


class Role(Enum):
    """What a `CallTransition` is to its call."""

    BEGINS = auto()
    FOLLOWS = auto()  # it begins the next call of a list that is open
    CONTINUES = auto()
    CLOSES = auto()  # a closer after the arguments


@dataclass(frozen=True, slots=True)
class CallTransition(Transition):
    """Markup of a call, with the words that stand in it."""

    role: Role
    target: TextState | CallState | None = None  # None only while it is being built
    groups: Mapping[str, str] = field(default_factory=dict)  # hole name -> the group that captures it
    implied: tuple[Implied, ...] = ()  # a name or key that the text does not hold
    confirms: TextState | None = None  # the call exists from here on, and stands in this state
    only_offered: bool = False
    in_json: bool = False  # its words have JSON's escapes
    mend: str = ""  # the slip that recovery has undone to get it
    invalidates: bool = False  # the arguments are no object
    # These are asked for too often to be properties.
    begins: bool = field(init=False)  # a call
    opens_flat_element: bool = field(init=False)
    is_conditional: bool = field(init=False)  # the request, or the text before it, may rule it out

    def __post_init__(self) -> None:
        begins = self.role in (Role.BEGINS, Role.FOLLOWS)
        is_flat_element = isinstance(self.target, CallState) and not self.target.nests
        needs_request = self.only_offered or self.implied or is_flat_element or "ECHO" in self.groups
        object.__setattr__(self, "begins", begins)
        object.__setattr__(self, "opens_flat_element", is_flat_element)
        object.__setattr__(self, "is_conditional", bool(needs_request or (begins and not self.confirms)))

    def with_groups(self, names: Mapping[str, str]) -> Transition:
        return replace(self, groups={hole: names[group] for hole, group in self.groups.items()})


@dataclass(frozen=True, slots=True)
class ElementTransition(Transition):
    """A tag inside an argument that nests."""

    key_group: str
    opens: bool
    before_text: bool = False  # a closer that text follows, which only an element inside another allows

    def with_groups(self, names: Mapping[str, str]) -> Transition:
        return replace(self, key_group=names[self.key_group])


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
        return cls.to(TextTransition(action, target, opener=marker)).after(marker.spelling, marker)

    @classmethod
    def suspecting(cls, marker: Marker, then: Spelling | None = None) -> Route:
        """To a `Suspicion`, at a marker. One that the end of the output cuts short raises none."""
        spelling = marker.spelling + (then or Spelling())
        return cls.to(Suspicion()).after(Spelling(spelling.live, spelling.whole, "(?!)"), marker)

    @property
    def is_suspicion(self) -> bool:
        return any(isinstance(transition, Suspicion) for transition in self.transitions.values())

    def after(self, spelling: Spelling, first: Marker | None = None) -> Route:
        return Route(spelling + self.spelling, self.transitions, first)

    @property
    def is_unambiguous(self) -> bool:
        return self.first is not None and self.first.is_unambiguous

    @cached_property
    def alternative(self) -> Alternative:
        return Alternative(self.spelling, certain_first_literals(self.first.expr) if self.first else set())


class Transitions(Shared):
    """The ways out of a state, in order of precedence. A match's `lastgroup` is its key in `by_group`."""

    def __init__(self, routes: list[Route]) -> None:
        self._regular = [route for route in routes if not route.is_suspicion]
        self._has_suspicions = len(self._regular) < len(routes)
        ordered = self._regular + [route for route in routes if route.is_suspicion]
        self._alternatives = [route.alternative for route in ordered]
        self.by_group: dict[Any, Transition] = {}
        for route in ordered:
            names = route.alternative.names
            for group, transition in route.transitions.items():
                if group in names:
                    self.by_group.setdefault(names[group], transition.with_groups(names))
        self.literals = {text for route in routes if route.first for text in first_literals(route.first.expr)}
        self.initials = frozenset(text[0] for text in self.literals)
        firsts = one_of(self.initials)
        self.first_character = f"[{firsts}]" if firsts else "(?!)"  # as a pattern
        characters = sum(len(route.spelling.live) for route in routes)
        COMPILED.spent += _CHARACTER_BYTES * characters + _TRANSITION_BYTES * len(self.by_group)

    @cached_property
    def regular(self) -> Transitions:
        """These without the suspicions."""
        return Transitions(self._regular) if self._has_suspicions else self

    @cached_property
    def search(self) -> Matcher:
        """Finds the next transition, whole or begun, in running text."""
        return next_match(self._alternatives, self.match, self.literals)

    @cached_property
    def match(self) -> Matcher:
        """A transition, whole or begun, at a position."""
        return first_match(self._alternatives, "live")

    @cached_property
    def match_whole(self) -> Matcher:
        """A whole transition, where no more output can come."""
        return first_match(self._alternatives, "whole")

    @cached_property
    def match_cut(self) -> Matcher:
        """The first markers of a transition, and then the end of the output."""
        return first_match(self._alternatives, "cut")


class _TransitionsByStage(dict[Stage, Transitions]):
    def __init__(self, routes: Callable[[Stage], list[Route]]) -> None:
        self._routes = routes

    def __missing__(self, stage: Stage) -> Transitions:
        return self.setdefault(stage, Transitions(self._routes(stage)))


@dataclass(eq=False, kw_only=True)
class TextState(Shared):
    """A state in which text belongs to a field."""

    reasoning: bool
    routes: Callable[[Stage], list[Route]]
    between_markers: bool = False  # whitespace before its first transition is markup
    keeps_markers: bool = False  # its own markers are text
    follows_arguments: bool = False  # closers of a call are still to come
    owed: frozenset[str] = frozenset()  # the patterns of the closers of which one must come next

    def __post_init__(self) -> None:
        self.transitions: Mapping[Stage, Transitions] = _TransitionsByStage(self.routes)

    @cached_property
    def running(self) -> Transitions:
        return self.transitions[Stage.RUNNING]


class Reading(Enum):
    """What a `CallState` reads."""

    BETWEEN = auto()  # parts of a call: only a transition can come
    VALUE = auto()  # tagged
    ELEMENT = auto()
    JSON = auto()
    WRAPPED = auto()  # a JSON string that holds the arguments
    LITERAL = auto()  # Python or brace notation
    SKIP = auto()  # the value of a record's other key
    INVALID = auto()  # arguments that went wrong, up to the call's closer
    CLOSERS = auto()  # after whole arguments


# Before Python 3.12, naming a member through its class costs as much as a call.
BETWEEN, VALUE, ELEMENT, JSON, WRAPPED, LITERAL, SKIP, INVALID, CLOSERS = Reading


@dataclass(frozen=True)
class ValueExits:
    """What the search for the end of a tagged value needs of the grammar."""

    pair: TagPair
    written_closer: str
    beyond_closer: Transitions  # those that can follow the value's closer
    call_starts: Transitions  # into one call, without the markup of its list


@dataclass(eq=False)
class CallState(Shared):
    """A state inside a call. Its links are functions, so that only what a stream reaches is built."""

    reading: Reading
    routes: Callable[[], list[Route]]
    find_after: Callable[[], TextState | CallState]
    find_invalid: Callable[[], CallState]
    hole: str = ""
    layout: str = ""  # before a tagged value's closer
    awaits_id: bool = False
    find_exits: Callable[[], ValueExits] | None = None
    ends_with_output: bool = False  # `&end` may follow its value
    nests: bool = True  # of an element

    @cached_property
    def exits(self) -> ValueExits:
        assert self.find_exits
        return self.find_exits()

    @cached_property
    def transitions(self) -> Transitions:
        return Transitions(self.routes())

    @cached_property
    def inner_transitions(self) -> Transitions:
        """Those that count inside brackets, where punctuation belongs to the value."""
        return Transitions([route for route in self.routes() if route.is_unambiguous])

    @cached_property
    def after(self) -> TextState | CallState:
        """Where the stream goes on once a value has ended by itself."""
        return self.find_after()


# Its transitions are those of the text state that the call has returned to.
CLOSING: CallState = CallState(CLOSERS, list, lambda: CLOSING, lambda: CLOSING)
