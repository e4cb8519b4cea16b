"""Undoes one slip in the markup of a call (rule 30), by the local repair of Burke and Fisher.

Where no transition matches, the text up to the first wrong character is edited in every small way, and each result is
put to the same patterns again. An edit stands if the request bears it out, and if no other edit reads differently.

    <call>tide<key>port</key>Cork</value>      supply `<value>`      the key `port` is declared
    <call>tide<key><key>port</key><value>      drop the repeat       a repeat needs no schema
    <call>tideport</key><value>                supply `<key>`        only if `tide` is offered, and declares `port`

The edits come from the grammar's own literals (compile/markers.py), so no grammar lists slips. Text that is only cut
off has no wrong character, and is never mended.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto

from ... import limits
from ..compile.markers import is_marker
from ..compile.patterns import MARKS
from ..compile.states import CallTransition, Reading, Transitions
from .fields import Unmark
from .lookahead import Lookahead, Passage
from .window import Window

_TOKENS = re.compile(r"[\w.-]+|\s+|[\s\S]")
_TAG = re.compile(rf"(?:[<{MARKS}][^<>\n{MARKS}]{{0,64}}>?)?")
_LAST_TAG = re.compile(rf"[<{MARKS}][^<>\n{MARKS}]+>\Z")
_QUOTED = re.compile(r"""(?:["'`][\w.:-]{0,128}["'`]?)?""")
_QUOTE = re.compile("[\"']")
_REST_OF_TAG = re.compile(rf"[^<>\n{MARKS}]{{0,64}}>?")
_START_OF_OBJECT = re.compile(r"[\s{]{0,64}\w?")
_NEWLINE = re.compile(r"\r?\n?")
_OPENING_BRACKETS = "{[("
_MOST_SITES = 16  # before the first wrong character
_LONGEST_REPEAT = 256
_LEAST_LIKENESS = 0.6  # of a garbled tag to the marker that it stands for


class EditKind(Enum):
    """What an edit undoes, as it is reported."""

    REPEATED = "a repeated {old!r} counts once"
    STRAY = "a stray {old!r} is markup"
    QUOTED = "the quotes of {old} are not part of it"
    CLIPPED = "a tag's missing {new!r} is supplied"
    MISSING = "a missing {new!r} is supplied"
    GARBLED = "{old!r} is read as {new!r}"
    COMMA = "a comma between records is read as {new!r}"


class Verdict(Enum):
    """What the request's tools say of a reading."""

    CONFIRMED = auto()
    REFUTED = auto()
    UNKNOWN = auto()


_NEEDS_NO_SCHEMA = (EditKind.REPEATED, EditKind.STRAY, EditKind.CLIPPED)


@dataclass(frozen=True, slots=True)
class Edit:
    kind: EditKind
    start: int
    stop: int
    new: str = ""


@dataclass(frozen=True, slots=True)
class Repair:
    """A reading of the text as edited. `transition` reports the slip, and takes the first `length` characters."""

    edit: Edit
    passage: Passage
    transition: CallTransition
    length: int
    is_confirmed: bool  # False where it would take a schema to know, and there is none


@dataclass(slots=True)
class Place:
    """Where a repair is looked for."""

    transitions: Transitions
    markup_before: str = ""  # of the last transition, if it ended just here
    key: str | None = None  # of the value that is open
    value_closer: str = ""  # as it is written, with its layout


class Repairs:
    __slots__ = ("_failures", "_lookahead", "_unmark")

    def __init__(self, lookahead: Lookahead, unmark: Unmark) -> None:
        self._lookahead = lookahead
        self._unmark = unmark or str
        self._failures = 0

    @property
    def is_spent(self) -> bool:
        """A search costs as much as a few hundred tokens, so a flood of markers must not get one for each."""
        return self._failures >= limits.FAILED_REPAIRS

    def find(self, window: Window, place: Place) -> Repair | None:
        """The one reading that is left, for text at which no transition matches. It may raise `Undecided`."""
        if self.is_spent:
            return None
        window = window.limited()
        wrong = window.viable_end(place.transitions.regular)
        sites = self._sites(window, wrong) if wrong < window.end else []
        for edits in (self._repeats, self._other_edits):
            tried = (self._try(window, place, edit) for site in sites for edit in edits(window, place, site))
            if repair := _only_reading([repair for repair in tried if repair]):
                return repair
        self._failures += 1
        return None

    # Edits

    def _sites(self, window: Window, wrong: int) -> list[int]:
        """The edges of the tokens before the first wrong character, and the ends of names and keys inside a word."""
        sites, index = {window.start, wrong}, window.start
        text = f"{window.text[:wrong]}\0"
        while index < wrong:
            marker = not text[index].isspace() and self._lookahead.markers.any_marker.whole(text, index)
            token = marker or _TOKENS.match(text, index, wrong)
            assert token
            if not marker:
                sites.update(index + n for n in range(1, len(token[0])) if self._lookahead.is_known_word(token[0][:n]))
            sites.add(index := token.end())
        return sorted({window.start, *sorted(sites)[-_MOST_SITES:]})

    def _repeats(self, window: Window, place: Place, site: int) -> Iterator[Edit]:
        before = (place.markup_before + window.text[window.start : site]).rstrip()[-_LONGEST_REPEAT:]
        repeatable = [before[found.start() :].lstrip() for found in self._lookahead.markers.any_marker.find_all(before)]
        if before and before[-1] in _OPENING_BRACKETS:
            repeatable.append(before[-1])
        repeatable += _LAST_TAG.findall(before)
        for text in repeatable:
            if (stop := end_of_repeats(window, text, site)) > site:
                yield Edit(EditKind.REPEATED, site, stop)

    def _other_edits(self, window: Window, place: Place, site: int) -> Iterator[Edit]:
        yield from self._garbles(window, place, site)
        if place.key is not None and site == window.start:
            return  # this is still the value's text, of which nothing may be dropped
        if stop := window.match(self._lookahead.markers.any_closer, site):
            yield Edit(EditKind.STRAY, site, stop)
        if window.startswith(",", site):
            yield from self._commas(window, site)
        quoted = window.run(_QUOTED, site)
        if len(quoted) > 2 and quoted[0] == quoted[-1]:
            yield Edit(EditKind.QUOTED, site, site + len(quoted), quoted[1:-1])
        after_layout = site + len(window.run(_NEWLINE, site))
        for text in self._lookahead.supplies:
            if is_marker(text):
                yield Edit(EditKind.MISSING, after_layout, after_layout, text)
            elif text == ">" and self._lookahead.markers.ends_in_marker(window.text[window.start : site] + text):
                yield Edit(EditKind.CLIPPED, site, site, text)
            else:
                yield Edit(EditKind.MISSING, site, site, text)

    def _commas(self, window: Window, site: int) -> Iterator[Edit]:
        """A comma may trail, or stand for what the format has between two records."""
        markers, following = self._lookahead.markers, window.skip_space(site + 1)
        if window.text[following] in "}])" or window.match(markers.any_closer, following):
            yield Edit(EditKind.STRAY, site, site + 1)
        elif window.text[following] == "{" and site == window.start:
            yield from (Edit(EditKind.COMMA, site, site + 1, text) for text in markers.supplies)

    def _garbles(self, window: Window, place: Place, site: int) -> Iterator[Edit]:
        from difflib import SequenceMatcher

        tag = window.run(_TAG, site)
        tag = tag if tag.endswith(">") else tag.partition(" ")[0]
        stop = site + len(tag)
        if not tag or (stop == window.end and not tag.endswith(">")):
            return

        def is_like(marker: str) -> bool:
            likeness = SequenceMatcher(None, self._unmark(tag), self._unmark(marker.strip())).ratio()
            return tag != marker and likeness >= _LEAST_LIKENESS

        if place.key is None or site > window.start:
            markers = filter(is_marker, self._lookahead.markers.supplies)
            yield from (Edit(EditKind.GARBLED, site, stop, marker) for marker in markers if is_like(marker))
        elif tag[1:].rstrip(">") == f"/{place.key}" or is_like(place.value_closer):
            yield Edit(EditKind.GARBLED, site, stop, place.value_closer)

    # Readings

    def _try(self, window: Window, place: Place, edit: Edit) -> Repair | None:
        edited = window.edited(edit.start, edit.stop, edit.new)
        passage = self._lookahead.follow(edited, place.transitions, edited.start)
        edit_end = edit.start + len(edit.new.rstrip())
        if not passage or passage.first.stop < edit_end or _lands_in_word(edit, passage):
            return None
        if not self._fits_text(window, edited, edit, passage):
            return None
        verdict = self._verdict(edit, passage)
        if verdict is Verdict.REFUTED:
            return None
        transition = passage.first.transition
        assert isinstance(transition, CallTransition)
        old = self._unmark(window.text[edit.start : edit.stop].strip())
        mend = edit.kind.value.format(old=old, new=self._unmark(edit.new.strip()))
        stop = max(edit.stop, passage.first.stop - (edited.end - window.end))
        return Repair(
            edit,
            passage,
            replace(transition, mend=mend),
            stop - window.start,
            is_confirmed=verdict is Verdict.CONFIRMED,
        )

    def _fits_text(self, window: Window, edited: Window, edit: Edit, passage: Passage) -> bool:
        """Whether what follows shows that this was the only slip. No pattern can, since a value may hold anything."""
        if edit.kind in (EditKind.REPEATED, EditKind.STRAY, EditKind.QUOTED):
            return True
        if passage.closes:
            return self._lookahead.ends_call(edited, passage)
        if passage.reads(Reading.WRAPPED):
            return edited.startswith('"{', passage.end)
        if (
            passage.begins_call
            and passage.reads(Reading.JSON)
            and edited.run(_START_OF_OBJECT, passage.end)[-1:].isalnum()
        ):
            return False  # a bare key would be a second slip
        edit_end = edit.start + len(edit.new)
        if edited.text[edit_end : passage.end].strip():
            return True
        if passage.reads(Reading.LITERAL):
            return edit.new in _OPENING_BRACKETS or not edited.text[edit_end].isalnum()
        if not passage.reads(Reading.VALUE):
            return True
        if edit.kind is EditKind.GARBLED:  # with no clear end, the tag may have run into the value
            tag = window.text[edit.start : edit.stop]
            if not tag.endswith(">") or tag.count(" ") > edit.new.count(" "):
                return False
        if is_marker(edit.new):  # the value must not begin with what is left of its opener
            return self._unmark(edited.text[edited.skip_space(edit_end)]) != self._unmark(edit.new[0])
        return not edited.run(_REST_OF_TAG, edit_end).endswith(">")

    def _verdict(self, edit: Edit, passage: Passage) -> Verdict:
        lookahead = self._lookahead
        is_certain = edit.kind in _NEEDS_NO_SCHEMA or edit.new == ","
        if passage.begins_call and lookahead.tools_known and not lookahead.is_offered(passage.name):
            return Verdict.CONFIRMED if passage.name is None and edit.kind is EditKind.REPEATED else Verdict.REFUTED
        if passage.implies_name and edit.kind is not EditKind.REPEATED:
            return Verdict.REFUTED  # the tools can vouch only for a name that the model wrote
        schema = lookahead.schema(passage)
        if passage.key is not None:
            if is_certain or lookahead.opens_new_parameter(passage):
                return Verdict.CONFIRMED
            return Verdict.REFUTED if schema.declared else Verdict.UNKNOWN
        if passage.begins_call and passage.closes and schema.required and not is_certain:
            return Verdict.REFUTED
        return Verdict.CONFIRMED if is_certain or lookahead.tools_known or not passage.begins_call else Verdict.UNKNOWN


def end_of_repeats(window: Window, text: str, index: int) -> int:
    """Where the copies of `text` that stand at `index` end."""
    for _ in range(limits.MARKER_REPEATS):
        start = window.skip_space(index)
        if not window.startswith(text, start):
            break
        index = start + len(text)
    return index


def _lands_in_word(edit: Edit, passage: Passage) -> bool:
    """Whether the markup that an edit supplies has only become part of a name or a key."""
    transition, match, _ = passage.first
    if edit.kind is EditKind.QUOTED or not (edit.new and match and isinstance(transition, CallTransition)):
        return False
    for word, group in transition.groups.items():
        start, stop = match.span(group)
        if word in ("NAME", "KEY") and start <= edit.start < stop:
            return True
        if word == "MEMBER" and edit.start < stop and len(_QUOTE.findall(match.string, start, edit.start)) == 1:
            return True
    return False


def _only_reading(repairs: list[Repair]) -> Repair | None:
    """Edits that lead to the same place are one reading, and the one that takes most for markup stands for it."""
    readings = {(repair.passage.name, repair.passage.key, repair.passage.closes) for repair in repairs}
    return max(repairs, key=lambda repair: (repair.is_confirmed, repair.length)) if len(readings) == 1 else None
