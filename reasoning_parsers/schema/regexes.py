r"""A schema's `pattern` as a tree, which can be rewritten and then spelled so that every back end reads it alike.

A `pattern` is found anywhere in a string, and a back end matches a whole text. So the tree says what may stand around
the match, and has no anchors. What no finite automaton can follow, such as a lookahead, is an `Unenforceable`.

>>> regex_text(read_pattern(r"^\d+px"))
'[0-9]+px[\\s\\S]*'
>>> regex_text(escaping(read_pattern("^[a&]$"), {"&": "&amp;"}))
'(?:a|&amp;)'
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

from .. import limits
from .patterns import atoms_of, without_anchors
from .subschemas import Unenforceable


@dataclass(frozen=True)
class Characters:
    """One character of the `ranges`, which are sorted pairs of code points that do not touch, with both ends."""

    ranges: tuple[tuple[int, int], ...]

    @classmethod
    def between(cls, ranges: Iterable[tuple[int, int]]) -> Characters:
        """The characters in any of the `ranges`."""
        merged: list[tuple[int, int]] = []
        for first, last in sorted(ranges):
            if merged and first <= merged[-1][1] + 1:
                merged[-1] = merged[-1][0], max(last, merged[-1][1])
            else:
                merged.append((first, last))
        return cls(tuple(merged))

    @classmethod
    def of(cls, characters: Iterable[str]) -> Characters:
        """Just these `characters`."""
        return cls.between((ord(character), ord(character)) for character in characters)

    def __contains__(self, character: str) -> bool:
        return any(first <= ord(character) <= last for first, last in self.ranges)

    def others(self) -> Characters:
        """Every character but these."""
        starts = [0, *(last + 1 for _, last in self.ranges)]
        ends = [*(first - 1 for first, _ in self.ranges), sys.maxunicode]
        return Characters(tuple((start, end) for start, end in zip(starts, ends, strict=True) if start <= end))

    def without(self, characters: Iterable[str]) -> Characters:
        """These, less the given `characters`."""
        return Characters.between([*self.others().ranges, *Characters.of(characters).ranges]).others()


@dataclass(frozen=True)
class Concatenation:
    """The `items` in order."""

    items: tuple[Regex, ...]


@dataclass(frozen=True)
class Alternation:
    """Any one of the `items`."""

    items: tuple[Regex, ...]


@dataclass(frozen=True)
class Repetition:
    """`item`, from `least` to `most` times. A `most` of None is no limit."""

    item: Regex
    least: int = 0
    most: int | None = None


Regex = Characters | Concatenation | Alternation | Repetition

ANY_CHARACTER = Characters(((0, sys.maxunicode),))
ANY_TEXT = Repetition(ANY_CHARACTER)
EMPTY = Concatenation(())
# Anchors stand in the tree only while it is read, as code points that no text has.
_ANCHORS = {"^": Characters(((-2, -2),)), "$": Characters(((-1, -1),))}

_CLASSES = {
    "d": Characters.of("0123456789"),
    "w": Characters.between([(0x30, 0x39), (0x41, 0x5A), (0x5F, 0x5F), (0x61, 0x7A)]),
    "s": Characters.of(
        " \t\n\v\f\r\xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff" + "".join(map(chr, range(0x2000, 0x200B)))
    ),
}
_CLASSES |= {letter.upper(): characters.others() for letter, characters in _CLASSES.items()}
_CLASSES |= {letter: Characters.of(control) for letter, control in zip("tnvfr0", "\t\n\v\f\r\0", strict=True)}
_CODE = r"\\x[0-9a-fA-F]{2}|\\u(?![dD][89a-fA-F])[0-9a-fA-F]{4}"
_CLASS_MEMBER = re.compile(rf"({_CODE}|\\.|.)(?:-({_CODE}|\\.|.))?", re.DOTALL)
_COUNTS = re.compile(r"\{([0-9]+)(,?)([0-9]*)\}")
_GROUP_NAME = re.compile(r"\?P?<\w+>")
_QUANTIFIERS = {"?": (0, 1), "*": (0, None), "+": (1, None)}


def read_pattern(pattern: object) -> Regex:
    """The strings in which the regex `pattern` is found."""
    try:
        if not isinstance(pattern, str) or len(pattern) > limits.SCHEMA_PATTERN_LENGTH:
            raise ValueError(f"it is no text of at most {limits.SCHEMA_PATTERN_LENGTH:,} characters")
        without_anchors(pattern)
        tree = _PatternReader(pattern).whole()
    except ValueError as error:
        reason = error.feature if isinstance(error, Unenforceable) else error
        raise Unenforceable(f"the `pattern` {pattern!r:.200}: {reason}") from None
    opened = _open_edge(_open_edge(tree, "^"), "$")
    return substituted(opened, lambda characters: EMPTY if characters in _ANCHORS.values() else characters)


class _PatternReader:
    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self._position = 0
        self._atom_at: dict[int, str] = {}
        offset = 0
        for atom in atoms_of(pattern):
            self._atom_at[offset] = atom
            offset += len(atom)

    def whole(self) -> Regex:
        tree = self._alternation(0)
        if self._position < len(self._pattern):
            raise ValueError("a `)` closes nothing")
        return tree

    def _peek(self) -> str:
        return self._atom_at.get(self._position, "")

    def _skip(self, atom: str) -> bool:
        if self._peek() != atom:
            return False
        self._position += len(atom)
        return True

    def _alternation(self, depth: int) -> Regex:
        if depth > limits.SCHEMA_PATTERN_NESTING:
            raise ValueError(f"it has over {limits.SCHEMA_PATTERN_NESTING} groups inside each other")
        options: list[Regex] = []
        while not options or self._skip("|"):
            items = []
            while self._peek() not in ("", "|", ")"):
                items.append(self._quantified(self._item(depth)))
            options.append(concatenation(items))
        return options[0] if len(options) == 1 else Alternation(tuple(options))

    def _item(self, depth: int) -> Regex:
        code = re.compile(_CODE).match(self._pattern, self._position)
        atom = code[0] if code else self._peek()
        self._position += len(atom)
        if atom in ("(", "(?:"):
            if name := _GROUP_NAME.match(self._pattern, self._position):
                self._position = name.end()
            elif self._peek() == "?":
                raise ValueError("`(?` begins a lookaround or a flag")
            group = self._alternation(depth + 1)
            if not self._skip(")"):
                raise ValueError("a `(` is not closed")
            return group
        if atom in ("[", "\\", *_QUANTIFIERS):
            raise ValueError(f"a `{atom}` is out of place")
        if atom == ".":
            return ANY_CHARACTER.without("\n")
        return _ANCHORS.get(atom) or (_read_class(atom) if atom[0] == "[" else _read_character(atom))

    def _quantified(self, item: Regex) -> Regex:
        least: int
        most: int | None
        if counts := _COUNTS.match(self._pattern, self._position):
            least = int(counts[1])
            most = int(counts[3]) if counts[3] else None if counts[2] else least
            if max(least, most or 0) > limits.SCHEMA_COUNT or (most is not None and most < least):
                raise ValueError(f"the counts in `{counts[0]:.40}` are out of order or over {limits.SCHEMA_COUNT:,}")
            self._position = counts.end()
        elif self._peek() in _QUANTIFIERS:
            least, most = _QUANTIFIERS[self._peek()]
            self._position += 1
        else:
            return item
        self._skip("?")  # a lazy quantifier finds the same strings
        return Repetition(item, least, most)


def _read_character(atom: str) -> Characters:
    if len(atom) > 2:
        return Characters.of(chr(int(atom[2:], 16)))
    if len(atom) == 2 and atom[1] in _CLASSES:
        return _CLASSES[atom[1]]
    if len(atom) == 2 and atom[1].isalnum():
        raise ValueError(f"it has the escape `{atom}`")
    return Characters.of(atom[-1])


def _read_class(atom: str) -> Characters:
    is_negated = atom.startswith("[^")
    members = atom[2:-1] if is_negated else atom[1:-1]
    if "[:" in members and members.endswith(":"):
        raise ValueError("it has a POSIX class")
    ranges: list[tuple[int, int]] = []
    for first, last in _CLASS_MEMBER.findall(members):
        ends = [span for end in (first, last) if end for span in _read_character(end).ranges]
        if not last:
            ranges += ends
        elif len(ends) > 2 or any(low != high for low, high in ends):  # as in [\w-.], where `-` is itself
            ranges += [*ends, (ord("-"), ord("-"))]
        elif ends[0] > ends[1]:
            raise ValueError(f"the range {first}-{last} is out of order")
        else:
            ranges.append((ends[0][0], ends[1][0]))
    characters = Characters.between(ranges).others() if is_negated else Characters.between(ranges)
    if not characters.ranges:
        raise ValueError(f"`{atom:.40}` matches nothing")
    return characters


def _open_edge(tree: Regex, anchor: str) -> Regex:
    """Lets any text stand at the edge of `anchor`, on each way through the tree that does not have it."""
    if tree == _ANCHORS[anchor]:
        return tree
    at_start = anchor == "^"
    if _ANCHORS[anchor] not in leaves(tree):
        return concatenation([ANY_TEXT, tree] if at_start else [tree, ANY_TEXT])
    if isinstance(tree, Repetition):  # only an optional group may hold an anchor
        return _open_edge(Alternation((tree.item, EMPTY)), anchor)
    assert not isinstance(tree, Characters)
    if isinstance(tree, Alternation):
        return Alternation(tuple(_open_edge(item, anchor) for item in tree.items))
    items = list(tree.items)
    edge = 0 if at_start else -1
    items[edge] = _open_edge(items[edge], anchor)
    return concatenation(items)


def concatenation(items: Iterable[Regex]) -> Regex:
    """The `items` in order, with no row inside the row."""
    flat = tuple(part for item in items for part in (item.items if isinstance(item, Concatenation) else [item]))
    return flat[0] if len(flat) == 1 else Concatenation(flat)


def exactly(text: str) -> Regex:
    """Just this `text`."""
    return concatenation(map(Characters.of, text))


def leaves(tree: Regex) -> list[Characters]:
    """Each set of characters in `tree`."""
    if isinstance(tree, Characters):
        return [tree]
    return leaves(tree.item) if isinstance(tree, Repetition) else [leaf for item in tree.items for leaf in leaves(item)]


def substituted(tree: Regex, change: Callable[[Characters], Regex]) -> Regex:
    """A copy of `tree` with `change` applied to each set of characters."""
    if isinstance(tree, Characters):
        return change(tree)
    if isinstance(tree, Repetition):
        item = substituted(tree.item, change)
        return EMPTY if item == EMPTY else replace(tree, item=item)
    items = tuple(substituted(item, change) for item in tree.items)
    return Alternation(items) if isinstance(tree, Alternation) else concatenation(items)


def escaping(tree: Regex, escapes: Mapping[str, str]) -> Regex:
    """The strings of `tree` as they are written where each key of `escapes` is spelled as its value."""

    def spellings(characters: Characters) -> Regex:
        options = [exactly(escape) for character, escape in escapes.items() if character in characters]
        if (plain := characters.without(escapes)).ranges:
            options.insert(0, plain)
        return options[0] if len(options) == 1 else Alternation(tuple(options))

    return substituted(tree, spellings)


def length_range(tree: Regex) -> tuple[int, float]:
    """The lengths of the shortest and the longest string of `tree`. The latter may be infinite."""
    if isinstance(tree, Characters):
        return 1, 1
    if isinstance(tree, Repetition):
        shortest, longest = length_range(tree.item)
        if not longest or tree.most == 0:
            return 0, 0
        return shortest * tree.least, longest * (tree.most or float("inf"))
    ranges = [length_range(item) for item in tree.items]
    if isinstance(tree, Alternation):
        return min(shortest for shortest, _ in ranges), max(longest for _, longest in ranges)
    return sum(shortest for shortest, _ in ranges), sum(longest for _, longest in ranges)


def regex_text(tree: Regex) -> str:
    """`tree` in the syntax that the back ends and Python share, for a match of a whole text."""
    if isinstance(tree, Characters):
        return _class_text(tree)
    if isinstance(tree, Concatenation):
        return "".join(map(regex_text, tree.items))
    if isinstance(tree, Alternation):
        options = [regex_text(item) for item in tree.items]
        written = "|".join(filter(None, options))
        return f"(?:{written}){'' if all(options) else '?'}" if written else ""
    item = regex_text(tree.item)
    if not item or tree.most == 0:
        return ""
    counts = f"{{{tree.least},{tree.most or ''}}}"
    quantifier = next((sign for sign, pair in _QUANTIFIERS.items() if pair == (tree.least, tree.most)), counts)
    return (item if isinstance(tree.item, Characters) else f"(?:{item})") + quantifier


def _class_text(characters: Characters) -> str:
    if characters == ANY_CHARACTER:
        return r"[\s\S]"
    (first, last), *more = characters.ranges
    if first == last and not more:
        return _character_text(first, special="\\.^$|?*+()[]{}")
    return bracketed(characters)


def bracketed(characters: Characters) -> str:
    """`characters` as a class, which a regex and xgrammar's grammars spell alike."""
    is_negated = characters != ANY_CHARACTER and chr(sys.maxunicode) in characters
    members = []
    for first, last in (characters.others() if is_negated else characters).ranges:
        members.append("-".join(_character_text(code, special="\\^-[]&~|") for code in sorted({first, last})))
    return f"[{'^' if is_negated else ''}{''.join(members)}]"


def _character_text(code: int, special: str) -> str:
    return f"\\u{code:04x}" if code < 0x20 or code == 0x7F or chr(code) in special else chr(code)
