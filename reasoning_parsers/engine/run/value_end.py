"""Finds the end of a tagged value once markup has turned up in it (rules 17 and 30).

A value with no markup streams, and ends at its closer. From the first marker that is not that closer, the rest is
withheld, and searched with one question: is this markup the value's own, or the call's?

What the value opens and closes itself is data, so openers and closers are counted. A closer of the value that balances
nothing, and that the call can go on from, is the end. Any other place at which the value could have ended is only a
*candidate*, since a later closer may show that it was data:

    Cork <p=days>2</p></call>              the call closes while the value is open, so it had ended at `<p=days>`
    Write <p=days>2</p> here</p></call>    the value closes, so all of it is data

The search keeps the first candidate. It returns to it when the call's closers end the output or precede the next call,
or when the output ends some way after them.
"""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

from ... import limits
from ..compile.patterns import MARKS
from ..compile.states import CallState, CallTransition
from ..values.slips import MISSING_CLOSER
from .buffer import Buffer
from .lookahead import Lookahead, Passage
from .repairs import EditKind, Place, Repair, Repairs, end_of_repeats
from .window import Window

_CLOSING_TAG = re.compile(rf"(?:[<{MARKS}](?:/[^<>\n{MARKS}]{{0,64}}>?)?)?")
_PLAIN_TAG = re.compile(rf"(?:[<{MARKS}][^<>\n={MARKS}]{{0,64}}>?)?")
_AROUND_A_MENTION = " `'\""
_SHORTEST_PART = 3  # of a closer, that is more likely markup than data


@dataclass(frozen=True, slots=True)
class Ending:
    """The markup from `start` to `stop` in the output ends the value. With no transition, it repeats its opener."""

    start: int
    stop: int
    transition: CallTransition | None = None
    match: re.Match[str] | None = None
    closer_forgotten: bool = False
    mends_value: bool = False  # the slip was in this value's own closer
    is_tie: bool = False  # it could as well have ended elsewhere


@dataclass(slots=True)
class OpenValue:
    state: CallState
    key: str
    opener: str  # the markup before it
    text: list[str]  # as the model wrote it


class _Tag(NamedTuple):
    text: str
    parts_before: int  # of the value's text
    followed_at: int


