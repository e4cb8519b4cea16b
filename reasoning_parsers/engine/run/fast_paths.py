"""The fast paths. Each handles a delta in which nothing can happen, and hands any other to `Stream.step`.

A fast_path withholds text by leaving it `deferred`. That cannot change a result: it only moves a cut between deltas.
Deltas are mostly tokens, and few tokens make up most text, so what a state's pattern says of one is remembered.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ...message import Delta, ToolCallDelta
from ..compile.patterns import MARKS, one_of
from ..compile.states import CallState, Reading, Stage, Transitions
from ..values.json_text import escaped
from ..values.literals import string_piece
from .text_stream import TextStream

if TYPE_CHECKING:
    from .stream import Stream

Lane = Callable[["Stream", str], Delta]

_MOST_UNREAD = 200  # it is copied with each delta, so a flood takes the full path
_LONGEST_REMEMBERED = 80
_MOST_REMEMBERED = 8192
_find_mark = re.compile(f"[{MARKS}]").search
_ALARM = ("", "")
# A dataclass's own __init__ costs as much as the rest of a fast_path.
blank_delta: Callable[[], Delta] = functools.partial(object.__new__, Delta)
_blank_call: Callable[[], ToolCallDelta] = functools.partial(object.__new__, ToolCallDelta)


class DeltaCache(dict[str, Any]):
    def __init__(self, judge: Callable[[str], Any]) -> None:
        self._judge = judge

    def __missing__(self, text: str) -> Any:
        verdict = self._judge(text)
        if len(text) <= _LONGEST_REMEMBERED:
            if len(self) >= _MOST_REMEMBERED:
                self.clear()
            self[text] = verdict
        return verdict


def _verdicts(exits: Transitions, judge: Callable[[Transitions, str], Any]) -> Any:
    try:
        return exits.verdicts[judge]
    except KeyError:
        return exits.verdicts.setdefault(judge, DeltaCache(functools.partial(judge, exits)))


def _is_notable(exits: Transitions, text: str) -> bool:
    """Whether a transition may begin in it, or it has a token's mark, which only the full path takes out."""
    return bool(exits.search(text) or _find_mark(text))


def choose(stream: Stream) -> Lane | None:
    """The fast_path for the stream's state, if it has one."""
    state, held = stream.state, stream.held
    if stream.ending.holding:
        return None
    if held:
        return _wait_for(stream, stream.awaited, held[0]) if stream.awaited and len(held) == 1 else None
    if state is not None:
        choose_in_call = None if stream.trial else _CALL_LANES.get(state.reading)
        return choose_in_call(stream, state) if choose_in_call else None
    field = stream.field
    if stream.read is not TextStream.read_running:
        return _wait_for(stream, stream.edge_exits(), "") if field.trims else None
    stream.exits = exits = stream.place.exits[Stage.RUNNING]
    stream.verdicts = _verdicts(exits, _split_space if field.trims else _keep_space)
    return _text_after_space if field.pending else _text


# Part of a transition


def _is_unfinished(exits: Transitions, text: str) -> bool:
    found: Any = len(text) < _MOST_UNREAD and exits.match(text + "\0", 1)
    return bool(found) and found.end(found.lastgroup) > len(text)


def _wait_for(stream: Stream, exits: Transitions, held: str) -> Lane:
    stream.verdicts = _verdicts(exits, _is_unfinished)
    stream.before_deferred = ("\n" if stream.last[-1] == "\n" else " ") + held
    return _waiting


def _waiting(stream: Stream, text: str) -> Delta:
    deferred = stream.deferred + text
    if not stream.verdicts[stream.before_deferred + deferred]:
        return stream.step(text)
    stream.deferred = deferred
    delta = blank_delta()
    delta.reasoning = delta.content = ""
    delta.tool_calls = ()
    return delta


def _alarmed(stream: Stream, text: str) -> Delta:
    if not text or text[0].isspace():
        return stream.step(text)
    stream.settle()
    stream.fast_path = _wait_for(stream, stream.exits, "")
    return _waiting(stream, text)


# Reasoning and content


def _split_space(exits: Transitions, text: str) -> tuple[str, str]:
    return _ALARM if _is_notable(exits, text) else (body := text.rstrip(), text[len(body) :])


def _keep_space(exits: Transitions, text: str) -> tuple[str, str]:
    return _ALARM if _is_notable(exits, text) else (text, "")


def _text(stream: Stream, text: str) -> Delta:
    body, space = stream.verdicts[text]
    if not body:
        if not space or len(stream.deferred) > _MOST_UNREAD:
            return _alarmed(stream, text)
        stream.deferred += space
        return Delta()
    body = stream.deferred + body
    stream.deferred = space
    stream.run.append(body)
    delta = blank_delta()
    delta.tool_calls = ()
    if stream.place.reasoning:
        delta.reasoning, delta.content = body, ""
    else:
        delta.reasoning, delta.content = "", body
    return delta


def _text_after_space(stream: Stream, text: str) -> Delta:
    """The field withholds something, which this delta may release."""
    if not stream.verdicts[text][0]:
        return _text(stream, text)
    text, stream.deferred = stream.deferred + text, ""
    stream.field.write(text, stream.position)
    stream.last = text
    stream.position += len(text)
    if not stream.field.pending:
        stream.fast_path = _text
    return stream.delta()


# Arguments


