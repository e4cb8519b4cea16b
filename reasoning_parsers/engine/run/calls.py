"""The calls of a turn: their names, ids and JSON text, where they stand, and what of them has been handed out.

A call is *open* while its arguments are read, *unsealed* while what follows can still invalidate it, and then settled.
Only a settled call hands out a brace that may be its last. An incomplete call ends before such a brace, so that neither
its arguments nor a beginning of them parses, in the deltas either (promise 26).
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from ...message import Problem, ToolCall, ToolCallDelta
from ...schema.types import UNKNOWN, Schema
from ...spans import Range
from .. import problems
from ..compile.machine import Machine
from ..compile.states import CallState, CallTransition, TextState
from ..values.arguments import Arguments
from .buffer import Buffer
from .fields import Unmark

_NO_ARGUMENTS = Arguments([])
_decode_leniently = json.JSONDecoder(strict=False, parse_int=len).raw_decode


class Member(NamedTuple):
    """A key of a call's record that the grammar does not name."""

    key: str
    value: list[str]  # its JSON text, which a reader may still be writing


class Taken(NamedTuple):
    """A transition that was taken in a call: where it and each of its `words` stand in the output."""

    start: int
    end: int
    words: dict[str, tuple[int, int]]  # by the name of the hole
    target: TextState | CallState | None

    @classmethod
    def of(cls, transition: CallTransition, found: Any, start: int, end: int) -> Taken:
        shift = end - found.end(found.lastgroup)  # the match may be on a copy of the text
        words = {hole: (found.start(n) + shift, found.end(n) + shift) for hole, n in transition.groups.items()}
        return cls(start, end, words, transition.target)


class CallBuilder:
    """One call. Readers append its JSON text to `fresh`."""

    __slots__ = (
        "_unmark", "complete", "ends_at", "fault", "fresh", "held", "holds_markup", "id", "index", "is_doubtful",
        "is_pseudo", "is_settled", "members", "mends", "name", "named_at", "sent", "taken",
    )  # fmt: skip

    def __init__(self, unmark: Unmark) -> None:
        self._unmark = unmark
        self.id = self.name = ""
        self.sent: list[str] = []
        self.held: list[str] = []  # a closing brace, and what has come after it
        self.fresh: list[str] = []
        self.fault: problems.ProblemKind | None = None  # the first thing that has made it incomplete
        self.complete = self.is_settled = False
        self.named_at = 0  # the position of the markup that completes its name
        self.ends_at = 0  # the position after its arguments
        self.index: int | None = None  # once a delta has announced it
        self.is_doubtful = False  # it has no opener, or its tool was not offered
        self.is_pseudo = False  # its name means that there is no call, so it is read and then dropped
        self.holds_markup = False  # in a tagged value
        self.members: list[Member] = []  # the other keys of its record
        self.mends: dict[str, int] = {}  # each slip that was undone, with where it was first met
        self.taken: list[Taken] = []  # up to the end of its arguments, under `Calls.keeps_transitions`

    def __str__(self) -> str:
        return self._plain("".join(self.sent + self.held + self.fresh))

    def invalidate(self, fault: problems.ProblemKind = problems.INVALID_ARGUMENTS) -> None:
        self.fault = self.fault or fault

    def take(self) -> str:
        """The arguments that have not been handed out yet, and can be."""
        text = "".join(self.fresh)
        self.fresh.clear()
        if self.held:
            self.held.append(text)
            if not self.is_settled and (self.fault or not text.strip()):
                return ""
            text = "".join(self.held)
            self.held.clear()
        if "}" in text and not self.is_settled and (self.fault or is_withheld(text)):
            brace = text.index("}") if self.fault else text.rindex("}")
            self.held.append(text[brace:])
            text = text[:brace]
        self.sent.append(text)
        return self._plain(text)

    def settle(self) -> None:
        self.is_settled, self.complete = True, self.fault is None
        if self.fault:
            sent, unsent = "".join(self.sent), "".join(self.held + self.fresh)
            if (brace := _closing_brace(sent + unsent)) is not None:
                self.fresh[:] = [unsent[: max(brace - len(sent), 0)]]
                self.held.clear()

    def result(self) -> ToolCall:
        arguments = str(self) if self.is_settled else self._plain("".join(self.sent))
        return ToolCall(self.id, self.name, arguments, self.complete)

    def _plain(self, text: str) -> str:
        return self._unmark(text) if self._unmark else text


def is_withheld(json_text: str) -> bool:
    """Whether a call that is not settled keeps the end of this text back."""
    return json_text.rstrip().endswith("}")


def _closing_brace(text: str) -> int | None:
    """The index of the brace at which a lenient client would take the text for whole arguments."""
    try:
        value, end = _decode_leniently(text, len(text) - len(text.lstrip()))
    except ValueError:
        return None
    except RecursionError:
        return len(text.rstrip()) - 1 if text.rstrip().endswith("}") else None
    return end - 1 if isinstance(value, dict) else None


