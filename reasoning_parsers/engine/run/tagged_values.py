"""Reads the values that only markup can end: tagged values, and elements (rules 17, 18, 30 and 33)."""

from __future__ import annotations

from ... import limits
from ...grammar.settings import Notation
from ...schema.types import STRING
from .. import problems
from ..compile.machine import Machine
from ..compile.states import CallState, ElementTransition
from ..values import slips
from ..values.elements import ElementReader
from ..values.flat_elements import FlatElementReader
from ..values.tagged import ANY_SPACE, TaggedReader, fits, written_types
from .buffer import Buffer
from .calls import CallBuilder, Calls
from .lookahead import Lookahead
from .repairs import Repairs
from .value_end import Ending, OpenValue, ValueEndSearch
from .window import Found, Window
from .words import Words


class TaggedValues:
    """The tagged value that is open, and the search for its end, if one is under way."""

    __slots__ = (
        "_buffer", "_calls", "_is_mended", "_lookahead", "_machine", "_read_again", "_repairs", "open", "reader",
        "search",
    )  # fmt: skip
    open: OpenValue
    reader: TaggedReader

    def __init__(self, machine: Machine, buffer: Buffer, calls: Calls, lookahead: Lookahead, repairs: Repairs) -> None:
        self._machine = machine
        self._buffer = buffer
        self._calls = calls
        self._lookahead = lookahead
        self._repairs = repairs
        self.search: ValueEndSearch | None = None
        self._is_mended = False
        self._read_again = 0  # so many characters, after searches that went past the end of their value

    def begin(self, state: CallState, words: Words, opener: str, *, is_mended: bool) -> TaggedReader:
        notation, arguments = self._machine.format.notation, self._calls.arguments
        schema = arguments.open_member(words["KEY"], may_be_wrapper="wrapped_arguments" in notation.tolerates)
        written = None
        if state.hole != "VALUE" or "TYPE" in words:
            written = "string" if state.hole == "STRING" or words.get("TYPE") == "string" else "json"
        layout = state.layout.replace("\n", "\r\n") if opener.endswith("\r\n") else state.layout
        self.open, self._is_mended = OpenValue(state, words["KEY"], opener, []), is_mended
        types = written_types(schema, written)
        layout = ANY_SPACE if notation.trims_values else layout
        self.reader = TaggedReader(arguments.out, types, layout, entities=state.hole in notation.entities)
        return self.reader

    @property
    def has_text(self) -> bool:
        return any(part.strip() for part in self.open.text)

    def close(self, start: int) -> None:
        """Ends the value, which began at the position `start`."""
        reader, calls = self.reader, self._calls
        reader.close()
        if reader.too_deep:
            calls.report(problems.DEEP_VALUE, start)
        if not reader.valid:
            calls.invalidate(problems.UNBALANCED_VALUE)
        if self.open.state.ends_with_output and not self.has_text:  # with no closer, nothing says that it is meant
            calls.invalidate(problems.INVALID_ARGUMENTS)
        for mend in reader.mends:
            calls.report_mend(slips.mended(mend), start)

    def begin_search(self) -> bool:
        """False where this turn's searches have cost too much. The call is then incomplete, and the markup data."""
        buffer = self._buffer
        if self._read_again > limits.SEARCH_PASSES * (buffer.position + limits.REPAIR_LOOKAHEAD):
            self._calls.invalidate(problems.AMBIGUOUS_VALUE)
            return False
        buffer.set_checkpoint(buffer.index)
        self.search = ValueEndSearch(self.open, buffer, self._lookahead, self._repairs)
        return True

    def end_search(self, ending: Ending | None) -> None:
        """Gives the value its text up to the ending, or all that there is, and leaves the buffer's index there."""
        buffer, search, call = self._buffer, self.search, self._calls.open
        assert search and call
        self.search, reached = None, buffer.position
        buffer.rewind()
        stop = ending.start - buffer.base if ending else buffer.end
        if stop > buffer.index:
            self.reader.step(buffer.text, buffer.index, stop, final=buffer.final)
        if ending and search.own_closer_end is not None:
            self._note_swallowed(buffer.text[search.own_closer_end - buffer.base : stop])
        buffer.index = stop
        self._read_again += reached - buffer.position
        if ending is None:
            return
        if search.has_markup_before(ending):
            call.holds_markup = True
            if ending.mends_value or self._is_mended:
                call.invalidate(problems.AMBIGUOUS_VALUE)
        if ending.is_tie:
            call.invalidate(problems.AMBIGUOUS_VALUE)
        if ending.transition is None:
            self._calls.report_mend(slips.REPEATED_OPENER)
            self.reader.drop_layout()
            self.open, self._is_mended = OpenValue(self.open.state, self.open.key, "", []), True

    def _note_swallowed(self, rest: str) -> None:
        """What follows a closer inside the value may be the next parameter, if that turns out not to be given."""
        arguments = self._calls.arguments
        later = [key for key in arguments.schema.declared_after(self.open.key) if key not in arguments.keys]
        if rest := rest.strip():
            arguments.may_be_swallowed.update(key for key in later if fits(rest, arguments.schema.member(key).types()))


