"""Walks a machine through the calls of a turn (rules 14 to 19). The conventions are those of text_stream.py."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

from ...schema.types import STRING, Schema
from ..compile.machine import Machine
from ..compile.states import Action, CallState, Reading, TextState, Transition, Transitions
from ..values.elements import ElementReader
from ..values.json_text import Scanner, Unwrapper, is_json, unescaped, value_end
from ..values.literals import LiteralReader
from ..values.tagged import WRITTEN_JSON, TaggedValue, decode_entities
from .calls import CallBuilder, fresh_id, name_in_id
from .text_stream import TextStream, UnnamedCall

_NOT_JSON = r"""[^\s\w.,:+\-\[\]{}"]"""
_TOKEN_LENGTH = 16  # a buffer this short hardly holds whole arguments
_CALL_ACTIONS = (Action.CALL, Action.CLOSER)


class CallStream(TextStream):
    __slots__ = (
        "_decodes_whole", "call", "call_ranges", "call_start", "calls", "elements", "reader",
        "state", "tools",
    )  # fmt: skip

    def __init__(self, machine: Machine, trims: bool, tools: Mapping[str, Any] | None) -> None:
        TextStream.__init__(self, machine, trims)
        self.tools = tools
        self.calls: list[CallBuilder] = []
        self.call: CallBuilder | None = None
        self.call_ranges: list[tuple[int, int]] = []
        self.call_start = 0
        self.state: CallState | None = None
        self.reader: Any = None  # of the value that is open, as its state says
        self.elements: ElementReader | None = None
        self._decodes_whole = True

    def drop_trial(self, trial: UnnamedCall) -> None:
        super().drop_trial(trial)
        self.call = self.state = None

    # Transitions

    def take(self, transition: Transition, found: re.Match[str], start: int, stop: int) -> bool:
        if transition.action not in _CALL_ACTIONS:
            if self.state is None or transition.action in (Action.ALARM, Action.LONG_NAME):
                return TextStream.take(self, transition, found, start, stop)
            return self._take_element(transition, found)
        if (
            self.state is None and not transition.begins and type(transition.target) is TextState
        ):  # a closer after the arguments
            if self.read is TextStream.read_running:
                self.report("malformed_call", "Text stands between a call's arguments and its closer.")
            self._claim(self.base + start, self.base + stop)
            self.switch(transition.target)
            return True
        words = {}
        for hole, group in transition.groups.items():
            words[hole] = self._word(hole, found[group], transition)
        if (words or transition.begins) and not self._allows(transition, words, self.base + start):
            return False
        call, state = self.call, self.state
        if call and state and state.reading is Reading.VALUE:
            self.reader.close(transition.closer_forgotten)
            if transition.closer_forgotten:
                self.report("malformed_call", f"A value in the call of {call.name!r} lacks its closer.")
            if self.reader.too_deep:
                self.report("malformed_call", f"A value in the call of {call.name!r} nests too deep, and is a string.")
        elif call and state and state.reading in (Reading.JSON, Reading.INVALID):
            call.valid = False
            if transition.begins or transition.action is Action.CLOSER:
                self._end_call(call, self.base + start)
                self.switch(self.place)
        if self.state is None:
            self.call_start = self.base + start
        if transition.begins:
            self.call = CallBuilder(self.machine.unmark)
            if not transition.confirms:
                opened = transition.follows_call or bool(transition.opener and transition.opener.is_unambiguous)
                self.trial = UnnamedCall(self.base + start, opened, self.read, found.string[start - 1])
        if self.call:
            self.call.name = words.get("NAME", self.call.name)
            self.call.id = self.call.id or words.get("ID", "")
            self.call.valid &= not transition.spoils
            if transition.confirms:
                self._confirm(self.call, transition.confirms)
        self._enter(transition.target or self.place, stop, words, found.string)
        return True

    def _word(self, hole: str, text: str, transition: Transition) -> str:
        text = text.strip()
        if self.machine.unmark:
            text = self.machine.unmark(text)
        if transition.in_json and "\\" in text:
            return unescaped(text) or text
        return decode_entities(text) if hole in self.machine.format.notation.entities else text

    def _allows(self, transition: Transition, words: dict[str, str], start: int) -> bool:
        notation, tools = self.machine.format.notation, self.tools
        if "ID" in words and "NAME" not in words and (transition.begins or self.trial) and "{name}" in notation.ids:
            words["NAME"], is_id = name_in_id(notation.ids, words["ID"])
            words["ID"] *= is_id
        if "NAME" in words and tools is not None and words["NAME"] not in tools:
            if "name_suffix" in notation.tolerates:
                words["NAME"] = _offered_prefix(words["NAME"], tools)
            if transition.only_offered and words["NAME"] not in tools:
                return False
        if transition.closer_forgotten and self.call and "KEY" in words:
            return words["KEY"] not in self.call.keys and self.call.schema.declares(words["KEY"])
        return not transition.begins or bool(transition.confirms) or start >= self.no_trial_before

    def _confirm(self, call: CallBuilder, home: TextState) -> None:
        self.trial = None
        self.switch(home)
        self.decided |= not home.reasoning
        self.calls.append(call)
        if self.tools is not None and call.name in self.tools:
            call.schema = Schema(self.tools[call.name], self.tools[call.name])
        elif self.tools is not None:
            self.report("unknown_tool", f"The model called {call.name!r}, which was not offered.")

    def _enter(self, target: TextState | CallState, position: int, words: Mapping[str, str], buffer: str) -> None:
        call = self.call
        if isinstance(target, TextState):
            self._end_call(call, self.base + position)
            self.switch(target)
            return
        self.state, self.read, self.reader = target, _READERS[target.reading], None
        if call is None:
            return
        if not (call.id or self.trial or target.awaits_id):
            self._give_id(call)
        notation = self.machine.format.notation
        if target.reading is Reading.VALUE:
            self.reader = self._open_value(call, target, words, buffer.endswith("\r\n", 0, position))
        elif target.reading is Reading.LITERAL:
            if "KEY" in words:
                call.open_member(words["KEY"])
            self.reader = LiteralReader(notation.quote, "nested_quotes" in notation.tolerates)
        elif target.reading is Reading.ELEMENT:
            self.reader = self.elements = self.elements or ElementReader(call, notation.item)
            self.reader.open(words["KEY"])
        elif target.reading is Reading.INVALID:
            call.valid = False
            self.reader = _invalid_scanner(target, self.machine.quotes, 0)

    def _open_value(self, call: CallBuilder, state: CallState, words: Mapping[str, str], crlf: bool) -> TaggedValue:
        notation = self.machine.format.notation
        schema = call.open_member(words["KEY"], "wrapped_arguments" in notation.tolerates)
        if state.hole == "VALUE" and "TYPE" not in words:
            types = schema.types()
        else:
            types = STRING if state.hole == "STRING" or words.get("TYPE") == "string" else WRITTEN_JSON
        layout = state.layout.replace("\n", "\r\n") if crlf else state.layout
        return TaggedValue(call.write, types, layout, state.hole in notation.entities)

    def _take_element(self, transition: Transition, found: re.Match[str]) -> bool:
        if self.elements is None or self.state is None or "KEY" not in transition.groups:
            return False
        key = self._word("KEY", found[transition.groups["KEY"]], transition)
        if transition.action is Action.OPEN_ELEMENT:
            return self.elements.open(key)
        closed = (transition.action is Action.CLOSE_ELEMENT or len(self.elements.stack) > 1) and self.elements.close(
            key
        )
        if closed and not self.elements.stack:
            self._enter(self.state.after, found.end(found.lastgroup or 0), {}, found.string)
        return closed

    def _give_id(self, call: CallBuilder) -> None:
        call.id = fresh_id(self.machine.format.notation.ids, call.name, len(self.calls) - 1)

    def _claim(self, start: int, end: int) -> None:
        ranges = self.call_ranges
        ranges.append((ranges.pop()[0] if ranges and ranges[-1][1] == start else start, end))

    def _end_call(self, call: CallBuilder | None, position: int, cut_off: bool = False) -> None:
        self._claim(self.call_start, position)
        self.call = self.state = None
        if call is None:
            return
        if self.elements:
            self.elements.flush()
            self.elements = None
        if not call.id:
            self._give_id(call)
        call.close(call.valid and not cut_off)
        if cut_off:
            self.report("truncated_call", f"The output ends inside the arguments of {call.name!r}.")
        elif not call.valid:
            self.report("invalid_arguments", f"The arguments of {call.name!r} are not a valid JSON object.")

    def end_calls(self) -> None:
        """Rule 15, at the end of the output."""
        if self.state:
            if self.state.reading is Reading.VALUE:
                self.reader.cut_off()
            self._end_call(self.call, self.position, cut_off=self.state.reading is not Reading.INVALID)

    def cut_off(self, exits: Transitions, begun: Transition, buffer: str, start: int) -> bool:
        if self.state is None:
            return super().cut_off(exits, begun, buffer, start)
        if self.state.reading is not Reading.VALUE:
            return self.state.reading is Reading.BETWEEN
        closed = not begun.closer_forgotten and begun.action is Action.CALL and begun.opener
        if closed and closed.match(buffer, start):
            self.reader.close(False)
            self._enter(self.state.after, len(buffer) - 1, {}, buffer)
            return True
        return False

    # States

    def _read_between(self, buffer: str, position: int, end: int) -> int:
        exits = self._state().exits
        found = exits.match(buffer, position)
        stop = self.attempt(exits, found, buffer, position, end) if found else None
        return self._invalid(position, self.machine.quotes) if stop is None else stop

    def read_tagged(self, buffer: str, position: int, end: int) -> int:
        exits, reader = self._state().exits, self.reader
        found = exits.search(buffer, position)
        start = found.start() if found else end
        if start > position:
            reader.write(buffer[position:start])
        if not found:
            return end
        stop = self.attempt(exits, found, buffer, start, end)
        if stop is not None:
            return stop
        reader.write(buffer[start])
        return start + 1

    def read_json(self, buffer: str, position: int, end: int) -> int:
        state = self.state
        assert state
        keeps = self.call if state.reading is Reading.JSON else None
        if self.reader is None:
            # A failure costs as much as the buffer is long, so the standard scanner gets no second chance.
            if self._decodes_whole and (self.final or end - position > _TOKEN_LENGTH):
                if stop := value_end(buffer, position):
                    if keeps:
                        keeps.write(buffer[position:stop])
                    return self._value_ended(buffer, stop)
                self._decodes_whole = False
            brackets = "[]" if buffer[position] == "[" else "{}"
            self.reader = Scanner(
                ('"',), brackets, state.inner_exits.first_character if keeps and not self.trial else _NOT_JSON
            )
        scanner, write = self.reader, keeps.write if keeps else len
        while position < end:
            if scanner.is_stop(buffer, position):
                if self.trial or not keeps:
                    return self._invalid(position, ('"',))
                if (taken := self._try_closer(state.inner_exits, buffer, position, end)) is not None:
                    return taken
            stop = scanner.step(buffer, position, end, self.final, write)
            if not (scanner.depth or scanner.quote):
                return self._value_ended(buffer, stop, not keeps or is_json(str(keeps)))
            if stop == position:
                return ~position
            position = stop
        return end

    def _read_wrapped(self, buffer: str, position: int, end: int) -> int:
        call = self._call()
        if self.reader is None:
            self.reader = Unwrapper()
            return position + 1
        stop: int = self.reader.step(buffer, position, end, self.final, call.write)
        if not self.reader.closed:
            return stop if stop > position else ~position
        text = str(call)
        is_object = not text or (text.lstrip().startswith("{") and is_json(text.strip(" \t\r\n")))
        return self._value_ended(buffer, stop, self.reader.valid and is_object)

    def read_literal(self, buffer: str, position: int, end: int) -> int:
        reader = self.reader
        stop: int = reader.step(buffer, position, end, self.final, self._call().write, self._state().hole == "ARGS")
        if reader.failed:
            return self._invalid(position, self.machine.quotes, len(reader.stack))
        return self._value_ended(buffer, stop) if reader.done else stop if stop > position else ~position

    def _read_invalid(self, buffer: str, position: int, end: int) -> int:
        scanner = self.reader
        if scanner.is_stop(buffer, position):
            state = self._state()
            stop = self._try_closer(state.inner_exits if scanner.depth > 0 else state.exits, buffer, position, end)
            if stop is not None:
                return stop
        stop = scanner.step(buffer, position, end, self.final, self._call().write)
        return stop if stop > position else ~position

    def _try_closer(self, exits: Transitions, buffer: str, position: int, end: int) -> int | None:
        found = exits.match(buffer, position)
        return self.attempt(exits, found, buffer, position, end) if found else None

    def _value_ended(self, buffer: str, position: int, valid: bool = True) -> int:
        if not valid and not self.trial:
            return self._invalid(position, ('"',))
        if self.call:
            self.call.valid &= valid
        self._enter(self._state().after, position, {}, buffer)
        return position

    def _invalid(self, position: int, quotes: tuple[str, ...], depth: int = 0) -> int:
        """Rule 16: the rest of the arguments is kept as it stands, up to the call's closer."""
        if self.trial:
            return self.fail_trial(self.trial, position)
        if self.call is None:  # the arguments were whole, and a key after them went wrong
            self._enter(self.place, position, {}, "")
            return position
        if self.elements:
            self.elements.flush()
        self._enter(self._state().find_invalid(), position, {}, "")
        self.reader = _invalid_scanner(self._state(), quotes, depth)
        return position

    def _state(self) -> CallState:
        assert self.state
        return self.state

    def _call(self) -> CallBuilder:
        assert self.call
        return self.call


_READERS: dict[Reading, Callable[[Any, str, int, int], int]] = {
    Reading.BETWEEN: CallStream._read_between,
    Reading.VALUE: CallStream.read_tagged,
    Reading.ELEMENT: CallStream.read_tagged,
    Reading.JSON: CallStream.read_json,
    Reading.SKIP: CallStream.read_json,
    Reading.WRAPPED: CallStream._read_wrapped,
    Reading.LITERAL: CallStream.read_literal,
    Reading.INVALID: CallStream._read_invalid,
}


def _invalid_scanner(state: CallState, quotes: tuple[str, ...], depth: int) -> Scanner:
    return Scanner(quotes, "{}[]()" if quotes else "", state.exits.first_character, depth)


def _offered_prefix(name: str, tools: Mapping[str, Any]) -> str:
    """`f.anything` means the offered `f`, for a model whose prompt lists that tool as `f.*`."""
    prefixes = (name[:n] for n in range(len(name) - 1, 0, -1) if name[n] == ".")
    return next((prefix for prefix in prefixes if prefix in tools), name)
