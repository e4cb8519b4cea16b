"""The tree in which a constraint is derived, before it is written for a back end.

A plain `str` is markup, in which added tokens are matched by id, and a tuple is a sequence.

>>> row("<a>", "", row("<b>", optional(Data("x"))))
('<a><b>', Loop(item=(Data(text='x', undivided=False),), least=0, most=1))
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache

from ..engine.tokens.added import AddedTokenSplitter
from ..schema.regexes import Characters, Regex, Repetition, regex_text

LAYOUT = r"[ \n]{0,4}"  # the whitespace around a marker: bounded, so that a model cannot stall
_CLASS_ESCAPES = {"\n": r"\n", "\r": r"\r", "\t": r"\t"} | {character: "\\" + character for character in "\\[]^-"}


@dataclass(frozen=True)
class Data:
    """The `text` of a name, a key or a constant. No part of it is an added token.

    It is `undivided` where a longer word may stand in its place, which a lexer would prefer to a first part of it.
    """

    text: str
    undivided: bool = False


@dataclass(frozen=True)
class Json:
    """A value that is left to the back end: `schema` is JSON text, and its strings should hold nothing `barred`."""

    schema: str
    barred: tuple[str, ...] = ()
    any_order: bool = False  # of its objects' keys


@dataclass(frozen=True)
class Run:
    """A match of the regex `pattern`; if `free`, any text that holds nothing `barred`; and the markup `then`."""

    pattern: str
    barred: tuple[str, ...] = ()
    free: bool = False
    then: str = ""


@dataclass(frozen=True)
class LimitedText:
    """Text that fits `pattern`, has `least` to `most` characters and holds nothing `barred`; and the markup `then`.

    Where the pattern is long, a back end can bar only the few or short markers in `followed` from it.
    """

    pattern: Regex
    least: int
    most: int | None
    barred: tuple[str, ...]
    then: str
    followed: tuple[str, ...]


@dataclass(frozen=True)
class CountedText:
    """For llguidance: `least` to `most` of the regex `character`, up to the first `closer`, which is in `then`."""

    character: str
    least: int
    most: int | None
    closer: str
    then: str


@dataclass(frozen=True)
class OtherWord:
    """A word in `alphabet` that is none of the `words`, with `quote` on each side."""

    words: tuple[str, ...]
    alphabet: Characters
    quote: str = ""

    def ways(self) -> list[tuple[str, str]]:
        """Each start of one of the words, with a regex for the rest: it parts from them all, or stops short."""
        following: dict[str, set[str]] = {"": set()}
        for word in self.words:
            for length in range(len(word) + 1):
                following.setdefault(word[:length], set()).update(word[length : length + 1])
                if length < len(word) and word[length] not in self.alphabet:
                    break
        parting = [(start, _word_from(self.alphabet, frozenset(taken))) for start, taken in following.items()]
        return parting + [(start, "") for start in following if start and start not in self.words]


@dataclass(frozen=True)
class Loop:
    """`item`, from `least` to `most` times. A `most` of None is no limit."""

    item: Node
    least: int = 0
    most: int | None = None


@dataclass(frozen=True)
class Either:
    """Any one of the `options`."""

    options: tuple[Node, ...]


Node = str | Data | Json | Run | LimitedText | CountedText | OtherWord | Loop | Either | tuple["Node", ...]


def row(*items: Node) -> tuple[Node, ...]:
    """The items in order: flat, and with neighbouring markup joined."""
    found: list[Node] = []
    for item in items:
        for part in row(*item) if isinstance(item, tuple) else [item]:
            if isinstance(part, str) and found and isinstance(found[-1], str):
                found[-1] += part
            elif part:
                found.append(part)
    return tuple(found)


def either(options: Iterable[Node]) -> Node:
    """Any one of the options, of which there must be some."""
    unique = tuple(dict.fromkeys(options))
    if not unique:
        raise ValueError("a schema that no value fits")
    return unique[0] if len(unique) == 1 else Either(unique)


def optional(*items: Node) -> Node:
    """The items in order, or nothing."""
    joined = row(*items)
    return Loop(joined, 0, 1) if joined else ""


def listed(item: Node, separator: Node, least: int, most: int | None = None) -> Node:
    """From `least` to `most` of `item`, with `separator` between them."""
    if most == 0:
        return ""
    if not row(separator):
        return Loop(item, least, most)
    items = row(item)
    if most != 1:
        most_later = None if most is None else most - 1
        items = row(item, Loop(row(separator, item), max(0, least - 1), most_later))
    return items if least else optional(items)


@lru_cache(1024)
def _word_from(alphabet: Characters, not_first: frozenset[str]) -> str:
    return regex_text(alphabet.without(not_first)) + regex_text(Repetition(alphabet))


def size_of(node: Node) -> int:
    """The number of nodes in the tree, as a back end gets them: a part that stands in it twice counts twice."""
    if isinstance(node, Loop):
        return 1 + size_of(node.item)
    parts = node.options if isinstance(node, Either) else node if isinstance(node, tuple) else ()
    return 1 + sum(map(size_of, parts))


def none_of(characters: Iterable[str]) -> str:
    """A regex for one character that is not among `characters`."""
    return "[^" + "".join(_CLASS_ESCAPES.get(character, character) for character in sorted(set(characters))) + "]"


def tokens_and_text(markup: str, added: Mapping[str, int]) -> list[str | int]:
    """The pieces of `markup`: the id of each token in `added`, and the text between them."""
    return [added.get(piece, piece) for piece in AddedTokenSplitter.of(added).split(markup)]