class Calls:
    __slots__ = (
        "_buffer",
        "_handed_out",
        "_id_form",
        "_problems",
        "_pseudo_tools",
        "all",
        "arguments",
        "keeps_transitions",
        "last",
        "open",
        "ranges",
        "tools",
        "unsealed",
    )

    def __init__(
        self, machine: Machine, tools: Mapping[str, Any] | None, buffer: Buffer, problems: list[Problem]
    ) -> None:
        self._id_form = machine.format.notation.id_form
        self._pseudo_tools = machine.format.notation.pseudo_tools
        self._buffer = buffer
        self._problems = problems
        self.tools = tools  # None where the schemas are unknown
        self.all: list[CallBuilder] = []
        self.open: CallBuilder | None = None  # the call that is being read. With no name yet, it is not in `all`.
        self.unsealed: CallBuilder | None = None
        self.last: CallBuilder | None = None  # the last call that got a name
        self.arguments = _NO_ARGUMENTS  # of the last call that began
        self.ranges: list[Range] = []
        self.keeps_transitions = False  # for a strict parser
        self._handed_out = 0  # so many calls, whole

    @property
    def is_named(self) -> bool:
        """Whether the call that is being read exists."""
        return self.open is None or self.open is self.last

    @property
    def last_name(self) -> str:
        return self.last.name if self.last else ""

    def begin(self, unmark: Unmark) -> CallBuilder:
        self.seal()
        call = self.open = CallBuilder(unmark)
        self.arguments = Arguments(call.fresh)
        return call

    def add(self, call: CallBuilder) -> None:
        """Counts a call whose name is whole."""
        self.last, call.named_at = call, self._buffer.position
        if call.name in self._pseudo_tools:
            call.is_pseudo = True
            return
        self.all.append(call)
        self.arguments.schema = self.schema_of(call.name)
        if self.tools is not None and call.name not in self.tools:
            call.is_doubtful = True
            self.report(problems.UNKNOWN_TOOL)
        for mend, position in call.mends.items():
            self.report(problems.MENDED, position, mend=mend)

    def schema_of(self, name: str) -> Schema:
        return Schema(self.tools[name], self.tools[name]) if self.tools and name in self.tools else UNKNOWN

    def give_id(self, call: CallBuilder) -> None:
        if not call.id:
            call.id = self._id_form.fresh(call.name, len(self.all) - 1)

    def end(self, call: CallBuilder, position: int) -> None:
        """For a call whose arguments have ended at `position`."""
        call.ends_at = position
        self.give_id(call)
        self.open, self.unsealed = None, call
        if call.fault:
            self.seal()
        elif not (call.held or any(call.fresh) or any(call.sent)):
            call.fresh.append("{}")

    def invalidate(self, fault: problems.ProblemKind) -> None:
        """Makes the call incomplete that is open or unsealed, if there is one."""
        if call := self.open or self.unsealed:
            call.invalidate(fault)
            self.seal()

    def seal(self) -> None:
        if call := self.unsealed:
            self.unsealed = None
            call.settle()
            if call.fault:
                self.report(call.fault, call.ends_at)

    def claim(self, start: int, end: int) -> None:
        """Counts a range of the output as part of the last call. One that the prompt holds has no index."""
        call = len(self.all) - 1 if self.all else None
        self.ranges.append((start, end, "tool_call", call))

    # Problems

    def report(self, kind: problems.ProblemKind, position: int | None = None, **details: object) -> None:
        """A problem of the last call. One that the prompt holds has none."""
        if self.all and self.all[-1] is self.last:
            position = self._buffer.position if position is None else position
            self._problems.append(kind(position, len(self.all) - 1, name=self.all[-1].name, **details))

    def report_mend(self, mend: str, position: int | None = None) -> None:
        """Each kind of slip is reported once for a call, and not before the call exists."""
        call = self.open or (self.all[-1] if self.all else None)
        if call and mend not in call.mends:
            call.mends[mend] = self._buffer.position if position is None else position
            if call is self.last:
                self.report(problems.MENDED, call.mends[mend], mend=mend)

    def report_cut_off(self) -> None:
        """For an output that ends before a call has its name."""
        problem = problems.CUT_BEFORE_NAME(self._buffer.length)
        if not self._problems or self._problems[-1].message != problem.message:
            self._problems.append(problem)

    # Results

    def deltas(self) -> tuple[ToolCallDelta, ...]:
        """What has not been handed out yet."""
        if self._handed_out == len(self.all):
            return ()
        deltas = []
        for call in self.all[self._handed_out :]:
            if call.index is not None:
                if (call.fresh or call.held) and (arguments := call.take()):
                    deltas.append(ToolCallDelta(call.index, arguments))
            elif call.id:
                call.index = self._handed_out
                deltas.append(ToolCallDelta(call.index, call.take(), call.id, call.name))
            if call.is_settled:
                self._handed_out += 1
        return tuple(deltas)

    def results(self) -> list[ToolCall]:
        return [call.result() for call in self.all if call.id]
