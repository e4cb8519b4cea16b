"""The fast paths: a delta in which no event can happen costs one look-up in a cache.

They hold no rule of their own. The first time that a state meets a delta, the owners of the rules are asked: the
state's transitions and the end tokens, whether any markup can begin in it; a scratch field or value reader, what
becomes of it. Deltas are mostly tokens, and few tokens make up most text, so the answer is remembered.

A path returns None for any other delta, which then takes the slow path. Before that, `commit` tells the buffer, the
field and the value reader what has happened meanwhile. A path withholds text only by leaving it `deferred`. That
cannot change a result, since it only moves a cut between deltas.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any

from ...message import Delta, ToolCallDelta
from ..compile.end_tokens import EndTokens
from ..compile.patterns import MARKS
from ..compile.states import CLOSING, Reading, Transitions
from ..shared import Shared
from ..values.reader import Mode, ValueReader
from .buffer import Buffer
from .call_reader import CallReader
from .calls import Calls
from .fields import Fields, split_certain

_MOST_DEFERRED = 200  # it is copied with each delta, so a flood takes the slow path
_LONGEST_REMEMBERED = 80
_MOST_REMEMBERED = 8192
_find_mark = re.compile(f"[{MARKS}]").search

# A dataclass's own __init__ costs as much as the rest of a fast path.
blank_delta: Callable[[], Delta] = functools.partial(object.__new__, Delta)
_blank_call: Callable[[], ToolCallDelta] = functools.partial(object.__new__, ToolCallDelta)


class DeltaCache(dict[str, Any], Shared):
    """What each delta comes to, in the state that these transitions leave. None means the slow path."""

    def __init__(self, transitions: Transitions, ending: EndTokens) -> None:
        self.transitions = transitions
        self.ending = ending

    @classmethod
    def of(cls, transitions: Transitions, ending: EndTokens, *details: Any) -> Any:
        key = (cls, *details)
        if key not in transitions.caches:
            transitions.caches[key] = cls(transitions, ending, *details)
        return transitions.caches[key]

    def __missing__(self, text: str) -> Any:
        answer = self.judge(text)
        if len(text) <= _LONGEST_REMEMBERED:
            if len(self) >= _MOST_REMEMBERED:
                self.clear()
            self[text] = answer
        return answer

    def judge(self, text: str) -> Any:
        raise NotImplementedError

    def is_notable(self, text: str) -> bool:
        """Whether it may end the turn, or has a token's mark, which only the slow path takes out."""
        return bool(not text or self.ending.may_begin_in(text) or _find_mark(text))


class _TrimmedText(DeltaCache):
    """Gives the text to hand out, and the whitespace to defer."""

    def judge(self, text: str) -> tuple[str, str] | None:
        return None if self.is_notable(text) or self.transitions.search(text, 0) else self.split(text)

    def split(self, text: str) -> tuple[str, str]:
        return split_certain(text)


class _KeptText(_TrimmedText):
    def split(self, text: str) -> tuple[str, str]:
        return text, ""


class _BegunMarkup(DeltaCache):
    """Says whether a text, after one character of context, is the start of a transition and no more."""

    def judge(self, text: str) -> bool:
        found: Any = len(text) < _MOST_DEFERRED and self.transitions.match(text + "\0", 1)
        return bool(found) and found.end(found.lastgroup) > len(text)


class _ValueText(DeltaCache):
    """For a reader in one mode, with some text deferred. Gives the JSON to hand out, and the cache that follows."""

    def __init__(
        self, transitions: Transitions, ending: EndTokens, kind: type[ValueReader], mode: Mode, deferred: str
    ) -> None:
        super().__init__(transitions, ending)
        self.kind, self.mode, self.deferred = kind, mode, deferred

    def judge(self, text: str) -> tuple[str, _ValueText] | None:
        reader = self.kind([])
        reader.mode = self.mode
        text = self.deferred + text
        if self.is_notable(text) or not reader.is_plain(text):
            return None
        if reader.ends_at_markup and self.transitions.search(text, 0):
            return None
        rest = text[reader.read(text, final=False) :]
        if reader.done or reader.failed or reader.mends or not reader.valid or reader.mode is None or len(rest) > 1:
            return None
        json_text = "".join(reader.out)
        if json_text.rstrip().endswith("}"):  # the call decides when that can be handed out
            return None
        return json_text, _ValueText.of(self.transitions, self.ending, self.kind, reader.mode, rest)