class ValueEndSearch:
    """One search. It consumes the buffer, for which the caller has set a checkpoint."""

    def __init__(self, value: OpenValue, buffer: Buffer, lookahead: Lookahead, repairs: Repairs) -> None:
        self._value = value
        self._state = value.state
        self._buffer = buffer
        self._lookahead = lookahead
        self._repairs = repairs
        self._markers = lookahead.markers
        self._begins_at = buffer.position
        self._depth = 0  # of the openers of values
        self._open_calls: Counter[str] = Counter()  # by closer
        self._candidate: Ending | None = None
        self._candidate_is_nested = False
        self._call_has_closed = False  # since the candidate
        self._has_rival = False  # a parameter that the schema does not bear out may have begun
        self._is_tie = False
        self._first_markup: int | None = None
        self._stray_tag: _Tag | None = None  # a closing tag that is not like the value's
        self.own_closer_end: int | None = None  # of the last closer in the value that could have been its own

    def read(self) -> Ending | None:
        """Searches the rest of the buffer. It may raise `Undecided`, and then goes on from the same place next time."""
        buffer = self._buffer
        while found := self._state.transitions.search(buffer.text, buffer.index):
            start = found.start()
            self._consume(start)
            window = Window.of(buffer)
            outcome = self._at_closer(window) or self._at_call_closers(window) or self._at_other_markup(window)
            if isinstance(outcome, Ending):
                return replace(outcome, is_tie=outcome.is_tie or self._is_tie)
            self._consume(outcome)
        self._consume(buffer.end)
        return None

    def at_output_end(self) -> Ending | None:
        if self._candidate and self._call_has_closed:
            return replace(self._candidate, is_tie=self._candidate.is_tie or self._is_tie)
        return None

    def has_markup_before(self, ending: Ending) -> bool:
        tag = self._stray_tag
        if ending.mends_value and tag and tag.followed_at == ending.start and not self._is_balanced(tag):
            return True
        return self._first_markup is not None and self._first_markup < ending.start

    def _consume(self, index: int) -> None:
        self._value.text.append(self._buffer.text[self._buffer.index : index])
        self._buffer.index = index

    # Each of these gives the ending, or the index to go on from, or None if that markup does not stand at the window's
    # start. It asks the window all its questions before it changes anything.

    def _at_closer(self, window: Window) -> Ending | int | None:
        stop = window.match(self._state.exits.pair.closer, window.start)
        if not stop:
            return None
        regular = window.transition(self._state.transitions.regular, window.start)
        ending = None
        if regular and isinstance(regular.transition, CallTransition):
            ending = Ending(
                self._position(window.start), self._position(regular.stop), regular.transition, regular.match
            )
        if self._depth:
            passage = self._lookahead.follow(window, self._state.transitions, window.start) if ending else None
            if ending and passage and (passage.closes or self._may_be_next(passage)):
                self._propose(replace(ending, is_tie=self._has_rival))
            self._depth -= 1
        elif ending:
            return ending
        else:
            next_part_fails = window.match(self._markers.any_marker, stop) and not window.match(
                self._markers.any_closer, stop
            )
            repair = self._repair(window)
            if repair and repair.is_confirmed:
                return self._mended(repair, mends_value=repair.edit.kind is EditKind.REPEATED or self._call_has_closed)
            self._is_tie = self._is_tie or bool(repair or next_part_fails) or self._repairs.is_spent
            if self._has_layout_of_closer(window, stop):
                self.own_closer_end = self._position(stop)
        self._note_markup()
        return stop

    def _has_layout_of_closer(self, window: Window, stop: int) -> bool:
        """Whether the closer that ends at `stop` stands as the format writes it, and not as prose would mention it."""
        if self._state.exits.written_closer.endswith("\n"):
            return window.text[stop] in "\r\n"
        return window.text[stop] not in _AROUND_A_MENTION

    def _at_call_closers(self, window: Window) -> Ending | int | None:
        closed, stop = self._run_of_call_closers(window, window.start)
        if not closed:
            return None
        unbalanced = Counter(closed) - self._open_calls
        ends_example = not unbalanced or any(self._open_calls[name] for name in unbalanced)
        is_suspect = unbalanced and not self._closes_again(window, closed, stop)
        ending = self._forgotten_before_closers(window) if is_suspect else None
        if ends_example and self._candidate_is_nested:
            self._candidate, self._candidate_is_nested = None, False
        if ending:
            return self._candidate or ending
        if is_suspect and self._candidate:
            self._call_has_closed, self._candidate_is_nested = True, False
        self._open_calls -= Counter(closed)
        self._note_markup()
        return stop

    def _at_other_markup(self, window: Window) -> Ending | int:
        start = window.start
        opens_value = window.match(self._state.exits.pair.opener, start)
        opened = self._call_openers(window)
        marker_end = window.match(self._markers.any_marker, start)
        is_markup = opens_value or opened or marker_end
        may_be_closer = not is_markup or (
            marker_end and self._state.exits.pair.name.startswith(window.text[start:marker_end])
        )
        if repeat := self._repeated_opener(window):
            return repeat
        passage = self._lookahead.after_missing_closer(window, self._state)
        if passage and passage.key is not None:
            self._at_parameter(window, passage)
            return passage.end
        if may_be_closer and (ending := self._garbled_closer(window)):
            return ending
        if not is_markup:
            return start + 1
        if opens_value:
            self._at_value_opener(window)
        self._open_calls.update(opened)
        self._note_markup()
        return start + 1

    def _at_value_opener(self, window: Window) -> None:
        """Straight before a new parameter, it may be the value's closer without its slash."""
        tag = window.run(_PLAIN_TAG, window.start)
        if tag.endswith(">") and not (self._depth or self._open_calls or self._candidate):
            rest = replace(window, start=window.skip_space(window.start + len(tag)))
            passage = self._lookahead.after_missing_closer(rest, self._state)
            if passage and self._lookahead.opens_new_parameter(passage):
                self._propose(self._forgotten(window, passage))
        self._depth += 1

    def _at_parameter(self, window: Window, passage: Passage) -> None:
        is_mention = window.text[window.start - 1] in _AROUND_A_MENTION or window.startswith(" ", passage.end)
        is_new = self._lookahead.opens_new_parameter(passage)
        if not self._open_calls:
            if is_new and not self._depth:
                self._propose(self._forgotten(window, passage))
            elif not is_mention and (is_new or not self._depth):
                self._has_rival = True
        self._depth += 1
        self._note_markup()

    # Endings

    def _repeated_opener(self, window: Window) -> Ending | int | None:
        """Rule 30: a marker that is directly repeated counts once, unless the value goes on to close it."""
        opener = self._value.opener.rstrip()
        if self._buffer.position > self._begins_at or "".join(self._value.text).strip("\r\n"):
            return None
        for found in self._markers.any_marker.find_all(opener):
            text = opener[found.start() :].lstrip()
            if (stop := end_of_repeats(window, text, window.start)) > window.start:
                parameter = self._lookahead.after_missing_closer(window, self._state)
                stop = max(stop, parameter.end) if parameter else stop  # with its layout
                # After the repeat the value may be of another kind, such as CDATA.
                changes_kind = parameter is not None and parameter.hole != self._state.hole
                ending = Ending(self._position(window.start), self._position(stop), is_tie=changes_kind)
                if not (parameter or window.match(self._state.exits.pair.opener, window.start)):
                    return ending
                self._propose(ending)
                self._depth += 1
                self._note_markup()
                return stop
        return None

    def _garbled_closer(self, window: Window) -> Ending | None:
        if self._depth or self._open_calls or self._candidate or self._is_tie:
            return None
        text = window.run(_CLOSING_TAG, window.start)
        tag = _Tag(text, len(self._value.text), self._position(window.skip_space(window.start + len(text))))
        repair = self._repair(window)
        if not (repair and repair.is_confirmed):
            self._stray_tag = tag
        elif not (repair.passage.closes or self._lookahead.opens_new_parameter(repair.passage)):
            self._is_tie = True
        elif not self._is_balanced(tag):
            ending = self._mended(repair, mends_value=True)
            if repair.passage.closes or repair.edit.kind is EditKind.REPEATED:
                return ending
            self._propose(ending)
        return None

    def _is_balanced(self, tag: _Tag) -> bool:
        """Whether the value has opened this XML tag itself."""
        text, name = "".join(self._value.text[: tag.parts_before]), re.escape(tag.text[2:].rstrip("> "))
        return bool(name) and len(re.findall(rf"<{name}(?![\w:.-])", text)) > len(re.findall(rf"</{name}>", text))

    def _forgotten_before_closers(self, window: Window) -> Ending | None:
        passage = self._lookahead.after_missing_closer(window, self._state)
        return self._forgotten(window, passage) if passage and self._lookahead.ends_call(window, passage) else None

    def _forgotten(self, window: Window, passage: Passage) -> Ending:
        transition, match, stop = passage.first
        assert isinstance(transition, CallTransition)
        transition = replace(transition, mend=MISSING_CLOSER)
        start = self._position(window.start)
        ending = Ending(start, self._position(stop), transition, match, closer_forgotten=True, mends_value=True)
        # Only the first candidate counts, and asking for each would not be linear.
        return replace(ending, is_tie=not self._candidate and self._ends_in_part_of_closer())

    def _ends_in_part_of_closer(self) -> bool:
        closer = self._state.exits.written_closer.strip()
        end = "".join(self._value.text).rstrip()
        return any(end.endswith(closer[:length]) for length in range(_SHORTEST_PART, len(closer)))

    def _mended(self, repair: Repair, *, mends_value: bool) -> Ending:
        start = self._buffer.position
        ending = Ending(start, start + repair.length, repair.transition, repair.passage.first.match)
        is_tie = repair.edit.kind is EditKind.GARBLED and self._ends_in_part_of_closer()
        return replace(ending, mends_value=mends_value, is_tie=is_tie)

    def _repair(self, window: Window) -> Repair | None:
        place = Place(self._state.transitions, key=self._value.key, value_closer=self._state.exits.written_closer)
        return self._repairs.find(window, place)

    def _propose(self, ending: Ending) -> None:
        if not self._candidate:
            self._candidate, self._candidate_is_nested = ending, bool(self._open_calls)

    def _may_be_next(self, passage: Passage) -> bool:
        return self._lookahead.opens_new_parameter(passage) or not self._lookahead.schema(passage).declared

    # Counting

    def _closes_again(self, window: Window, closed: list[str], index: int) -> bool:
        """Whether the value's closer follows, and then these closers once more. The call then has no slip at all."""
        stop = window.match(self._state.exits.pair.closer, index)
        return stop is not None and set(closed) <= set(self._run_of_call_closers(window, stop)[0])

    def _run_of_call_closers(self, window: Window, index: int) -> tuple[list[str], int]:
        closed: list[str] = []
        while len(closed) < limits.MARKER_REPEATS:
            stops = ((pair.name, window.match(pair.closer, index)) for pair in self._markers.call_pairs)
            name, stop = next((found for found in stops if found[1]), ("", None))
            if not stop:
                break
            closed.append(name)
            index = stop
        return closed, index

    def _call_openers(self, window: Window) -> list[str]:
        """The closers that markup at the window's start would take to balance."""
        pairs = self._markers.call_pairs
        # A tag that only resembles a call's begins no example, and must not use up the real call's closer.
        is_marker = window.match(self._markers.any_marker, window.start)
        opened = [pair.name for pair in pairs if is_marker and window.match(pair.opener, window.start)]
        unpaired = [pair.name for pair in pairs if not pair.opener and not self._open_calls[pair.name]]
        if unpaired and self._lookahead.follow(window, self._state.exits.call_starts, window.start):
            opened += unpaired
        return opened

    def _note_markup(self) -> None:
        if self._first_markup is None:
            self._first_markup = self._buffer.position

    def _position(self, index: int) -> int:
        return self._buffer.base + index
