"""How far the stream is in a call, and what each event does to that (rules 14 to 19). It reads no text.

`state` is set from a call's first marker to the last closer that follows its arguments. Events come from
call_reader.py, which finds them in the buffer, and from known_events.py, which has met them before. Each happens at
the buffer's index.

A record such as `{"id": 1, "name": "f"}` may be read for some way before it has a name. Until then it is an
`UnnamedCall`, and the buffer has a checkpoint at its start. If it fails, it is read again as text. No other unnamed
call may begin in that text, so nothing is read more than twice.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...message import Problem
from .. import problems
from ..compile.machine import Machine
from ..compile.states import (
    BETWEEN,
    CLOSING,
    ELEMENT,
    INVALID,
    JSON,
    LITERAL,
    VALUE,
    WRAPPED,
    CallState,
    CallTransition,
    Role,
    TextState,
    Transitions,
)
from ..values.invalid import InvalidReader
from ..values.json_text import is_arguments
from ..values.reader import ValueReader
from ..values.scanner import WrappedJsonReader
from ..values.slips import mended
from ..values.tagged import TaggedReader
from .buffer import Buffer
from .calls import CallBuilder, Calls, Taken
from .closing import Closing
from .fields import Fields
from .lookahead import Lookahead
from .markup_reader import MarkupReader
from .readers import json_reader, literal_reader, slips_of
from .records import Records
from .repairs import Repairs
from .tagged_values import ElementTags, TaggedValues, element_tags
from .words import Words


@dataclass(frozen=True, slots=True)
class UnnamedCall:
    start: int
    has_opener: bool


class CallProgress(MarkupReader):
    __slots__ = (
        "_calls", "_closing", "_decodes_whole", "_elements", "_fields", "_last_value", "_lookahead", "_machine",
        "_markup", "_no_unnamed_before", "_notation", "_problems", "_records", "_start", "_tagged", "_value_start",
        "repairs", "state", "unnamed", "value",
    )  # fmt: skip

    def __init__(self, machine: Machine, buffer: Buffer, fields: Fields, calls: Calls, problems: list[Problem]) -> None:
        self._machine = machine
        self._notation = machine.format.notation
        self.buffer = buffer
        self._fields = fields
        self._calls = calls
        self._problems = problems
        self.state: CallState | None = None
        self.value: ValueReader | None = None
        self.unnamed: UnnamedCall | None = None
        self._start = self._value_start = 0  # of the text that the open call will claim, and of its open value
        self._markup = ""  # of the last transition, unless a value has come since
        self._last_value: CallState | None = None  # the state of the call's last tagged value
        self._no_unnamed_before = -sys.maxsize
        self._elements: ElementTags | None = None
        self._decodes_whole = True  # until the standard JSON scanner has failed once
        if machine.parses_calls:
            self._lookahead = lookahead = Lookahead(machine, calls)
            self.repairs = repairs = Repairs(lookahead, machine.unmark)
            self._records = Records(calls, lookahead.markers)
            self._closing = Closing(calls, lookahead, repairs)
            self._tagged = TaggedValues(machine, buffer, calls, lookahead, repairs)

    # Transitions

    def follow(
        self,
        transition: CallTransition,
        words: Words,
        markup: str,
        stop: int,
        slips: Sequence[str] = (),
        found: Any = None,
    ) -> None:
        """Acts on a transition that the request allows. Its `markup` reaches from the buffer's index to `stop`."""
        buffer, calls, target = self.buffer, self._calls, transition.target
        assert target
        if self.value:
            self._leave(transition)
        if self.state is None or self.state is CLOSING:
            self._start = buffer.base + buffer.index
            if not (transition.begins or self._fields.at_edge):
                calls.report(problems.TEXT_BEFORE_CLOSER)
        if transition.begins:
            self._begin(transition)
        self._markup = markup
        for slip in slips:
            calls.report_mend(slip)
        if call := calls.open:
            self._fill_in(call, transition, words)
            if found and calls.keeps_transitions:
                call.taken.append(Taken.of(transition, found, buffer.position, buffer.base + stop))
        if "MEMBER" in words:
            self._records.add_member(words, is_bare=transition.only_offered)
        self._enter(target, stop, words, is_mended=bool(transition.mend))
        if self.state is CLOSING and transition.opener and transition.opener.is_unambiguous:
            self._closing.seal_if_closed(self._fields.state)

    def before_closer(self, transitions: Transitions, transition: CallTransition, first: str) -> None:
        """For a regular transition after the arguments, with this `first` character. A new call ends the closers."""
        self._closing.check(self._fields.state, transitions, transition, first)
        if transition.begins:
            self._calls.seal()
            self.state = None

    def _leave(self, transition: CallTransition) -> None:
        """Ends the value that a transition interrupts."""
        call, state, value = self._calls.open, self.state, self.value
        if call is None or state is None:
            return
        if isinstance(value, TaggedReader):
            self._tagged.close(self._value_start)
        elif state.reading in (JSON, INVALID):
            self._flush()
            call.invalidate()
            if transition.role is not Role.CONTINUES:
                self._end_call(self.buffer.position)
                self._fields.switch(self._fields.state)

    def _begin(self, transition: CallTransition) -> None:
        self._calls.begin(self._machine.unmark).is_doubtful = transition.only_offered
        self._last_value = None
        if not transition.confirms:
            opener = transition.opener
            has_opener = transition.role is Role.FOLLOWS or bool(opener and opener.is_unambiguous)
            self.unnamed = UnnamedCall(self.buffer.position, has_opener)
            self.buffer.set_checkpoint(self.buffer.index)

    def _fill_in(self, call: CallBuilder, transition: CallTransition, words: Words) -> None:
        if "NAME" in words:
            call.name = words["NAME"]
        if "ID" in words and not call.id:
            call.id = words["ID"]
        if transition.invalidates:
            call.invalidate()
        if home := transition.confirms:
            self.unnamed = self.buffer.checkpoint = None
            self._fields.switch(home)
            if not home.reasoning:
                self._fields.reasoning_is_over = True
            self._calls.add(call)

    # States

    def _enter(
        self, target: TextState | CallState, index: int, words: Words | None = None, *, is_mended: bool = False
    ) -> None:
        if isinstance(target, TextState):
            self._end_call(self.buffer.base + index)
            self._fields.switch(target)
            self.state = CLOSING
            return
        self.state, self.value, self._value_start = target, None, self.buffer.base + index
        call, reading = self._calls.open, target.reading
        if call is None:
            return
        if not (call.id or self.unnamed or target.awaits_id):
            self._calls.give_id(call)
        if reading is BETWEEN or reading is JSON:
            return
        notation, arguments, words = self._notation, self._calls.arguments, words or {}
        if reading is VALUE:
            self._last_value = target
            self.value = self._tagged.begin(target, words, self._markup, is_mended=is_mended)
        elif reading is LITERAL:
            self.value = literal_reader(call.fresh, arguments, notation, words.get("KEY"), hole=target.hole)
        elif reading is ELEMENT:
            self._elements = self._elements or element_tags(
                target, self._markup, notation, self._calls, self._lookahead
            )
            self._elements.open_argument(words["KEY"])
            self.value = self._elements.reader
        elif reading is WRAPPED:
            self.value = WrappedJsonReader(call.fresh)
        elif reading is INVALID:
            call.invalidate()
            self.value = InvalidReader(arguments.out, self._machine.quotes, target.transitions.first_character)

    def _end_call(self, position: int) -> None:
        call, arguments = self._calls.open, self._calls.arguments
        self._calls.claim(self._start, position)
        self.state = self.value = None
        if call is None:
            return
        if self._elements:
            self._elements.finish(call)
            self._elements = None
        if call.members and not call.fault:
            self._records.place_members(call, self._start)
        if arguments.keys or call.holds_markup:
            if (call.holds_markup and arguments.lacks_required) or arguments.has_lost_parameter:
                call.invalidate(problems.AMBIGUOUS_VALUE)
            arguments.close(complete=not call.fault)
        self._calls.end(call, position)

    # Values

    def open_json(self, first: str) -> ValueReader:
        """Sets up the reader of a value that begins with this character."""
        state = self.state
        assert state
        may_meet_markup = self._calls.open and state.reading is JSON and not self.unnamed
        stops = state.inner_transitions.first_character if may_meet_markup else None
        self.value = json_reader(self._json_out(state), first, stops)
        return self.value

    def _json_out(self, state: CallState) -> list[str]:
        """Where the JSON goes: to the arguments, to another member of the record, or nowhere."""
        call = self._calls.open
        if call and state.reading is JSON:
            return call.fresh
        return call.members[-1].value if call and call.members else []

    def note_text(self, text: str) -> None:
        """Keeps the text of a value that only markup can end, since that may decide where it does."""
        (self._elements or self._tagged.open).text.append(text)

    def end_value(self) -> None:
        """For a value whose reader is done, or has failed, at the buffer's index."""
        state, value = self.state, self.value
        assert state and value
        if value.failed:
            self._give_up(self._machine.quotes, value.awaited)
            return
        call, is_json_text = self._calls.open, state.reading in (JSON, WRAPPED)
        if call and not (value.valid and (not is_json_text or is_arguments(str(call)))):
            if is_json_text and not self.unnamed:
                self._give_up(('"',))
                return
            call.invalidate()
        elif call and value.mends:
            for mend in slips_of(value, self._notation):
                self._calls.report_mend(mended(mend), self._value_start)
        self._markup = ""
        self._enter(state.after, self.buffer.index)

    def _give_up(self, quotes: tuple[str, ...], awaited: str = "") -> None:
        """Rule 16: the rest of the arguments is kept as it stands, up to the call's closer."""
        assert self.state
        if self.unnamed:
            self._read_again_as_text(max(self.buffer.position, self.unnamed.start + 1))
        elif self._calls.open is None:  # the arguments were whole, and a key after them went wrong
            self._enter(self._fields.state, self.buffer.index)
        else:
            self._flush()
            self.state = self.state.find_invalid()
            self._calls.give_id(self._calls.open)
            self._calls.open.invalidate()
            stops = f"\n|{self.state.transitions.first_character}"
            self.value = InvalidReader(self._calls.arguments.out, quotes, stops, awaited)

    def _flush(self) -> None:
        if self._elements:
            self._elements.reader.flush()
        elif self.value:
            self.value.flush()

    def _read_again_as_text(self, until: int) -> None:
        self._no_unnamed_before = until
        self.unnamed = self.state = self.value = self._calls.open = None
        self.buffer.rewind()

    # The end of the output

    def finish(self) -> None:
        """Rule 15: a call that is still open is cut off, unless its last value runs to the end of the output."""
        if (
            self.state
            and self.state.ends_with_output
            and isinstance(self.value, TaggedReader)
            and self._tagged.has_text
        ):
            self._tagged.close(self._value_start)
            self._end_call(self.buffer.length)
        if self.state and self.state is not CLOSING:
            if isinstance(self.value, TaggedReader):
                self.value.cut_off()
            self._flush()
            if self._calls.open and self.state.reading is not INVALID:
                self._calls.open.fault = problems.CUT_IN_ARGUMENTS
            self._end_call(self.buffer.length)
        self.state = None
        self._calls.seal()
