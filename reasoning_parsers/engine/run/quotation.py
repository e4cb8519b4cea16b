"""Tells a call from a draft or an example of one, and a closer from a quotation of it (rules 28 and 29).

A call is *in doubt* where it follows the text of open reasoning, stands in open code, or has no opener under
`%bare alone`. Only what follows it can say whether it counts. So the reader sets the buffer's checkpoint at its opener,
and passes the output to a probe (probe.py) until that has the answer. Then it rewinds:

    CALL, and the end of the output     It counts, and is read again as a call.
    CALL but no                         It is written as text, up to the end of the call.
    <call> tags                         There was no call. The opener is read again as a mention.

A draft may be left unfinished, and the probe then takes what follows for its arguments. Such a call is text only up to
the closer of its reasoning or code, so that it cannot swallow the answer. That is the one way in which text gets to
more than one probe, and `limits.NESTED_DRAFTS` bounds it.
"""

from __future__ import annotations

import re
import sys
from dataclasses import dataclass
from typing import Any

from ... import limits
from ...message import Problem
from .. import problems
from ..compile.machine import Machine
from ..compile.states import Action, CallTransition, TextTransition, Transition, Transitions
from .buffer import Buffer
from .call_reader import CallReader
from .calls import Calls
from .code import SPAN_OPENINGS, Code, FieldCode
from .fields import Field, Fields
from .markup_reader import TAKEN, WAITING, Attempt
from .outline import Outline
from .probe import CallProbe, ProbedCall
from .text_reader import SWITCH, TextReader

_BEFORE_A_QUOTATION = "` "
_FIRST_PIECE = 128  # of the output that a probe is given at once. Most stop early, and pieces grow for the others.


@dataclass(slots=True)
class HeldCall:
    """A call in doubt. If it is neither a draft nor in code, it must be the whole content."""

    probe: CallProbe | Outline  # either is fed the output, until it has `stopped` at what follows the call
    may_be_draft: bool
    code: Code | None
    is_draft_only_if_closed: bool = False  # no text precedes it, so only reasoning's closer can show it to be one


