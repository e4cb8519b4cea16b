"""The fast paths: a delta in which no event can happen costs one look-up in a cache of its state (delta_caches.py).

A path returns None for any other delta, which goes on to known_events.py, and from there to the slow path. Before that,
`commit` tells the buffer, the field and the value reader what has happened meanwhile. A path withholds text only by
leaving it `deferred`. That cannot change a result, since it only moves a cut between deltas.

    plain_tokens            a token that a field takes whole. It is the commonest, so `Parser.parse_delta` holds it.
    _text                   any other reasoning or content
    _after_withheld_text    the same, while the field withholds whitespace or a stray closer
    markup                  the start of a transition
    _value                  a value whose reader has a mode, so that its JSON can be looked up
    _after_withheld_brace   the same, while the call withholds a brace that may be its last
    _open_value             a tagged value or an element whose type is still open, so that nothing is handed out
    literal, slow           none: these two refuse every delta
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ...message import Delta, ToolCallDelta
from ..compile.states import BETWEEN, CLOSING, Transitions
from ..shared import Shared
from ..values.literals import LiteralReader
from .buffer import Buffer
from .call_reader import CallReader
from .calls import CallBuilder, Calls
from .delta_caches import BEGUN, MOST_DEFERRED, BegunMarkup, DeltaCaches, PlainText, ValueText
from .fields import Fields
from .plain_tokens import PlainTokens

# A dataclass's own __init__ costs as much as the rest of a fast path.
blank_delta: Callable[[], Delta] = functools.partial(object.__new__, Delta)
_blank_call: Callable[[], ToolCallDelta] = functools.partial(object.__new__, ToolCallDelta)

FastPath = Callable[["FastPaths", str], Delta | None]


class FastPaths:
    __slots__ = (
        "_before",
        "_buffer",
        "_cache",
        "_caches",
        "_call",
        "_call_reader",
        "_calls",
        "_fields",
        "_room",
        "deferred",
        "in_reasoning",
        "path",
        "plain_tokens",
        "uncommitted",
    )  # fmt: skip
    _cache: Any
    _call: Any
    _before: str  # the character of context, and what the buffer withholds
    in_reasoning: bool
    _room: int  # for so many more characters, the value reader is sure to write nothing

    def __init__(self, caches: DeltaCaches, buffer: Buffer, fields: Fields, calls: Calls, reader: CallReader) -> None:
        self._caches = caches
        self._buffer = buffer
        self._fields = fields
        self._calls = calls
        self._call_reader = reader
        self.path: FastPath = slow  # a plain function, so that nothing here refers to itself
        self.plain_tokens: PlainTokens | None = None  # only on the path `_text`
        self.deferred = ""
        self.uncommitted: list[str] = []  # output that has been dealt with

    def delta(self) -> Delta:
        """What the fields and the calls have not handed out yet."""
        reasoning, content = self._fields.reasoning, self._fields.content
        delta = blank_delta()
        delta.reasoning = reasoning.take() if reasoning.fresh else ""
        delta.content = content.take() if content.fresh else ""
        delta.tool_calls = self._calls.deltas() if self._calls.all else ()
        return delta

    def hand_over(self) -> str:
        """Gives the turn back to the slow path, with the text that is deferred."""
        if self.uncommitted:
            self.commit()
        deferred, self.deferred = self.deferred, ""
        self.path, self.plain_tokens = slow, None
        return deferred

    def commit(self) -> None:
        """Brings the slow path's state up to date. What is deferred stays so."""
        if not self.uncommitted:
            return
        text = "".join(self.uncommitted)
        self.uncommitted.clear()
        value = self._call_reader.value
        if value is None:
            self._fields.open.extend(text)
        elif self.path is _open_value:
            value.step(text, 0, len(text), final=False)
        else:
            value.mode = self._cache.mode
            self.deferred = self._cache.deferred
            text = text.removesuffix(self.deferred)
            self.path = slow
        if value and value.ends_at_markup:
            self._call_reader.note_text(text)
        if text:
            self._buffer.skip(text)

    def choose(self) -> None:
        """Sets `path` for the state that the slow path has left."""
        buffer, fields, state = self._buffer, self._fields, self._call_reader.state
        if buffer.checkpoint:
            self.path = slow
        elif buffer.withheld:
            self._wait_for(buffer.awaited if len(buffer.withheld) == 1 else None, buffer.withheld[0])
        elif state is CLOSING:
            self._wait_for(fields.edge_transitions())
        elif state is not None:
            if state.reading is BETWEEN:
                self._wait_for(state.transitions)
            else:
                self._choose_value(state.transitions)
        elif fields.at_edge:
            self._wait_for(fields.edge_transitions() if fields.open.trims else None)
        else:
            self._cache = self._caches[PlainText, fields.state.running, fields.open.trims]
            self.in_reasoning = fields.state.reasoning
            if fields.open.pending:
                self.path = _after_withheld_text
            else:
                self.path, self.plain_tokens = _text, self._cache.tokens

    def _choose_value(self, transitions: Transitions) -> None:
        value, call = self._call_reader.value, self._calls.open
        if not (value and call and value.out is call.fresh) or call.fresh or call.fault or call.is_pseudo:
            self.path = slow
        elif (mode := value.mode) is not None:
            self._cache = self._caches[ValueText, transitions, type(value), mode, ""]
            self._follow_call(call)
        elif (room := value.silent_length) is not None:
            self._room = room
            self._cache = self._caches[PlainText, transitions, False]
            self.path = _open_value
        else:
            self._call, self.path = call, literal if isinstance(value, LiteralReader) else slow

    def _follow_call(self, call: CallBuilder) -> None:
        self._call = call
        self.path = _after_withheld_brace if call.held else _value

    def _wait_for(self, transitions: Transitions | None, withheld: str = "") -> None:
        if transitions is None:
            self.path = slow
        else:
            self._cache = self._caches[BegunMarkup, transitions]
            self._before = ("\n" if self._buffer.context == "\n" else " ") + withheld
            self.path = markup

    def _try_markup(self, text: str) -> Delta | None:
        """A delta that is not plain may be the start of a transition."""
        transitions = self._cache.transitions
        if text[:1] not in transitions.initials or text[0].isspace():
            return None
        self.commit()
        self.plain_tokens = None
        self._wait_for(transitions)
        return markup(self, text)

    def _ask_call(self, json_text: str) -> Delta:
        """The call decides what of this JSON can be handed out."""
        self._call.fresh.append(json_text)
        delta = self._call_delta()
        self._follow_call(self._call)
        return delta

    def _call_delta(self) -> Delta:
        delta = empty_delta()
        if arguments := self._call.take():
            delta.tool_calls = (ToolCallDelta(self._call.index, arguments),)
        return delta


