"""Reads the calls of a turn (rules 14 to 19): it takes their transitions, and gives each value to its reader.

It has the buffer while `state` is set. Once a call's arguments are whole, the text reader has it again, and hands
over any closers that follow.

A record such as `{"id": 1, "name": "f"}` may be read for some way before it has a name. Until then it is an
`UnnamedCall`, and the buffer has a checkpoint at its start. If it fails, it is read again as text. No other unnamed
call may begin in that text, so nothing is read more than twice.
"""

from __future__ import annotations

import re
import sys
from dataclasses import dataclass

from ...message import Problem
from ...schema.types import STRING
from .. import problems
from ..compile.machine import Machine
from ..compile.states import (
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
from ..values.arguments import Arguments
from ..values.elements import ElementReader
from ..values.json_text import is_json, value_end
from ..values.literals import LiteralReader
from ..values.reader import ValueReader
from ..values.scanner import JsonReader, Scanner, WrappedJsonReader
from ..values.tagged import WRITTEN_JSON, TaggedReader
from .buffer import Buffer
from .calls import CallBuilder, Calls
from .fields import Fields
from .markup_reader import REFUSED, TAKEN, MarkupReader
from .words import Words, decode_word, read_words

_NOT_JSON = r"""[^\s\w.,:+\-\[\]{}"]"""
_TOKEN_LENGTH = 16  # a buffer this short hardly holds whole arguments


@dataclass(frozen=True, slots=True)
class UnnamedCall:
    start: int
    has_opener: bool


class CallReader(MarkupReader):
    __slots__ = (
        "_calls", "_decodes_whole", "_elements", "_fields", "_machine", "_no_unnamed_before", "_problems", "_start",
        "arguments", "state", "unnamed", "value",
    )  # fmt: skip
    arguments: Arguments  # of the open call

    def __init__(self, machine: Machine, buffer: Buffer, fields: Fields, calls: Calls, problems: list[Problem]) -> None:
        self._machine = machine
        self.buffer = buffer
        self._fields = fields
        self._calls = calls
        self._problems = problems
        self.state: CallState | None = None
        self.value: ValueReader | None = None
        self.unnamed: UnnamedCall | None = None
        self._start = 0  # of the text that the open call will claim
        self._no_unnamed_before = -sys.maxsize
        self._elements: ElementReader | None = None
        self._decodes_whole = True

    # Reading

    def read(self) -> bool:
        state, value = self.state, self.value
        assert state
        if state.reading is Reading.BETWEEN:
            return self._read_between(state)
        if value is None:
            return self._begin_json(state)
        if value.ends_at_markup:
            return self._read_to_markup(state, value)
        return self._read_value(state, value)

    def _read_between(self, state: CallState) -> bool:
        buffer = self.buffer
        outcome = self.attempt(state.transitions, state.transitions.match(buffer.text, buffer.index))
        if outcome is REFUSED:
            self._give_up(self._machine.quotes)
            return True
        return outcome is TAKEN

    def _read_to_markup(self, state: CallState, value: ValueReader) -> bool:
        """A value that only markup can end."""
        buffer = self.buffer
        found = state.transitions.search(buffer.text, buffer.index)
        start = found.start() if found else buffer.end
        if start > buffer.index:
            buffer.index = value.step(buffer.text, buffer.index, start, final=buffer.final)
        if not found:
            return True
        outcome = self.attempt(state.transitions, found)
        if outcome is REFUSED:
            buffer.index = value.step(buffer.text, start, start + 1, final=buffer.final)
            return True
        return outcome is TAKEN

    def _begin_json(self, state: CallState) -> bool:
        buffer, call = self.buffer, self._calls.open
        keeps = call is not None and state.reading is Reading.JSON
        out = call.fresh if call and keeps else []
        # A failure costs as much as the buffer is long, so the standard scanner gets no second chance.
        if self._decodes_whole and (buffer.final or buffer.end - buffer.index > _TOKEN_LENGTH):
            if stop := value_end(buffer.text, buffer.index):
                out.append(buffer.text[buffer.index : stop])
                buffer.index = stop
                self._enter(state.after, stop, {})
                return True
            self._decodes_whole = False
        brackets = "[]" if buffer.text[buffer.index] == "[" else "{}"
        stops = state.inner_transitions.first_character if keeps and not self.unnamed else _NOT_JSON
        self.value = JsonReader(out, brackets, stops)
        return True

    def _read_value(self, state: CallState, value: ValueReader) -> bool:
        """A value that ends by itself, or arguments that have gone wrong."""
        buffer = self.buffer
        text, start = buffer.text, buffer.index
        if value.may_end_at(text, start):
            if self.unnamed or state.reading is Reading.SKIP:
                self._give_up(('"',))
                return True
            inside = value.depth > 0 or state.reading is Reading.JSON
            transitions = state.inner_transitions if inside else state.transitions
            outcome = self.attempt(transitions, transitions.match(text, start))
            if outcome is not REFUSED:
                return outcome is TAKEN
        buffer.index = value.step(text, start, buffer.end, final=buffer.final)
        if value.failed:
            self._give_up(self._machine.quotes, value.depth)
        elif value.done:
            self._end_value(state, value)
        else:
            return buffer.index > start
        return True

    def _end_value(self, state: CallState, value: ValueReader) -> None:
        call = self._calls.open
        if call and state.reading in (Reading.JSON, Reading.WRAPPED) and not (value.valid and _is_object(str(call))):
            if not self.unnamed:
                self._give_up(('"',))
                return
            call.valid = False
        self._enter(state.after, self.buffer.index, {})

    def _give_up(self, quotes: tuple[str, ...], depth: int = 0) -> None:
        """Rule 16: the rest of the arguments is kept as it stands, up to the call's closer."""
        assert self.state
        if self.unnamed:
            self._read_again_as_text(max(self.buffer.position, self.unnamed.start + 1))
        elif self._calls.open is None:  # the arguments were whole, and a key after them went wrong
            self._enter(self._fields.state, self.buffer.index, {})
        else:
            if self._elements:
                self._elements.flush()
            self.state = self.state.find_invalid()
            self._calls.give_id(self._calls.open)
            self._open_invalid(self._calls.open, self.state, quotes, depth)

    def _read_again_as_text(self, until: int) -> None:
        self._no_unnamed_before = until
        self.unnamed = self.state = self.value = self._calls.open = None
        self.buffer.rewind()

    # Transitions

    def take(self, transition: Transition, found: re.Match[str], stop: int) -> bool:
        if isinstance(transition, CallTransition):
            return self._take_call(transition, found, stop)
        if isinstance(transition, ElementTransition):
            return self._take_element(transition, found, stop)
        if isinstance(transition, TextTransition) and transition.action is Action.LONG_NAME:
            self._problems.append(problems.LONG_NAME())
        return False

    def _take_call(self, transition: CallTransition, found: re.Match[str], stop: int) -> bool:
        buffer, target = self.buffer, transition.target
        assert target
        if self.state is None and not transition.begins and isinstance(target, TextState):
            self._take_closer(target, stop)
            return True
        named = not transition.begins and not self.unnamed
        words = read_words(self._machine, self._calls.tools, transition, found, named=named)
        if not self._allows(transition, words):
            return False
        self._leave(transition)
        if self.state is None:
            self._start = buffer.position
        if transition.begins:
            self._begin(transition)
        if call := self._calls.open:
            call.name = words.get("NAME", call.name)
            call.id = call.id or words.get("ID", "")
            if transition.invalidates:
                call.valid = False
            if transition.confirms:
                self._confirm(call, transition.confirms)
        self._enter(target, stop, words)
        return True

    def _take_closer(self, target: TextState, stop: int) -> None:
        """A closer after whole arguments."""
        if not self._fields.at_edge:
            self._problems.append(problems.TEXT_BEFORE_CLOSER())
        self._calls.claim(self.buffer.position, self.buffer.base + stop)
        self._fields.switch(target)

    def _allows(self, transition: CallTransition, words: Words) -> bool:
        tools = self._calls.tools
        if transition.only_offered and tools is not None and "NAME" in words and words["NAME"] not in tools:
            return False
        if transition.closer_forgotten and "KEY" in words:
            return words["KEY"] not in self.arguments.keys and self.arguments.schema.declares(words["KEY"])
        is_unnamed = transition.begins and not transition.confirms
        return not is_unnamed or self.buffer.position >= self._no_unnamed_before

    def _leave(self, transition: CallTransition) -> None:
        """Ends the value that a transition interrupts."""
        call, state, value = self._calls.open, self.state, self.value
        if call is None or state is None:
            return
        if isinstance(value, TaggedReader):
            value.close(closer_forgotten=transition.closer_forgotten)
            if transition.closer_forgotten:
                self._problems.append(problems.MISSING_VALUE_CLOSER(name=call.name))
            if value.too_deep:
                self._problems.append(problems.DEEP_VALUE(name=call.name))
        elif state.reading in (Reading.JSON, Reading.INVALID):
            call.valid = False
            if transition.role is not Role.CONTINUES:
                self._end_call(self.buffer.position)
                self._fields.switch(self._fields.state)

    def _begin(self, transition: CallTransition) -> None:
        call = self._calls.open = CallBuilder(self._machine.unmark)
        self.arguments = Arguments(call.fresh)
        if not transition.confirms:
            opener = transition.opener
            has_opener = transition.role is Role.FOLLOWS or bool(opener and opener.is_unambiguous)
            self.unnamed = UnnamedCall(self.buffer.position, has_opener)
            self.buffer.set_checkpoint(self.buffer.index)

    def _confirm(self, call: CallBuilder, home: TextState) -> None:
        self.unnamed = self.buffer.checkpoint = None
        self._fields.switch(home)
        if not home.reasoning:
            self._fields.reasoning_is_over = True
        self.arguments.schema = self._calls.add(call)

    def _take_element(self, transition: ElementTransition, found: re.Match[str], stop: int) -> bool:
        elements = self._elements
        assert elements and self.state
        key = decode_word(self._machine, "KEY", found[transition.key_group])
        if transition.opens:
            return elements.open(key)
        if (transition.before_text and len(elements.stack) == 1) or not elements.close(key):
            return False
        if not elements.stack:
            self._enter(self.state.after, stop, {})
        return True

    # States

    def _enter(self, target: TextState | CallState, index: int, words: Words) -> None:
        call = self._calls.open
        if isinstance(target, TextState):
            self._end_call(self.buffer.base + index)
            self._fields.switch(target)
            return
        self.state, self.value = target, None
        if call is None:
            return
        if not (self.unnamed or target.awaits_id):
            self._calls.give_id(call)
        reading, notation = target.reading, self._machine.format.notation
        if reading is Reading.VALUE:
            self._open_tagged(target, words, crlf=self.buffer.text.endswith("\r\n", 0, index))
        elif reading is Reading.LITERAL:
            if "KEY" in words:
                self.arguments.open_member(words["KEY"])
            nested = "nested_quotes" in notation.tolerates
            self.value = LiteralReader(
                call.fresh, notation.quote, nested_quotes=nested, is_arguments=target.hole == "ARGS"
            )
        elif reading is Reading.ELEMENT:
            self.value = self._elements = self._elements or ElementReader(call.fresh, self.arguments, notation.item)
            self._elements.open(words["KEY"])
        elif reading is Reading.WRAPPED:
            self.value = WrappedJsonReader(call.fresh)
        elif reading is Reading.INVALID:
            self._open_invalid(call, target, self._machine.quotes, 0)

    def _open_tagged(self, state: CallState, words: Words, *, crlf: bool) -> None:
        notation = self._machine.format.notation
        schema = self.arguments.open_member(words["KEY"], may_be_wrapper="wrapped_arguments" in notation.tolerates)
        if state.hole == "VALUE" and "TYPE" not in words:
            types = schema.types()
        else:
            types = STRING if state.hole == "STRING" or words.get("TYPE") == "string" else WRITTEN_JSON
        layout = state.layout.replace("\n", "\r\n") if crlf else state.layout
        self.value = TaggedReader(self.arguments.out, types, layout, entities=state.hole in notation.entities)

    def _open_invalid(self, call: CallBuilder, state: CallState, quotes: tuple[str, ...], depth: int) -> None:
        call.valid = False
        brackets = "{}[]()" if quotes else ""
        self.value = Scanner(self.arguments.out, quotes, brackets, state.transitions.first_character)
        self.value.depth = depth

    def _end_call(self, position: int, *, cut_off: bool = False) -> None:
        call = self._calls.open
        self._calls.claim(self._start, position)
        self._calls.open = self.state = self.value = None
        if call is None:
            return
        if self._elements:
            self._elements.flush()
            call.valid = call.valid and self._elements.valid
            self._elements = None
        self.arguments.close(complete=call.valid and not cut_off)
        self._calls.end(call, cut_off=cut_off)

    # The end of the output

    def cut_off(self, transitions: Transitions, begun: Transition) -> bool:
        state, value, buffer = self.state, self.value, self.buffer
        assert state
        if not isinstance(value, TaggedReader):
            return state.reading is Reading.BETWEEN
        is_regular = isinstance(begun, CallTransition) and not begun.closer_forgotten
        if not (is_regular and begun.opener and begun.opener.match(buffer.text, buffer.index)):
            return False
        value.close()
        self._enter(state.after, buffer.end, {})
        return True

    def give_back(self) -> bool:
        """At the end of the output, rewinds over what has come to nothing. True if there is text to read again."""
        if not self.unnamed:
            return False
        if self.unnamed.has_opener:
            self._calls.report_cut_off()
        self._read_again_as_text(self.buffer.length)
        return True

    def finish(self) -> None:
        """Rule 15: a call that is still open is cut off."""
        if self.state:
            if isinstance(self.value, TaggedReader):
                self.value.cut_off()
            self._end_call(self.buffer.length, cut_off=self.state.reading is not Reading.INVALID)


def _is_object(text: str) -> bool:
    """An empty text counts, as the arguments of a call that has none."""
    return not text or (text.lstrip().startswith("{") and is_json(text.strip(" \t\r\n")))