class QuotingReader(TextReader):
    """The text reader of a stream: it holds back the calls that are in doubt."""

    __slots__ = ("_cleared_until", "_codes", "_nested", "_reach", "held")

    def __init__(
        self,
        machine: Machine,
        buffer: Buffer,
        fields: Fields,
        calls: Calls,
        problems: list[Problem],
        call_reader: CallReader,
    ) -> None:
        super().__init__(machine, buffer, fields, calls, problems, call_reader)
        self.held: HeldCall | None = None
        self._codes: dict[Field, FieldCode] = {}
        self._cleared_until = -sys.maxsize  # no call that begins before this position is in doubt
        self._reach = -sys.maxsize  # of the probes that read further than the text that they settled
        self._nested = 0  # how many of them overlap

    def code_in(self, field: Field) -> FieldCode:
        if field not in self._codes:
            self._codes[field] = FieldCode(field)
        return self._codes[field]

    @property
    def may_be_in_call(self) -> bool:
        return self.held.probe.may_be_in_call if self.held else super().may_be_in_call

    def read(self) -> bool:
        held, buffer = self.held, self.buffer
        if held is None:
            return self._read_edge() if self._fields.at_edge else self._read_running(buffer.index)
        stop = min(buffer.end, buffer.index + max(_FIRST_PIECE, buffer.position - held.probe.start))
        held.probe.feed(buffer.text[buffer.index : stop])
        buffer.index = stop
        if held.probe.stopped:
            self._settle(held)
        return True

    def attempt(self, transitions: Transitions, found: Any) -> Attempt:
        buffer = self.buffer
        if buffer.text[buffer.index - 1] in _BEFORE_A_QUOTATION and (outcome := self._quote_closer(transitions, found)):
            return outcome
        outcome = super().attempt(transitions, found)
        return TAKEN if self.held else outcome

    def take(self, transition: Transition, found: re.Match[str], stop: int) -> bool:
        if isinstance(transition, CallTransition):
            if transition.begins and self.buffer.position >= self._cleared_until and self._doubts(transition):
                return False
            return self._call_reader.take(transition, found, stop)
        if isinstance(transition, TextTransition) and transition.action is not SWITCH:
            if transition.action is Action.LEFTOVER and self._has_unread_call():
                return False
            if self._may_pass_on_draft(transition):
                self._hold(HeldCall(Outline(self._machine, self.buffer), may_be_draft=True, code=None))
                return False
        return super().take(transition, found, stop)

    def switch(self, transition: TextTransition) -> None:
        """Content goes on after a block of reasoning inside it, and so does its code."""
        if self._fields.state.reasoning or self._machine.in_messages:
            self.code_in(self._fields.open).end()
        super().switch(transition)

    def may_be_quoted(self, transition: CallTransition | TextTransition, before: str) -> bool:
        """Whether only the text around a transition can say that it counts. It stands after the text `before`."""
        if isinstance(transition, TextTransition):
            return before[-1] in _BEFORE_A_QUOTATION
        return transition.begins and self._grounds_for_doubt(transition) is not None

    # Closers

    def _has_unread_call(self) -> bool:
        """Closers are not left over where the field holds the start of a call that could not be read."""
        assert self._machine.calls
        prose, closer = self.code_in(self._fields.open).prose(), self._machine.calls.markers.any_closer
        markers = self._machine.searches.any_call_marker.finditer(prose)
        return any(not closer.whole(prose, found.start()) for found in markers)

    def _quote_closer(self, transitions: Transitions, found: Any) -> Attempt | None:
        """A closer of reasoning that is the whole of a code span is text. None where this is not one."""
        buffer, stop = self.buffer, found.end(found.lastgroup)
        transition = transitions.by_group[found.lastgroup]
        if stop > buffer.end or not isinstance(transition, TextTransition):
            return None
        if not any(closer.match(buffer.text, buffer.index) for closer in self._machine.reasoning_closers):
            return None
        span_end = self.code_in(self._fields.open).awaited_span_end()
        if not 0 < len(span_end) <= limits.SPAN_BACKTICKS:
            return None
        after = buffer.text[stop : min(stop + len(span_end) + 1, buffer.end)]
        if span_end.startswith(after) and not buffer.final:
            return WAITING
        if not after.startswith(span_end) or after == span_end + "`":
            return None
        self._fields.at_edge = False
        self._write(stop)
        return TAKEN

    # Calls

    def _grounds_for_doubt(self, transition: CallTransition) -> tuple[bool, Code | None] | None:
        """Whether the call that begins here may be a draft, and the code that it stands in. None with no doubt."""
        machine, fields = self._machine, self._fields
        may_be_draft = (
            fields.state.reasoning and machine.has_drafts and (fields.reasoning.visible or not machine.announces_calls)
        )
        code = self.code_in(fields.open).open_code() if fields.open.visible else None
        return (may_be_draft, code) if may_be_draft or code or transition.must_be_alone else None

    def _doubts(self, transition: CallTransition) -> bool:
        """Whether the call that begins here is in doubt. If so, it is held."""
        machine, buffer, fields = self._machine, self.buffer, self._fields
        grounds = self._grounds_for_doubt(transition)
        if grounds is None:
            return False
        may_be_draft, code = grounds
        is_first = not fields.reasoning.visible
        if buffer.position >= self._reach:
            self._nested = 0
        if self._nested < limits.NESTED_DRAFTS:
            probe = CallProbe(machine, self._calls.tools, buffer, fields, allows_closer=code is None)
            self._hold(HeldCall(probe, may_be_draft, code, is_draft_only_if_closed=may_be_draft and is_first))
        else:
            self._report(is_draft=may_be_draft)
        return True

    def _may_pass_on_draft(self, transition: TextTransition) -> bool:
        """Whether this opener would end reasoning, and send a call that is in doubt on to a tool stage."""
        machine, fields = self._machine, self._fields
        if not machine.options.has_tool_stage or machine.in_messages or self.buffer.position < self._cleared_until:
            return False
        opens_call = transition.action is Action.KEEP_AS_TEXT and transition.target is machine.content
        return opens_call and fields.state.reasoning and fields.reasoning.visible

    def _hold(self, held: HeldCall) -> None:
        self.held = held
        self.buffer.set_checkpoint(self.buffer.index)

    def give_back(self) -> bool:
        """At the end of the output, settles the call that is held. True if there is text to read again."""
        if not self.held:
            return False
        self.held.probe.finish()
        self._settle(self.held)
        return True

    def release(self, until: int) -> None:
        """Rewinds to the call that is held, and doubts none that begins before a position."""
        self.held, self._cleared_until = None, until
        self.buffer.rewind()

    def _settle(self, held: HeldCall) -> None:
        buffer, probe = self.buffer, held.probe
        self.release(probe.start)
        if isinstance(probe, Outline):
            if probe.stopped:
                self._write(probe.end - buffer.base)
            else:
                self._cleared_until = sys.maxsize
            return
        if not probe.has_call:
            self._cleared_until = probe.start + 1
            self._note_reach(probe)
            return
        cut = self._overrun_closer(probe, held.code)
        if cut is None and not probe.stopped:
            self._cleared_until = sys.maxsize
            return
        if held.is_draft_only_if_closed and cut is None and probe.closer_at is None:
            self._cleared_until = probe.end
            return
        self._fields.at_edge = False
        if held.may_be_draft or held.code:
            self._report(is_draft=held.may_be_draft)
            stop = probe.end - buffer.base if cut is None else cut
            self.code_in(self._fields.open).quote(buffer.text[buffer.index : stop], probe.start)
            buffer.index = stop
        else:
            self._write(buffer.index + 1)
        self._note_reach(probe)

    def _report(self, *, is_draft: bool) -> None:
        if self.buffer.position >= 0:
            self._problems.append((problems.DRAFT if is_draft else problems.EXAMPLE)(self.buffer.position))

    def _note_reach(self, probe: CallProbe) -> None:
        if probe.reach > self.buffer.position:
            self._reach = max(self._reach, probe.reach)
            self._nested += 1

    def _overrun_closer(self, probe: CallProbe, code: Code | None) -> int | None:
        """The index of the first closer, of reasoning or of the code, that an unfinished call has run over."""
        for call in probe.calls():
            start, stop = max(call.start - self.buffer.base, self.buffer.index + 1), call.end - self.buffer.base
            found = [self._reasoning_closer(start, stop)] if self._fields.state.reasoning else []
            if code:
                found.append(code.end_in(self.buffer.text, start, stop))
            closers = [index for index in found if index is not None]
            if closers and (not call.complete or self._ends_as_another(call, max(closers))):
                return min(closers)
        return None

    def _reasoning_closer(self, start: int, stop: int) -> int | None:
        text = self.buffer.text
        for found in self._machine.searches.reasoning_closer.finditer(text, start, stop):
            before, end = text[max(found.start() - 2, 0) : found.start()], found.end(1)
            if not any(before.endswith(edge) and text.startswith(edge[::-1], end) for edge in SPAN_OPENINGS):
                return found.start()
        return None

    def _ends_as_another(self, call: ProbedCall, index: int) -> bool:
        """Whether a call is complete only by the closers of another, which opens after an index."""
        searches, text, stop = self._machine.searches, self.buffer.text, call.end - self.buffer.base
        openers = searches.call_opener.findall(text, index, stop)
        return 0 < len(searches.last_call_closer.findall(text, index, stop)) <= len(openers)
