"""What a delta comes to in a state, remembered for the fast paths.

The caches hold no rule of their own. The first time that a state meets a delta, the owners of the rules are asked: the
state's transitions and the end filter, whether markup can begin in it; the field or a scratch value reader, what
becomes of it. Deltas are mostly tokens, and few tokens make up most text, so the answer is kept, within a budget that
all caches share (budget.py). An answer of None sends the delta to the slow path.
"""

from __future__ import annotations

import re
from typing import Any

from ..budget import LEARNED, Cache
from ..compile.end_tokens import EndTokens
from ..compile.machine import Machine
from ..compile.patterns import MARKS, one_of
from ..compile.states import Transitions
from ..values.reader import Mode, ValueReader
from .calls import is_withheld
from .end_filter import EndFilter
from .fields import split_certain

MOST_DEFERRED = 200  # it is copied with each delta, so a flood takes the slow path
_LONGEST_REMEMBERED = 80
_LONGEST_SPELLED = 16  # a longer delta is read sooner than it is looked up character by character
_ENTRY_BYTES = 250  # a place in the dict, the key and the answer, without their characters
_CHARACTER_BYTES = 8  # at its widest, in the key and in the answer
_CACHE_BYTES = 2000
_find_mark = re.compile(f"[{MARKS}]").search  # of an added token, which only the slow path takes out


class DeltaCaches(Cache[tuple[Any, ...], Any]):
    """Those of one machine, each by its class and the further arguments of its constructor."""

    def __init__(self, ending: EndTokens) -> None:
        super().__init__(LEARNED)
        self.ending = ending

    @classmethod
    def of(cls, machine: Machine) -> DeltaCaches:
        caches: DeltaCaches | None = machine.delta_caches
        if caches is None:
            caches = machine.delta_caches = cls(machine.ending)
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
        self._find_first_character = re.compile(f"[{firsts}{MARKS}]").search

    def judge(self, text: str) -> tuple[str, str] | None:
        if not text or (self._find_first_character(text) and self._may_hold_markup(text)):
            return None
        return split_certain(text) if self._trims else (text, "")

    def _may_hold_markup(self, text: str) -> bool:
        return bool(self.caches.ending.may_begin_in(text) or _find_mark(text) or self.transitions.search(text, 0))


class BegunMarkup(DeltaCache):
    """Says whether a text, after one character of context, is the start of a transition and no more."""

    def judge(self, text: str) -> bool:
        found: Any = len(text) < MOST_DEFERRED and self.transitions.match(text + "\0", 1)
        return bool(found) and found.end(found.lastgroup) > len(text)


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

    def judge(self, text: str) -> tuple[str, str, ValueText] | None:
        found = (1 < len(text) <= _LONGEST_SPELLED and self._spell(text)) or self._read(text)
        if not found:
            return None
        json_text, following = found
        return ("", json_text, following) if is_withheld(json_text) else (json_text, "", following)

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
        if not text or _find_mark(text):
            return None
        reader, end_filter = self.kind([]), EndFilter(self.caches.ending)
        reader.mode = self.mode
        text = end_filter.feed(self.deferred + text)
        if not reader.is_plain(text) or (reader.ends_at_markup and self.transitions.search(text, 0)):
            return None
        rest = text[reader.read(text, final=False) :] + end_filter.withheld()
        mode = reader.mode
        if reader.done or reader.failed or reader.mends or not reader.valid or mode is None or len(rest) > 1:
            return None
        return "".join(reader.out), self.caches[ValueText, self.transitions, self.kind, mode, rest]
