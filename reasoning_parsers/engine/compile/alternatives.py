"""Matches the routes out of a state one by one, so that few patterns are ever compiled.

`re` takes a tenth of a second to compile the way into a call, and that way leads out of many states. So each route has
a pattern of its own, which is compiled when the text first begins as the route does. Its groups are named after the
pattern itself. Routes that are spelled alike thus share one compiled pattern, in any state of any machine.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from operator import attrgetter
from typing import Any

from ..budget import COMPILED, Cache, compile_pattern
from ..shared import Shared
from .patterns import Matcher, Spelling, either, literal, searching

_GROUP_NAME = re.compile(r"(?<=\(\?P<)g\d+")
_ENTRY_BYTES = 100
_compiled: Cache[str, re.Pattern[str]] = Cache(COMPILED)


def _matcher(source: str) -> Matcher:
    return (_compiled.get(source) or _compiled.store(source, compile_pattern(source), _ENTRY_BYTES)).match


class Alternative(Shared):
    """One route's patterns. A match begins with one of `literals`, unless there are none.

    `names` gives the new name of each group of `spelling`.
    """

    def __init__(self, spelling: Spelling, literals: set[str]) -> None:
        self.literals = tuple(literals)
        self._spelling = spelling
        forms = (spelling.live, spelling.whole, spelling.cut)
        digest = abs(hash(tuple(_GROUP_NAME.sub("", form) for form in forms)))
        self.names = {old: f"g{digest:x}_{n}" for n, old in enumerate(_GROUP_NAME.findall(spelling.live))}

    def may_match(self, lead: str | None) -> bool:
        if not self.literals or lead is None:
            return not self.literals
        return lead.startswith(self.literals) or any(text.startswith(lead.rstrip("\0")) for text in self.literals)

    @cached_property
    def live(self) -> Matcher:
        return _matcher(self._renamed(self._spelling.live))

    @cached_property
    def whole(self) -> Matcher:
        return _matcher(self._renamed(self._spelling.whole))

    @cached_property
    def cut(self) -> Matcher:
        return _matcher(self._renamed(self._spelling.cut) + r"\Z")

    def _renamed(self, source: str) -> str:
        return _GROUP_NAME.sub(lambda found: self.names[found[0]], source)


def first_match(alternatives: Sequence[Alternative], form: str) -> Matcher:
    """Gives the match of the first alternative that has one, in the form "live", "whole" or "cut"."""
    literals = {text for alternative in alternatives for text in alternative.literals}
    # The lead of a text is all of it, where it may be the start of a literal, and else the longest that it begins with.
    near_end = rf"(?![\s\S]{{{max(map(len, literals), default=0) + 1}}})"  # far quicker to rule out than each start
    leads = [
        near_end + either(map(literal, sorted(literals))).live + r"\Z",
        *map(re.escape, sorted(literals, key=len, reverse=True)),
    ]
    find_lead: Callable[[str, int], Any] = compile_pattern(rf"\s*({'|'.join(leads)})?").match
    candidates = _Candidates(alternatives)
    matcher_of = attrgetter(form)

    def match(text: str, position: int) -> re.Match[str] | None:
        for option in candidates[find_lead(text, position)[1]]:
            if found := matcher_of(option)(text, position):
                return found  # type: ignore[no-any-return]
        return None

    return match


class _Candidates(dict[str | None, list[Alternative]]):
    """The alternatives that may match a text with a certain lead."""

    def __init__(self, alternatives: Sequence[Alternative]) -> None:
        self._alternatives = alternatives

    def __missing__(self, lead: str | None) -> list[Alternative]:
        return self.setdefault(lead, [option for option in self._alternatives if option.may_match(lead)])


def next_match(alternatives: Sequence[Alternative], match: Matcher, literals: set[str]) -> Matcher:
    """Searches for a place at which one of `literals` begins, and `match` matches."""
    has_only_literals = all(option.literals for option in alternatives)
    find_start = searching(either(map(literal, sorted(literals))).live if has_only_literals else "", literals).search

    def search(text: str, position: int) -> re.Match[str] | None:
        while start := find_start(text, position):
            if found := match(text, start.start()):
                return found
            position = start.end()
        return None

    return search
