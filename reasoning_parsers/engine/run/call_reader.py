"""Reads the calls of a turn: it finds their transitions, and gives each value to its reader.

It has the buffer while `state` is set. What an event does is in call_progress.py. Where no transition matches, it asks
repairs.py before it gives up.
"""

from __future__ import annotations

from typing import Any

from .. import problems
from ..compile.patterns import skip_space
from ..compile.states import (
    BETWEEN,
    CLOSING,
    INVALID,
    JSON,
    SKIP,
    Action,
    CallState,
    CallTransition,
    ElementTransition,
    TextTransition,
    Transition,
    Transitions,
)
from ..values.json_text import value_end
from ..values.reader import ValueReader
from ..values.scanner import JsonReader
from ..values.tagged import TaggedReader
from .call_progress import CallProgress
from .markup_reader import REFUSED, TAKEN, WAITING, Attempt
from .repairs import Place
from .value_end import Ending
from .window import Undecided, Window
from .words import Words, decode_word, fit_request, may_be_refused, read_words, remove_quotes, slips_in

_TOKEN_LENGTH = 16  # a buffer this short hardly holds whole arguments
_LONGEST_MARKUP = 1024  # of what is kept of the last transition, to know a repeat of it


class CallReader(CallProgress):
    __slots__ = ()

    def read(self) -> bool:
        state, value = self.state, self.value
        assert state
        try:
            if state is CLOSING:
                return self._read_closing()
            if state.reading is BETWEEN:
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
        """What follows whole arguments. Anything but a closer is left to the text reader."""
        buffer = self.buffer
        transitions, visible = self._fields.edge_transitions(), skip_space(buffer.text, buffer.index).end()
        if visible == buffer.end and not buffer.final:
            buffer.awaited = transitions
            return False
        window = Window.of(buffer)
        found = window.transition(transitions, visible) if visible < buffer.end else None
        if found and isinstance(found.transition, CallTransition):
            self.before_closer(transitions, found.transition, buffer.text[visible])
        else:
            place = Place(transitions, self._markup)
            found = self._closing.recover(window, found, self._fields.state, place, self._last_value)
        if found and self.state is CLOSING and self.take(*found):
            buffer.index = found.stop
        else:
            self._calls.seal()
            self.state = None
        return True

    # Values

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
        buffer = self.buffer
        # A failure costs as much as the buffer is long, so the standard scanner gets no second chance.
        if self._decodes_whole and (buffer.final or buffer.end - buffer.index > _TOKEN_LENGTH):
            if stop := value_end(buffer.text, buffer.index):
                self._json_out(state).append(buffer.text[buffer.index : stop])
                buffer.index, self._markup = stop, ""
                self._enter(state.after, stop)
                return True
            self._decodes_whole = False
        self.open_json(buffer.text[buffer.index])
        return True

    def _read_value(self, state: CallState, value: ValueReader) -> bool:
        """A value that ends by itself, or arguments that have gone wrong."""
        buffer = self.buffer
        text, end = buffer.text, buffer.end
        while True:
            start = buffer.index
            if value.may_end_at(text, start) and (outcome := self._read_markup_in(state, value)) is not REFUSED:
                return outcome is TAKEN
            buffer.index = stop = value.step(text, start, end, final=buffer.final)
            if value.done or value.failed:
                self.end_value()
                return True
            if not start < stop < end:
                return False

    def _read_markup_in(self, state: CallState, value: ValueReader) -> Attempt:
        """At a place where markup could end a value before it has ended by itself."""
        buffer = self.buffer
        text, start = buffer.text, buffer.index
        if state.reading is INVALID:
            closer = self._lookahead.closer_before_next_line(Window.of(buffer), state)
            if closer and self.take(closer.transition, closer.match, start):
                return TAKEN
        if self.unnamed or state.reading is SKIP:
            if isinstance(value, JsonReader) and value.in_string:
                return REFUSED
            self._give_up(('"',))
            return TAKEN
        inside = value.encloses(text[start]) or state.reading is JSON
        transitions = state.inner_transitions if inside else state.transitions
        return self.attempt(transitions, transitions.match(text, start))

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
        buffer, calls = self.buffer, self._calls
        words, was_quoted = {}, False
        if transition.groups or transition.implied:
            named = not transition.begins and calls.is_named
            words = read_words(self._machine, calls.tools, transition, found, named=named)
            was_quoted = remove_quotes(words, calls.arguments.schema)
        if may_be_refused(transition, self._notation) and not self.allows(transition, words):
            return False
        markup = buffer.text[buffer.index : stop][-_LONGEST_MARKUP:]
        slips = slips_in(transition, markup, was_quoted=was_quoted) if words or transition.mend else ()
        self.follow(transition, words, markup, stop, slips, found)
        return True

    def allows(self, transition: CallTransition, words: Words) -> bool:
        """Whether the request and the text so far let a transition count. It may add to the `words`."""
        notation, is_unnamed = self._notation, transition.begins and not transition.confirms
        if (words or transition.implied) and not fit_request(words, transition, notation, self._calls):
            return False
        if transition.only_offered:
            if notation.bare_direct and self.buffer.position > 0 and self._fields.are_unused:
                return False
            if (is_unnamed or self.unnamed) and "MEMBER" in words and not self._records.is_own(words):
                return False
        return not is_unnamed or self.buffer.position >= self._no_unnamed_before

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

    # The end of the output

    def cut_off(self, transitions: Transitions, begun: Transition) -> bool:
        state, value, buffer = self.state, self.value, self.buffer
        assert state
        if not isinstance(value, TaggedReader):
            return state.reading is BETWEEN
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
