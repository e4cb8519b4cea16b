"""The fast paths. Each handles a delta in which nothing can happen, and hands any other to `Stream.step`.

A lane withholds text by leaving it `unread`. That cannot change a result: it only moves a cut between deltas.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..message import Delta, ToolCallDelta
from .json_text import quoted
from .patterns import one_of
from .states import CallState, Reading, Stage
from .text_stream import TextStream

if TYPE_CHECKING:
    from .stream import Stream

Lane = Callable[["Stream", str], Delta]
_MOST_UNREAD = 200  # it is copied with each delta, so a flood takes the full path
_RUNNING = Stage.RUNNING


def choose(stream: Stream) -> Lane | None:
    """The lane for the stream's state. It sets the `alarm`, which finds what that lane cannot handle."""
    state = stream.state
    if stream.ending.holding:
        return None
    if stream.held:
        if stream.awaited is None or len(stream.held) > 1:
            return None
        stream.alarm = stream.awaited.match
        return _waiting
    if state is not None:
        return None if stream.trial else _CALL_LANES.get(state.reading, _no_lane)(stream, state)
    if stream.read is not TextStream.read_running:
        return None
    stream.alarm = stream.place.exits(_RUNNING).search
    return _text_after_space if stream.field.pending else _text


def _text(stream: Stream, text: str) -> Delta:
    if stream.alarm(text):
        return stream.step(text)
    field = stream.field
    if stream.unread or text.rstrip() is not text or not text:
        if len(stream.unread) > _MOST_UNREAD:
            return stream.step(text)
        whole = stream.unread + text
        text = whole.rstrip() if field.trims else whole
        stream.unread = whole[len(text) :]
        if not text:
            return Delta()
    field.parts.append(text)
    stream.last = text
    field.end = stream.position = stream.position + len(text)
    return Delta("", text) if field.indents else Delta(text)


def _text_after_space(stream: Stream, text: str) -> Delta:
    if stream.alarm(text) or not text:
        return stream.step(text)
    field = stream.field
    field.write(text, stream.position)
    stream.last = text
    stream.position += len(text)
    if not field.pending:
        stream.lane = _text
    if not field.fresh:
        return Delta()
    return Delta("", field.take()) if field.indents else Delta(field.take())


def _waiting(stream: Stream, text: str) -> Delta:
    """Part of a hop has come."""
    buffer = f"{stream.last[-1]}{stream.held[0] if stream.held else ''}{stream.unread}{text}\0"
    found = len(buffer) < _MOST_UNREAD and stream.alarm(buffer, 1)
    if found and found.end(found.lastgroup) == len(buffer):
        stream.unread += text
        return Delta()
    return stream.step(text)


def _no_lane(stream: Stream, state: CallState) -> None:
    return None


def _choose_between(stream: Stream, state: CallState) -> Lane:
    stream.alarm = state.exits.match
    return _waiting


# JSON, which is passed on as it stands


@functools.lru_cache(maxsize=256)
def _json_patterns(stops: str, ends: str) -> tuple[Callable[[str], Any], Callable[[str], Any]]:
    """What finds any character of note, and what matches text that only opens and closes strings."""
    outside, plain = rf'[^"{{}}{one_of(stops + ends)}]*', rf'[^"\\\0-\x1f{one_of(ends)}]*'
    string = rf'"{plain}(?:\\[^\0-\x1f{one_of(ends)}]{plain}){{0,64}}'
    harmless = rf'{outside}(?:{string}"{outside}){{0,64}}(?:{string}(?:(?P<open>)|(?P<escape>\\)))?'
    return re.compile(rf'["\\{{}}\0-\x1f{one_of(stops + ends)}]').search, re.compile(harmless).fullmatch


def _choose_json(stream: Stream, state: CallState) -> Lane | None:
    if stream.reader is None:
        return None
    stream.alarm, stream.harmless = _json_patterns(state.inner_exits.first_characters, stream.machine.ending.firsts)
    return _json


def _json(stream: Stream, text: str) -> Delta:
    if stream.alarm(text) or stream.unread or not text:
        scanner, whole = stream.reader, stream.unread + text
        found = stream.harmless(scanner.quote + whole)
        if not found:
            return stream.step(text)
        scanner.quote = '"' if found.lastgroup else ""
        stream.unread, text = ("\\", whole[:-1]) if found.lastgroup == "escape" else ("", whole)
        if not text:
            return Delta()
    stream.position += len(text)
    calls = stream.calls
    calls[-1].parts.append(text)
    return Delta("", "", (ToolCallDelta(len(calls) - 1, text),))


# Strings that have to be escaped


@functools.lru_cache(maxsize=256)
def _any_of(characters: str) -> Callable[[str], Any]:
    return re.compile(f"[{one_of(characters)}]").search


def _choose_literal(stream: Stream, state: CallState) -> Lane | None:
    if not stream.reader.quote:
        return None
    stream.alarm = _any_of(stream.machine.ending.firsts + stream.reader.quote[0] + "\\")
    return _string


def _choose_element(stream: Stream, state: CallState) -> Lane | None:
    stream.alarm = state.exits.search
    return _string if stream.reader.streaming else None


def _string(stream: Stream, text: str) -> Delta:
    if stream.alarm(text) or not text:
        return stream.step(text)
    stream.position += len(text)
    text, calls = quoted(text)[1:-1], stream.calls
    calls[-1].parts.append(text)
    return Delta("", "", (ToolCallDelta(len(calls) - 1, text),))


def _choose_value(stream: Stream, state: CallState) -> Lane | None:
    stream.alarm = state.exits.search
    value = stream.reader
    if stream.calls[-1].wrapped is not None:
        return None
    return _value if value.tail or not value.is_plain else _string_value if value.is_string else _withheld_value


def _value(stream: Stream, text: str) -> Delta:
    if stream.alarm(text) or not text:
        return stream.step(text)
    stream.last = text
    stream.position += len(text)
    value, calls = stream.reader, stream.calls
    value.write(text)
    if value.is_plain and not value.tail:
        stream.lane = _string_value if value.is_string else _withheld_value
    return Delta("", "", (ToolCallDelta(len(calls) - 1, calls[-1].take()),)) if calls[-1].fresh else Delta()


def _string_value(stream: Stream, text: str) -> Delta:
    if stream.alarm(text) or not text:
        return stream.step(text)
    if stream.unread or text[-1] == "\n":
        text = stream.unread + text
        stream.unread, text = ("\n", text[:-1]) if text[-1] == "\n" else ("", text)
        if not text:
            return Delta()
    stream.last = text
    stream.position += len(text)
    text, calls = quoted(text)[1:-1], stream.calls
    calls[-1].parts.append(text)
    return Delta("", "", (ToolCallDelta(len(calls) - 1, text),))


def _withheld_value(stream: Stream, text: str) -> Delta:
    value = stream.reader
    size = value.size + len(text)
    if stream.alarm(text) or not text or size > value.recheck or text[-1] == "\n":
        stream.lane = _value
        return _value(stream, text)
    value.held.append(text)
    value.size, stream.last = size, text
    stream.position += len(text)
    return Delta()


_CALL_LANES: dict[Reading, Callable[[Stream, CallState], Lane | None]] = {
    Reading.BETWEEN: _choose_between,
    Reading.JSON: _choose_json,
    Reading.LITERAL: _choose_literal,
    Reading.ELEMENT: _choose_element,
    Reading.VALUE: _choose_value,
}
