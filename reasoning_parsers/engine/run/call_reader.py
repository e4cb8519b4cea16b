"""Reads the calls of a turn (rules 14 to 19): it takes their transitions, and gives each value to its reader.

It has the buffer while `state` is set: from a call's first marker to the last closer that follows its arguments.
Where no transition matches, it asks repairs.py before it gives up.

A record such as `{"id": 1, "name": "f"}` may be read for some way before it has a name. Until then it is an
`UnnamedCall`, and the buffer has a checkpoint at its start. If it fails, it is read again as text. No other unnamed
call may begin in that text, so nothing is read more than twice.
"""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Any

from ...message import Problem
from .. import problems
from ..compile.machine import Machine
from ..compile.states import (
    CLOSING,
    Action,
    CallState,
    CallTransition,
    ElementTransition,
    Reading,
    Role,
    TextState,
    TextTransition,
    Transition,
    Transitions,
)
from ..values.invalid import InvalidReader
from ..values.json_text import is_arguments, value_end
from ..values.reader import ValueReader
from ..values.scanner import JsonReader, WrappedJsonReader
from ..values.tagged import TaggedReader
from .buffer import Buffer
from .calls import CallBuilder, Calls, Taken
from .closing import Closing
from .fields import Fields
from .lookahead import Lookahead
from .markup_reader import REFUSED, TAKEN, WAITING, Attempt, MarkupReader
from .readers import json_reader, literal_reader, slips_of
from .records import Records
from .repairs import Place, Repairs
from .tagged_values import ElementTags, TaggedValues, element_tags
from .value_end import Ending
from .window import Undecided, Window
from .words import Words, decode_word, fit_request, read_words, remove_quotes, report_slips

_TOKEN_LENGTH = 16  # a buffer this short hardly holds whole arguments
_LONGEST_MARKUP = 1024  # of what is kept of the last transition, to know a repeat of it


@dataclass(frozen=True, slots=True)
class UnnamedCall:
    start: int
    has_opener: bool