class ElementTags:
    """Decides what each tag inside an element is. Its reader keeps the tree."""

    __slots__ = (
        "_calls",
        "_counted",
        "_has_markup",
        "_lookahead",
        "_open_calls",
        "_unclosed",
        "may_mend_closer",
        "reader",
        "text",
    )

    def __init__(self, reader: ElementReader, calls: Calls, lookahead: Lookahead) -> None:
        self.reader = reader
        self._calls = calls
        self._lookahead = lookahead
        self.text: list[str] = []  # since the last tag
        self.may_mend_closer = True
        self._unclosed = 0  # tags with the key of the innermost element, which are its text
        self._has_markup = False  # in the argument that is open
        self._open_calls = 0  # the tags of example calls that the text has opened, and not closed
        self._counted = 0  # so many parts of the text have been searched for those

    def open_argument(self, key: str) -> None:
        self._clear_text()
        self._unclosed, self._has_markup = 0, False
        self.reader.open(key)

    def take(self, transition: ElementTransition, key: str, *, begins_line: bool) -> bool:
        """False where the tag is text."""
        is_taken = self._take_opener(key) if transition.opens else self._take_closer(transition, key)
        if is_taken:
            self._clear_text()
        else:
            self._note_markup()
            if not transition.opens and self._is_in_tree:
                self._calls.invalidate(problems.AMBIGUOUS_VALUE)
        return is_taken

    @property
    def _is_in_tree(self) -> bool:
        """Whether the innermost element cannot be a string, so that a closer in it cannot be text."""
        return "string" not in self.reader.stack[-1].schema.types()

    def _note_markup(self) -> None:
        if call := self._calls.open:
            call.holds_markup = self._has_markup = True

    def end_without_closer(self, window: Window, state: CallState) -> Found | None:
        """The call's closer, if it stands here in an argument that lacks its own. That is then supplied."""
        after = state.after
        if not (self._is_in_plain_argument() and isinstance(after, CallState)):
            return None
        passage = self._lookahead.follow(window, after.transitions, window.start)
        if not (passage and self._lookahead.ends_call(window, passage)):
            return None
        self._supply_closer()
        return passage.first

    def finish(self, call: CallBuilder) -> None:
        """Writes what is withheld of the call's arguments, which have ended."""
        self.reader.flush()
        if not self.reader.valid:
            call.invalidate()

    def _clear_text(self) -> None:
        self.text.clear()
        self._open_calls = self._counted = 0

    def _count_example_calls(self) -> None:
        text, self._counted = "".join(self.text[self._counted :]), len(self.text)
        for pair in self._lookahead.markers.call_pairs:
            if pair.opener:
                self._open_calls += len(list(pair.opener.find_all(text))) - len(list(pair.closer.find_all(text)))

    def _is_in_plain_argument(self) -> bool:
        self._count_example_calls()
        is_in_example = self._unclosed or self._open_calls > 0
        return len(self.reader.stack) == 1 and self.reader.stack[0].is_scalar and not is_in_example

    def _take_opener(self, key: str) -> bool:
        innermost, arguments = self.reader.stack[-1], self._calls.arguments
        if key == innermost.key and innermost.is_scalar and not (any(self.text) or self._unclosed):
            self._calls.report_mend(slips.REPEATED_OPENER)
            self.may_mend_closer = False  # a closer that is repeated too would show both to be data
            return True
        is_new_parameter = key not in arguments.keys and arguments.schema.declares(key)
        if is_new_parameter and self._is_in_plain_argument():
            self._supply_closer()
            self.open_argument(key)
            return True
        if key == innermost.key and innermost.schema.types() == STRING:
            self._unclosed += 1
        return self.reader.open(key)

    def _take_closer(self, transition: ElementTransition, key: str) -> bool:
        stack = self.reader.stack
        if key == stack[-1].key and self._unclosed:
            self._unclosed -= 1
            return False
        if stack[-1].children and stack[-1].children[-1].key == key != stack[-1].key and not "".join(self.text).strip():
            self._calls.report_mend("a repeated closer counts once")
            return True
        return not (transition.before_text and len(stack) == 1) and self.reader.close(key)

    def _supply_closer(self) -> None:
        self._calls.report_mend(slips.MISSING_CLOSER)
        markers, text = self._lookahead.markers, "".join(self.text)
        key = self.reader.stack[0].key
        has_markup = (
            self._has_markup or any(markers.any_marker.find_all(text)) or any(markers.element_tag.find_all(text))
        )
        has_part_of_closer = text.count(f"</{key}") > text.count(f"<{key}")
        if has_markup or has_part_of_closer:
            self._calls.invalidate(problems.AMBIGUOUS_VALUE)
        self.reader.close(key)


class FlatElementTags(ElementTags):
    """For elements that do not nest. Their values are often XML themselves, with tags of any name."""

    __slots__ = ()

    @property
    def _is_in_tree(self) -> bool:
        return False

    def take(self, transition: ElementTransition, key: str, *, begins_line: bool) -> bool:
        name, own_key = key.partition(" ")[0], self.reader.stack[0].key
        if name in (self._calls.tools or ()):
            self._open_calls += 1 if transition.opens else -1
        # A tag is no slip after one that is text, with attributes, or as the root of a document under that key.
        if transition.opens and (self._has_markup or name != key or (key == own_key and begins_line)):
            if name == own_key and not key.endswith("/"):
                self._unclosed += 1
            self._note_markup()
            return False
        return super().take(transition, key, begins_line=begins_line)


def element_tags(state: CallState, opener: str, notation: Notation, calls: Calls, lookahead: Lookahead) -> ElementTags:
    """For the elements of the open call. `opener` is the markup before the first, which `state` reads."""
    assert calls.open
    if state.nests:
        return ElementTags(ElementReader(calls.open.fresh, calls.arguments, notation.item), calls, lookahead)
    reader = FlatElementReader(calls.open.fresh, calls.arguments, notation, crlf="\r\n" in opener)
    return FlatElementTags(reader, calls, lookahead)
