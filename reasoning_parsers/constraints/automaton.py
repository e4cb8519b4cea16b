r"""A string that fits a regex and holds no marker, as rules of xgrammar's grammar language, which has no intersection.

Two automata run side by side. One is at a position of the regex, and the other remembers how much of a marker the text
ends with. Each pair of their states is a rule, and a character that would complete a marker leads to none.

>>> from reasoning_parsers.schema.regexes import read_pattern
>>> print(without_markers(read_pattern("^[ab]{2}$"), ("ab",)))
s0 ::= [a] s1 | [b] s2
s1 ::= [a] s3
s2 ::= [a] s3 | [b] s4
s3 ::= ""
s4 ::= ""
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from ..schema.regexes import (
    ANY_CHARACTER,
    Alternation,
    Characters,
    Concatenation,
    Regex,
    bracketed,
)

MOST_STATES = 400  # xgrammar goes through the vocabulary once for each
FREE_TEXT = "free"  # the caller's rule for any text with no marker


class TooManyStates(ValueError):
    """The rules would be too slow to compile."""


class _Part(NamedTuple):
    """The positions at which a part of the regex can begin and end."""

    first: frozenset[int]
    last: frozenset[int]
    may_be_empty: bool


class _Positions:
    """Glushkov's automaton: a state for each set of characters, with counts written out. State 0 is the start."""

    def __init__(self, tree: Regex) -> None:
        self.characters = [Characters(())]
        self.follow: list[set[int]] = [set()]
        self._parts = 0
        self.final = self._join(_Part(frozenset(), frozenset({0}), may_be_empty=False), self._add(tree)).last

    def is_free(self, position: int) -> bool:
        """Whether any text at all may follow."""
        return position in self.final and any(
            self.characters[later] == ANY_CHARACTER and later in self.follow[later] and later in self.final
            for later in self.follow[position]
        )

    def _add(self, tree: Regex) -> _Part:
        self._parts += 1
        if len(self.characters) > MOST_STATES or self._parts > 10 * MOST_STATES:
            raise TooManyStates
        if isinstance(tree, Characters):
            self.characters.append(tree)
            self.follow.append(set())
            position = frozenset({len(self.characters) - 1})
            return _Part(position, position, may_be_empty=False)
        if isinstance(tree, Alternation):
            firsts, lasts, empties = zip(*map(self._add, tree.items), strict=True)
            return _Part(frozenset().union(*firsts), frozenset().union(*lasts), any(empties))
        whole = rest = _Part(frozenset(), frozenset(), may_be_empty=True)
        if isinstance(tree, Concatenation):
            for item in tree.items:
                whole = self._join(whole, self._add(item))
            return whole
        for _ in range(tree.least):
            whole = self._join(whole, self._add(tree.item))
        if tree.most is None:
            looped = self._add(tree.item)
            rest = self._join(looped, looped)._replace(may_be_empty=True)
        for _ in range((tree.most or 0) - tree.least):  # nested, as in (a(a)?)?, so that one position follows each
            rest = self._join(self._add(tree.item), rest)._replace(may_be_empty=True)
        return self._join(whole, rest)

    def _join(self, one: _Part, other: _Part) -> _Part:
        for position in one.last:
            self.follow[position] |= other.first
        first = one.first | other.first if one.may_be_empty else one.first
        last = one.last | other.last if other.may_be_empty else other.last
        return _Part(first, last, one.may_be_empty and other.may_be_empty)


@lru_cache(256)  # tools repeat their limits, and each is asked for when it is chosen and when it is written
def without_markers(
    tree: Regex, markers: tuple[str, ...], *, most_states: int = MOST_STATES, ends_free: bool = True
) -> str:
    """The rules for the strings of `tree` that hold none of the `markers`. They start at `s0`.

    If `ends_free`, they lead to FREE_TEXT wherever any text may follow.
    """
    positions = _Positions(tree)
    prefixes = {marker[:length] for marker in markers for length in range(len(marker) + 1)}
    letters = sorted(set("".join(markers)))

    def steps(begun: str) -> dict[str, str]:
        """Each character after which a marker is under way, with as much of that marker as has then come."""
        found = {}
        for letter in letters:
            text = begun + letter
            if longest := next(text[cut:] for cut in range(len(text) + 1) if text[cut:] in prefixes):
                found[letter] = longest
        return found

    states = [(0, "")]
    numbers = {states[0]: 0}

    def rule_name(position: int, begun: str) -> str:
        if ends_free and positions.is_free(position) and not begun:
            return FREE_TEXT
        if (position, begun) not in numbers:
            if len(states) >= most_states:
                raise TooManyStates
            numbers[position, begun] = len(states)
            states.append((position, begun))
        return f"s{numbers[position, begun]}"

    rules: list[str] = []
    for position, begun in states:  # it grows meanwhile
        options = ['""'] if position in positions.final else []
        under_way = steps(begun)
        for later in sorted(positions.follow[position]):
            characters = positions.characters[later]
            for letter, text in under_way.items():
                if letter in characters and not text.endswith(markers):
                    options.append(f"{bracketed(Characters.of(letter))} {rule_name(later, text)}")
            if (others := characters.without(under_way)).ranges:
                options.append(f"{bracketed(others)} {rule_name(later, '')}")
        if not options:
            raise TooManyStates  # the regex spells a marker, so a model could come to a dead end
        rules.append(f"s{len(rules)} ::= {' | '.join(options)}")
    return "\n".join(rules)
