"""Finds the markers of a format in text that is not being read as markup: a draft, or content."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cached_property

from ...grammar.expressions import Expr
from ...grammar.literals import first_literals
from ..shared import Shared
from .call_states import CallStates
from .patterns import Marker, either, searching, spell
from .states import Action, Route, Transitions


class MarkerSearches(Shared):
    """Each pattern matches the first character of a marker, and its group 1 is all of it."""

    def __init__(self, calls: CallStates, reasoning_closers: list[Marker]) -> None:
        self._calls = calls
        self._reasoning_closers = reasoning_closers

    @cached_property
    def reasoning_closer(self) -> re.Pattern[str]:
        return finding(marker.expr for marker in self._reasoning_closers)

    @cached_property
    def call_opener(self) -> re.Pattern[str]:
        return finding(marker.expr for marker in self._calls.openers())

    @cached_property
    def last_call_closer(self) -> re.Pattern[str]:
        return finding(marker.expr for marker in self._calls.last_closers())

    @cached_property
    def any_call_marker(self) -> re.Pattern[str]:
        return finding(self._calls.markers.markers)

    @cached_property
    def has_last_closer(self) -> bool:
        return bool(self._calls.last_closers())

    @cached_property
    def outline(self) -> Transitions:
        """At a call's opener, at its last closer and at a closer of reasoning, each with an action of its own."""
        markers = {
            Action.KEEP_AS_TEXT: self._calls.openers(),
            Action.MARKUP: self._calls.last_closers(),
            Action.SWITCH: self._reasoning_closers,
        }
        return Transitions([Route.by(marker, action) for action, kind in markers.items() for marker in kind])


def finding(exprs: Iterable[Expr]) -> re.Pattern[str]:
    """A pattern that matches the first character of any of the markers, with all of it as group 1."""
    markers = list(exprs)
    literals = {literal for marker in markers for literal in first_literals(marker)}
    return searching(f"({either(map(spell, markers)).whole})", literals)