def slow(paths: FastPaths, text: str) -> None:
    """The path of a state that has no fast one."""


class _NoStream(FastPaths, Shared):
    """For a parser whose stream is not open."""

    def __init__(self) -> None:
        self.plain_tokens = None


NO_STREAM: FastPaths = _NoStream()


def literal(paths: FastPaths, text: str) -> None:
    """Between the strings of a Python or brace value, nothing can be looked up. known_events.py reads on from here."""


def empty_delta() -> Delta:
    delta = blank_delta()
    delta.reasoning = delta.content = ""
    delta.tool_calls = ()
    return delta


def markup(paths: FastPaths, text: str) -> Delta | None:
    deferred = paths.deferred + text
    if paths._cache[paths._before + deferred] is not BEGUN:
        return None
    paths.deferred = deferred
    delta = blank_delta()
    delta.reasoning = delta.content = ""
    delta.tool_calls = ()
    return delta


def _text(paths: FastPaths, text: str) -> Delta | None:
    answer = paths._cache[text]
    if answer is None:
        return paths._try_markup(text)
    body, space = answer
    if body:
        body = paths.deferred + body
        paths.deferred = space
        paths.uncommitted.append(body)
    elif len(paths.deferred) > MOST_DEFERRED:
        return None
    else:
        paths.deferred += space
    if paths.path is _text:
        paths.plain_tokens = paths._cache.tokens  # a parser takes them away while its text and ids are not level
    delta = blank_delta()
    delta.tool_calls = ()
    if paths.in_reasoning:
        delta.reasoning, delta.content = body, ""
    else:
        delta.reasoning, delta.content = "", body
    return delta


def _after_withheld_text(paths: FastPaths, text: str) -> Delta | None:
    """The field withholds something, which visible text releases."""
    answer = paths._cache[text]
    if answer is None or not answer[0]:
        return _text(paths, text)
    field, body = paths._fields.open, paths.deferred + answer[0]
    field.write(body, paths._buffer.length)
    paths._buffer.skip(body)
    paths.deferred = answer[1]
    paths.path = _after_withheld_text if field.pending else _text
    return Delta(field.take()) if paths.in_reasoning else Delta("", field.take())


def _value(paths: FastPaths, text: str) -> Delta | None:
    answer = paths._cache[text]
    if answer is None:
        return paths._try_markup(text) if paths._cache.kind.ends_at_markup else None
    arguments, withheld, paths._cache = answer
    paths.uncommitted.append(text)
    if not arguments:
        return paths._ask_call(withheld) if withheld else empty_delta()
    call = paths._call
    call.sent.append(arguments)
    more, delta = _blank_call(), blank_delta()
    more.index = call.index
    more.arguments = arguments
    more.id = more.name = None
    delta.reasoning = delta.content = ""
    delta.tool_calls = (more,)
    return delta


def _after_withheld_brace(paths: FastPaths, text: str) -> Delta | None:
    answer = paths._cache[text]
    if answer is None:
        return _value(paths, text)
    arguments, withheld, paths._cache = answer
    paths.uncommitted.append(text)
    return paths._ask_call(arguments or withheld)


def _open_value(paths: FastPaths, text: str) -> Delta | None:
    if paths._cache[text] is None:
        return paths._try_markup(text)
    paths.uncommitted.append(text)
    paths._room -= len(text)
    delta = blank_delta()
    delta.reasoning = delta.content = ""
    delta.tool_calls = ()
    if paths._room < 0:
        paths.commit()
        value = paths._call_reader.value
        if value and not value.out:
            paths._room = value.silent_length or 0
        else:
            delta.tool_calls = paths._calls.deltas()
            paths._choose_value(paths._cache.transitions)
    return delta


VALUE_PATHS = (_value, _after_withheld_brace)