FastPath = Callable[["FastPaths", str], Delta | None]


class FastPaths:
    __slots__ = (
        "_before", "_buffer", "_cache", "_call", "_call_reader", "_calls", "_ending", "_fields", "_in_reasoning",
        "deferred", "path", "uncommitted",
    )  # fmt: skip
    _cache: Any
    _call: Any
    _before: str  # the character of context, and what the buffer withholds
    _in_reasoning: bool

    def __init__(self, ending: EndTokens, buffer: Buffer, fields: Fields, calls: Calls, reader: CallReader) -> None:
        self._ending = ending
        self._buffer = buffer
        self._fields = fields
        self._calls = calls
        self._call_reader = reader
        self.path: FastPath = slow  # a plain function, so that nothing here refers to itself
        self.deferred = ""
        self.uncommitted: list[str] = []  # output that has been dealt with

    def commit(self) -> None:
        """Brings the slow path's state up to date. What is deferred stays so."""
        if not self.uncommitted:
            return
        text = "".join(self.uncommitted)
        self.uncommitted.clear()
        if value := self._call_reader.value:
            value.mode = self._cache.mode
            self.deferred = self._cache.deferred
            text = text.removesuffix(self.deferred)
            self.path = slow
            if value.ends_at_markup:
                self._call_reader.note_text(text)
        else:
            self._fields.open.extend(text)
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
            if state.reading is Reading.BETWEEN:
                self._wait_for(state.transitions)
            else:
                self._choose_value(state.transitions)
        elif fields.at_edge:
            self._wait_for(fields.edge_transitions() if fields.open.trims else None)
        else:
            kind = _TrimmedText if fields.open.trims else _KeptText
            self._cache = kind.of(fields.state.running, self._ending)
            self._in_reasoning = fields.state.reasoning
            self.path = _after_withheld_text if fields.open.pending else _text

    def _choose_value(self, transitions: Transitions) -> None:
        value, call = self._call_reader.value, self._calls.open
        mode = value.mode if value and call and value.out is call.fresh and not (call.fresh or call.held) else None
        if mode is None:
            self.path = slow
        else:
            self._call = call
            self._cache = _ValueText.of(transitions, self._ending, type(value), mode, "")
            self.path = _value

    def _wait_for(self, transitions: Transitions | None, withheld: str = "") -> None:
        if transitions is None:
            self.path = slow
        else:
            self._cache = _BegunMarkup.of(transitions, self._ending)
            self._before = ("\n" if self._buffer.context == "\n" else " ") + withheld
            self.path = _markup

    def _try_markup(self, text: str) -> Delta | None:
        """A delta that is not plain may be the start of a transition."""
        if not text or text[0].isspace():
            return None
        transitions = self._cache.transitions
        self.commit()
        self._wait_for(transitions)
        return _markup(self, text)


def slow(paths: FastPaths, text: str) -> None:
    """The path of a state that has no fast one."""


def _markup(paths: FastPaths, text: str) -> Delta | None:
    deferred = paths.deferred + text
    if not paths._cache[paths._before + deferred]:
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
    if not body:
        if len(paths.deferred) > _MOST_DEFERRED:
            return None
        paths.deferred += space
        return Delta()
    body = paths.deferred + body
    paths.deferred = space
    paths.uncommitted.append(body)
    delta = blank_delta()
    delta.tool_calls = ()
    if paths._in_reasoning:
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
    return Delta(reasoning=field.take()) if paths._in_reasoning else Delta(content=field.take())


def _value(paths: FastPaths, text: str) -> Delta | None:
    answer = paths._cache[text]
    if answer is None:
        return paths._try_markup(text) if paths._cache.kind.ends_at_markup else None
    arguments, paths._cache = answer
    paths.uncommitted.append(text)
    if not arguments:
        return Delta()
    call = paths._call
    call.sent.append(arguments)
    more, delta = _blank_call(), blank_delta()
    more.index = call.index
    more.arguments = arguments
    more.id = more.name = None
    delta.reasoning = delta.content = ""
    delta.tool_calls = (more,)
    return delta
