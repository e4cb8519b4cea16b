"""The fast paths. Each handles a delta in which nothing can happen, and hands any other to `Stream.step`."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from ..message import Delta, ToolCallDelta
from .json_text import quoted
from .patterns import one_of
from .states import Reading, Stage
from .text_stream import TextStream

if TYPE_CHECKING:
    from .stream import Stream


def choose(stream: Stream) -> None:
    """Sets the lane for the stream's state, and the `alarm` that finds what the lane cannot handle."""
    stream.lane = type(stream).step
    state, reader = stream.state, stream.reader
    if stream.held or stream.trial or stream.ending.holding:
        return
    if state is None:
        if stream.read is TextStream.read_running:
            stream.lane, stream.alarm = _text, stream.place.exits(Stage.RUNNING).search
    elif stream.call is None or reader is None or stream.call.wrapped is not None:
        return
    elif state.reading in (Reading.VALUE, Reading.ELEMENT):
        stream.lane, stream.alarm = _tagged, state.exits.search
    elif state.reading is Reading.JSON:
        ends = stream.machine.ending.first_characters
        stream.lane = _json
        stream.alarm = (
            _unsafe_in_json_string(ends) if reader.quote else _any_of(ends + '"{}' + state.inner_exits.first_characters)
        )
    elif state.reading is Reading.LITERAL and reader.quote:
        stream.lane, stream.alarm = _string, _any_of(stream.machine.ending.first_characters + reader.quote[0] + "\\")


@functools.lru_cache(maxsize=256)
def _any_of(characters: str) -> Callable[[str], object]:
    return re.compile(f"[{one_of(characters)}]").search


@functools.lru_cache(maxsize=256)
def _unsafe_in_json_string(characters: str) -> Callable[[str], object]:
    plain = rf'[^"\\\0-\x1f{one_of(characters)}]*'
    return re.compile(rf"(?!{plain}(?:\\[^\0-\x1f{one_of(characters)}]{plain}){{0,1000}}\Z)").match


def _text(stream: Stream, text: str) -> Delta:
    if stream.alarm(text) or not text:
        return stream.step(text)
    field, start = stream.field, stream.position
    stream.last = text
    stream.position = start + len(text)
    if field.pending or text.rstrip() is not text:
        field.write(text, start)
        text = field.take()
    else:
        field.parts.append(text)
        field.end = stream.position
    return Delta("", text) if field.indents else Delta(text)


def _json(stream: Stream, text: str) -> Delta:
    if stream.alarm(text) or not text:
        return stream.step(text)
    stream.position += len(text)
    stream.calls[-1].parts.append(text)
    return Delta("", "", (ToolCallDelta(len(stream.calls) - 1, text),))


def _string(stream: Stream, text: str) -> Delta:
    if stream.alarm(text) or not text:
        return stream.step(text)
    stream.position += len(text)
    text = quoted(text)[1:-1]
    stream.calls[-1].parts.append(text)
    return Delta("", "", (ToolCallDelta(len(stream.calls) - 1, text),))


def _tagged(stream: Stream, text: str) -> Delta:
    if stream.alarm(text) or not text:
        return stream.step(text)
    stream.last = text
    stream.position += len(text)
    stream.reader.write(text)
    call = stream.calls[-1]
    return Delta("", "", (ToolCallDelta(len(stream.calls) - 1, call.take()),)) if call.fresh else Delta()
