"""Reads reasoning, content and the markers between them, and hands the markup of calls to the call reader.

Straight after a marker the stream is *at an edge*, where more can begin than in running text: reasoning can open, or
a call with no opener. There the first visible character decides. In running text, a search skips to the next place
where a marker may begin.
"""

from __future__ import annotations

import re

from ...grammar.literals import is_punctuation
from ...message import Problem
from .. import problems
from ..compile.machine import Machine
from ..compile.patterns import skip_space
from ..compile.states import Action, CallTransition, Role, TextState, TextTransition, Transition, Transitions
from .buffer import Buffer
from .call_reader import CallReader
from .calls import Calls
from .fields import Fields, Withheld
from .markup_reader import REFUSED, TAKEN, Attempt, MarkupReader
from .repairs import Place

SWITCH = Action.SWITCH  # Before Python 3.12, naming a member through its class costs as much as a call.


class TextReader(MarkupReader):
    __slots__ = ("_call_reader", "_calls", "_fields", "_machine", "_problems")

    def __init__(
        self,
        machine: Machine,
        buffer: Buffer,
        fields: Fields,
        calls: Calls,
        problems: list[Problem],
        call_reader: CallReader,
    ) -> None:
        self._machine = machine
        self.buffer = buffer
        self._fields = fields
        self._calls = calls
        self._problems = problems
        self._call_reader = call_reader

    @property
    def may_be_in_call(self) -> bool:
        return bool(self._call_reader.state or self.buffer.withheld or self._fields.state.keeps_markers)

    def read(self) -> bool:
        return self._read_edge() if self._fields.at_edge else self._read_running(self.buffer.index)

    def _read_edge(self) -> bool:
        buffer, fields = self.buffer, self._fields
        space_is_markup = fields.space_is_markup
        visible: int = skip_space(buffer.text, buffer.index).end()
        if visible == buffer.end:
            if not space_is_markup:
                self._write(visible)
            elif buffer.final:
                buffer.index = visible
            return buffer.index == visible
        transitions = fields.edge_transitions()
        if found := transitions.match(buffer.text, visible):
            if visible > buffer.index and not space_is_markup:
                self._write(visible)
            outcome = self.attempt(transitions, found)
            if outcome is not REFUSED:
                return outcome is TAKEN
        fields.at_edge = False
        return self._read_running(visible + 1)

    def _read_running(self, search_from: int) -> bool:
        buffer, transitions = self.buffer, self._fields.state.running
        found = transitions.search(buffer.text, search_from)
        self._write(found.start() if found else buffer.end)
        if not found:
            return True
        outcome = self.attempt(transitions, found)
        if outcome is REFUSED:
            self._write(buffer.index + 1)
            return True
        return outcome is TAKEN

    def _write(self, stop: int) -> None:
        """Consumes the buffer up to `stop` as text of the open field."""
        buffer = self.buffer
        start = buffer.index
        if stop > start:
            self._fields.open.write(buffer.text[start:stop], buffer.base + start)
            buffer.index = stop

    def take(self, transition: Transition, found: re.Match[str], stop: int) -> bool:
        if not isinstance(transition, TextTransition):
            return self._call_reader.take(transition, found, stop)
        fields, action = self._fields, transition.action
        if action is SWITCH:
            self.switch(transition)
            return True
        state = transition.target or fields.state
        if action is Action.LONG_NAME:
            self._problems.append(problems.LONG_NAME(self.buffer.position))
            return False
        if action is Action.KEEP_AS_TEXT:
            self._keep_as_text(state, stop)
            return True
        fields.switch(state)
        start = self.buffer.position
        if action is Action.DANGLING:
            self._calls.report_cut_off()
        elif action is Action.EARLY:
            self._problems.append(problems.EARLY_OPENER(start))
        elif action is Action.LEFTOVER:
            self._problems.append(problems.LEFTOVER_CLOSERS(start))
        elif action is Action.STRAY:
            fields.reasoning_is_over |= not state.reasoning
            fields.open.withhold(Withheld.STRAY, self.buffer.text[self.buffer.index : stop], start)
        elif action is Action.NEWLINE:
            fields.open.withhold(Withheld.NEWLINE, "\n", start)
        return True

    def switch(self, transition: TextTransition) -> None:
        """For markup at the buffer's index that opens or closes a field."""
        fields = self._fields
        state = transition.target or fields.state
        fields.switch(state)
        if not state.reasoning:
            fields.reasoning_is_over = True
        if self._machine.in_messages and state is not self._machine.content:
            fields.open.separate(self.buffer.position)

    def suspect(self, transitions: Transitions) -> Attempt:
        return self.mend(self._call_reader.repairs, Place(transitions))

    def _keep_as_text(self, state: TextState, stop: int) -> None:
        fields = self._fields
        if state.keeps_markers or state.reasoning != fields.state.reasoning:
            fields.switch(state)
        if state.keeps_markers:
            fields.open.separate(self.buffer.position)
        fields.state = state
        fields.at_edge = state.between_markers
        self._write(stop)

    def cut_off(self, transitions: Transitions, begun: Transition) -> bool:
        """Rules 13 and 14: whole markers at the very end are markup, and a partial one is text."""
        buffer, fields = self.buffer, self._fields
        role = begun.role if isinstance(begun, CallTransition) else None
        if role is Role.CLOSES and fields.at_edge:
            return True
        opener = begun.opener
        if opener and (opener.is_unambiguous or role is Role.FOLLOWS) and self._has_whole_opener(transitions, begun):
            only_markers = transitions.match_cut(buffer.text, buffer.index) is not None
            if role in (Role.BEGINS, Role.FOLLOWS) and (opener.is_unambiguous or not only_markers):
                self._calls.report_cut_off()
            if only_markers:
                fields.switch(fields.state)
                return True
        self._write(buffer.end)
        return True

    def _has_whole_opener(self, transitions: Transitions, begun: Transition) -> bool:
        text, index = self.buffer.text, self.buffer.index
        if begun.opener and begun.opener.match(text, index):
            return True
        # A message's opener is several markers, of which one whole one is enough.
        parts = tuple(literal for literal in transitions.literals if not is_punctuation(literal))
        return self._machine.in_messages and text.startswith(parts, skip_space(text, index).end())
