"""Walks a machine over the text of a turn: reasoning, content and the markers between them.

Each `_read_*` method consumes from `buffer[position:end]` and returns where it stopped, or `~position` to withhold
the rest until more comes. The buffer has one character of context before and one NUL after (patterns.py).
Only withheld text is ever read again, and a transition has a bounded number of parts, so the cost is linear.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ... import limits
from ...message import Problem
from ..compile.machine import Machine
from ..compile.patterns import PUNCTUATION_LENGTH
from ..compile.states import Action, Stage, TextState, Transition, Transitions
from .fields import Field, Withheld

_skip_space: Callable[[str, int], Any] = re.compile(r"\s*").match


@dataclass(slots=True)
class UnnamedCall:
    """A record that is being read, but has no name yet: it may still turn out to be text."""

    start: int
    opened: bool
    read: Callable[[Any, str, int, int], int]
    context: str
    consumed: list[str] = field(default_factory=list)  # of earlier buffers
    failed: bool = False


class TextStream:
    __slots__ = (
        "awaited", "base", "content", "decided", "field", "final", "held", "last", "machine", "no_trial_before",
        "place", "position", "problems", "read", "reasoning", "trial",
    )  # fmt: skip

    def __init__(self, machine: Machine, trims: bool) -> None:
        self.machine = machine
        self.problems: list[Problem] = []
        # Where no marker can follow, there is nothing to withhold whitespace for.
        trims = trims and machine.has_markers
        self.reasoning = Field(trims, False, self.problems, machine.unmark)
        self.content = self.field = Field(trims, True, self.problems, machine.unmark)
        self.place = machine.content
        self.read: Callable[[Any, str, int, int], int] = TextStream._read_edge
        self.decided = False  # whether a marker has said that reasoning is over
        self.position = 0  # in the output, of the end of what has come
        self.held: list[str] = []
        self.awaited: Transitions | None = None  # where what is withheld is the start of one of these
        self.last = "\n"  # ends in the character before what is withheld
        self.trial: UnnamedCall | None = None
        self.no_trial_before = -sys.maxsize
        self.final = False
        self.base = 0  # the position of buffer[0]

    def scan(self, text: str) -> None:
        self.position += len(text)
        if held := self.held:
            if text.isspace() and len(held[0]) > 64 and not self.final and held[-1][-1].isspace():
                held.append(text)  # more whitespace settles nothing, and reading a flood again would be quadratic
                return
            text = "".join(held) + text
            held.clear()
        buffer = f"{self.last[-1]}{text}\0"
        position = 1
        end = len(text) + 1
        self.base = self.position - end
        self.awaited = None
        while position < end:
            read = self.read
            position = read(self, buffer, position, end)
            if position < 0:
                position = ~position
                if position < end:
                    held.append(buffer[position:end])
                break
        self.last = buffer[position - 1]
        if self.trial:
            self._review_trial(self.trial, buffer, position)

    def _review_trial(self, trial: UnnamedCall, buffer: str, consumed: int) -> None:
        """Keeps the text of a record on trial, and reads it again if it fails."""
        trial.consumed.append(buffer[max(1, trial.start - self.base) : consumed])
        if self.final and not trial.failed:
            self.no_trial_before = self.position
            if trial.opened:
                self.report_cut_off()
        elif not trial.failed:
            return
        self.held.insert(0, "".join(trial.consumed))
        self.last = trial.context
        self.drop_trial(trial)
        self.scan("")

    def fail_trial(self, trial: UnnamedCall, position: int) -> int:
        """Goes back to read it as text. No other trial may begin in it, so nothing is read more than twice."""
        self.no_trial_before = max(self.base + position, trial.start + 1)
        if trial.start <= self.base:
            trial.failed = True
            return ~1
        self.drop_trial(trial)
        return trial.start - self.base

    def drop_trial(self, trial: UnnamedCall) -> None:
        self.read = trial.read
        self.trial = None

    def switch(self, place: TextState) -> None:
        """Goes to a place, just after a marker."""
        self.place = place
        self.field = self.reasoning if place.reasoning else self.content
        self.read = TextStream._read_edge
        self.reasoning.touch()
        self.content.touch()

    def report(self, code: str, message: str) -> None:
        self.problems.append(Problem(code, message))

    def edge_exits(self) -> Transitions:
        stage = Stage.CONTENT if self.content.visible else Stage.NO_CONTENT if self.reasoning.visible else Stage.NOTHING
        return self.place.exits[stage]

    def _read_edge(self, buffer: str, position: int, end: int) -> int:
        """Before the first visible character after a marker, where more can begin than in running text."""
        visible: int = _skip_space(buffer, position).end()
        if visible == end:
            if self.place.between_markers:
                return end if self.final else ~position
            self.field.write(buffer[position:end], self.base + position)
            return end
        exits = self.edge_exits()
        if found := exits.match(buffer, visible):
            if visible > position and not self.place.between_markers:
                self.field.write(buffer[position:visible], self.base + position)
                position = visible
            if (stop := self.attempt(exits, found, buffer, position, end)) is not None:
                return stop
        self.read = TextStream.read_running
        return self.read_running(buffer, position, end, visible + 1)

    def read_running(self, buffer: str, position: int, end: int, text_until: int = 0) -> int:
        exits = self.place.exits[Stage.RUNNING]
        found = exits.search(buffer, text_until or position)
        start = found.start() if found else end
        if start > position:
            self.field.write(buffer[position:start], self.base + position)
        if not found:
            return end
        stop = self.attempt(exits, found, buffer, start, end)
        if stop is not None:
            return stop
        self.field.write(buffer[start], self.base + start)
        return start + 1

    def attempt(self, exits: Transitions, found: Any, buffer: str, start: int, end: int) -> int | None:
        """Takes the transition that was found, or waits for the rest of it. None means that it is text after all."""
        stop: int = found.end(found.lastgroup)
        if stop > end:
            if not self.final:
                self.awaited = exits
                return ~start
            begun = exits.transitions[found.lastgroup]
            found = exits.match_whole(buffer, start)
            if not found:
                return end if self.cut_off(exits, begun, buffer, start) else None
            stop = found.end(found.lastgroup)
        return stop if self.take(exits.transitions[found.lastgroup], found, start, stop) else None

    def take(self, transition: Transition, found: re.Match[str], start: int, stop: int) -> bool:
        action, place = transition.action, transition.target if type(transition.target) is TextState else self.place
        if action is Action.ALARM:
            return False
        if action is Action.LONG_NAME:
            self.report("malformed_call", f"A name of over {limits.WORD_LENGTH} characters is read as text.")
            return False
        if action is Action.DANGLING:
            self.report_cut_off()
        text, start = found.string[start:stop], self.base + start
        if action is Action.KEEP_AS_TEXT:
            self._echo(place, text, start)
            return True
        opens_message = action is Action.SWITCH and self.machine.in_messages and place is not self.machine.content
        self.decided |= action in (Action.SWITCH, Action.STRAY) and not place.reasoning
        self.switch(place)
        if action is Action.STRAY:
            self.field.withhold(Withheld.STRAY, text, start)
        elif action is Action.NEWLINE:
            self.field.withhold(Withheld.NEWLINE, "\n", start)
        elif opens_message:
            self.field.separate(start)
        return True

    def _echo(self, place: TextState, text: str, start: int) -> None:
        if place.echo or place.reasoning != self.place.reasoning:
            self.switch(place)
        if place.echo:
            self.field.separate(start)
        self.place = place
        self.field.write(text, start)
        self.read = TextStream._read_edge if place.between_markers else TextStream.read_running

    def cut_off(self, exits: Transitions, begun: Transition, buffer: str, start: int) -> bool:
        """Settles a transition that the end of the output cut short (rules 13 and 14)."""
        if begun.action is Action.CLOSER and self.read is TextStream._read_edge:
            return True
        opener = begun.opener
        # A message's opener is several markers, of which one whole one is enough.
        parts = tuple(text for text in exits.literals if self.machine.in_messages and len(text) > PUNCTUATION_LENGTH)
        opened = opener and (opener.match(buffer, start) or buffer.startswith(parts, _skip_space(buffer, start).end()))
        if opener and opened and (opener.is_unambiguous or begun.follows_call):
            only_markers = exits.match_cut(buffer, start) is not None
            if begun.begins and (opener.is_unambiguous or not only_markers):
                self.report_cut_off()
            if only_markers:
                self.switch(self.place)
                return True
        self.field.write(buffer[start:-1], self.base + start)
        return True

    def report_cut_off(self) -> None:
        problem = Problem("truncated_call", "The output ends before a call has its name.")
        if problem not in self.problems[-1:]:
            self.problems.append(problem)
