"""Finds out what follows a call in reasoning, where a later stage reads the calls (rule 28).

That stage may have any grammar, so a probe (probe.py) would take its calls for mentions. Here a call is only an
outline: the family's opener, any text, and the family's last closer.

    <call> anything </call>, and the end of the output    It counts, and goes on to the next stage.
    <call> anything </call> but no                        It stays reasoning.
    <call> tags ... </think>                              So does this: reasoning closes before the call has.
    <call> tags ... <call>                                And this, up to the second opener, which is judged anew.
"""

from __future__ import annotations

import re

from ..compile.machine import Machine
from ..compile.states import Action, TextTransition, Transition, Transitions
from .buffer import Buffer
from .markup_reader import REFUSED, WAITING, Attempt, MarkupReader


class Outline(MarkupReader):
    """Reads the output from the index of `host`, where a call's opener stands. It is fed as a `CallProbe` is."""

    __slots__ = ("_closer_at", "_has_closer", "_in_call", "_opener", "_transitions", "start", "stopped")
    has_call = True  # it cannot tell one from a mention
    may_be_in_call = False  # an end token is never its closer

    def __init__(self, machine: Machine, host: Buffer) -> None:
        self.buffer = Buffer()
        self.buffer.length = self.start = host.position
        self._transitions = machine.searches.outline
        self._has_closer = machine.searches.has_last_closer
        self._opener: Transition | None = None  # the first
        self._in_call = False
        self._closer_at: int | None = None  # of reasoning
        self.stopped = False  # something has followed the calls

    @property
    def end(self) -> int:
        """Once it has stopped, where the text that stays reasoning ends."""
        return self.buffer.position if self._closer_at is None else self._closer_at

    def feed(self, text: str) -> None:
        buffer = self.buffer
        if buffer.load(text):
            while buffer.index < buffer.end and not self.stopped and self.read():
                pass
            buffer.unload()

    def finish(self) -> None:
        self.buffer.final = True
        self.feed("")

    def read(self) -> bool:
        buffer = self.buffer
        found = self._transitions.search(buffer.text, buffer.index)
        self._pass(found.start() if found else buffer.end)
        if self.stopped or not found:
            return True
        outcome = self.attempt(self._transitions, found)
        if outcome is REFUSED and not self.stopped:
            self._pass(buffer.index + 1)
        return outcome is not WAITING

    def _pass(self, stop: int) -> None:
        buffer = self.buffer
        if not self._in_call and buffer.text[buffer.index : stop].strip():
            self.stopped = True
        else:
            buffer.index = stop

    def take(self, transition: Transition, found: re.Match[str], stop: int) -> bool:
        assert isinstance(transition, TextTransition)
        is_unclosed = self._in_call and self._has_closer
        if self._closer_at is not None:
            self.stopped = True
        elif transition.action is Action.SWITCH:
            self.stopped, self._closer_at = is_unclosed, self.buffer.position
        elif transition.action is Action.KEEP_AS_TEXT:
            self._opener = self._opener or transition
            self.stopped = is_unclosed and transition is self._opener
        self._in_call = transition.action is Action.KEEP_AS_TEXT
        return not self.stopped

    def cut_off(self, transitions: Transitions, begun: Transition) -> bool:
        return True

    def suspect(self, transitions: Transitions) -> Attempt:
        return REFUSED
