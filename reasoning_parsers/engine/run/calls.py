"""The calls of a turn: their names, ids and JSON text, where they stand, and what of them has been handed out."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...message import Problem, ToolCall, ToolCallDelta
from ...schema.types import UNKNOWN, Schema
from .. import problems
from ..compile.machine import Machine
from .fields import Unmark


class CallBuilder:
    """One call. Readers append its JSON text to `fresh`."""

    __slots__ = ("_unmark", "complete", "fresh", "id", "index", "name", "sent", "valid")

    def __init__(self, unmark: Unmark) -> None:
        self._unmark = unmark
        self.id = self.name = ""
        self.sent: list[str] = []
        self.fresh: list[str] = []
        self.valid = True
        self.complete = False
        self.index: int | None = None  # once a delta has announced it

    def __str__(self) -> str:
        text = "".join(self.sent + self.fresh)
        return self._unmark(text) if self._unmark else text

    def take(self) -> str:
        """The arguments that have not been handed out yet."""
        text = "".join(self.fresh)
        self.fresh.clear()
        self.sent.append(text)
        return self._unmark(text) if self._unmark else text


class Calls:
    __slots__ = ("_id_form", "_problems", "_settled", "all", "open", "ranges", "tools")

    def __init__(self, machine: Machine, tools: Mapping[str, Any] | None, problems: list[Problem]) -> None:
        self._id_form = machine.format.notation.id_form
        self._problems = problems
        self.tools = tools  # None where the schemas are unknown
        self.all: list[CallBuilder] = []
        self.open: CallBuilder | None = None  # the call that is being read. With no name yet, it is not in `all`.
        self.ranges: list[tuple[int, int]] = []
        self._settled = 0  # so many calls have ended, and have been handed out whole

    def add(self, call: CallBuilder) -> Schema:
        """Counts a call whose name is whole, and returns the schema of its arguments."""
        self.all.append(call)
        if self.tools is None:
            return UNKNOWN
        if call.name not in self.tools:
            self._problems.append(problems.UNKNOWN_TOOL(name=call.name))
            return UNKNOWN
        return Schema(self.tools[call.name], self.tools[call.name])

    def give_id(self, call: CallBuilder) -> None:
        if not call.id:
            call.id = self._id_form.fresh(call.name, len(self.all) - 1)

    def end(self, call: CallBuilder, *, cut_off: bool) -> None:
        self.give_id(call)
        call.complete = call.valid and not cut_off
        if cut_off:
            self._problems.append(problems.CUT_IN_ARGUMENTS(name=call.name))
        elif not call.valid:
            self._problems.append(problems.INVALID_ARGUMENTS(name=call.name))
        elif not any(call.sent) and not any(call.fresh):
            call.fresh.append("{}")

    def claim(self, start: int, end: int) -> None:
        """Counts a range of the output as part of a call."""
        if self.ranges and self.ranges[-1][1] == start:
            start, _ = self.ranges.pop()
        self.ranges.append((start, end))

    def report_cut_off(self) -> None:
        """For an output that ends before a call has its name."""
        problem = problems.CUT_BEFORE_NAME()
        if problem not in self._problems[-1:]:
            self._problems.append(problem)

    def deltas(self) -> tuple[ToolCallDelta, ...]:
        """What has not been handed out yet."""
        if self._settled == len(self.all):
            return ()
        deltas = []
        for call in self.all[self._settled :]:
            if call.index is not None:
                if call.fresh and (arguments := call.take()):
                    deltas.append(ToolCallDelta(call.index, arguments))
            elif call.id:
                call.index = self._settled
                deltas.append(ToolCallDelta(call.index, call.take(), call.id, call.name))
            if call is not self.open:
                self._settled += 1
        return tuple(deltas)

    def results(self) -> list[ToolCall]:
        return [ToolCall(call.id, call.name, str(call), call.complete) for call in self.all if call.id]