def _more_arguments(stream: Stream, arguments: str) -> Delta:
    call: Any = stream.call
    call.parts.append(arguments)
    more, delta = _blank_call(), blank_delta()
    more.index = call.index
    more.arguments = arguments
    more.id = more.name = None
    delta.reasoning = delta.content = ""
    delta.tool_calls = (more,)
    return delta


@functools.lru_cache(maxsize=256)
def _json_verdicts(stops: str, ends: str) -> dict[str, DeltaCache]:
    """For text that only opens and closes strings: what to pass on, the quote left open, what is deferred, and
    the verdicts for that state."""
    outside, plain = rf'[^"{{}}{one_of(stops + ends)}]*', rf'[^"\\\0-\x1f{one_of(ends)}]*'
    string = rf'"{plain}(?:\\[^\0-\x1f{one_of(ends)}]{plain}){{0,64}}'
    harmless = re.compile(rf'{outside}(?:{string}"{outside}){{0,64}}(?:{string}(\\?))?').fullmatch

    def judge(before: str, text: str) -> tuple[str, str, str, DeltaCache] | None:
        if _find_mark(text) or not (found := harmless(before + text)):
            return None
        quote, deferred = ("", "") if found[1] is None else ('"', found[1])
        return (before[1:] + text).removesuffix(deferred), quote, deferred, states[quote + deferred]

    states = {before: DeltaCache(functools.partial(judge, before)) for before in ("", '"', '"\\')}
    return states


def _choose_json(stream: Stream, state: CallState) -> Lane | None:
    if stream.reader is None:
        return None
    stream.verdicts = _json_verdicts(state.inner_exits.firsts, stream.machine.ending.firsts)[stream.reader.quote]
    return _json


def _json(stream: Stream, text: str) -> Delta:
    verdict = stream.verdicts[text]
    if verdict is None:
        return stream.step(text)
    text, stream.reader.quote, stream.deferred, stream.verdicts = verdict
    stream.position += len(text)
    return _more_arguments(stream, text) if text else Delta()


@functools.lru_cache(maxsize=256)
def _literal_verdicts(ends: str, quote: str, has_escapes: bool) -> DeltaCache:
    notable = re.compile(f"[{MARKS}{one_of(ends)}]").search
    return DeltaCache(lambda text: None if notable(text) else string_piece(text, quote, has_escapes))


def _choose_literal(stream: Stream, state: CallState) -> Lane | None:
    reader = stream.reader
    if not reader.quote:
        return None
    stream.verdicts = _literal_verdicts(stream.machine.ending.firsts, reader.quote[0], reader.has_escapes)
    return _literal


def _literal(stream: Stream, text: str) -> Delta:
    whole = stream.deferred + text
    if (verdict := stream.verdicts[whole]) is None:
        return stream.step(text)
    arguments, stream.deferred = verdict
    stream.position += len(whole) - len(stream.deferred)
    return _more_arguments(stream, arguments) if arguments else Delta()


def _escape(exits: Transitions, text: str) -> str:
    return "" if _is_notable(exits, text) else escaped(text)


def _choose_element(stream: Stream, state: CallState) -> Lane | None:
    stream.verdicts = _verdicts(state.exits, _escape)
    return _element if stream.reader.streaming else None


def _element(stream: Stream, text: str) -> Delta:
    if not (arguments := stream.verdicts[text]):
        return stream.step(text)
    stream.position += len(text)
    return _more_arguments(stream, arguments)


def _split_newline(exits: Transitions, text: str) -> tuple[str, str, str] | None:
    """A tagged value's text, that text escaped, and a last newline, which may be layout."""
    body = text.removesuffix("\n")
    return None if not text or _is_notable(exits, text) else (body, escaped(body), text[len(body) :])


def _choose_value(stream: Stream, state: CallState) -> Lane | None:
    stream.exits, stream.verdicts = state.exits, _verdicts(state.exits, _split_newline)
    return None if stream.calls[-1].wrapped is not None else _value_lane(stream.reader)


def _value_lane(value: Any) -> Lane:
    return _value if value.tail or not value.is_plain else _string_value if value.is_string else _withheld_value


def _value(stream: Stream, text: str) -> Delta:
    if not stream.verdicts[text]:
        return _alarmed(stream, text)
    stream.last = text
    stream.position += len(text)
    stream.reader.write(text)
    stream.fast_path = _value_lane(stream.reader)
    return stream.delta()


def _string_value(stream: Stream, text: str) -> Delta:
    verdict = stream.verdicts[text]
    if verdict is None:
        return _alarmed(stream, text)
    body, arguments, newline = verdict
    if stream.deferred:
        body, arguments = "\n" + body, "\\n" + arguments
    stream.deferred = newline
    if not body:
        return Delta()
    stream.last = body
    stream.position += len(body)
    return _more_arguments(stream, arguments)


def _withheld_value(stream: Stream, text: str) -> Delta:
    value, verdict = stream.reader, stream.verdicts[text]
    if verdict is None:
        return _alarmed(stream, text)
    body, stream.deferred = stream.deferred + verdict[0], verdict[2]
    if body:
        stream.last = body
        stream.position += len(body)
        value.withhold(body)
        if value.is_string:
            stream.fast_path = _string_value
            return stream.delta()
    return Delta()


_CALL_LANES: dict[Reading, Callable[[Stream, CallState], Lane | None]] = {
    Reading.BETWEEN: lambda stream, state: _wait_for(stream, state.exits, ""),
    Reading.JSON: _choose_json,
    Reading.LITERAL: _choose_literal,
    Reading.ELEMENT: _choose_element,
    Reading.VALUE: _choose_value,
}
