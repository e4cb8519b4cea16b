"""The fast path for events that have been met before.

Well-formed calls repeat a few pieces of markup, and finding out what each one is costs more than acting on it. So the
caches (delta_caches.py) also say which transition a text completes, and where a JSON value ends. This file hands that
to the readers, which act as they would after reading the text. What follows an event in its delta is looked up in the
state that the event leads to. In `}}\\n`, one brace ends the value, one closes the record, and the newline is deferred.

Where the text is not known, or a reader has a question about it, the rest of the delta takes the slow path. That only
moves a cut between deltas.
"""

from __future__ import annotations

from typing import Any

from ...message import Delta
from ..compile.states import CLOSING, CallTransition
from ..values.literals import LiteralReader
from .buffer import Buffer
from .call_reader import CallReader
from .calls import Calls
from .delta_caches import BEGUN, MOST_DEFERRED, NO_MARKUP, DeltaCaches, KnownEnd, KnownTransition, PlainText, ValueText
from .fast_paths import VALUE_PATHS, FastPaths, empty_delta, literal, markup, slow
from .fields import Fields
from .quotation import QuotingReader


class EventPaths(FastPaths):
    __slots__ = ("_text_reader",)

    def __init__(
        self,
        caches: DeltaCaches,
        buffer: Buffer,
        fields: Fields,
        calls: Calls,
        call_reader: CallReader,
        text_reader: QuotingReader,
    ) -> None:
        super().__init__(caches, buffer, fields, calls, call_reader)
        self._text_reader = text_reader

    def take_events(self, text: str) -> Delta | str:
        """For a delta that `path` has refused. Returns its `Delta`, or the text that is left for the slow path."""
        if self.path is not markup:
            if self.path is literal or (self.path in VALUE_PATHS and self._cache.kind is LiteralReader):
                outcome = self._read_literal(text)
                if not isinstance(outcome, str) or self._call_reader.value:
                    return outcome
                text = outcome
                self.choose()
            elif self.path in VALUE_PATHS and (end := self._cache.ends[text]):
                text = self._end_value(end)
        while self.path is markup:
            known: Any = self._cache[self._before + self.deferred + text] if text else BEGUN
            if known is BEGUN:
                self.deferred += text
                return self.delta()
            if known is NO_MARKUP:
                return self._read_as_text(text)
            if not (known and self._take(known)):
                break
            text = known.rest
            if self._call_reader.value or known.opens_json:
                return self._begin_value(text)
            self.choose()
        return text

    def _take(self, known: KnownTransition) -> bool:
        """False where a reader has to look at the text."""
        buffer, fields, reader, transition = self._buffer, self._fields, self._call_reader, known.transition
        start = buffer.length - len(buffer.withheld[0]) if buffer.withheld else buffer.length
        buffer.base, buffer.index, text = start, 0, known.text
        words = known.words
        if known.is_conditional and isinstance(transition, CallTransition):
            words = dict(words)
            if not reader.allows(transition, words):
                return False
        if reader.state is CLOSING:
            if not isinstance(transition, CallTransition):
                return False
            reader.before_closer(self._cache.transitions, transition, known.markup[0])
        if reader.state is None:
            if not (fields.at_edge or known.begins_with_marker):
                return False
            if self._text_reader.may_be_quoted(transition, known.space or buffer.context):
                return False
            if known.space and not fields.space_is_markup:
                fields.open.write(known.space, start)
                buffer.base, text = start + len(known.space), known.markup
        elif reader.value and not (reader.value.ends_at_markup and known.begins_with_marker and not known.space):
            return False
        buffer.withheld.clear()
        buffer.length, buffer.context, self.deferred = start + len(known.text), text[-1], ""
        if isinstance(transition, CallTransition):
            reader.follow(transition, words, text, len(text))
        else:
            self._text_reader.switch(transition)
        return True

    def _read_as_text(self, text: str) -> Delta | str:
        """For a delta that shows that no transition begins with what is deferred."""
        reader = self._call_reader
        if self._buffer.withheld or (reader.state and not reader.value):
            return text
        if reader.state is None and self._fields.at_edge:
            return self._begin_text(text)
        if not self.deferred:
            return text
        unread, self.deferred = self.deferred + text, ""
        self.choose()
        delta = self.path(self, unread)
        return unread if delta is None else delta

    def _begin_text(self, text: str) -> Delta | str:
        """For the first visible text after a marker."""
        fields, unread = self._fields, self.deferred + text
        if not self._caches[PlainText, fields.state.running, fields.open.trims].is_plain(unread):
            return text
        self.deferred, fields.at_edge = "", False
        fields.open.write(unread, self._buffer.length)
        self._buffer.skip(unread)
        delta = self.delta()
        self.choose()
        return delta

    def _begin_value(self, text: str) -> Delta | str:
        """For the rest of the delta in which a value has opened."""
        reader, call = self._call_reader, self._calls.open
        self.path = slow
        if not text:
            delta = self.delta()
            self.choose()
            return delta
        if reader.value or not (reader.state and call) or call.fault or call.is_pseudo:
            return text
        value = reader.open_json(text[0])
        answer = self._caches[ValueText, reader.state.transitions, type(value), value.mode, ""][text]
        if answer is None:
            return text
        certain, withheld, self._cache = answer
        call.fresh.append(certain or withheld)
        self.uncommitted.append(text)
        delta = self.delta()
        self._follow_call(call)
        return delta

    def _read_literal(self, text: str) -> Delta | str:
        """No markup can end a Python or brace value, so its reader can have the delta without the buffer."""
        if self.uncommitted:
            self.commit()
        reader, value, unread = self._call_reader, self._call_reader.value, self.deferred + text
        if value is None or len(unread) > MOST_DEFERRED or self._caches.ending.may_begin_in(unread):
            return text
        stop = value.read(unread, final=False)
        if stop:
            self._buffer.skip(unread[:stop])
        if value.done or value.failed:
            self._buffer.base, self._buffer.index, self.deferred = self._buffer.length, 0, ""
            reader.end_value()
            return unread[stop:]
        delta = self._call_delta() if value.out else empty_delta()
        self.deferred, self.path = unread[stop:], literal
        if not self.deferred and value.mode is not None:
            self.choose()
        return delta

    def _end_value(self, end: KnownEnd) -> str:
        """Returns what follows the value."""
        self._call.fresh.append(end.json_text)
        self.uncommitted.append(end.text)
        self._cache = end.cache
        self.commit()
        self._buffer.base, self._buffer.index = self._buffer.length, 0
        self._call_reader.end_value()
        self.choose()
        return end.rest
