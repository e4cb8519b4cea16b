"""What a delta comes to in a state, remembered for the fast paths.

The caches hold no rule of their own. The first time that a state meets a delta, the owners of the rules are asked: the
state's transitions and the end filter, whether markup can begin in it; the field or a scratch value reader, what
becomes of it. Deltas are mostly tokens, and few tokens make up most text, so the answer is kept, within a budget that
all caches share (budget.py). An answer of None sends the delta to the slow path.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Final

from ..budget import LEARNED, Cache
from ..compile.machine import Machine
from ..compile.patterns import MARKS, find_mark, one_of
from ..compile.states import Action, CallState, CallTransition, Reading, TextTransition, Transitions
from ..values.reader import Mode, ValueReader
from .calls import is_withheld
from .end_filter import EndFilter
from .fields import split_certain
from .plain_tokens import WITHOUT_IDS, PlainTokens
from .words import Words, may_be_refused, plain_words

MOST_DEFERRED = 200  # it is copied with each delta, so a flood takes the slow path
_LONGEST_REMEMBERED = 80
_LONGEST_SPELLED = 16  # a longer delta is read sooner than it is looked up character by character
_ENTRY_BYTES = 250  # a place in the dict, the key and the answer, without their characters
_CHARACTER_BYTES = 8  # at its widest, in the key and in the answer
_CACHE_BYTES = 10_000


class DeltaCaches(Cache[tuple[Any, ...], Any]):
    """Those of one machine, each by its class and the further arguments of its constructor."""

    def __init__(self, machine: Machine) -> None:
        super().__init__(LEARNED)
        self.machine = machine
        self.ending = machine.ending

    @classmethod
    def of(cls, machine: Machine) -> DeltaCaches:
        caches: DeltaCaches | None = machine.delta_caches
        if caches is None:
            caches = machine.delta_caches = cls(machine)
        return caches

    def __missing__(self, key: tuple[Any, ...]) -> Any:
        kind, *arguments = key
        return self.store(key, kind(self, *arguments), _CACHE_BYTES)


class DeltaCache(Cache[str, Any]):
    """The answers for the state that these transitions leave."""

    def __init__(self, caches: DeltaCaches, transitions: Transitions) -> None:
        super().__init__(LEARNED)
        self.caches = caches
        self.transitions = transitions

    def __missing__(self, text: str) -> Any:
        length = len(text)
        if length > _LONGEST_REMEMBERED:
            return self.judge(text)
        return self.store(text, self.judge(text), _ENTRY_BYTES + _CHARACTER_BYTES * length)

    def judge(self, text: str) -> Any:
        raise NotImplementedError


class PlainText(DeltaCache):
    """For text in which no markup can begin. Gives the text to hand out, and the whitespace to defer."""

    def __init__(self, caches: DeltaCaches, transitions: Transitions, trims: bool) -> None:
        super().__init__(caches, transitions)
        self._trims = trims
        firsts = one_of(text[0] for text in transitions.literals | caches.ending.literals)
        first_character = re.compile(f"[{firsts}{MARKS}]")
        self._find_first_character = first_character.search
        shared = caches.machine.plain_tokens
        self.tokens: PlainTokens = (WITHOUT_IDS if shared is None else shared)[first_character]

    def judge(self, text: str) -> tuple[str, str] | None:
        if not (text and self.is_plain(text)):
            return None
        return split_certain(text) if self._trims else (text, "")

    def is_plain(self, text: str) -> bool:
        if not self._find_first_character(text):
            return True
        return not (self.caches.ending.may_begin_in(text) or find_mark(text) or self.transitions.search(text, 0))


class NoTransition(Enum):
    """What a text is, where it is not a whole transition."""

    BEGUN = auto()  # the start of a transition, and no more
    NO_MARKUP = auto()  # its first visible character begins none


BEGUN: Final = NoTransition.BEGUN
NO_MARKUP: Final = NoTransition.NO_MARKUP


@dataclass(slots=True)
class KnownTransition:
    """A transition that a text begins with. Its `text` is the `space` and the `markup`, and the `rest` follows it."""

    transition: CallTransition | TextTransition
    words: Words
    text: str
    space: str
    markup: str
    rest: str
    begins_with_marker: bool  # so that a search of running text finds it
    is_conditional: bool  # so that the call reader must be asked whether it counts
    opens_json: bool


class BegunMarkup(DeltaCache):
    """For a text after one character of context. Gives `BEGUN`, a transition that is whole, or `NO_MARKUP`."""

    def judge(self, text: str) -> NoTransition | KnownTransition | None:
        if len(text) >= MOST_DEFERRED:
            return None
        padded, visible = text + "\0", len(text) - len(text[1:].lstrip())
        if visible + 1 < len(text) and self[text[: visible + 1]] is NO_MARKUP:
            return NoTransition.NO_MARKUP  # its first character decides, which spares each new word a match
        found: Any = self.transitions.match(padded, 1)
        if not found:
            return NO_MARKUP if visible < len(text) and not self.transitions.match(padded, visible) else None
        return BEGUN if found.end(found.lastgroup) > len(text) else self._known(text, visible, found)

    def _known(self, text: str, visible: int, found: Any) -> KnownTransition | None:
        """None unless the transition is a regular one, that can be taken without its text in the buffer."""
        transition, stop = self.transitions.by_group[found.lastgroup], found.end(found.lastgroup)
        if stop <= visible or transition.gives_up or self.caches.ending.may_begin_in(text[1:]):
            return None
        # A reader of text asks after the whitespace.
        again: Any = found if visible == 1 else self.transitions.match(found.string, visible)
        if not (again and again.lastgroup == found.lastgroup and again.end(again.lastgroup) == stop):
            return None
        words: Words | None = {}
        notation, is_conditional = self.caches.machine.format.notation, False
        if isinstance(transition, CallTransition):
            if (transition.begins and not transition.confirms) or (transition.only_offered and notation.bare_direct):
                return None
            words = plain_words(self.caches.machine, transition, found, text[1:stop])
            is_conditional = may_be_refused(transition, notation)
        elif not (isinstance(transition, TextTransition) and transition.action is Action.SWITCH):
            return None
        if words is None:
            return None
        return KnownTransition(
            transition,
            words,
            text=text[1:stop],
            space=text[1:visible],
            markup=text[visible:stop],
            rest=text[stop:],
            begins_with_marker=text.startswith(tuple(self.transitions.literals), visible),
            is_conditional=is_conditional,
            opens_json=isinstance(transition.target, CallState) and transition.target.reading is Reading.JSON,
        )


class ValueText(DeltaCache):
    """For a reader in one mode, with some text deferred.

    Gives the JSON that can be handed out at once, the JSON that the call must be asked about instead, and the cache
    for the next delta.
    """

    def __init__(
        self, caches: DeltaCaches, transitions: Transitions, kind: type[ValueReader], mode: Mode, deferred: str
    ) -> None:
        super().__init__(caches, transitions)
        self.kind, self.mode, self.deferred = kind, mode, deferred
        self.ends = ValueEnds(self)
        self._unchanged: set[str] = set()  # ASCII characters that pass as they are, and leave the mode as it is

    def judge(self, text: str) -> tuple[str, str, ValueText] | None:
        if self._unchanged.issuperset(text) and text:
            return text, "", self
        found = (1 < len(text) <= _LONGEST_SPELLED and self._spell(text)) or self._read(text)
        if not found:
            return None
        json_text, following = found
        if is_withheld(json_text):
            return "", json_text, following
        if json_text == text and following is self and len(text) == 1 and text.isascii():
            self._unchanged.add(text)
        return json_text, "", following

    def _spell(self, text: str) -> tuple[str, ValueText] | None:
        """No result depends on where deltas are cut, so the answers for its characters add up to that for a text."""
        json_text, cache = "", self
        for character in text:
            answer = cache[character]
            if answer is None:
                return None
            certain, withheld, cache = answer
            json_text += certain or withheld
        return json_text, cache

    def _read(self, text: str) -> tuple[str, ValueText] | None:
        if not text or find_mark(text):
            return None
        reader, end_filter = self.reader(), EndFilter(self.caches.ending)
        text = end_filter.feed(self.deferred + text)
        if not reader.is_plain(text) or (reader.ends_at_markup and self.transitions.search(text, 0)):
            return None
        rest = text[reader.read(text, final=False) :] + end_filter.withheld()
        mode = reader.mode
        if reader.done or reader.failed or reader.mends or not reader.valid or mode is None or len(rest) > 1:
            return None
        return "".join(reader.out), self.caches[ValueText, self.transitions, self.kind, mode, rest]

    def reader(self) -> ValueReader:
        """A scratch reader in this mode."""
        reader = self.kind([])
        reader.mode = self.mode
        return reader


@dataclass(slots=True)
class KnownEnd:
    """The `text` that ends a value, and its JSON. The `rest` follows it, and `cache` has the reader's last mode."""

    text: str
    json_text: str
    rest: str
    cache: ValueText


class ValueEnds(DeltaCache):
    """For a reader in one mode. Gives the end of a value that ends by itself in the delta, with no slip."""

    def __init__(self, value: ValueText) -> None:
        super().__init__(value.caches, value.transitions)
        self._value = value

    def judge(self, text: str) -> KnownEnd | None:
        value = self._value
        if value.deferred or value.kind.ends_at_markup or len(text) > _LONGEST_SPELLED:
            return None
        reader = value.reader()
        if find_mark(text) or self.caches.ending.may_begin_in(text) or not reader.is_plain(text):
            return None
        stop = reader.read(text, final=False)
        if not reader.done or reader.mends or reader.mode is None:
            return None
        last = self.caches[ValueText, self.transitions, value.kind, reader.mode, ""]
        return KnownEnd(text[:stop], "".join(reader.out), text[stop:], last)
