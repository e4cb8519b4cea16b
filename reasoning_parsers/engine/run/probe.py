"""Reads ahead from a call's opener, to find out what follows the call (rules 28 and 29).

A probe is a scratch stream: the same readers in the same state, with fields and calls of its own. It stops at the
first thing that a call which counts cannot have after it. Nothing that it reads is handed out.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from ...message import Problem
from ..compile.machine import Machine
from ..compile.patterns import MARKS
from ..compile.states import Action, CallTransition, Reading, TextTransition, Transition, Transitions
from .buffer import Buffer
from .call_reader import CallReader
from .calls import Calls
from .fields import Fields
from .text_reader import TextReader

# What begins like this is no attempt at arguments.
_is_prose = re.compile(rf"""\s*[^\s\0{{\[(<"{MARKS}]""").match


class ProbedCall(NamedTuple):
    """Where in the output a call stands, from about its name to the next call."""

    start: int
    end: int
    complete: bool


class _ProbeBuffer(Buffer):
    __slots__ = ("farthest",)
    farthest: int  # the last position that was read before a rewind

    def rewind(self) -> None:
        self.farthest = max(self.farthest, self.position)
        super().rewind()


class CallProbe(TextReader):
    """Reads the output from the index of `host`, in the state of `fields`.

    With `allows_closer`, the marker that closes the field may follow the calls.
    """

    __slots__ = ("_allows_closer", "_mention_end", "closer_at", "start", "stopped")
    buffer: _ProbeBuffer

    def __init__(
        self, machine: Machine, tools: Mapping[str, Any] | None, host: Buffer, fields: Fields, *, allows_closer: bool
    ) -> None:
        ignored: list[Problem] = []
        buffer, scratch = _ProbeBuffer(), Fields(machine, ignored, trims=False)
        buffer.length = buffer.farthest = self.start = host.position
        buffer.context = host.text[host.index - 1]
        scratch.switch(fields.state)
        scratch.at_edge = fields.at_edge
        scratch.reasoning.visible, scratch.content.visible = fields.reasoning.visible, fields.content.visible
        calls = Calls(machine, tools, buffer, ignored)
        super().__init__(machine, buffer, scratch, calls, ignored, CallReader(machine, buffer, scratch, calls, ignored))
        self._allows_closer = allows_closer
        self._mention_end: int | None = None  # of a call's header that prose follows
        self.closer_at: int | None = None
        self.stopped = False  # something has followed the calls

    def feed(self, text: str) -> None:
        buffer, call_reader = self.buffer, self._call_reader
        if not buffer.load(text):
            return
        while not self.stopped:
            if not (buffer.index < buffer.end and self._step()) and not (buffer.final and call_reader.give_back()):
                buffer.unload()
                return

    def finish(self) -> None:
        self.buffer.final = True
        self.feed("")
        if not self.stopped:
            self._call_reader.finish()

    def _step(self) -> bool:
        buffer, call_reader, calls = self.buffer, self._call_reader, self._calls
        went_on = call_reader.read() if call_reader.state else self.read()
        state, call = call_reader.state, calls.open
        has_only_header = state and state.reading is Reading.INVALID and call and not call.fresh
        if has_only_header and _is_prose(buffer.text, buffer.index):
            self._mention_end, self.stopped = buffer.position, True
        return went_on

    def _write(self, stop: int) -> None:
        buffer = self.buffer
        if stop > buffer.index:
            self.stopped = self.stopped or not buffer.text[buffer.index : stop].isspace()
            buffer.index = stop

    def take(self, transition: Transition, found: re.Match[str], stop: int) -> bool:
        if isinstance(transition, CallTransition) and transition.begins and self.closer_at is not None:
            self.stopped = True
        elif isinstance(transition, TextTransition) and transition.action in (Action.SWITCH, Action.STRAY):
            if self.closer_at is None and not self.stopped:
                self.closer_at = self.buffer.position
            self.stopped = self.stopped or not self._allows_closer
        return self.stopped or super().take(transition, found, stop)

    def cut_off(self, transitions: Transitions, begun: Transition) -> bool:
        return self.stopped or super().cut_off(transitions, begun)

    @property
    def has_call(self) -> bool:
        return bool(self._calls.all)

    @property
    def end(self) -> int:
        """Where the last of its calls ends."""
        ranges = self._calls.ranges
        if self._mention_end is not None:
            return self._mention_end
        end = ranges[-1][1] if ranges else self.start
        return end if self.closer_at is None else min(end, self.closer_at)

    @property
    def reach(self) -> int:
        """How far it had to read."""
        return max(self.end, self.buffer.farthest)

    def calls(self) -> list[ProbedCall]:
        calls = self._calls.all
        ends = [*(call.named_at for call in calls[1:]), self.end]
        return [ProbedCall(call.named_at, end, call.complete) for call, end in zip(calls, ends, strict=False)]
