"""Dry runs: where would the machine get to on this text, and does the request bear that out?

Recovery proposes readings, and this file tests them. It follows transitions as far as the next value or the end
of the call, since by then it has seen a name or a key that the tools can confirm. It changes nothing.
"""

from __future__ import annotations

from dataclasses import dataclass

from ... import limits
from ...grammar.literals import closing_tags
from ...schema.types import Schema
from ..compile.machine import Machine
from ..compile.markers import CallMarkers
from ..compile.states import (
    Action,
    CallState,
    CallTransition,
    Reading,
    Role,
    Stage,
    TextState,
    TextTransition,
    Transitions,
)
from .calls import Calls
from .window import Found, Window
from .words import fit_request, read_words, remove_quotes

_MOST_STEPS = 8  # between two values, a record has a step for each of its keys


@dataclass(frozen=True, slots=True)
class Passage:
    """The transitions from one place to the next value, or to the end of the arguments."""

    first: Found
    end: int
    target: TextState | CallState
    begins_call: bool
    name: str | None
    key: str | None

    @property
    def closes(self) -> bool:
        return isinstance(self.target, TextState)

    @property
    def implies_name(self) -> bool:
        """Whether it begins a call whose name is the grammar's, and not in the text."""
        transition = self.first.transition
        return isinstance(transition, CallTransition) and any(hole.name == "NAME" for hole in transition.implied)

    @property
    def hole(self) -> str:
        """That of the value which it leads to."""
        return self.target.hole if isinstance(self.target, CallState) else ""

    def reads(self, reading: Reading) -> bool:
        return isinstance(self.target, CallState) and self.target.reading is reading


class Lookahead:
    __slots__ = ("_calls", "_machine", "markers")

    def __init__(self, machine: Machine, calls: Calls) -> None:
        assert machine.calls
        self._machine = machine
        self._calls = calls
        self.markers: CallMarkers = machine.calls.markers

    def follow(self, window: Window, transitions: Transitions, index: int) -> Passage | None:
        first = found = window.transition(transitions.regular, index)
        begins = bool(first and isinstance(first.transition, CallTransition) and first.transition.begins)
        words: dict[str, str] = {}
        for _ in range(_MOST_STEPS):
            if not (first and found and isinstance(found.transition, CallTransition)):
                break
            transition, target = found.transition, found.transition.target
            if not target or transition.invalidates or transition.gives_up:
                break
            named = "NAME" in words or (not begins and self._calls.is_named)
            words |= read_words(self._machine, self._calls.tools, transition, found.match, named=named)
            remove_quotes(words, self._calls.arguments.schema)
            if not fit_request(words, transition, self._machine.format.notation, self._calls):
                break
            if isinstance(target, TextState) or target.reading is not Reading.BETWEEN:
                return Passage(first, found.stop, target, begins, words.get("NAME"), words.get("KEY"))
            found = window.transition(target.transitions, found.stop)
        return None

    def after_missing_closer(self, window: Window, state: CallState) -> Passage | None:
        """How the text goes on if the closer of the value that `state` reads was forgotten just before it."""
        return self.follow(window, state.exits.beyond_closer, window.start)

    def closer_before_next_line(self, window: Window, state: CallState) -> Found | None:
        """For arguments whose brackets do not match: the call's `)`, if the next line calls an offered tool.

        A call that is nested in the arguments would have a comma or an opening bracket before it.
        """
        start = window.start
        if window.text[start] != "\n" or window.text[start - 1] not in ")]}":
            return None
        edited = window.limited().edited(1, 1, ")")
        passage = self.follow(edited, state.transitions, edited.start)
        if not (passage and passage.closes and self.ends_call(edited, passage)):
            return None
        return None if edited.is_output_end(passage.end) else passage.first

    def ends_call(self, window: Window, passage: Passage) -> bool:
        """Whether it closes a call, and only closers follow before the end of the output or an offered tool's call."""
        state, index = passage.target, passage.end
        if not isinstance(state, TextState):
            return False
        for _ in range(limits.MARKER_REPEATS):
            index = window.skip_space(index)
            if index == window.end:
                return window.ends_output
            transitions = state.transitions[Stage.CONTENT].regular
            transition, _, stop = window.transition(transitions, index) or (None, None, index)
            if isinstance(transition, CallTransition) and transition.begins:
                following = self.follow(window, transitions, index)
                return following is not None and self.is_offered(following.name)
            if isinstance(transition, CallTransition) and transition.role is Role.CLOSES:
                if not isinstance(transition.target, TextState):
                    return False
                state = transition.target
            elif not (isinstance(transition, TextTransition) and transition.action is Action.STRAY):
                stop = window.match(self.markers.any_closer, index) or index
            if stop == index:
                return False
            index = stop
        return False

    def is_offered(self, name: str | None) -> bool:
        return name is not None and (self._calls.tools is None or name in self._calls.tools)

    def schema(self, passage: Passage) -> Schema:
        """That of the call in which the passage stands."""
        return self._calls.schema_of(passage.name) if passage.name else self._calls.arguments.schema

    def opens_new_parameter(self, passage: Passage) -> bool:
        """Whether it leads to the value of a parameter that is declared, and not yet given."""
        is_given = not passage.begins_call and passage.key in self._calls.arguments.keys
        return passage.key is not None and not is_given and self.schema(passage).declares(passage.key)

    @property
    def supplies(self) -> list[str]:
        """What a repair may put in: the grammar's own, and a closer that has the name of the open call."""
        calls = self._machine.format.calls
        if not (calls and self.markers.name_closers and self._calls.open):
            return self.markers.supplies
        return [*self.markers.supplies, *closing_tags(calls, [self._calls.last_name])]

    def is_known_word(self, word: str) -> bool:
        return word in (self._calls.tools or ()) or self._calls.arguments.schema.declares(word)

    @property
    def tools_known(self) -> bool:
        return self._calls.tools is not None