class CallReader(MarkupReader):
    __slots__ = (
        "_calls", "_closing", "_decodes_whole", "_elements", "_fields", "_last_value", "_lookahead", "_machine",
        "_markup", "_no_unnamed_before", "_problems", "_records", "_start", "_tagged", "_value_start", "repairs",
        "state", "unnamed", "value",
    )  # fmt: skip

    def __init__(self, machine: Machine, buffer: Buffer, fields: Fields, calls: Calls, problems: list[Problem]) -> None:
        self._machine = machine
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
        self._decodes_whole = True
        if machine.parses_calls:
            self._lookahead = lookahead = Lookahead(machine, calls)
            self.repairs = repairs = Repairs(lookahead, machine.unmark)
            self._records = Records(calls, lookahead.markers)
            self._closing = Closing(calls, lookahead, repairs)
            self._tagged = TaggedValues(machine, buffer, calls, lookahead, repairs)

    # Reading

    def read(self) -> bool:
        state, value = self.state, self.value
        assert state
        try:
            if state is CLOSING:
                return self._read_closing()
            if state.reading is Reading.BETWEEN:
                return self._read_between(state)
            if value is None:
                return self._begin_json(state)
            if search := self._tagged.search:
                if ending := search.read():
                    self._end_search(ending)
                return True
            if value.ends_at_markup:
                return self._read_to_markup(state, value)
            return self._read_value(state, value)
        except Undecided:
            self.buffer.awaited = self._fields.edge_transitions() if state is CLOSING else None
            return False

    def _read_between(self, state: CallState) -> bool:
        buffer, transitions = self.buffer, state.transitions
        found: Any = transitions.match(buffer.text, buffer.index)
        outcome = REFUSED
        if not found or transitions.by_group[found.lastgroup].gives_up:
            outcome = self.mend(self.repairs, Place(transitions, self._markup))
        if outcome is REFUSED:
            outcome = self.attempt(transitions, found)
        if outcome is REFUSED and found and self._elements and self._elements.may_mend_closer:
            outcome = self.mend(self.repairs, Place(transitions, self._markup))  # a tag matched, with a wrong word
        if outcome is REFUSED:
            self._give_up(self._machine.quotes)
        return outcome is not WAITING

    def _read_closing(self) -> bool:
        buffer, fields = self.buffer, self._fields
        if not buffer.final and buffer.is_blank():
            buffer.awaited = fields.edge_transitions()
            return False
        place = Place(fields.edge_transitions(), self._markup)
        found = self._closing.next_markup(Window.of(buffer), fields.state, place, self._last_value)
        if found and self.take(*found):
            buffer.index = found.stop
        else:
            self._calls.seal()
            self.state = None
        return True

    def _read_to_markup(self, state: CallState, value: ValueReader) -> bool:
        """A value that only markup can end."""
        buffer = self.buffer
        found = state.transitions.search(buffer.text, buffer.index)
        self._add_text(value, found.start() if found else buffer.end)
        if not found:
            return True
        outcome = self.attempt(state.transitions, found)
        if outcome is REFUSED:
            self._add_text(value, buffer.index + 1)
        return outcome is not WAITING

    def _add_text(self, value: ValueReader, stop: int) -> None:
        buffer = self.buffer
        if stop > buffer.index:
            self.note_text(buffer.text[buffer.index : stop])
            buffer.index = value.step(buffer.text, buffer.index, stop, final=buffer.final)

    def note_text(self, text: str) -> None:
        """Keeps the text of a value that only markup can end, since that may decide where it does."""
        (self._elements or self._tagged.open).text.append(text)

    def suspect(self, transitions: Transitions) -> Attempt:
        return TAKEN if self._tagged.begin_search() else REFUSED

    def _end_search(self, ending: Ending | None) -> None:
        self._tagged.end_search(ending)
        if ending:
            stop = ending.stop - self.buffer.base
            if ending.closer_forgotten:
                self._tagged.reader.drop_layout()
            if ending.transition:
                self._take_call(ending.transition, ending.match, stop)
            self.buffer.index = stop

    def _begin_json(self, state: CallState) -> bool:
        buffer, call = self.buffer, self._calls.open
        keeps = call is not None and state.reading is Reading.JSON
        out = call.fresh if call and keeps else call.members[-1].value if call and call.members else []
        # A failure costs as much as the buffer is long, so the standard scanner gets no second chance.
        if self._decodes_whole and (buffer.final or buffer.end - buffer.index > _TOKEN_LENGTH):
            if stop := value_end(buffer.text, buffer.index):
                out.append(buffer.text[buffer.index : stop])
                buffer.index, self._markup = stop, ""
                self._enter(state.after, stop)
                return True
            self._decodes_whole = False
        stops = state.inner_transitions.first_character if keeps and not self.unnamed else None
        self.value = json_reader(out, buffer.text[buffer.index], stops)
        return True

    def _read_value(self, state: CallState, value: ValueReader) -> bool:
        """A value that ends by itself, or arguments that have gone wrong."""
        buffer = self.buffer
        text, start = buffer.text, buffer.index
        is_tentative = self.unnamed or state.reading is Reading.SKIP
        if state.reading is Reading.INVALID and value.may_end_at(text, start):
            closer = self._lookahead.closer_before_next_line(Window.of(buffer), state)
            if closer and self.take(closer.transition, closer.match, start):
                return True
        if value.may_end_at(text, start) and not (is_tentative and isinstance(value, JsonReader) and value.in_string):
            if is_tentative:
                self._give_up(('"',))
                return True
            inside = value.encloses(text[start]) or state.reading is Reading.JSON
            transitions = state.inner_transitions if inside else state.transitions
            outcome = self.attempt(transitions, transitions.match(text, start))
            if outcome is not REFUSED:
                return outcome is TAKEN
        buffer.index = value.step(text, start, buffer.end, final=buffer.final)
        if value.failed:
            self._give_up(self._machine.quotes, value.awaited)
        elif value.done:
            self._end_value(state, value)
        else:
            return buffer.index > start
        return True

    def _end_value(self, state: CallState, value: ValueReader) -> None:
        call, is_json_text = self._calls.open, state.reading in (Reading.JSON, Reading.WRAPPED)
        if call and not (value.valid and (not is_json_text or is_arguments(str(call)))):
            if is_json_text and not self.unnamed:
                self._give_up(('"',))
                return
            call.invalidate()
        elif call:
            for mend in slips_of(value, self._machine.format.notation):
                self._calls.report_mend(f"{mend} is mended", self._value_start)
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

    # Transitions

    def take(self, transition: Transition, found: Any, stop: int) -> bool:
        if isinstance(transition, CallTransition):
            return self._take_call(transition, found, stop)
        if isinstance(transition, ElementTransition):
            return self._take_element(transition, found, stop)
        if isinstance(transition, TextTransition) and transition.action is Action.LONG_NAME:
            self._problems.append(problems.LONG_NAME(self.buffer.position))
        return False

    def _take_call(self, transition: CallTransition, found: Any, stop: int) -> bool:
        buffer, calls, target = self.buffer, self._calls, transition.target
        assert target
        words, was_quoted = {}, False
        if transition.groups or transition.implied:
            named = not transition.begins and calls.is_named
            words = read_words(self._machine, calls.tools, transition, found, named=named)
            was_quoted = remove_quotes(words, calls.arguments.schema)
        if not self._allows(transition, words):
            return False
        self._leave(transition)
        if self.state is None or self.state is CLOSING:
            self._start = buffer.position
            if not (transition.begins or self._fields.at_edge):
                calls.report(problems.TEXT_BEFORE_CLOSER)
        if transition.begins:
            self._begin(transition)
        self._markup = buffer.text[max(buffer.index, stop - _LONGEST_MARKUP) : stop]
        report_slips(calls, transition, self._markup, was_quoted=was_quoted)
        if call := calls.open:
            self._fill_in(call, transition, words)
            if calls.keeps_transitions and found:
                call.taken.append(Taken.of(transition, found, buffer.position, buffer.base + stop))
        if "MEMBER" in words:
            self._records.add_member(words, is_bare=transition.only_offered)
        self._enter(target, stop, words, is_mended=bool(transition.mend))
        if self.state is CLOSING and transition.opener and transition.opener.is_unambiguous:
            self._closing.seal_if_closed(self._fields.state)
        return True

    def _allows(self, transition: CallTransition, words: Words) -> bool:
        notation, is_unnamed = self._machine.format.notation, transition.begins and not transition.confirms
        if (words or transition.implied) and not fit_request(words, transition, notation, self._calls):
            return False
        if transition.only_offered:
            if notation.bare_direct and self.buffer.position > 0 and self._fields.are_unused:
                return False
            if (is_unnamed or self.unnamed) and "MEMBER" in words and not self._records.is_own(words):
                return False
        return not is_unnamed or self.buffer.position >= self._no_unnamed_before

    def _leave(self, transition: CallTransition) -> None:
        """Ends the value that a transition interrupts."""
        call, state, value = self._calls.open, self.state, self.value
        if call is None or state is None:
            return
        if isinstance(value, TaggedReader):
            self._tagged.close(self._value_start)
        elif state.reading in (Reading.JSON, Reading.INVALID):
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
        call.name = words.get("NAME", call.name)
        call.id = call.id or words.get("ID", "")
        if transition.invalidates:
            call.invalidate()
        if home := transition.confirms:
            self.unnamed = self.buffer.checkpoint = None
            self._fields.switch(home)
            if not home.reasoning:
                self._fields.reasoning_is_over = True
            self._calls.add(call)

    def _take_element(self, transition: ElementTransition, found: Any, stop: int) -> bool:
        elements, state = self._elements, self.state
        assert elements and state
        key = decode_word(self._machine, "KEY", found[transition.key_group])
        closes_other = not transition.opens and key != elements.reader.stack[-1].key
        if closes_other and (closer := elements.end_without_closer(Window.of(self.buffer), state)):
            return self.take(*closer)
        if not elements.take(transition, key, begins_line=self.buffer.text[self.buffer.index - 1] == "\n"):
            return False
        self._markup = self.buffer.text[self.buffer.index : stop]
        if not elements.reader.stack:
            self._enter(state.after, stop)
        return True

    # States

    def _enter(
        self, target: TextState | CallState, index: int, words: Words | None = None, *, is_mended: bool = False
    ) -> None:
        call, words = self._calls.open, words or {}
        if isinstance(target, TextState):
            self._end_call(self.buffer.base + index)
            self._fields.switch(target)
            self.state = CLOSING
            return
        self.state, self.value, self._value_start = target, None, self.buffer.base + index
        if call is None:
            return
        if not (self.unnamed or target.awaits_id):
            self._calls.give_id(call)
        reading, notation, arguments = target.reading, self._machine.format.notation, self._calls.arguments
        if reading is Reading.VALUE:
            self._last_value = target
            self.value = self._tagged.begin(target, words, self._markup, is_mended=is_mended)
        elif reading is Reading.LITERAL:
            self.value = literal_reader(call.fresh, arguments, notation, words.get("KEY"), hole=target.hole)
        elif reading is Reading.ELEMENT:
            self._elements = self._elements or element_tags(
                target, self._markup, notation, self._calls, self._lookahead
            )
            self._elements.open_argument(words["KEY"])
            self.value = self._elements.reader
        elif reading is Reading.WRAPPED:
            self.value = WrappedJsonReader(call.fresh)
        elif reading is Reading.INVALID:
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
        if (call.holds_markup and arguments.lacks_required) or arguments.has_lost_parameter:
            call.invalidate(problems.AMBIGUOUS_VALUE)
        arguments.close(complete=not call.fault)
        self._calls.end(call, position)

    # The end of the output

    def cut_off(self, transitions: Transitions, begun: Transition) -> bool:
        state, value, buffer = self.state, self.value, self.buffer
        assert state
        if not isinstance(value, TaggedReader):
            return state.reading is Reading.BETWEEN
        if not (begun.opener and begun.opener.match(buffer.text, buffer.index)):
            return False
        self._tagged.close(self._value_start)
        self._enter(state.after, buffer.end)
        return True

    def give_back(self) -> bool:
        """At the end of the output, rewinds over what has come to nothing. True if there is text to read again."""
        if self.state and (search := self._tagged.search):
            self._end_search(search.at_output_end())
            return True
        if not self.unnamed:
            return False
        if self.unnamed.has_opener:
            self._calls.report_cut_off()
        self._read_again_as_text(self.buffer.length)
        return True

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
            if self._calls.open and self.state.reading is not Reading.INVALID:
                self._calls.open.fault = problems.CUT_IN_ARGUMENTS
            self._end_call(self.buffer.length)
        self.state = None
        self._calls.seal()
